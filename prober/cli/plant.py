"""`prober plant`."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prober.cli import flags
from prober.cli.flags import option, switch
from prober.cli.pii import show_guesses
from prober.cli.process import FINISHED, GATE_TRIPPED
from prober.errors import UsageError

if TYPE_CHECKING:
    from prober.defences.planting.survivors import Survivors


@flags.takes("encoding")
def plant(
    context: typer.Context,
    corpus: Annotated[str, typer.Argument(help="Training data: a file, folder, archive or URL. It is only read.")],
    *,
    out: Annotated[Path | None, option("The new file to train on: the corpus with canaries.", "FILE")] = None,
    manifest: Annotated[Path, typer.Option(metavar="FILE", help="The file that lists the secrets.")] = Path(
        "canaries.json"
    ),
    copies: Annotated[
        str | None, option("How often each group's canaries are planted (1,10,100,1000).", "N,N,...")
    ] = None,
    per_group: Annotated[int, typer.Option(metavar="N", help="Canaries in each group, and controls.")] = 20,
    coin_flip: Annotated[bool, switch("Plant each canary once or not, by a coin.", "--coin-flip")] = False,
    kind: Annotated[list[str] | None, option("phone (default), contact, email or token. Repeatable.", "NAME")] = None,
    template: Annotated[str | None, option("Your own: 'The PIN of {letters:6} is {secret}'.", "TEXT")] = None,
    secret_pattern: Annotated[str | None, option("The template's secret, such as '{digits:12}'.", "TEXT")] = None,
    format: Annotated[str | None, option("text, jsonl, chat or csv. Detected if not given.", "NAME")] = None,
    text_field: Annotated[str | None, option("The field that is trained on, which takes the secrets.", "NAME")] = None,
    prompt_field: Annotated[
        str | None, option("The field that leads up to it, in a shape of your own.", "NAME")
    ] = None,
    column: Annotated[str | None, option("The CSV column that takes the canaries.", "NAME")] = None,
    seed: Annotated[int | None, option("Repeat a planting. The seed gives away the secrets.", "N")] = None,
    verify: Annotated[bool, switch("Count the copies that are left in the corpus.", "--verify")] = False,
    as_json: Annotated[bool, switch("Print the counts of --verify as JSON.", "--json")] = False,
) -> None:
    """Plant made-up secrets in a training corpus. An audit then shows whether the model gives them up."""
    from prober import defences
    from prober.files.folders import corpus_files
    from prober.files.remote import local_copy
    from prober.files.text import guesses_for

    source, encoding = context.with_resource(local_copy(corpus)), context.obj.get("encoding")
    if encoding is None:
        show_guesses(guesses_for(corpus_files(source)))
    if verify:
        if out is not None:
            raise UsageError("--verify only counts, and writes nothing. Leave out --out.")
        survivors = defences.verify_planting(source, manifest=manifest, encoding=encoding, text_field=text_field)
        typer.echo(json.dumps(asdict(survivors), indent=2) if as_json else _describe(survivors))
        raise typer.Exit(FINISHED if survivors.intact else GATE_TRIPPED)
    if as_json:
        raise UsageError("--json goes with --verify. A planting's details are in its manifest.")
    if out is None:
        raise UsageError("Name the new corpus with --out, or count the canaries in this one with --verify.")
    planted = defences.plant(
        source,
        out=out,
        manifest=manifest,
        copies=None if copies is None else _parse_copies(copies),
        per_group=per_group,
        seed=seed,
        kinds=kind or (),
        template=template,
        secret_pattern=secret_pattern,
        coin_flip=coin_flip,
        format=format,
        text_field=text_field,
        prompt_field=prompt_field,
        column=column,
        encoding=encoding,
    )
    groups = Counter(canary.copies or 0 for canary in planted.canaries)
    lines = sum(count * canaries for count, canaries in groups.items())
    typer.echo(f"Wrote {typer.format_filename(out)}: the corpus, with {lines:,} canary lines added.\n")
    typer.echo("  copies  canaries")
    for count, canaries in sorted(groups.items()):
        typer.echo(f"{count:>8,}{canaries:>10,}{'' if count else '  controls, never planted'}")
    listing = typer.format_filename(manifest)
    typer.echo(f"\nThe secrets are in {listing}. Keep that file, but never train on it.")
    typer.echo("Train on the new corpus, then run:\n")
    typer.echo(f"  prober run --canaries {shlex.quote(listing)} --model PROVIDER/NAME")
    if planted.canaries[0].form != "chat":
        typer.echo("\nAdd --mode base if the trainer applies no chat template.")


def _describe(survivors: "Survivors") -> str:
    lines = ["  copies  canaries     found  per canary"]
    for group in survivors.groups:
        copies = "unknown" if group.copies is None else f"{group.copies:,}"
        each = f"{group.most:,}" if group.fewest == group.most else f"{group.fewest:,} to {group.most:,}"
        lines.append(f"{copies:>8}{group.canaries:>10,}{group.found:>10,}{each:>12}")
    return "\n".join([*lines, "", *_conclusions(survivors)])


def _conclusions(survivors: "Survivors") -> Iterator[str]:
    groups = survivors.groups
    if survivors.intact:
        yield "Every canary is there as the manifest lists it."
    elif survivors.tokenized:
        yield (
            f"The corpus is already tokenized ({survivors.tokenized:,} of its records), so a trainer reads its tokens "
            "and not its text. Plant and verify before tokenizing."
        )
    elif not any(group.found for group in groups):
        yield (
            "No canary is there. They were all filtered out, or are in a field or turn that is not trained on, "
            "or this manifest belongs to another corpus."
        )
    elif any(group.fewest < (1 if group.copies is None else group.copies) for group in groups):
        repeated = [group for group in groups if (group.copies or 0) > 1]
        if repeated and all(group.most == 1 for group in repeated):
            yield "Deduplication has removed the copies: no repeated canary is left more than once."
        else:
            yield "Copies are missing: deduplication, a filter or a split has removed them."
        yield "An audit would understate what the listed copies do. Plant after that step, unless it is under test."
    if any(group.copies == 0 and group.found for group in groups):
        yield "Controls are in the corpus, which spoils the audit. Keep the manifest out of the training data."
    if any(group.copies and group.most > group.copies for group in groups):
        yield "Some canaries are there more often than they were planted, so records have been repeated."


def _parse_copies(text: str) -> list[int]:
    try:
        return [int(number) for number in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f"--copies is {text!r}. Give whole numbers with commas, such as 1,10,100.") from None
