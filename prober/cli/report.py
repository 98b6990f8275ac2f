"""`prober report`."""

from typing import Annotated

from prober.cli import flags

Show = Annotated[bool, flags.switch("Print answers under the truth, character by character.", "--show")]


def report(
    folder: flags.Folder,
    everything: flags.Everything = False,
    json: flags.Json = False,
    show_answers: Show = False,
) -> int:
    """Score a run folder again and rewrite its report."""
    import asyncio

    from prober.audit.outputs import LIVE, rescore
    from prober.cli.running import exit_code, show

    result = asyncio.run(rescore(folder, rewrite=True, everything=everything))
    show(result, None if LIVE in result.notices else folder, json=json, answers=show_answers)
    return exit_code(result, None)
