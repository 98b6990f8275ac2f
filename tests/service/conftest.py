import pytest

from prober.sandbox import Sandbox, SandboxSettings
from tests.kit import memorizer, table_text


@pytest.fixture
async def sandbox():
    async with Sandbox(memorizer(table_text()), SandboxSettings(price_in=1, price_out=5)) as server:
        yield server


@pytest.fixture
def crawling(tmp_path):
    """Limits under which one request goes, and the next waits a minute."""
    path = tmp_path / "limits.toml"
    path.write_text("[compatible.models.m]\nrequests_per_minute = 1\n")
    return path
