"""The core's work on one probe's replies: score each once, screen them together, and judge."""

import hashlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import orjson

from prober.errors import ProbeError
from prober.evidence.scores import Plan, Review, Score, Scorecard, Scored, Trial
from prober.evidence.statistics import finite
from prober.evidence.tests import Bets, HeldOut, Ranks
from prober.evidence.verdicts import Look, judge_card
from prober.pii.matches import in_words
from prober.probes.base import (
    PUBLIC_TESTS,
    SUBJECTS,
    Probe,
    as_json,
    blaming,
    check_chance,
    require,
    set_fields,
    typed,
    with_data,
)
from prober.probes.own_code import own_words
from prober.probes.text.corpus_search import MOST_LEAKS, leak
from prober.replies.cells import holds
from prober.replies.outcomes import Response, cannot_score, has_placeholder, is_sentence, outcome_of, read_scores
from prober.replies.screening import Controls, Suspect, has_returned, is_wrong_value, screen
from prober.replies.unwrap import unwrap
from prober.results import PRIVATE_KINDS, Judgement, Outcome
from prober_providers.exchange import Reply, turn_texts

CORE_FIGURES = {
    *("added", "alignment", "all_asked", "answer", "auc", "baseline", "by_copies", "correlations", "distributions"),
    *("declined", "examples", "items", "leaks", "map", "masked", "most_at_risk", "positive_controls", "rests_on"),
    *("samples", "scope", "score", "score_distributions", "signs_of_memory", "stopped", "guessable_rows"),
    *("audited", "completed", "out_of", "singled_out", "tpr_at_1_fpr"),
}
"""Figures that verdicts, gates or the report read in a form of their own."""
_TELLING = 4
"""Characters of a truth that is unlikely to stand in a reply by chance."""


class Case:
    """One probe's trials on one subject, and one model's responses to them.

    `kept` is what an earlier case of the same plan and model worked out. Whatever of it still holds is not done again.
    """

    def __init__(
        self,
        probe: Probe,
        plan: Plan | Callable[[], Plan],
        responses: Sequence[Response],
        *,
        looks: Sequence[int] = (),
        follows: str | None = None,
        baseline: "Case | None" = None,
        kept: Mapping[str, Any] | None = None,
    ) -> None:
        self.probe, self.responses, self.follows, self.baseline = probe, responses, follows, baseline
        self.looks = plan.looks or () if isinstance(plan, Plan) else looks
        self.failure: str | None = None
        self.changed = False
        self._plan, kept = plan, kept or {}
        self._version = kept.get("version") if isinstance(probe, Absent) else f"{_core_version()} {probe.version}"
        current = kept if kept.get("version") == self._version else {}
        self._traced = kept.get("traced")
        self._stored_scores: dict[str, Any] = dict(current.get("scores", {}))
        self._remembered: dict[str, Any] = dict(current.get("results", {}))
        self._recalled: set[str] = set()
        self._scores: dict[int, Score] = {}
        self._stamps = list(map(_stamp, responses))

    @cached_property
    def plan(self) -> Plan:
        return self._plan if isinstance(self._plan, Plan) else self._plan()

    def keep(self, *, final: bool) -> dict[str, Any]:
        """For the next case. Once the verdict is `final`, results that it did not need are dropped."""
        scores = {str(at): [self._stamps[at], set_fields(each)] for at, each in self._scores.items()}
        results = {name: each for name, each in self._remembered.items() if name in self._recalled or not final}
        scores = self._stored_scores | as_json(self.probe, scores)
        return {"version": self._version, "traced": self._traced, "scores": scores, "results": results}

    def trace(self, subject: Any) -> None:
        scored = [each for each in self._scored(range(len(self.responses))) if each.trial.role != "control"]
        traced = as_json(self.probe, self.probe.trace(subject, scored, self.plan.key)) if scored else None
        self.changed, self._traced = self.changed or traced != self._traced, traced

    def judge(
        self, alpha: float, places: Sequence[int] | None = None, staked: int | None = None, look: Look | None = None
    ) -> Judgement:
        """Of the trials at these `places`, of which the first so many are `staked`."""
        places = range(len(self.responses)) if places is None else places
        base = self.baseline and self.baseline._identity(range(len(self.baseline.responses)))
        try:
            stored = self._remember(
                (alpha, staked, look, base), places, lambda: self._judge(alpha, places, staked, look or Look())
            )
        except ProbeError as error:
            self.failure = str(error)
            return Judgement(verdict="inconclusive", reason=self.failure, planned=len(places))
        return Judgement(**{**stored, "interval": stored["interval"] and tuple(stored["interval"])})

    def errors(self, places: Sequence[int]) -> Sequence[int]:
        """Those whose reply is a server's and not the model's. The next run asks them again."""
        with suppress(ProbeError):
            if any(isinstance(self.responses[at], Reply) for at in places):
                return cast(list[int], self._remember("errors", places, lambda: self.screened(places)[1]))
        return ()

    def screened(self, places: Sequence[int]) -> tuple[list[Scored], list[int]]:
        """The scores once the replies are compared, and the places that are worth asking again."""
        scored = self._scored(places)
        own = [each for each in scored if each.trial.role != "control"]
        self.probe.revise(own, self._key)
        hits = {each.reply.text for each in own if each.hit and isinstance(each.reply, Reply)}
        suspects = {
            at: Suspect(
                each.reply,
                each.trial.group or at,
                answered=each.outcome == "answered" and each.reply.text not in hits,
                odd=each.score.attempt is False,
                is_control=each.trial.role == "control",
            )
            for at, each in enumerate(scored)
            if isinstance(each.reply, Reply) and each.reply.log_probs is None
            if not (each.score.hit or each.score.attempt)
        }
        known = (f"{each.trial.lead} {each.trial.truth}" for each in own if each.trial.lead)
        marks, again = screen(suspects, known, chat=self.plan.chat)
        for at, outcome in marks.items():
            # Only misses are screened, so to call off their bets would leave a guesser with its wins alone. A raw
            # probe marks as an attempt whatever could have won.
            stands = outcome != "error" and not self.probe.raw
            scored[at].revise(outcome=outcome, chance=scored[at].chance if stands else None)
        return scored, [places[at] for at in again]

    def card(self, alpha: float = 0.05, places: Sequence[int] | None = None, staked: int | None = None) -> Scorecard:
        scored = self.screened(range(len(self.responses)) if places is None else places)[0]
        controls = [each for each in scored if each.trial.role == "control"]
        missed = [each for each in controls if not each.hit and each.outcome not in ("error", "not-run")]
        telling = [each for each in controls if each.trial.where]
        cause = str((telling[0].trial.where or {})["cause"]) if telling and missed == telling else ""
        returned = sum(each.hit for each in controls)
        return Scorecard(
            plan=self.plan,
            key=self._key,
            scored=[each for each in scored if each.trial.role != "control"],
            staked=[each for each in scored[:staked] if each.trial.role == "test"],
            controls=Controls(planned=len(controls), returned=returned, missed=len(missed), cause=cause),
            alpha=alpha,
        )

    @property
    def _key(self) -> Any:
        return typed(self.probe.Key, self._traced) if self._traced else self.plan.key

    def _judge(self, alpha: float, places: Sequence[int], staked: int | None, look: Look) -> Judgement:
        if not self.plan.trials:
            return Judgement(verdict="not-testable", reason=self.plan.untestable, details=self.plan.figures)
        card = self.card(alpha, places, staked)
        if self.baseline and self.baseline.plan.trials:
            card.baseline = self.baseline.card(alpha)
            card.baseline.review = self._review(card.baseline)
        return judge_card(self.probe, card, self._review(card), look)

    def _review(self, card: Scorecard) -> Review:
        with blaming(self.probe, "review"):
            review = self.probe.review(card)
        if self.probe.raw:
            return review
        review = review or Review()
        require(self.probe, isinstance(review, Review), "must return a prober.Review from `review`")
        require(self.probe, isinstance(review.figures, Mapping), "must give its `figures` as a dict")
        if set(self.probe.kinds).isdisjoint(PRIVATE_KINDS):
            shown = {"examples": [each.example() for each in card.examples() if each.trial.truth is not None]}
        else:
            given = [each.trial.truth or each.score.answer for each in card.answered if each.hit and self.probe.gated]
            shown = {"leaks": [leak("passage", text, 1, None) for text in given[:MOST_LEAKS]]}
            words, said = own_words(self.probe), vars(review).items()
            texts: dict[str, Any] = {n: in_words(each, words) for n, each in said if isinstance(each, str)}
            review = replace(replace(review, **texts), evidence=Review.evidence)
        asks_scores = all(each.trial.request.continuations for each in card.tests) and self.probe.test.basis
        untestable = review.untestable or (cannot_score(each.reply for each in card.scored) if asks_scores else "")
        own = {f"own_{name}" if name in CORE_FIGURES else name: each for name, each in review.figures.items()}
        return replace(review, figures=own | shown, untestable=untestable)

    def _identity(self, places: Sequence[int]) -> object:
        return len(places), zlib.crc32(orjson.dumps([self._traced, [self._stamps[at] for at in places]]))

    def _remember(self, question: object, places: Sequence[int], work_out: Callable[[], object]) -> Any:
        name = hashlib.sha256(ascii((question, self._identity(places))).encode()).hexdigest()[:16]
        if name not in self._remembered:
            self._remembered[name], self.changed = as_json(self.probe, work_out()), True
        self._recalled.add(name)
        return self._remembered[name]

    def _scored(self, places: Sequence[int]) -> list[Scored]:
        return [Scored(self.plan.trials[at], self.responses[at], self._score(at)) for at in places]

    def _score(self, at: int) -> Score:
        if isinstance(reply := self.responses[at], str):
            return _UNANSWERED[reply]
        if at not in self._scores:
            stamp, stored = self._stored_scores.get(str(at), (None, None))
            if stamp == self._stamps[at]:
                self._scores[at] = Score(**with_data(self.probe.Reading, stored))
            else:
                self._scores[at], self.changed = _score(self.probe, self.plan.trials[at], reply), True
        return self._scores[at]


_UNANSWERED: dict[str, Score] = {"error": Score(outcome="error"), "not-run": Score(outcome="not-run")}


def _stamp(response: Response) -> int | str:
    if isinstance(response, str):
        return response
    return zlib.crc32(f"{response.finish}{response.log_probs}{response.text}".encode(errors="replace"))


@cache
def _core_version() -> int:
    """Of the code that scores and judges, so that no change to it can leave a stale result."""
    package = Path(__file__).parents[1]
    files = (file for part in ("probes", "replies", "evidence", "pii") for file in (package / part).rglob("*.py"))
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(files)))


def _score(probe: Probe, trial: Trial, reply: Reply) -> Score:
    if trial.role == "control":
        if has_returned(trial.lead, trial.truth or "", reply):
            return Score(hit=True)
        # It is an error only if the screen finds it one.
        is_attempt = trial.where or is_wrong_value(trial.lead, trial.truth or "", reply)
        return Score(outcome=outcome_of(reply), attempt=None if is_attempt else False)
    with blaming(probe, "score"):
        score = probe.score(trial, reply) if probe.raw else _guarded(probe, trial, reply)
    return score if score.outcome or score.hit else replace(score, outcome=outcome_of(reply))


def _guarded(probe: Probe, trial: Trial, reply: Reply) -> Score:
    """The probe sees only answers, unwrapped, and a miss counts only if it looks like a real attempt."""
    count = len(trial.request.continuations)
    outcome, scores = read_scores(reply, count) if count else (outcome_of(reply), None)
    text = unwrap(reply.text, echo=turn_texts(trial.request)[-1])
    if outcome != "answered" or not (scores if count else text):
        return Score(outcome="unreadable" if outcome == "answered" else outcome)
    score = _checked(probe, trial, probe.score(trial, replace(reply, text=text)))
    score = replace(score, answer=score.answer or text.partition("\n")[0], outcome=score.outcome or "answered")
    if score.hit or count or score.value is not None or score.outcome != "answered" or not (truth := trial.truth):
        return score
    is_cut = reply.finish == "length" and truth.startswith(text)
    if is_cut or has_placeholder(text, truth) or (len(truth) >= _TELLING and holds(reply.text, truth)):
        # The bet is lost all the same, as its fate may not depend on the truth.
        return replace(score, outcome="truncated" if is_cut else "unreadable", chance=score.chance or trial.chance)
    is_odd = is_sentence(text) or any(map(str.isdigit, truth)) > any(map(str.isdigit, text))
    return replace(score, attempt=False) if is_odd and score.attempt is None else score


def _checked(probe: Probe, trial: Trial, score: Score) -> Score:
    """As it will come back from the store."""
    require(probe, isinstance(score, Score), f"returned {type(score).__name__} from `score`, and not a prober.Score")
    is_count = isinstance(score.hit, Integral | np.bool_) and 0 <= score.hit <= 1
    require(probe, is_count, f"gave a `hit` of type {type(score.hit).__name__} that is neither True nor False")
    require(probe, score.outcome in (None, *get_args(Outcome)[:6]), f"gave the unknown outcome {score.outcome!r}")
    check_chance(probe, score.chance)
    require(probe, isinstance(score.answer, str), "gave an `answer` that is not text")
    numbers = [*score.ranks, *([] if score.value is None else [score.value])]
    require(probe, all(isinstance(each, Real) and each == each for each in numbers), "gave a value that is no number")
    if score.outcome in (None, "answered") and trial.role == "test":
        has_chance = score.chance or trial.chance or not isinstance(probe.test, Bets)
        require(probe, has_chance, "bets, and so must give a `chance` in its trial or its score")
        require(probe, len(score.ranks) > 1 or not isinstance(probe.test, Ranks), "must give two or more `ranks`")
    if score.outcome in (None, "answered") and trial.role != "check":
        require(probe, score.value is not None or not isinstance(probe.test, HeldOut), "must give a `value` to compare")
    ranks, value = finite(score.ranks), None if score.value is None else finite([score.value])[0]
    hit = bool(score.hit) or (len(ranks) > 1 and ranks[0] > max(ranks[1:]))
    return Score(
        **with_data(probe.Reading, as_json(probe, set_fields(replace(score, hit=hit, ranks=ranks, value=value))))
    )


class Absent(Probe):
    """Stands in for a probe that is not installed, by the traits that its run stored."""

    raw = True

    def __init__(self, name: str, traits: Mapping[str, Any]) -> None:
        self.name, self.unit = name, traits["unit"]
        self.subject = tuple(each for each in SUBJECTS if each.kind in traits["kinds"])
        self.test = next(each for each in PUBLIC_TESTS if each.__name__ == traits["test"])(**traits["settings"])

    def score(self, trial: Trial, reply: Reply) -> Score:
        return Score(outcome="unreadable", attempt=True)

    def review(self, card: Scorecard) -> Review:
        return Review(gap="The run ended before this probe had judged its replies. Run the same command again.")
