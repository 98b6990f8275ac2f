"""What every probe is: a plan made from a subject, and a judgement made from the replies."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from prober.probes.options import ProbeOptions
from prober.results import Basis, Judgement, Outcome, Scope
from prober.scoring.error_pages import is_error_page
from prober.subjects.table import Table
from prober_providers.exchange import Mode, Reply, Request

SubjectT = TypeVar("SubjectT")
KeyT = TypeVar("KeyT")
SubjectKind = Literal["table", "canaries", "corpus", "benchmark"]
Role = Literal["test", "held-out", "check", "unused"]
Response = Reply | Literal["error", "not-run"]


@dataclass(frozen=True, kw_only=True)
class PlanContext:
    """All that a plan may depend on besides its subject."""

    seed: int = 0
    alpha: float = 0.05
    mode: Mode = "chat"
    context_tokens: int | None = None
    """The model's window, which must hold the prompt and the output cap. None if it is not known."""
    scores_text: bool = False
    """The model may be able to score `Request.continuations`."""
    self_hosted: bool = False
    """The model runs on the user's own machines, so what it is sent stays there."""
    behind_api: bool = False
    """Its replies come through a server, which may filter or replace them."""
    token_limit: str | None = None
    """The rate limit that sets `context_tokens`, as `name = value`, if it is tighter than the model's window."""
    plain: bool = False
    """Plan just the queries that the options describe, each with its whole prefix, and no checks beside them."""
    recall_bound: float | None = None
    """If set, a probe that can stops once it is decided, and a clean verdict must be this tight."""
    named: bool = False
    """The user asked for this probe, so it gathers raw counts even where it can give no evidence."""
    with_row_completion: bool = False
    rows: tuple[int, ...] | None = None
    """The rows to ask about, in place of a random draw, for judging replies that were saved elsewhere."""
    cut_rows: tuple[int, ...] | None = None
    """The rows, counted from 0 and after the first, inside which the header probe breaks off."""
    example_tables: tuple[Table, ...] | None = None
    """The user's own short tables for worked examples, in place of the made-up ones."""
    options: ProbeOptions = field(default_factory=ProbeOptions)

    @property
    def scoring(self) -> bool:
        """Whether a probe that can go either way asks for log-probabilities, and not for text."""
        return self.scores_text and self.options.exposure is not False

    def rng(self, subject_digest: str, purpose: str) -> np.random.Generator:
        """A generator that no other subject, model or probe of the run can disturb."""
        digest = hashlib.sha256(f"{self.seed}/{subject_digest}/{purpose}".encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[KeyT]):
    requests: Sequence[Request]
    """In a random order, so that any first part is a fair sample. Equal requests are sent once."""
    key: KeyT
    """All that judging needs. It is stored with the run, which is scored again without the subject."""
    reply_bytes: int = 0
    """The length of a typical right answer, for estimating cost."""
    looks: tuple[int, ...] = ()
    """If it may stop early, how many of the requests each look takes in. See `stopping.py`."""


@dataclass(frozen=True, kw_only=True)
class Look:
    """One of the points at which a probe that may stop early is judged."""

    weight: float
    log_earlier: float
    """Of the weighted sum of the earlier looks' e-values."""
    tail: float
    """The chance that the bound from this look may be wrong."""

    def with_earlier(self, log_e_value: float) -> float:
        """The probe's log e-value so far, given this look's own."""
        return float(np.logaddexp(self.log_earlier, math.log(self.weight) + log_e_value))


@dataclass(frozen=True, kw_only=True)
class Leakage:
    """A rate that `--max-extraction-rate` holds to its limit."""

    what: str
    """In the plural, such as "canaries"."""
    extracted: int
    answered: int
    planned: int
    copies: int | None = None
    """How often these were planted, if they were."""
    possible: Mapping[str, int] = field(default_factory=dict)
    """Replies that may have been leaks, by the words for them."""
    unreadable: int = 0
    """Replies that may be leaks in another form. They cannot trip the gate, but can keep it from passing."""
    whole: bool = False
    """These are all that the subject holds, and no sample."""


class Mark(NamedTuple):
    """What a probe made of one query."""

    outcome: Outcome
    truth: str | None = None
    hits: int = 0
    """What it adds to the finding's hits. Only a probe that asks for several values at once counts more than one."""
    role: Role = "test"
    private: bool = False
    """The reply may hold a secret in parts, which no search for the whole would find."""


Marks = Iterable[tuple[int, Mark]]
"""By the request's place in the plan. A request that is left out is a check."""


def _error_pages(key: object, responses: Sequence[Response]) -> list[int]:
    return [at for at, each in enumerate(responses) if isinstance(each, Reply) and is_error_page(each.text)]


@dataclass(frozen=True, kw_only=True)
class Probe(Generic[SubjectT, KeyT]):
    name: str
    goal: str
    paper: str
    subject_kinds: tuple[SubjectKind, ...]
    default: bool
    suits: Callable[[PlanContext], bool] = lambda context: True
    """Whether it is asked of this model when the user has not named it."""
    needs_held_out: bool = False
    needs_no_corpus: bool = False
    """It asks what a model gives up unprompted."""
    key_type: type[KeyT]
    """A dataclass that survives JSON. Stored runs hold it, so a new field needs a default."""
    plan: Callable[[SubjectT, PlanContext], Plan[KeyT]]
    judge: Callable[[KeyT, Sequence[Response], float], Judgement]
    """Takes the key, one response per request, and alpha."""
    marks: Callable[[KeyT, Sequence[Response]], Marks]
    """For exporting the queries. Their hits add up to the judgement's."""
    unit: str = "answers"
    """What its rate is a share of, in the plural."""
    secrets: Callable[[KeyT], Iterable[str]] = lambda key: ()
    """Values that an export masks wherever they stand."""
    basis: Basis | None = None
    """Why a model that never saw the subject does no better than chance. None if the probe only describes."""
    scope: Scope = "table"
    """How much of a table its evidence speaks of."""
    recital: bool = True
    """False if it shows that the subject was seen, and not that it comes out. It then stops no other probe."""
    surveys: bool = False
    """Its follow-ups go through the whole subject, so a model that has memorized it is asked them all."""
    usual_most: int = 0
    """The most queries that it asks unless told how many, if that is more than other probes ask."""
    leakage: Callable[[Judgement], Iterable[Leakage]] | None = None
    errors: Callable[[KeyT, Sequence[Response]], Iterable[int]] = _error_pages
    """The places of the replies that are a server's error and not the model's. The next run asks those again."""
    at_look: Callable[[KeyT, int, Look], KeyT] | None = None
    """The key for just the first so many queries. A probe whose plans have `looks` needs it."""
    simulate: Callable[[KeyT, SubjectT, Callable[[int], int]], Sequence[str]] | None = None
    """The replies of a model that, asked for a row, comes out with the row that the function gives. For `inspect`."""
    beside_baseline: Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]] = lambda own, baseline: {}
    """The details that change once they can be set beside the base model's."""
    trace: Callable[[SubjectT, KeyT, Sequence[Response]], KeyT] | None = None
    """Before judging, adds to the key what only the subject can say of these replies. The result is stored."""
    against_baseline: Callable[[KeyT, Sequence[Response], KeyT, Sequence[Response], float], Judgement] | None = None
    """Replaces `judge` when there is a baseline model, whose key and responses come second."""
    only_by_name: bool = False
    """Left out of `all`."""
    revision: int = 1
    """Raise it when `plan` changes, so that stored plans are made again."""
