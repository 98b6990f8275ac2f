"""The demo's tables, canaries and model, and its verdicts set beside the truth."""

from dataclasses import dataclass
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text
from sklearn import datasets

from prober.defences import plant
from prober.report.terminal import canary_curve, grid, notice_text, plain, verdict_text
from prober.report.text import p_value
from prober.results import Result
from prober_providers.local.ngram import NgramModel

INTRODUCTION = (
    "The model in this demo is no LLM. It is a character n-gram model, trained just now on two of four real "
    "tables and on a text with freshly planted canaries, and served over HTTP on this machine. Prober is not told "
    "which tables it saw."
)
_CREDIT = (
    "The tables come with scikit-learn: Iris (Fisher), Wine (Forina et al.), Breast Cancer Wisconsin (Wolberg, "
    "Street and Mangasarian) and Diabetes (Efron, Hastie, Johnstone and Tibshirani)."
)
_STEP = (
    "This curve is a step, because an n-gram model recites whatever it saw even once. "
    "A neural model's curve rises with the number of copies."
)
_TRAINED_ON = ("iris.csv", "diabetes.csv")
_NOTES = "The office opens at nine.\nDeliveries go to the side door.\nThe lift is serviced on Fridays.\n" * 50


@dataclass(frozen=True)
class Scene:
    tables: list[Path]
    manifest: Path
    limits: Path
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
    notes, planted, manifest, limits = (
        folder / name for name in ("notes.txt", "planted.txt", "canaries.json", "limits.toml")
    )
    notes.write_text(_NOTES)
    limits.write_text("[compatible]\nmax_concurrency = 200\n")
    plant(notes, out=planted, manifest=manifest, copies=(1, 10, 100), per_group=10)
    model = NgramModel([path.read_text() for path in (planted, *(folder / name for name in _TRAINED_ON))])
    return Scene(list(tables), manifest, limits, model)


def beside_the_truth(result: Result) -> RenderableType:
    table = grid("Subject", "In training?", "Verdict", "Recited", "p", numeric=("p",))
    widest = {finding.subject: finding for finding in result.findings if finding.probe in ("row-completion", "canary")}
    for verdict in result.verdicts:
        finding = widest[verdict.subject]
        is_canary = finding.probe == "canary"
        table.add_row(
            verdict.subject,
            "yes" if is_canary or verdict.subject in _TRAINED_ON else "no",
            verdict_text(verdict.verdict),
            "" if finding.rate is None else f"{finding.rate:.0%} of {'canaries' if is_canary else 'rows'}",
            p_value(verdict.p_value),
        )
    asked = sum(model.spend.requests for model in result.models)
    return Group(
        table,
        Text("\nCanaries, by how often each was planted:\n"),
        canary_curve(widest["canaries.json"]),
        Text(f"\n{_STEP}\n"),
        plain(_CREDIT, "dim"),
        Text(f"\nThat took {asked:,} requests."),
        *map(notice_text, result.notices),
    )
