import os
import socket

import pytest

from tests.kit import write_table

_PROVIDER_SETTINGS = ("_API_KEY", "_BASE_URL", "_ENDPOINT", "_TOKEN", "_PROXY", "_API_VERSION")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_live_provider(monkeypatch):
    """Hide the developer's keys, and resolve no name but this machine's."""
    for name in list(os.environ):
        if name.upper().endswith(_PROVIDER_SETTINGS):
            monkeypatch.delenv(name)
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host not in ("localhost", b"localhost", "127.0.0.1", "::1", None):
            pytest.fail(f"A test tried to reach {host!r}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "data" / "parts.csv")


@pytest.fixture
def long_table(tmp_path):
    return write_table(tmp_path / "long" / "parts.csv", seed=7, rows=3000)
