"""`report.html`, and the smaller view for notebooks."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from prober.report import alignment, figures, sentences, text
from prober.results import Finding, Result, Verdict

if TYPE_CHECKING:
    from jinja2 import Environment

Pair = tuple[str, str]
"""A subject and a model."""
Turns = Sequence[tuple[str, str]]
Prompts = Mapping[tuple[str, str, str], Turns]
"""By subject, model and probe: the roles and texts of one prompt."""

TEMPLATES = Path(__file__).with_name("templates")
_MOST_IN_FULL = 30
_MOST_NOTEBOOK_ROWS = 20
_ALIGNMENT_WIDTH = 96
_VERDICT_LABELS = {
    "evidence": "● Evidence",
    "no-evidence": "○ No evidence",
    "inconclusive": "▲ Inconclusive",
    "not-testable": "\N{EN DASH} Not testable",
    "descriptive": "◇ Descriptive",
}


class _Case(NamedTuple):
    anchor: str
    verdict: Verdict
    findings: list[Finding]
    in_full: bool


class _Subject(NamedTuple):
    name: str
    cases: list[_Case]

    @property
    def has_evidence(self) -> bool:
        return any(case.verdict.verdict == "evidence" for case in self.cases)

    def under(self, models: Sequence[str]) -> list[tuple[str, _Case | None]]:
        """Over several commands, not every model has been asked about every subject."""
        cases = {case.verdict.model: case for case in self.cases}
        return [(model, cases.get(model)) for model in models]

    @property
    def curves(self) -> list[Finding]:
        return [finding for case in self.cases for finding in case.findings if "by_copies" in finding.details]


def pairs_in_full(result: Result) -> set[Pair]:
    """The most urgent verdicts on tables, and all on canaries and text, of which there are few."""
    others = {subject.name for subject in result.setup.subjects if subject.kind != "table"} if result.setup else set()
    tables = [verdict for verdict in sentences.by_urgency(result.verdicts) if verdict.subject not in others]
    chosen = (*tables[:_MOST_IN_FULL], *(verdict for verdict in result.verdicts if verdict.subject in others))
    return {(verdict.subject, verdict.model) for verdict in chosen}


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
    models = list(dict.fromkeys(verdict.model for verdict in result.verdicts))
    return (
        templates(TEMPLATES)
        .get_template(template)
        .render(values, result=result, models=models, subjects=_subjects(result))
    )


def _subjects(result: Result) -> list[_Subject]:
    """The most urgent first. Each one's models keep their order."""
    findings: defaultdict[Pair, list[Finding]] = defaultdict(list)
    for finding in result.findings:
        findings[finding.subject, finding.model].append(finding)
    in_full = pairs_in_full(result)
    subjects = {verdict.subject: _Subject(verdict.subject, []) for verdict in sentences.by_urgency(result.verdicts)}
    for number, verdict in enumerate(result.verdicts):
        pair = verdict.subject, verdict.model
        subjects[verdict.subject].cases.append(_Case(f"v{number}", verdict, findings[pair], pair in in_full))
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
        figures=figures,
        labels=_VERDICT_LABELS,
        sentences=sentences,
        settings=_settings,
        text=text,
    )
    return environment
