"""The commands that listen: `serve` takes audits over HTTP, and `sandbox` stands in for a provider."""

import logging
import shlex
import signal
import time
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prober.cli.flags import option
from prober.cli.process import allow_many_connections, environment
from prober.errors import UsageError

if TYPE_CHECKING:
    from prober.sandbox import SandboxStats


_EXTRA = ("fastapi", "uvicorn", "prometheus_client", "python_multipart")
_SMALL_TALK = "This model was trained on nothing much, so it has nothing much to say.\n" * 20


def serve(
    context: typer.Context,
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
    from prober.audit.description import Audit, prices_by_model
    from prober.service.app import run_service
    from prober.service.settings import read_settings

    given = {name: value for name, value in context.params.items() if name != "config" and value not in (None, (), [])}
    if price:
        given["price"] = Audit(price=prices_by_model(price)).price
    settings = read_settings(config, given)
    allow_many_connections()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Both signals then stop the audits gracefully, and the command ends with 0.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        run_service(settings, environment(), lambda url: typer.echo(f"Prober is serving at {url} (docs at /docs)"))


def sandbox(
    path: Annotated[
        Path | None, typer.Argument(help="A file or folder to train the model on. With none, it babbles.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", help="The port on 127.0.0.1. 0 picks a free one.")] = 8765,
    latency: Annotated[float, typer.Option(metavar="SECONDS", help="Seconds before each reply.")] = 0.0,
    jitter: Annotated[float, typer.Option(metavar="SECONDS", help="Up to this many more seconds, at random.")] = 0.0,
    rpm: Annotated[int | None, option("Requests allowed per minute.", "N")] = None,
    tpm: Annotated[int | None, option("Tokens allowed per minute.", "N")] = None,
    window: Annotated[
        float, typer.Option(metavar="SECONDS", help="Seconds over which the limits are enforced.")
    ] = 60.0,
    rate_headers: Annotated[bool, typer.Option(help="State the limits in each vendor's headers.")] = True,
    fault_rate: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of requests that fail, from 0 to 1.")
    ] = 0.0,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="How they fail: 500, 503, 408, 429, disconnect, hang, drip, html, empty-choices or "
            "error-in-200. Repeatable; all by default.",
        ),
    ] = None,
    price: Annotated[str, typer.Option(metavar="IN,OUT", help="Dollars per million tokens.")] = "0,0",
    batch_seconds: Annotated[float, typer.Option(metavar="SECONDS", help="Seconds that a batch takes.")] = 0.0,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the faults and the jitter.")] = 0,
) -> None:
    """Serve a stand-in provider, to rehearse a run for free. It is an n-gram model behind the providers' APIs."""
    from prober.cli.demo_scene import CopyingModel
    from prober.files.training import TrainingText
    from prober.sandbox import FAULTS, Sandbox, SandboxSettings, running_in_thread

    if fault and not fault_rate:
        raise UsageError("--fault needs --fault-rate to say how often, such as --fault-rate 0.1.")
    price_in, price_out = _prices(price)
    settings = SandboxSettings(
        latency=latency,
        jitter=jitter,
        requests_per_minute=rpm,
        tokens_per_minute=tpm,
        window=window,
        rate_headers=rate_headers,
        fault_rate=fault_rate,
        faults=tuple(fault or FAULTS),
        seed=seed,
        price_in=price_in,
        price_out=price_out,
        batch_seconds=batch_seconds,
    )
    model = CopyingModel([_SMALL_TALK] if path is None else TrainingText(path).texts())
    server = Sandbox(model.complete, settings, port=port)
    allow_many_connections()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_in_thread(server):
        typer.echo(f"The sandbox is listening at {server.url}")
        typer.echo(f"prober run {_data_argument(path)} --model compatible/sandbox --base-url {server.url}/v1")
        typer.echo("Press Ctrl-C to stop it and see the bill.")
        while True:
            time.sleep(1)
    typer.echo(_bill(server.stats))


def _prices(text: str) -> tuple[Decimal, Decimal]:
    try:
        price_in, price_out = (Decimal(part.strip().removeprefix("$")) for part in text.split(","))
    except (ValueError, InvalidOperation):
        raise UsageError(
            f"Cannot read --price {text!r}. Give dollars per million tokens in and out, such as 2.50,10."
        ) from None
    return price_in, price_out


def _data_argument(path: Path | None) -> str:
    return "data/" if path is None else shlex.quote(str(path))


def _bill(stats: "SandboxStats") -> str:
    return (
        f"Requests: {stats.requests:,} ({stats.answered:,} answered, {stats.throttled:,} throttled, "
        f"{stats.faults:,} failed on purpose), at most {stats.peak_in_flight:,} at once.\n"
        f"Bill: ${stats.usd.normalize():f} "
        f"for {stats.input_tokens:,} tokens in and {stats.output_tokens:,} out."
    )
