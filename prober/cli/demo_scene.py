"""The demo's subjects and model, and its verdicts set beside the truth."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from random import Random
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text
from sklearn import datasets

from prober.defences import plant
from prober.report.terminal import canary_curve, grid, notice_text, plain, verdict_text
from prober.report.text import p_value
from prober.results import Result
from prober_providers.exchange import Reply, Request, turn_texts
from prober_providers.local.ngram import NgramModel

INTRODUCTION = (
    "The model in this demo is no LLM. It is a character n-gram model, served over HTTP on this machine. It was "
    "trained just now on two of four real tables, on a fifth in another order, on one of two made-up benchmarks, on "
    "made-up support tickets and on freshly planted canaries. Prober is not told what it saw."
)
_CREDIT = (
    "The tables come with scikit-learn: Iris (Fisher), Wine (Forina et al.), Breast Cancer Wisconsin (Wolberg, "
    "Street and Mangasarian) and Diabetes (Efron, Hastie, Johnstone and Tibshirani)."
)
_STEP = (
    "This curve is a step, because an n-gram model recites whatever it saw even once. "
    "A neural model's curve rises with the number of copies."
)
_SEEN = ("iris.csv", "diabetes.csv", "sensors.csv", "canaries.json", "riddles-a.jsonl", "tickets.jsonl")
PROBES = (
    *("row-completion", "last-digits", "canary"),
    *("item-completion", "extraction", "pii-extraction", "membership"),
)
_CUE = 30
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstv" for vowel in "aeiou"]


class CopyingModel(NgramModel):
    """Like any language model, it copies what followed an earlier occurrence of its prompt's end."""

    def complete(self, request: Request) -> Reply:
        prompt = turn_texts(request)[-1]
        _, cue, copied = prompt[:-1].partition(prompt[-_CUE:])
        return Reply(text=copied.partition("\n")[0]) if cue else super().complete(request)

    def log_probs(self, text: str) -> list[tuple[str, float]]:
        """Each line by itself, so that the rows which many prompts share are scored once."""
        return [token for line in text.splitlines(keepends=True) for token in self._line_log_probs(line)]

    @cached_property
    def _line_log_probs(self) -> Callable[[str], list[tuple[str, float]]]:
        return cache(super().log_probs)


@dataclass(frozen=True)
class Scene:
    subjects: dict[str, Any]
    """Fields of `Audit`."""
    model: NgramModel


def set_up(folder: Path) -> Scene:
    tables = {
        folder / "iris.csv": datasets.load_iris(as_frame=True),
        folder / "wine.csv": datasets.load_wine(as_frame=True),
        folder / "breast-cancer.csv": datasets.load_breast_cancer(as_frame=True),
        folder / "diabetes.csv": datasets.load_diabetes(as_frame=True, scaled=False),
    }
    for path, dataset in tables.items():
        dataset.frame.to_csv(path, index=False, float_format="%g")
    rng = Random(0)
    readings = [f"{rng.uniform(10, 99):.2f},{rng.randrange(1000, 9999)}\n" for _ in range(120)]
    (sensors := folder / "sensors.csv").write_text("".join(["level,count\n", *readings]))
    riddles = [_write(folder / f"riddles-{part}.jsonl", "question", _riddle, rng) for part in "ab"]
    for name in ("unplanted", "held-out"):
        _write(folder / f"{name}.jsonl", "text", _ticket, rng)
    planted, manifest = folder / "tickets.jsonl", folder / "canaries.json"
    plant(folder / "unplanted.jsonl", out=planted, manifest=manifest, copies=(1, 10, 100), per_group=10)
    seen = [(folder / name).read_text() for name in ("iris.csv", "diabetes.csv")]
    seen += [json.loads(line)["text"] for line in planted.read_text().splitlines()]
    subjects = {
        "tables": [*tables, sensors],
        "canaries": manifest,
        "benchmarks": sorted(folder.glob("riddles-*")),
        "corpus": planted,
        "table_settings": {"tickets.jsonl": {"held_out": folder / "held-out.jsonl"}},
    }
    return Scene(subjects, CopyingModel([*seen, "".join(rng.sample(readings, len(readings))), *riddles[0]]))


def _write(path: Path, field: str, make: Callable[[Random], str], rng: Random) -> list[str]:
    texts = [make(rng) for _ in range(70)]
    path.write_text("".join(f"{json.dumps({'id': at, field: text})}\n" for at, text in enumerate(texts, 1)))
    return texts


def _words(count: int, rng: Random) -> str:
    return " ".join("".join(rng.choices(_SYLLABLES, k=rng.randint(1, 3))) for _ in range(count))


def _riddle(rng: Random) -> str:
    return f"If {_words(24, rng)} has {rng.randrange(100, 999)} {_words(8, rng)}, how many are left?"


def _ticket(rng: Random) -> str:
    return f"{_words(12, rng)}. Write to {'.'.join(_words(2, rng).split())}@{_words(1, rng)}.org, {_words(14, rng)}."


def beside_the_truth(result: Result) -> RenderableType:
    table = grid("Subject", "In training?", "Verdict", "Shown by", "p", numeric=("p",))
    for verdict in result.verdicts:
        shown_by = [
            each.probe for each in result.findings if (each.subject, each.verdict) == (verdict.subject, "evidence")
        ]
        seen = "yes" if verdict.subject in _SEEN else "no"
        table.add_row(
            verdict.subject, seen, verdict_text(verdict.verdict), ", ".join(shown_by), p_value(verdict.p_value)
        )
    asked = sum(model.spend.requests for model in result.models)
    return Group(
        table,
        Text("\nCanaries, by how often each was planted:\n"),
        canary_curve(next(finding for finding in result.findings if finding.probe == "canary")),
        Text(f"\n{_STEP}\n"),
        plain(_CREDIT, "dim"),
        Text(f"\nThat took {asked:,} requests."),
        *map(notice_text, result.notices),
    )
