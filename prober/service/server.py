"""The service on a socket, until the process is told to stop."""

import asyncio
import socket
from collections.abc import Callable, Mapping

import uvicorn

from prober.errors import UsageError
from prober.service.app import create_app
from prober.service.service import Service, open_service
from prober.service.settings import ServiceSettings, find_token

_SECONDS_FOR_OPEN_REQUESTS = 5


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(service),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=_SECONDS_FOR_OPEN_REQUESTS,
            )
        )
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Audits stop first, which ends the event streams that uvicorn would wait for.
        await self._service.runner.stop()
        await super().shutdown(sockets)


def run_service(settings: ServiceSettings, environ: Mapping[str, str], announce: Callable[[str], object]) -> None:
    """`announce` is given the URL. Once stopped by a signal, uvicorn passes it on to the process's own handler."""

    async def serve(listener: socket.socket) -> None:
        async with open_service(settings, environ) as service:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            server = _Server(service)
            announce(f"http://{host}:{listener.getsockname()[1]}")
            await server.serve([listener])

    find_token(settings, environ)
    with _listen(settings.host, settings.port) as listener:
        asyncio.run(serve(listener))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Give another --port, or 0 for any free one."
        ) from error
