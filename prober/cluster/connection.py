"""Reaching a cluster, and refusing what cannot run on one."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from distributed import Client

from prober.audit.description import Audit, all_models, settings_for_model
from prober.cluster.local import local_cluster
from prober.errors import UsageError
from prober.tasks import uninterrupted
from prober.version import VERSION

_SECONDS_TO_CONNECT = 3
_SECONDS_FOR_A_WORKER = 10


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


def _version_reader() -> Callable[[], str | None]:
    """A nested function travels as code, so it runs where Prober is missing too."""

    def read() -> str | None:
        try:
            from prober import version
        except ImportError:
            return None
        return version.VERSION

    return read
