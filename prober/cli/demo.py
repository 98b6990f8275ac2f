"""`prober demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(help="The run folder.", metavar="DIR")] = Path("prober-demo"),
) -> int:
    """Audit a small local model whose training data is known. It needs no key and costs nothing."""
    from prober.audit.description import Audit
    from prober.cli import demo_scene
    from prober.cli.running import exit_code, name_outputs, run_live
    from prober.cli.screen import Screen
    from prober.report.terminal import plain
    from prober.sandbox import Sandbox, SandboxSettings, running_in_thread

    console = Screen()
    console.print(plain(demo_scene.INTRODUCTION), "", sep="\n")
    with TemporaryDirectory(prefix="prober-demo-") as folder:
        scene = demo_scene.set_up(Path(folder))
        with running_in_thread(Sandbox(scene.model.complete, SandboxSettings(latency=0.2))) as sandbox:
            audit = Audit(
                **scene.subjects,
                mode="base",
                probes=demo_scene.PROBES,
                models=["compatible/demo-ngram"],
                base_url=f"{sandbox.url}/v1",
                concurrency=200,
                price=(0, 0),
                out=out,
            )
            result, signal = run_live(audit, environ={})
    console.print(demo_scene.beside_the_truth(result))
    name_outputs(console, out)
    return exit_code(result, signal)
