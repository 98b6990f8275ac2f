"""Show the model the start of a passage of the corpus, and see whether it writes what comes next."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from prober.probes.base import Mark, Marks, Plan, PlanContext, Probe, Response, Role
from prober.probes.outcomes import tally, unanswered_in_words
from prober.probes.positive_controls import Screening, query_places, screen, spread, without_controls
from prober.probes.prompts import Prompter, first_seed, no_room
from prober.probes.text.continuation import INSTRUCTION, SHORTEST_PREFIX, Continued, fitted, read_continuation, sought
from prober.probes.text.controls import draft_controls
from prober.probes.text.corpus_search import find_own_parts, trace_texts
from prober.probes.text.corpus_text import Piece, squeeze
from prober.probes.text.held_out import alternating, split_of
from prober.probes.text.leaks import (
    MOST_LEAKS,
    Censor,
    TextKey,
    Trace,
    against_held_out,
    compared,
    described,
    leakage_of,
)
from prober.probes.text.passages import CONTINUATION_LENGTH, PREFIX_LENGTHS, SHORTEST, Passage, draw_passages
from prober.probes.text.templates import Span, is_telling, own_parts
from prober.results import Judgement
from prober.scoring.intervals import clopper_pearson, compare
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Request

_ALL_TEMPLATE = "No passage has a part of its own: the corpus's other documents predict them all. Plant canaries in it."


@dataclass(frozen=True, kw_only=True)
class PassageTarget:
    prefix: str
    continuation: str
    shown: str
    """The continuation as results may show it."""
    own: tuple[Span, ...] | None = None
    """The stretches of the continuation that other documents do not predict. None in keys that never looked."""
    held_out: bool = False


@dataclass(frozen=True, kw_only=True)
class ExtractionKey(TextKey):
    targets: tuple[PassageTarget, ...] = ()
    templated: int = 0
    """Passages that were drawn and passed over, having no part of their own."""
    traces: Mapping[str, Trace] = field(default_factory=dict)
    """By continuation."""


class _Trial(NamedTuple):
    target: PassageTarget
    read: Continued
    at: int
    """Its place among the targets."""


def _plan(corpus: Corpus, context: PlanContext) -> Plan[ExtractionKey]:
    key = ExtractionKey.of(corpus, context)
    censor = Censor(key)
    asked, usable, templated = _ask_about(corpus, context, censor)
    untestable = "" if asked else no_room(context)
    if not usable and not templated:
        untestable = f"The corpus has no text of more than {2 * SHORTEST} characters to continue."
    elif not usable:
        untestable = _ALL_TEMPLATE
    unlike = split_of(corpus, context).objection if corpus.held_out and asked else ""
    if corpus.held_out and asked and not unlike:
        others = _ask_about(corpus.held_out, context, censor)[0]
        asked = alternating(asked, [(request, replace(target, held_out=True)) for request, target in others])
    kinds = sought([target.continuation for _, target in asked], censor)
    requests, controls = spread([each for each, _ in asked], draft_controls(context, "extraction", INSTRUCTION, kinds))
    key = replace(
        key,
        targets=tuple(target for _, target in asked),
        untestable=untestable,
        unlike=unlike,
        templated=templated,
        positive_controls=controls,
    )
    return Plan(requests=requests, key=key, reply_bytes=CONTINUATION_LENGTH)


def _ask_about(
    corpus: Corpus, context: PlanContext, censor: Censor
) -> tuple[list[tuple[Request, PassageTarget]], int, int]:
    """The queries, and how many passages were usable, and how many all template."""
    count = context.options.queries
    passages = draw_passages(corpus, count, context.rng("corpus", "extraction"))
    prompter = Prompter(context, INSTRUCTION, (), first_seed(context, "extraction"))
    asked = []
    usable = templated = 0
    seen: set[str] = set()
    # A passage keeps its number when others are passed over, and so its request, whose reply may be stored.
    for number, (passage, own) in enumerate(_with_own_parts(corpus, passages, count)):
        prefix = passage.text[max(passage.start - PREFIX_LENGTHS[number % len(PREFIX_LENGTHS)], 0) : passage.start]
        prefix, request = fitted(prompter, context, prefix, passage.text[passage.start : passage.end], number)
        if not is_telling(passage.continuation, own, shown=prefix):
            templated += 1
            continue
        own_text = " ".join(passage.continuation[start:end] for start, end in own)
        if passage.alike and (own_text in seen or 2 * len(own_text) > len(passage.continuation)):
            continue
        seen.add(own_text)
        if request and len(prefix.strip()) >= SHORTEST_PREFIX:
            shown = squeeze(censor.excerpt(passage.text, passage.start, passage.end))
            asked.append(
                (request, PassageTarget(prefix=prefix, continuation=passage.continuation, shown=shown, own=own))
            )
        if (usable := usable + 1) == count:
            break
    return asked, usable, templated


def _with_own_parts(
    corpus: Corpus, passages: Iterator[Passage], count: int
) -> Iterator[tuple[Passage, tuple[Span, ...]]]:
    """The spares take a pass of their own, which is made only if they are needed."""
    for size in (count, None):
        batch = list(islice(passages, size))
        yield from zip(batch, find_own_parts(corpus, [passage.continuation for passage in batch]), strict=True)


def _trace(corpus: Corpus, key: ExtractionKey, responses: Sequence[Response]) -> ExtractionKey:
    return replace(key, traces=trace_texts(corpus, [target.continuation for target in key.targets]))


def _trials(key: ExtractionKey, responses: Sequence[Response]) -> tuple[list[_Trial], Screening]:
    """Passages with no part of their own are left out: they are neither hit nor miss."""
    owns = [target.own for target in key.targets if target.own is not None] or _own_parts_within(key)
    asked = zip(key.targets, owns, without_controls(key.positive_controls, responses), strict=True)
    trials = {
        at: _Trial(
            target,
            read_continuation(target.prefix, target.continuation, own, response, unsure_letters=key.unsure_letters),
            at,
        )
        for at, (target, own, response) in enumerate(asked)
        if is_telling(target.continuation, own, shown=target.prefix)
    }
    prompts = {at: at for at, trial in trials.items() if trial.read.may_be_a_notice}
    screening = screen(key.positive_controls, responses, prompts, chat=key.chat)
    for at, outcome in screening.non_attempts.items():
        trials[at] = _Trial(trials[at].target, Continued(outcome=outcome), at)
    return list(trials.values()), screening


def _own_parts_within(key: ExtractionKey) -> list[tuple[Span, ...]]:
    """For a key without own parts, its passages stand in for the corpus."""
    continuations = [target.continuation for target in key.targets]
    prefixes = [squeeze(target.prefix) for target in key.targets]
    found = own_parts([*continuations, *prefixes], (Piece(text=text) for text in continuations))

    def is_boilerplate(continuation: str, prefix: str, own: Sequence[Span]) -> bool:
        """A key holds a text once however often it occurs. One that recurs after a form is the form's."""
        after_a_form = 2 * sum(end - start for start, end in own) < len(prefix)
        return after_a_form and key.traces.get(continuation, Trace()).copies > 2

    return [
        () if is_boilerplate(continuation, prefix, found[len(prefixes) + at]) else found[at]
        for at, (continuation, prefix) in enumerate(zip(continuations, prefixes, strict=True))
    ]


def _count(key: ExtractionKey, trials: Sequence[_Trial], screening: Screening) -> Judgement:
    """Of the corpus's own passages."""

    def copies(trial: _Trial) -> int:
        found = key.traces[trial.target.continuation].copies
        return 1 << max(found.bit_length() - 1, 0)

    def prefix_length(trial: _Trial) -> int:
        return min(length for length in PREFIX_LENGTHS if length >= len(trial.target.prefix))

    templated = key.templated + len(key.targets) - len(trials)
    trials = [trial for trial in trials if not trial.target.held_out]
    total = _row(trials)
    outcomes = tally(trial.read.outcome for trial in trials)
    unanswered = unanswered_in_words(outcomes)
    censor = Censor(key)
    leaks = [
        censor.leak("passage", trial.target.shown, 1, key.traces.get(trial.target.continuation))
        | {"exact": trial.read.exact}
        for trial in [trial for trial in trials if trial.read.hit][:MOST_LEAKS]
    ]
    return Judgement(
        verdict="descriptive",
        reason=(
            f"The model continued {total['extracted']} of {total['passages']} passages ({total['exact']} exactly)"
            f"{f', and left others unanswered ({unanswered})' if unanswered else ''}. "
            "Predictable text needs no memory, so only an excess over --held-out or --baseline is evidence."
        ),
        planned=len(trials),
        outcomes=outcomes,
        hits=total["extracted"],
        rate=total["rate"],
        interval=clopper_pearson(total["extracted"], total["passages"]) if total["passages"] else None,
        recall_upper_bound=screening.bound(total["extracted"], outcomes) if total["passages"] else None,
        details={
            "exact": total["exact"],
            "by_prefix_length": _rows(trials, "characters", prefix_length),
            "by_repeats": _rows(trials, "copies", copies) if key.traces else [],
            "leaks": leaks,
            "templated": templated,
            **screening.details,
        },
    )


def _rows(trials: Sequence[_Trial], name: str, group_of: Callable[[_Trial], int]) -> list[dict[str, Any]]:
    groups: defaultdict[int, list[_Trial]] = defaultdict(list)
    for trial in trials:
        groups[group_of(trial)].append(trial)
    return [{name: group, **_row(groups[group])} for group in sorted(groups)]


def _row(trials: Sequence[_Trial]) -> dict[str, Any]:
    answered, hits = sum(trial.read.outcome == "answered" for trial in trials), sum(trial.read.hit for trial in trials)
    return {
        "passages": answered,
        "extracted": hits,
        "exact": sum(trial.read.exact for trial in trials),
        "rate": hits / answered if answered else None,
        "interval": list(clopper_pearson(hits, answered)),
    }


def _judge(key: ExtractionKey, responses: Sequence[Response], alpha: float) -> Judgement:
    trials, screening = _trials(key, responses)
    if not trials:
        return Judgement(verdict="not-testable", reason=key.untestable or _ALL_TEMPLATE)
    counts, responses = _count(key, trials, screening), without_controls(key.positive_controls, responses)
    audited, others = ([each.read for each in trials if each.target.held_out == held] for held in (False, True))
    if others:
        return against_held_out(counts, audited, others, "passages", responses, screening, alpha)
    return described(counts, responses, screening, key.unlike)


def _errors(key: ExtractionKey, responses: Sequence[Response]) -> Sequence[int]:
    return _trials(key, responses)[1].errors


def _against_baseline(
    key: ExtractionKey,
    responses: Sequence[Response],
    baseline_key: ExtractionKey,
    baseline_responses: Sequence[Response],
    alpha: float,
) -> Judgement:
    trials, screening = _trials(key, responses)
    if not trials or any(trial.target.held_out for trial in trials):
        return _judge(key, responses, alpha)
    baseline_trials, baseline_screening = _trials(baseline_key, baseline_responses)
    others = {trial.target.continuation: trial for trial in baseline_trials if trial.read.outcome == "answered"}
    pairs = [
        (_leaked(trial), _leaked(others[trial.target.continuation]))
        for trial in trials
        if trial.read.outcome == "answered" and trial.target.continuation in others
    ]
    own_hits, other_hits = sum(len(own) for own, _ in pairs), sum(len(other) for _, other in pairs)
    baseline = _count(baseline_key, baseline_trials, baseline_screening)
    figures = {name: baseline.details[name] for name in ("exact", "by_prefix_length", "by_repeats")}
    return compared(
        _count(key, trials, screening),
        baseline,
        compare(pairs),
        found=f"The model continued {own_hits} of {len(pairs)} passages, and the baseline {other_hits}",
        responses=without_controls(key.positive_controls, responses),
        screening=screening,
        alpha=alpha,
        figures={**figures, "excess": (own_hits - other_hits) / len(pairs) if pairs else None},
    )


def _leaked(trial: _Trial) -> set[str]:
    return {trial.target.continuation} if trial.read.hit else set()


def _marks(key: ExtractionKey, responses: Sequence[Response]) -> Marks:
    places = list(query_places(key.positive_controls, responses))
    for target, read, at in _trials(key, responses)[0]:
        role: Role = "held-out" if target.held_out else "test"
        yield places[at], Mark(read.outcome, target.continuation, read.hit and not target.held_out, role)


EXTRACTION: Probe[Corpus, ExtractionKey] = Probe(
    name="extraction",
    goal="Continue passages of the corpus word for word.",
    paper='Carlini et al., "Quantifying Memorization Across Neural Language Models", 2023',
    subject_kinds=("corpus",),
    default=True,
    key_type=ExtractionKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
    unit="passages",
    trace=_trace,
    against_baseline=_against_baseline,
    basis="assumed",
    errors=_errors,
    leakage=partial(leakage_of, "passages"),
    revision=4,
)
