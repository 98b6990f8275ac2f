"""`prober serve`: audits over HTTP, for other programs."""

import logging
import signal
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from prober.cli.flags import given, option
from prober.cli.process import allow_many_connections, environment
from prober.errors import UsageError

_EXTRA = ("fastapi", "uvicorn", "prometheus_client", "python_multipart")


def serve(
    config: Annotated[Path | None, option("A TOML file of the service's settings. Flags win.", "FILE")] = None,
    models: Annotated[
        list[str] | None, option("A model that clients may audit. Repeatable.", "NAME", "--model")
    ] = None,
    base_url: Annotated[str | None, option("The models' server.", "URL")] = None,
    price: Annotated[list[str] | None, option("Dollars per million tokens. Repeatable.", "[MODEL=]IN,OUT")] = None,
    budget: Annotated[float | None, option("The most that all audits may spend, over all restarts.", "USD")] = None,
    limits: Annotated[Path | None, option("The rate limits (ratelimits.toml).", "FILE")] = None,
    data: Annotated[Path | None, option("Where audits are kept (prober-service).", "DIR")] = None,
    host: Annotated[str | None, option("The address (127.0.0.1). Others need PROBER_SERVICE_TOKEN.", "ADDRESS")] = None,
    port: Annotated[int | None, option("The port (8642). 0 picks a free one.", "N")] = None,
    keep_days: Annotated[float | None, option("Delete an audit this long after it ends (never).", "DAYS")] = None,
) -> None:
    """Take audits from a web page and over HTTP."""
    if not all(map(find_spec, _EXTRA)):
        raise UsageError("The service needs an extra. In a clone of Prober, run: pip install '.[serve]'")
    from prober.cli.config import build_audit
    from prober.service.server import run_service
    from prober.service.settings import read_settings

    flags = {
        "models": models,
        "base_url": base_url,
        "price": build_audit(None, {"price": price}).price,
        "budget": budget,
        "limits": limits,
        "data": data,
        "host": host,
        "port": port,
        "keep_days": keep_days,
    }
    settings = read_settings(config, given(flags))
    allow_many_connections()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Both signals then stop the audits gracefully, and the command ends with 0.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        run_service(settings, environment(), lambda url: typer.echo(f"Prober is serving at {url} (docs at /docs)"))
