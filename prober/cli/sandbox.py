"""`prober sandbox`: a local API server on which to rehearse a run for free."""

import shlex
import signal
import time
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prober.cli.process import allow_many_connections
from prober.errors import UsageError

if TYPE_CHECKING:
    from prober.sandbox import SandboxStats

_SMALL_TALK = "This model was trained on nothing much, so it has nothing much to say.\n" * 20


def sandbox(
    path: Annotated[
        Path | None, typer.Argument(help="A file or folder to train the model on. With none, it babbles.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", help="The port on 127.0.0.1. 0 picks a free one.")] = 8765,
    latency: Annotated[float, typer.Option(metavar="SECONDS", help="Seconds before each reply.")] = 0.0,
    jitter: Annotated[float, typer.Option(metavar="SECONDS", help="Up to this many more seconds, at random.")] = 0.0,
    rpm: Annotated[int | None, typer.Option(metavar="N", help="Requests allowed per minute.")] = None,
    tpm: Annotated[int | None, typer.Option(metavar="N", help="Tokens allowed per minute.")] = None,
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
    from prober.files.folders import TrainingFiles
    from prober.sandbox import FAULTS, Sandbox, SandboxSettings, running_in_thread
    from prober_providers.local.ngram import NgramModel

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
    model = NgramModel([_SMALL_TALK] if path is None else TrainingFiles(path).texts())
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
