"""A user's probe, as a file or as an installed package."""

import sys

SOURCE = """
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

import prober


class NextCode(prober.Probe):
    name = "acme/next-code"
    subject = prober.Table
    test = prober.Describe()

    class Options(BaseModel):
        depth: int = Field(1, le=9, description="Rows to ask about.")
        style: Literal["short", "long"] = "short"
        tags: list[str] = []
        weights: dict[str, int] = {}
        notes: Path | None = None
        broken: bool = False

    def trials(self, table, context):
        if self.options.broken:
            raise KeyError("code")
        for line in table.lines[: self.options.depth]:
            yield prober.Trial(request=context.ask(line, max_tokens=5), truth=line)

    def score(self, trial, reply):
        return prober.Score(hit=False)


class Rival(NextCode):
    name = "acme/rival"

    class Options(BaseModel):
        depth: int = 1
        seed: int = 0
        broken: bool = False
"""


def install(folder, monkeypatch):
    (metadata := folder / "acme-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[prober.probes]\nacme/next-code = acme_probes:NextCode\nacme/gone = acme_probes:Gone\n"
    )
    (folder / "acme_probes.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "acme_probes", raising=False)
