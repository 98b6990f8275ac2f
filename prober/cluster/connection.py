"""Reaching a cluster, or starting one on this machine, and refusing what cannot run on one."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

import anyio
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from prober.audit.description import Audit, all_models, settings_for_model
from prober.errors import UsageError
from prober.tasks import uninterrupted
from prober.version import VERSION

_SECONDS_TO_CONNECT = 3
_SECONDS_FOR_A_WORKER = 10
_CHILD = "from prober.cluster.connection import serve_parent; serve_parent()"
_SECONDS_TO_CLOSE = 5.0


def check_portable(audit: Audit) -> None:
    if audit.batch:
        raise UsageError("Batches run at the provider, so a cluster adds nothing. Leave out --batch or --cluster.")
    for model in all_models(audit):
        if not isinstance(model, str):
            raise UsageError("A model object cannot travel to a cluster. Serve it, and name it as PROVIDER/NAME.")
        if settings_for_model(audit, model).auth:
            raise UsageError(f"The auth of {model} cannot travel to a cluster. Give it headers from the environment.")
        urls = (urlsplit(url or "") for url in (audit.base_url, settings_for_model(audit, model).base_url))
        if any("@" in url.netloc or url.query for url in urls):
            raise UsageError(f"The URL of {model} may hold credentials. Set it in the workers' environment instead.")


@asynccontextmanager
async def connect(address: str, environ: Mapping[str, str]) -> AsyncIterator[tuple[Client, int]]:
    """Gives a client, and how many tasks the cluster can run at once."""
    async with AsyncExitStack() as stack:
        if address == "local":
            address = await stack.enter_async_context(local_cluster(environ))
        try:
            client = Client(address, asynchronous=True, set_as_default=False, timeout=_SECONDS_TO_CONNECT)
            stack.push_async_callback(lambda: uninterrupted(client.close()))
            await asyncio.wait_for(client, 2 * _SECONDS_TO_CONNECT)
        except (OSError, ValueError, RuntimeError):
            raise UsageError(
                f"No Dask scheduler answers at {address}. Give --cluster its address, as tcp://HOST:8786, or `local`."
            ) from None
        try:
            await client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
        except TimeoutError:
            raise UsageError(f"The cluster has no workers. Start some with `dask worker {address}`.") from None
        for worker, version in (await client.run(_version_reader())).items():
            check_version(version, VERSION, worker)
        yield client, sum((await client.nthreads()).values())


def check_version(theirs: str | None, ours: str, worker: str) -> None:
    if theirs != ours:
        has = f"Prober {theirs}" if theirs else "no Prober"
        raise UsageError(f"The worker {worker} has {has}. Install Prober {ours}, with its cluster extra, on each.")


@asynccontextmanager
async def local_cluster(environ: Mapping[str, str], workers: int | None = None) -> AsyncIterator[str]:
    """A cluster on this machine, with a session of its own so that Ctrl-C reaches the coordinator alone.

    Gives the scheduler's address. By default there is one worker process for each core.
    """
    with tempfile.TemporaryDirectory(prefix="prober-cluster-", ignore_cleanup_errors=True) as scratch:
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD, str(workers or 0)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**environ, "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": scratch},
            start_new_session=True,
        )
        assert child.stdout
        try:
            if not (line := await anyio.to_thread.run_sync(child.stdout.readline, abandon_on_cancel=True)).strip():
                raise UsageError("The local cluster did not start. Start one with `dask`, and give its address.")
            yield line.decode().strip()
        finally:
            await uninterrupted(anyio.to_thread.run_sync(_end, child))


def serve_parent() -> None:
    """The child's life. It ends with its standard input, so it cannot outlive the parent for long."""
    asyncio.run(_serve(int(sys.argv[1])))


def _version_reader() -> Callable[[], str | None]:
    """A nested function travels as code, so it runs where Prober is missing too."""

    def read() -> str | None:
        try:
            from prober import version
        except ImportError:
            return None
        return version.VERSION

    return read


def _end(child: "subprocess.Popen[bytes]") -> None:
    assert child.stdin
    with child:
        child.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_CLOSE)
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        child.kill()


async def _serve(workers: int) -> None:
    async with LocalCluster(
        n_workers=workers or CPU_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        memory_limit=0,
        dashboard_address=None,
        # Dask serves its health checks over HTTP even with no dashboard.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        asynchronous=True,
    ) as cluster:
        os.write(sys.stdout.fileno(), f"{cluster.scheduler_address}\n".encode())
        await asyncio.to_thread(sys.stdin.read)
