"""What passes between a probe and the core: trials go out, and each reply comes back as a score."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice, zip_longest
from statistics import fmean
from typing import Any, Generic, Literal, NamedTuple

from typing_extensions import TypeVar

from prober.replies.outcomes import Response
from prober.replies.screening import Controls
from prober.results import Outcome
from prober_providers.exchange import Request

DataT = TypeVar("DataT", default=Any)
ReadT = TypeVar("ReadT", default=Any)
Role = Literal["test", "held-out", "check", "control"]

_EXAMPLE_LENGTH, _EXAMPLE_COLUMNS, _EXAMPLES_OF_EACH = 300, 30, 2


@dataclass(kw_only=True, slots=True)
class Trial(Generic[DataT]):
    """One question. It is stored with the run, which is scored again without the subject."""

    request: Request = field(compare=False)
    truth: str | None = None
    """The right answer, where there is just one."""
    chance: float | None = None
    """The most often that a model which never saw the subject gets it right. At 1 there is no bet."""
    role: Role = "test"
    """A `check` informs the probe's review, and a `control` is the core's. Neither counts in a rate."""
    where: Mapping[str, Any] | None = None
    """Its place in the subject, such as {"row": 12}, which results show beside it."""
    data: DataT = None  # type: ignore[assignment]
    """Whatever else scoring needs. It must survive JSON."""
    lead: str = ""
    """The running text that the reply should carry on, if any. A reply in its words is no gateway's notice."""
    group: str = ""
    """Shared by trials that put one question, as samples do. Their replies may well be alike."""
    guessable: bool = False
    """A blind guesser gets it, so the bound leaves it out."""
    key: Any = field(default=None, compare=False, repr=False)
    """Its plan's."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Score(Generic[ReadT]):
    """What one reply is worth."""

    hit: bool | int = False
    """A probe that asks for several values at once may count them."""
    chance: float | None = None
    """In place of the trial's, where it depends on the answer. It places the bet whatever the outcome."""
    value: float | None = None
    """For `HeldOut`: the higher, the more familiar."""
    ranks: Sequence[float] = ()
    """For `Ranks`: a score for the truth, and then one for each decoy."""
    outcome: Outcome | None = None
    """None leaves it to the core. A miss must be a real attempt; anything else is `unreadable`."""
    answer: str = ""
    """What was read out of the reply."""
    attempt: bool | None = None
    """True if this is surely the model's own try, and False if it would be a notice should it recur."""
    close: bool = False
    """No hit, but much of one."""
    private: bool = False
    """The reply may hold a secret in parts, which no search for the whole would find."""
    data: ReadT = None  # type: ignore[assignment]
    """Whatever else the review needs. It must survive JSON."""


@dataclass(kw_only=True)
class Plan(Generic[DataT]):
    """A probe's trials, with what holds for them all."""

    trials: Sequence[Trial[DataT]] = ()
    """In a random order, so that any first part is a fair sample. Equal requests are sent once."""
    key: Any = None
    """What scoring needs besides each trial's own data."""
    untestable: str = ""
    """Why the trials cannot tell memory from guessing, if so."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    unasked: float = 0.0
    """The share of the subject that no draw of trials could have included."""
    loosest_bound: float = 1.0
    """Of a clean verdict."""
    secrets: Sequence[str] = ()
    """Values that are masked wherever they stand."""
    chat: bool = False
    unsure_letters: bool = False
    """The subject's encoding was guessed, so its letters beyond ASCII may be wrong."""
    controls: Sequence[Trial] = ()
    """For the core to put among the trials."""
    looks: Sequence[int] | None = None
    """How many of the trials each look takes in, if not the usual numbers. See `stopping.py`."""
    reply_bytes: int = 0
    """The length of a typical right answer, for estimating cost."""

    def __post_init__(self) -> None:
        for trial in self.trials:
            trial.key = self.key

    @property
    def requests(self) -> list[Request]:
        return [trial.request for trial in self.trials]


@dataclass(slots=True)
class Scored(Generic[DataT, ReadT]):
    trial: Trial[DataT]
    reply: Response
    score: Score[ReadT]

    @property
    def outcome(self) -> Outcome:
        return self.score.outcome or "answered"

    @property
    def hit(self) -> bool:
        return bool(self.score.hit) and self.outcome == "answered"

    @property
    def chance(self) -> float:
        """That at which it was bet on, or 1 if it was not."""
        return self.score.chance or (self.outcome == "answered" and self.trial.chance) or 1.0

    def revise(self, **changes: Any) -> None:
        self.score = replace(self.score, **changes)

    def example(self, truth: str = "", answer: str = "") -> dict[str, Any]:
        """The answer beside the truth, short enough for a report."""
        texts = {"truth": truth or self.trial.truth or "", "reply": answer or self.score.answer}
        return {**(self.trial.where or {}), **{n: text[:_EXAMPLE_LENGTH] for n, text in texts.items()}, "hit": self.hit}


class Bet(NamedTuple):
    """On one passage or value."""

    name: str
    """The same for every model."""
    outcome: Outcome
    hit: bool = False
    chance: float = 1.0
    close: bool = False
    held_out: bool = False


@dataclass(frozen=True, kw_only=True)
class Review:
    """What a probe, and then its test, make of all the scores. Its texts are sentences, unless they say otherwise."""

    found: str = ""
    """What came back, without a full stop. It opens the finding's reason."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    """The finding's `details`."""
    doubt: str = ""
    """A sign of memory that no test weighs. It withholds a clean verdict."""
    void: str = ""
    """Why the hits, if they come to evidence, do not show memory."""
    gap: str = ""
    """Why finding nothing would show nothing."""
    only_refusals: bool = False
    """The gap would close if refusals were misses."""
    untestable: str = ""
    describes: bool = False
    """There is nothing to test the replies against."""
    too_weak: str = ""
    """Why even perfect answers would not have been evidence."""
    remark: str = ""
    evidence: str = ", which guessing does not explain."
    """What follows `found` if there is evidence."""
    evidence_figures: Mapping[str, Any] = field(default_factory=dict)
    rests_on: Sequence[str] = ()
    """The columns that hits rest on, if those are not all."""
    among: str = ""
    """What the bound is a share of."""
    units: Mapping[Outcome, int] | None = None
    """What became of the things that the rate counts, if those are not the trials."""
    free_hits: int = 0
    """Those with the form of the truth and nothing of its own. They never cost a clean verdict."""
    modal_rate: float | None = None
    bets: Sequence[Bet] | None = None
    """If they are not one to a trial."""
    values: Mapping[int, float] | None = None
    """For `HeldOut`, by place on the card: in place of the scores' values. They allow for any baseline."""
    log_e_value: float | None = None
    p_value: float | None = None
    """Of an exact test, which has no e-value of its own."""


@dataclass(kw_only=True)
class Scorecard(Generic[DataT, ReadT]):
    """One model's scores on the trials that it has been asked so far, without the positive controls."""

    plan: Plan[DataT]
    key: Any
    """The plan's, with whatever tracing has added."""
    scored: Sequence[Scored[DataT, ReadT]]
    staked: Sequence[Scored[DataT, ReadT]]
    """The tests that are bet on, which leaves out those that follow up on evidence."""
    controls: Controls
    alpha: float = 0.05
    baseline: "Scorecard[DataT, ReadT] | None" = None
    review: Review = field(default_factory=Review)
    """Only a baseline's is filled in."""

    def of_role(self, role: Role) -> list[Scored[DataT, ReadT]]:
        return [each for each in self.scored if each.trial.role == role]

    @cached_property
    def tests(self) -> list[Scored[DataT, ReadT]]:
        return self.of_role("test")

    @cached_property
    def answered(self) -> list[Scored[DataT, ReadT]]:
        """Of the tests."""
        return [each for each in self.tests if each.outcome == "answered"]

    @cached_property
    def hits(self) -> int:
        return sum(each.score.hit for each in self.answered)

    def got(self, unit: str) -> str:
        if not self.answered:
            return "No reply could be scored"
        return f"The model got {self.hits} of {len(self.answered)} {unit} right"

    def share(self, holds: Callable[[Scored[DataT, ReadT]], object]) -> float | None:
        """Of the answered tests."""
        return fmean(bool(holds(each)) for each in self.answered) if self.answered else None

    def examples(self) -> list[Scored[DataT, ReadT]]:
        """A few hits, and then a few misses."""
        sides = ([each for each in self.answered if each.hit == hit] for hit in (True, False))
        return [each for side in sides for each in side[:_EXAMPLES_OF_EACH]]


def grouped(items: Iterable[DataT], group_of: Callable[[DataT], Any]) -> list[tuple[Any, list[DataT]]]:
    """In the groups' order."""
    return [(group, list(members)) for group, members in groupby(sorted(items, key=group_of), group_of)]


def in_columns(names: Sequence[str], truth: Sequence[str], reply: Sequence[str]) -> dict[str, Any]:
    """For an example that is a row: its first cells, each as a column's name, the truth and the reply."""
    if not (any(truth) and reply):
        return {}
    cells = islice(zip_longest(names, truth, reply, fillvalue=""), _EXAMPLE_COLUMNS)
    return {"cells": [[text[:_EXAMPLE_LENGTH] for text in cell] for cell in cells]}
