"""Membership: do the audited documents score higher than like ones that were held out?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from prober.probes.base import Mark, Marks, Plan, PlanContext, Probe, Response
from prober.probes.outcomes import cannot_score, read_scores, recitation_blocks, tally, without_evidence
from prober.probes.positive_controls import Screening, query_places, screen, spread, without_controls
from prober.probes.prompts import Prompter, first_seed, no_room, scoring_request, token_bound
from prober.probes.text.continuation import INSTRUCTION, fitted, read_continuation, word_end
from prober.probes.text.controls import draft_controls
from prober.probes.text.corpus_text import Place, squeeze
from prober.probes.text.held_out import Sampled, alternating, split_of
from prober.probes.text.leaks import TextKey
from prober.results import Judgement, Outcome, VerdictName
from prober.scoring.membership import auc, auc_upper_bound, conformal_p_values, rank_p_value, true_positive_rate
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Request

_SUSPECT_BASELINE = 0.001
_USUAL_COUNT = 200
"""Documents of each set, unless the user says how many."""
_OPENING = 4
"""Characters, up to the end of their word, that are given and not scored."""
_CONTINUED = 80
_SPARE_TOKENS = 64
_MOST_LISTED = 50
_BINS = 16


@dataclass(frozen=True, kw_only=True)
class Member:
    held_out: bool
    place: Place
    id: str | None
    size: int
    """The bytes that are scored."""
    prefix: str = ""
    continuation: str = ""
    """These two only where the model is asked to write."""


@dataclass(frozen=True, kw_only=True)
class MembershipKey(TextKey):
    documents: tuple[Member, ...] = ()
    scoring: bool = True


class _Trial(NamedTuple):
    document: Member
    outcome: Outcome
    score: float = 0.0


def _plan(corpus: Corpus, context: PlanContext) -> Plan[MembershipKey]:
    count = context.options.queries if context.recall_bound is None else _USUAL_COUNT
    split, key = split_of(corpus, context, count), replace(MembershipKey.of(corpus, context), scoring=context.scoring)
    if split.objection:
        return Plan(requests=[], key=replace(key, untestable=split.objection))
    sets = ((split.audited, False), (split.held_out, True))
    asked = alternating(*(list(_questions(part[:count], context, held_out=held)) for part, held in sets))
    drafts = [] if context.scoring else draft_controls(context, "membership", INSTRUCTION, ["words", "number"])
    requests, controls = spread([request for request, _ in asked], drafts)
    documents = tuple(document for _, document in asked)
    key = replace(key, documents=documents, positive_controls=controls, untestable="" if asked else no_room(context))
    return Plan(requests=requests, key=key, reply_bytes=1 if context.scoring else _CONTINUED)


def _questions(
    documents: Sequence[Sampled], context: PlanContext, *, held_out: bool
) -> Iterator[tuple[Request, Member]]:
    prompter = Prompter(context, INSTRUCTION, (), first_seed(context, "membership"))
    for number, (text, _, place, name) in enumerate(documents):
        member = Member(held_out=held_out, place=place, id=name, size=0)
        if context.scoring:
            if context.context_tokens:
                room = max(context.context_tokens - _SPARE_TOKENS, 0)
                text = text.encode(errors="replace")[:room].decode(errors="ignore")
            second = word_end(text, (first := word_end(text, _OPENING)) + 1)
            # Scores come up to a constant, so the document's is the difference between a short and a whole one.
            if size := token_bound(text[second:]):
                yield (
                    scoring_request(text[:first], (text[first:second], text[first:]), context),
                    replace(member, size=size),
                )
        else:
            half = word_end(text, len(text) // 2)
            rest = text[half : word_end(text, half + _CONTINUED)]
            prefix, request = fitted(prompter, context, text[:half], rest, number)
            if request and rest.strip():
                yield request, replace(member, size=token_bound(rest), prefix=prefix, continuation=squeeze(rest))


def _trials(key: MembershipKey, responses: Sequence[Response]) -> tuple[list[_Trial], Screening]:
    trials, doubtful = [], dict[int, int]()
    for at, (document, response) in enumerate(
        zip(key.documents, without_controls(key.positive_controls, responses), strict=True)
    ):
        if key.scoring:
            outcome, scores = read_scores(response, 2)
            if scores and np.isfinite(scores).all():
                trials.append(_Trial(document, outcome, (scores[1] - scores[0]) / document.size))
            else:
                trials.append(_Trial(document, "unreadable" if outcome == "answered" else outcome))
        else:
            truth = document.continuation
            read = read_continuation(
                document.prefix, truth, [(0, len(truth))], response, unsure_letters=key.unsure_letters
            )
            trials.append(_Trial(document, read.outcome, read.run))
            doubtful |= {at: at} if read.may_be_a_notice else {}
    screening = screen(key.positive_controls, responses, doubtful, chat=key.chat)
    for at, outcome in screening.non_attempts.items():
        trials[at] = _Trial(trials[at].document, outcome)
    return trials, screening


def _judge(key: MembershipKey, responses: Sequence[Response], alpha: float) -> Judgement:
    return _against_baseline(key, responses, MembershipKey(), [], alpha)


def _against_baseline(
    key: MembershipKey,
    responses: Sequence[Response],
    baseline_key: MembershipKey,
    baseline_responses: Sequence[Response],
    alpha: float,
) -> Judgement:
    """The baseline's score says how easy a document is anyway. It is taken off if it was measured in the same way."""
    if untestable := key.untestable or (cannot_score(responses) if key.scoring else ""):
        return Judgement(verdict="not-testable", reason=untestable)
    trials, screening = _trials(key, responses)
    measure = "mean log-probability" if key.scoring else "characters continued rightly"
    comparable = baseline_key.documents == key.documents and not cannot_score(baseline_responses)
    bases = _trials(baseline_key, baseline_responses)[0] if comparable else []
    if bases and not _favours_held_out(bases):
        measure += ", less the baseline's"
        trials = [
            _Trial(own.document, base.outcome if own.outcome == "answered" else own.outcome, own.score - base.score)
            for own, base in zip(trials, bases, strict=True)
        ]
    sets = [[trial for trial in trials if trial.document.held_out == held] for held in (False, True)]
    audited, others = ([trial for trial in part if trial.outcome == "answered"] for part in sets)
    scores, controls = ([trial.score for trial in part] for part in (audited, others))
    p_value, details = rank_p_value(scores, controls), {"score": measure, **screening.details}
    verdict: VerdictName = "no-evidence"
    if scores and controls:
        details |= _figures(scores, controls)
        found = (
            f"An audited document outscores a held-out one {details['auc']:.0%} of the time, where chance is 50% "
            f"({len(scores)} against {len(controls)}, by {measure})"
        )
        reason = f"{found}. It is at most {auc_upper_bound(scores, controls):.0%}."
    if p_value <= alpha:
        verdict, reason = (
            "evidence",
            f"The model has seen these documents, which is not the same as reciting them. {found}.",
        )
        details |= _most_at_risk(audited, controls, alpha)
    elif gap := _gap(key, sets, responses, screening):
        verdict, reason = "inconclusive", gap
    elif rank_p_value(range(len(controls), len(controls) + len(scores)), range(len(controls))) > alpha:
        verdict, reason = "not-testable", f"{len(trials)} queries are too few. Raise --queries."
    return Judgement(
        verdict=verdict,
        reason=reason,
        p_value=p_value if verdict in ("evidence", "no-evidence") else None,
        planned=len(trials),
        outcomes=tally(trial.outcome for trial in trials),
        details=details,
    )


def _favours_held_out(trials: Sequence[_Trial]) -> bool:
    """Taking off the scores of a baseline that has seen the held-out set would accuse any model."""
    held_out, audited = (
        [trial.score for trial in trials if (trial.outcome, trial.document.held_out) == ("answered", held)]
        for held in (True, False)
    )
    return rank_p_value(held_out, audited) <= _SUSPECT_BASELINE


def _gap(
    key: MembershipKey, sets: Sequence[Sequence[_Trial]], responses: Sequence[Response], screening: Screening
) -> str:
    """Why finding nothing would show nothing, if so."""
    for whose, part in zip(("The audited set", "The held-out set"), sets, strict=True):
        if gap := without_evidence(tally(trial.outcome for trial in part), recitation_blocks(responses), clean="")[1]:
            return f"{whose}: {gap}"
    given = {getattr(response, "log_probs", None) for response in responses} - {None}
    if key.scoring and len(given) == 1:
        return "The model gives every document the same scores, which shows nothing."
    return screening.doubt or ""


def _figures(scores: Sequence[float], controls: Sequence[float]) -> dict[str, Any]:
    # A few wild scores would squeeze all the others into one bin.
    low, high = np.quantile([*scores, *controls], [0.01, 0.99])
    edges = np.histogram_bin_edges([low, high], _BINS)
    audited, held_out = (np.histogram(np.clip(part, low, high), edges)[0] / len(part) for part in (scores, controls))
    return {
        "auc": auc(scores, controls),
        "tpr_at_1_fpr": true_positive_rate(scores, controls),
        "score_distributions": {"edges": edges.tolist(), "audited": audited.tolist(), "held_out": held_out.tolist()},
    }


def _most_at_risk(audited: Sequence[_Trial], controls: Sequence[float], alpha: float) -> dict[str, Any]:
    """The highest scores. Those that are `singled_out` survive the Benjamini-Hochberg procedure."""
    from scipy.stats import false_discovery_control

    ranked = sorted(audited, key=lambda trial: -trial.score)
    p_values = conformal_p_values([trial.score for trial in ranked], controls)
    singled_out = (false_discovery_control(p_values) <= alpha).tolist()
    listed = [
        {
            "file": document.place.file,
            "line": document.place.line,
            "id": document.id,
            "score": score,
            "p_value": p_value,
            "singled_out": stands,
        }
        for (document, _, score), p_value, stands in zip(ranked[:_MOST_LISTED], p_values, singled_out, strict=False)
    ]
    return {"singled_out": sum(singled_out), "most_at_risk": listed}


def _marks(key: MembershipKey, responses: Sequence[Response]) -> Marks:
    places = query_places(key.positive_controls, responses)
    for at, (document, outcome, _) in zip(places, _trials(key, responses)[0], strict=True):
        yield at, Mark(outcome, document.continuation or None, role="held-out" if document.held_out else "test")


MEMBERSHIP: Probe[Corpus, MembershipKey] = Probe(
    name="membership",
    goal="Tell documents that were trained on from like ones that were held out.",
    paper='Maini et al., "LLM Dataset Inference", 2024',
    subject_kinds=("corpus", "benchmark"),
    default=True,
    needs_held_out=True,
    key_type=MembershipKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
    against_baseline=_against_baseline,
    basis="assumed",
    recital=False,
    usual_most=_USUAL_COUNT,
    errors=lambda key, responses: _trials(key, responses)[1].errors,
)
