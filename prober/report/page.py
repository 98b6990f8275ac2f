"""`report.html`, and the smaller view for notebooks."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from prober.report import alignment, charts, figures, sentences, summaries, text
from prober.report.summaries import Case
from prober.results import Finding, Result

if TYPE_CHECKING:
    from jinja2 import Environment

Pair = tuple[str, str]
"""A subject and a model."""
Turns = Sequence[tuple[str, str]]
Prompts = Mapping[tuple[str, str, str], Turns]
"""By subject, model and probe: the roles and texts of one prompt."""

TEMPLATES = Path(__file__).with_name("templates")
_MOST_IN_FULL, _FEW_SUBJECTS = 30, 9
_MOST_NOTEBOOK_ROWS = 20
_ALIGNMENT_WIDTH = 96
_VERDICT_LABELS = {
    "evidence": "● Evidence",
    "no-evidence": "○ No evidence",
    "inconclusive": "▲ Inconclusive",
    "not-testable": "\N{EN DASH} Not testable",
    "descriptive": "◇ Descriptive",
}


class _Subject(NamedTuple):
    name: str
    cases: list[Case]

    @property
    def has_evidence(self) -> bool:
        return any(case.verdict.verdict == "evidence" for case in self.cases)

    def under(self, models: Sequence[str]) -> list[tuple[str, Case | None]]:
        """Over several commands, not every model has been asked about every subject."""
        cases = {case.verdict.model: case for case in self.cases}
        return [(model, cases.get(model)) for model in models]


def _kinds(result: Result) -> Mapping[str, str]:
    return defaultdict(
        lambda: "table", {each.name: each.kind for each in result.setup.subjects} if result.setup else {}
    )


def pairs_in_full(result: Result) -> set[Pair]:
    """The most urgent verdicts on tables, and likewise on the other subjects."""
    kinds, ranked = _kinds(result), sentences.by_urgency(result.verdicts)
    parts = ([each for each in ranked if (kinds[each.subject] == "table") == side] for side in (True, False))
    return {(verdict.subject, verdict.model) for part in parts for verdict in part[:_MOST_IN_FULL]}


def _summaries(result: Result, subjects: Sequence[_Subject]) -> Iterator[summaries.Summary]:
    kinds, bases = _kinds(result), sentences.baselines(result)
    yield from (summaries.of_text(each.name, each.cases, bases) for each in subjects if kinds[each.name] != "table")
    if len({each.subject for each in result.verdicts if kinds[each.subject] == "table"}) > _FEW_SUBJECTS:
        yield summaries.of_tables([each for each in result.verdicts if kinds[each.subject] == "table"], bases)


def report_page(result: Result, prompts: Prompts) -> str:
    style, script = inline(TEMPLATES / "page.css"), inline(TEMPLATES / "page.js")
    policy = f"{content_policy(style, script)}; form-action 'none'"
    return _render(
        "page.html", result, style=style, script=script, policy=policy, prompts=prompts, most_in_full=_MOST_IN_FULL
    )


def inline(*files: Path) -> str:
    """Our own style or script, to stand in a page unescaped."""
    from markupsafe import Markup

    return Markup("".join(file.read_text("utf-8") for file in files))


def content_policy(style: str, script: str) -> str:
    return f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; base-uri 'none'"


def notebook_view(result: Result) -> str:
    return _render("notebook.html", result, most_rows=_MOST_NOTEBOOK_ROWS)


def _render(template: str, result: Result, **values: object) -> str:
    models, subjects = list(dict.fromkeys(verdict.model for verdict in result.verdicts)), _subjects(result)
    shown = {"summaries": _summaries(result, subjects), "bases": sentences.baselines(result), "few": _FEW_SUBJECTS}
    return (
        templates(TEMPLATES)
        .get_template(template)
        .render(values | shown, result=result, models=models, subjects=subjects)
    )


def _subjects(result: Result) -> list[_Subject]:
    """The most urgent first. Each one's models keep their order."""
    findings: defaultdict[Pair, list[Finding]] = defaultdict(list)
    for finding in result.findings:
        findings[finding.subject, finding.model].append(finding)
    in_full = pairs_in_full(result)
    subjects = {
        verdict.subject: _Subject(verdict.subject, [])
        for verdict in sentences.by_urgency(sentences.audited(result).verdicts)
    }
    for number, verdict in enumerate(result.verdicts):
        subjects.setdefault(verdict.subject, _Subject(verdict.subject, []))
        pair = verdict.subject, verdict.model
        own = sorted(findings[pair], key=lambda each: each.probe != verdict.probe)
        subjects[verdict.subject].cases.append(Case(f"v{number}", verdict, own, pair in in_full))
    return list(subjects.values())


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _inert(value: Any) -> Any:
    """Escaping stops markup. This stops control characters and marks of direction."""
    return text.printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _settings(values: Mapping[str, Any]) -> str:
    """Those that are not set are left out."""
    pairs = ((name, value) for name, value in values.items() if value not in (None, [], {}))
    return ", ".join(f"{name}={orjson.dumps(value).decode()}" for name, value in pairs)


@cache
def templates(folder: Path) -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,
    )
    environment.globals.update(
        alignment=alignment,
        alignment_width=_ALIGNMENT_WIDTH,
        charts=charts,
        figures=figures,
        labels=_VERDICT_LABELS,
        sentences=sentences,
        settings=_settings,
        text=text,
    )
    return environment
