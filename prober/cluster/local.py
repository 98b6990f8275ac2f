"""A cluster on this machine. It has a session of its own, so Ctrl-C reaches the coordinator alone."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import anyio

from prober.errors import UsageError
from prober.tasks import uninterrupted

_CHILD = "from prober.cluster.local import serve_parent; serve_parent()"
_SECONDS_TO_CLOSE = 5.0


@asynccontextmanager
async def local_cluster(environ: Mapping[str, str], workers: int | None = None) -> AsyncIterator[str]:
    """Gives the scheduler's address. By default there is one worker process for each core."""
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


def serve_parent() -> None:
    """The child's life. It ends with its standard input, so it cannot outlive the parent for long."""
    asyncio.run(_serve(int(sys.argv[1])))


async def _serve(workers: int) -> None:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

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
