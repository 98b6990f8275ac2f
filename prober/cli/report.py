"""`prober report`."""

from pathlib import Path
from typing import Annotated

import typer

from prober.cli import flags

Show = Annotated[bool, flags.switch("Print answers under the truth, character by character.", "--show")]


def report(
    folder: Annotated[Path, typer.Argument(help="A run folder.", show_default=False)],
    json: flags.Json = False,
    show_answers: Show = False,
) -> int:
    """Score a run folder again and rewrite its report."""
    import asyncio

    from prober.audit.outputs import rescore
    from prober.cli.running import exit_code, show

    result = asyncio.run(rescore(folder, rewrite=True))
    show(result, folder, json=json, answers=show_answers)
    return exit_code(result, None)
