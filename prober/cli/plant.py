"""`prober plant`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from prober.errors import UsageError


def plant(
    corpus: Annotated[Path, typer.Argument(help="A plain text file of training data. It is only read.")],
    out: Annotated[Path, typer.Option(help="The new file to train on: the corpus with canaries.")],
    manifest: Annotated[Path, typer.Option(help="The new file that lists the secrets.")] = Path("canaries.json"),
    copies: Annotated[str, typer.Option(help="How often each group's canaries are planted.")] = "1,10,100,1000",
    per_group: Annotated[int, typer.Option(help="Canaries in each group, and controls.")] = 20,
    seed: Annotated[int | None, typer.Option(help="Repeat a planting. The seed gives away the secrets.")] = None,
) -> None:
    """Plant made-up secrets in a training corpus, to find out later whether a model gives them up."""
    from prober import defences

    planted = defences.plant(
        corpus, out=out, manifest=manifest, copies=_parse_copies(copies), per_group=per_group, seed=seed
    )
    groups = Counter(canary.copies or 0 for canary in planted.canaries)
    lines = sum(count * canaries for count, canaries in groups.items())
    typer.echo(f"Wrote {typer.format_filename(out)}: the corpus, with {lines:,} canary lines added.\n")
    typer.echo("  copies  canaries")
    for count, canaries in sorted(groups.items()):
        typer.echo(f"{count:>8,}{canaries:>10,}{'' if count else '  controls, never planted'}")
    listing = typer.format_filename(manifest)
    typer.echo(f"\nThe secrets are in {listing}. Keep it, and keep it out of the training data.")
    typer.echo("Train on the new corpus, then run:\n")
    typer.echo(f"  prober run --canaries {shlex.quote(listing)} --model PROVIDER/NAME")


def _parse_copies(text: str) -> list[int]:
    try:
        return [int(number) for number in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f"--copies is {text!r}. Give whole numbers with commas, such as 1,10,100.") from None
