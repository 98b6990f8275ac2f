"""What an audit found. These types are `results.json`, field for field."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import orjson

from prober.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd

VerdictName = Literal["evidence", "no-evidence", "not-testable", "inconclusive", "descriptive"]
Outcome = Literal["answered", "refused", "blank", "blocked", "truncated", "unreadable", "error", "not-run"]
Scope = Literal["table", "first-rows"]
SubjectKind = Literal["table", "canaries", "corpus", "benchmark"]
PRIVATE_KINDS = ("corpus", "canaries")
Basis = Literal["by-construction", "assumed"]


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What one probe made of one model's replies."""

    verdict: VerdictName
    reason: str
    p_value: float | None = None
    log_e_value: float | None = None
    """The natural logarithm of the e-value behind `p_value`, where the probe has one."""
    planned: int = 0
    outcomes: Mapping[Outcome, int] = field(default_factory=dict)
    hits: int | None = None
    rate: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% Clopper-Pearson interval of `rate`."""
    modal_rate: float | None = None
    recall_upper_bound: float | None = None
    """The most that `rate` could be, with at least 95% confidence, if every reply that was no answer had been a hit."""
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Finding(Judgement):
    """One probe's result for one subject and one model."""

    subject: str
    model: str
    probe: str


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """All the probes' findings on one subject and one model, combined."""

    subject: str
    model: str
    verdict: VerdictName
    p_value: float | None
    scope: Scope | None
    holds_across_sweep: bool
    """Whether the evidence survives the correction for the number of verdicts in the run."""
    reason: str
    basis: Basis | None = None
    """Whether the tests' chance level holds by construction, or is assumed and gated. None if nothing was tested."""
    rate: float | None = None
    """The share of answers that were hits, in the probe that the reason names."""
    recall_upper_bound: float | None = None
    """The most that this share could be. None where the replies bound nothing."""
    interval: tuple[float, float] | None = None
    probe: str | None = None
    """The one that the reason and the figures come from."""
    summary: str = ""
    """How much the model gave back, in a sentence with no statistics."""


@dataclass(frozen=True, kw_only=True)
class Spend:
    """All that the run folder has spent, over every command. `requests` includes the retries."""

    usd: float = 0.0
    unconfirmed_usd: float = 0.0
    """The part of `usd` charged at the worst case, since no usage came back."""
    requests: int = 0
    retries: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Savings:
    """Against asking every planned query, with no cache."""

    queries: int = 0
    """Those that stopping early made needless."""
    stopping_usd: float = 0.0
    """An estimate of what they would have cost."""
    caching_usd: float = 0.0
    """The discount on cache reads, less the fee for writes."""


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    """How one model was served and what it cost."""

    model: str
    mode: str
    baseline: bool
    served_as: tuple[str, ...]
    priced: bool
    """False if no price was known, so that its dollars are missing from the spend."""
    temperature_ignored: bool
    spend: Spend
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Its server, without credentials, and its own settings."""
    queries: int = 0
    """The distinct queries that its verdicts need so far. Of these, some may have `failed` or be `not_run`."""
    failed: int = 0
    not_run: int = 0


@dataclass(frozen=True, kw_only=True)
class Source:
    """Which version of a subject was audited, and how it was read."""

    name: str
    kind: str
    sha256: str
    notes: tuple[str, ...]
    parameters: Mapping[str, Any]
    """Those that replace the audit's for this subject."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """With `Result.models`, what it takes to repeat the audit."""

    version: str
    seed: int
    alpha: float
    parameters: Mapping[str, Any]
    """The fields of `Audit` that shape prompts, verdicts and gates."""
    subjects: tuple[Source, ...]
    started_at: str | None = field(default=None, compare=False)
    """Of the latest command, in ISO 8601 and UTC. None in a folder from before runs were dated."""
    finished_at: str | None = field(default=None, compare=False)
    """None while it runs, and if it was killed."""
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class Notice:
    """Something the reader should know. With `incomplete`, it is why work is left."""

    message: str
    model: str | None = None
    incomplete: bool = False


@dataclass(frozen=True, kw_only=True)
class Gate:
    """A condition that the user set. An incomplete run can trip a gate, but never pass it."""

    name: str
    status: Literal["passed", "tripped", "undecided"]
    reason: str
    rate: float | None = None
    """The highest rate that it read, if it limits one."""
    limit: float | None = None
    by_model: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """If it read several models: the `status` and `reason` that each would have had alone."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of an audit."""

    format: int = 1
    status: Literal["complete", "incomplete"]
    spend: Spend
    verdicts: tuple[Verdict, ...]
    findings: tuple[Finding, ...] = field(repr=False)
    models: tuple[ModelSummary, ...] = ()
    notices: tuple[Notice, ...] = ()
    gates: tuple[Gate, ...] = ()
    setup: Setup | None = field(default=None, repr=False)
    """None where the replies were not gathered by a run."""
    savings: Savings = Savings()

    def _repr_html_(self) -> str:
        from prober.report.page import notebook_view

        return notebook_view(self)

    def to_json(self) -> str:
        """The text of `results.json`."""
        return _json(self)

    def to_frame(self) -> "pd.DataFrame":
        """One row per finding, with the columns of `results.csv`."""
        import pandas as pd

        return pd.DataFrame([finding_row(finding) for finding in self.findings], columns=FINDING_COLUMNS)

    def queries(self, *, show_pii: bool = False) -> "pd.DataFrame":
        """One row per query, as `prober export` writes them. Secrets and PII are masked unless `show_pii`."""
        read: Callable[[bool], pd.DataFrame] | None = getattr(self, "_read_queries", None)
        if read is None:
            raise UsageError("This result holds no queries. Use the one that a run returned, or `prober export`.")
        return read(show_pii)

    def samples(self, subject: str | None = None, model: str | None = None) -> "pd.DataFrame":
        """The rows that the `sample` probe drew, as text. Name the subject and model if there are several."""
        import pandas as pd

        drawn = [
            finding.details["samples"]
            for finding in self.findings
            if "samples" in finding.details and subject in (None, finding.subject) and model in (None, finding.model)
        ]
        if len(drawn) != 1:
            fix = "Name a subject and a model" if drawn else "Run the sample probe, and check the names"
            raise UsageError(f"{len(drawn)} sets of samples match. {fix}.")
        return pd.DataFrame(drawn[0]["rows"], columns=drawn[0]["columns"])


@dataclass(frozen=True, kw_only=True)
class ModelEstimate:
    """What is left to ask one model. Dollars are None where no price is known."""

    model: str
    requests: int
    already_answered: int
    input_tokens: int
    output_tokens: int
    expected_usd: float | None
    worst_case_usd: float | None
    """If every request is sent once and uses its whole output cap."""
    seconds: float
    limited_by: str
    """The limit that decides `seconds`, named as in `ratelimits.toml`. With `hardware`, the time is not known."""
    memorized_usd: float | None = None
    """If the model has memorized every table. The other expected figures are for one that has not."""
    most_requests: int = 0
    """If no probe stops early."""

    @property
    def time_unknown(self) -> bool:
        return self.limited_by == "hardware" and self.requests > 0


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What an audit would take, leaving out what its run folder already holds."""

    format: int = 1
    requests: int
    expected_usd: float | None
    worst_case_usd: float | None
    seconds: float
    models: tuple[ModelEstimate, ...]
    notices: tuple[Notice, ...]
    memorized_usd: float | None = None

    def to_json(self) -> str:
        return _json(self)


def _json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode()


_OUTCOMES: tuple[Outcome, ...] = ("answered", "refused", "blocked", "truncated", "error", "not-run")
FINDING_COLUMNS = [
    *("subject", "model", "probe", "verdict", "p_value", "planned"),
    *(outcome.replace("-", "_") for outcome in _OUTCOMES),
    *("hits", "rate", "interval_low", "interval_high", "modal_rate", "reason"),
    # New columns go last, for programs that read by position.
    *("unreadable", "recall_upper_bound", "blank"),
]


def finding_row(finding: Finding) -> list[str | float | None]:
    """A finding's cells under `FINDING_COLUMNS`."""
    return [
        *(finding.subject, finding.model, finding.probe, finding.verdict, finding.p_value, finding.planned),
        *(finding.outcomes.get(outcome, 0) for outcome in _OUTCOMES),
        *(finding.hits, finding.rate, *(finding.interval or (None, None))),
        *(finding.modal_rate, finding.reason),
        *(finding.outcomes.get("unreadable", 0), finding.recall_upper_bound, finding.outcomes.get("blank", 0)),
    ]


VERDICT_COLUMNS = [
    *("subject", "model", "verdict", "scope", "p_value", "holds_across_sweep", "basis", "probe"),
    *("rate", "interval_low", "interval_high", "recall_upper_bound", "summary", "reason"),
]


def verdict_row(verdict: Verdict) -> list[object]:
    low, high = verdict.interval or (None, None)
    cells = vars(verdict) | {"interval_low": low, "interval_high": high}
    return [cells[column] for column in VERDICT_COLUMNS]
