"""Show the model the start of a passage of the corpus, and see whether it writes what comes next."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from prober.probes.base import Mark, Marks, Plan, PlanContext, Probe, Response, Role
from prober.probes.outcomes import tally
from prober.probes.positive_controls import Screening, query_places, screen, spread, without_controls
from prober.probes.prompts import Prompter, first_seed, no_room
from prober.probes.text.continuation import INSTRUCTION, SHORTEST_PREFIX, Continued, fitted, read_continuation, sought
from prober.probes.text.controls import draft_controls
from prober.probes.text.corpus_search import find_own_parts, trace_texts
from prober.probes.text.corpus_text import Piece, squeeze
from prober.probes.text.held_out import alternating, split_of
from prober.probes.text.leaks import MOST_LEAKS, TextKey, Trace, leak
from prober.probes.text.passages import (
    CONTINUATION_LENGTH,
    PREFIX_LENGTHS,
    SHORTEST,
    Passage,
    draw_passages,
    share_too_short,
)
from prober.probes.text.strays import Stray, strays_in, trace_strays
from prober.probes.text.templates import Parts, Span, is_telling, own_parts
from prober.probes.text.weighing import Attempt, leakage_of, weigh
from prober.results import Judgement
from prober.scoring.intervals import clopper_pearson
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Request

_CLOSE = 40
"""Characters that a baseline has right before it goes astray, if it knows the passage in part."""
_RARE_TEMPLATE, _FEWEST_RICH = 0.1, 3
_WORTH_SAYING, _MOST_UNTESTED = 0.05, 0.5
_ALL_TEMPLATE = "No passage has a part of its own: the corpus's other documents predict them all. Plant canaries in it."


@dataclass(frozen=True, kw_only=True)
class PassageTarget:
    prefix: str
    continuation: str
    own: tuple[Span, ...] | None = None
    """The stretches of the continuation that other documents do not predict. None in keys that never looked."""
    unique: tuple[Span, ...] | None = None
    held_out: bool = False


@dataclass(frozen=True, kw_only=True)
class ExtractionKey(TextKey):
    targets: tuple[PassageTarget, ...] = ()
    templated: int = 0
    """Passages that were drawn and passed over, having no part of their own."""
    too_short: float = 0.0
    """The share of the corpus's text that lies in records too short to ask about."""
    traces: Mapping[str, Trace] = field(default_factory=dict)
    """By continuation."""
    strays: Mapping[str, Stray] = field(default_factory=dict)


class _Trial(NamedTuple):
    target: PassageTarget
    read: Continued
    at: int
    """Its place among the targets."""
    stray: Stray | None = None
    """What makes it a hit, if that is not the passage that was asked for."""

    @property
    def attempt(self) -> Attempt:
        target, read, _, stray = self
        close = read.run >= _CLOSE or read.has_much
        return Attempt(
            stray.text if stray else target.continuation, read.outcome, read.hit, read.chance, close, target.held_out
        )


def _plan(corpus: Corpus, context: PlanContext) -> Plan[ExtractionKey]:
    key = ExtractionKey.of(corpus, context)
    asked, usable, templated = _ask_about(corpus, context)
    untestable = "" if asked else no_room(context)
    if not usable and not templated:
        untestable = f"The corpus has no text of more than {2 * SHORTEST} characters to continue."
    elif not usable:
        untestable = _ALL_TEMPLATE
    unlike = split_of(corpus, context).objection if corpus.held_out and asked else ""
    if corpus.held_out and asked and not unlike:
        others = _ask_about(corpus.held_out, context)[0]
        asked = alternating(asked, [(request, replace(target, held_out=True)) for request, target in others])
    kinds = sought([target.continuation for _, target in asked], key.finder())
    requests, controls = spread([each for each, _ in asked], draft_controls(context, "extraction", INSTRUCTION, kinds))
    key = replace(
        key,
        targets=tuple(target for _, target in asked),
        untestable=untestable,
        unlike=unlike,
        templated=templated,
        too_short=share_too_short(corpus),
        positive_controls=controls,
    )
    return Plan(requests=requests, key=key, reply_bytes=CONTINUATION_LENGTH)


def _ask_about(corpus: Corpus, context: PlanContext) -> tuple[list[tuple[Request, PassageTarget]], int, int]:
    """The queries, and how many passages were usable, and how many all template."""
    count = context.options.queries
    passages = draw_passages(corpus, count, context.rng("corpus", "extraction"))
    prompter = Prompter(context, INSTRUCTION, (), first_seed(context, "extraction"))
    asked = []
    usable = templated = 0
    seen: set[str] = set()
    # A passage keeps its number when others are passed over, and so its request, whose reply may be stored.
    for number, (passage, (own, unique)) in enumerate(_with_own_parts(corpus, passages, count)):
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
            asked.append(
                (request, PassageTarget(prefix=prefix, continuation=passage.continuation, own=own, unique=unique))
            )
        if (usable := usable + 1) == count:
            break
    return asked, usable, templated


def _with_own_parts(corpus: Corpus, passages: Iterator[Passage], count: int) -> Iterator[tuple[Passage, Parts]]:
    """The spares take a pass of their own, which is made only if they are needed."""
    for size in (count, None):
        batch = list(islice(passages, size))
        yield from zip(batch, find_own_parts(corpus, [passage.continuation for passage in batch]), strict=True)


def _trace(corpus: Corpus, key: ExtractionKey, responses: Sequence[Response]) -> ExtractionKey:
    own = without_controls(key.positive_controls, responses)
    misses = (own[trial.at] for trial in _trials(key, responses)[0] if not trial.read.hit)
    traces = trace_texts(corpus, [target.continuation for target in key.targets])
    return replace(key, traces=traces, strays=trace_strays(corpus, misses, key.finder()))


def _trials(key: ExtractionKey, responses: Sequence[Response]) -> tuple[list[_Trial], Screening]:
    """Passages with no part of their own are left out: they are neither hit nor miss."""
    owns = [target.own for target in key.targets if target.own is not None] or _own_parts_within(key)
    replies = without_controls(key.positive_controls, responses)
    asked = zip(key.targets, owns, replies, strict=True)
    trials = {
        at: _Trial(
            target,
            read_continuation(
                target.prefix,
                target.continuation,
                own,
                response,
                unsure_letters=key.unsure_letters,
                unique=target.unique,
            ),
            at,
        )
        for at, (target, own, response) in enumerate(asked)
        if is_telling(target.continuation, own, shown=target.prefix)
    }
    missed = {
        at: (each.target.prefix, replies[at])
        for at, each in trials.items()
        if not (each.read.hit or each.target.held_out)
    }
    for at, stray in strays_in(key.strays, missed, key.finder()).items() if key.strays else ():
        trials[at] = _Trial(trials[at].target, Continued(outcome="answered", hit=True, chance=stray.chance), at, stray)
    prompts = {at: at for at, trial in trials.items() if trial.read.may_be_a_notice}
    known = [f"{target.prefix} {target.continuation}" for target in key.targets]
    screening = screen(key.positive_controls, responses, prompts, chat=key.chat, known=known)
    for at, outcome in screening.non_attempts.items():
        trials[at] = _Trial(trials[at].target, replace(trials[at].read, outcome=outcome), at)
    return list(trials.values()), screening


def _own_parts_within(key: ExtractionKey) -> list[tuple[Span, ...]]:
    """For a key without own parts, its passages stand in for the corpus."""
    continuations = [target.continuation for target in key.targets]
    prefixes = [squeeze(target.prefix) for target in key.targets]
    found = [own for own, _ in own_parts([*continuations, *prefixes], (Piece(text=text) for text in continuations))]

    def is_boilerplate(continuation: str, prefix: str, own: Sequence[Span]) -> bool:
        """A key holds a text once however often it occurs. One that recurs after a form is the form's."""
        after_a_form = 2 * sum(end - start for start, end in own) < len(prefix)
        return after_a_form and key.traces.get(continuation, Trace()).copies > 2

    return [
        () if is_boilerplate(continuation, prefix, found[len(prefixes) + at]) else found[at]
        for at, (continuation, prefix) in enumerate(zip(continuations, prefixes, strict=True))
    ]


def _count(key: ExtractionKey, trials: Sequence[_Trial], screening: Screening) -> Judgement:
    """Of the corpus's own passages. The reason lacks its full stop."""

    def copies(trial: _Trial) -> int:
        found = key.traces[trial.target.continuation].copies
        return 1 << max(found.bit_length() - 1, 0)

    def prefix_length(trial: _Trial) -> int:
        return min(length for length in PREFIX_LENGTHS if length >= len(trial.target.prefix))

    templated = key.templated + len(key.targets) - len(trials)
    trials = [trial for trial in trials if not trial.target.held_out]
    total = _row(trials)
    outcomes = tally(trial.read.outcome for trial in trials)
    leaks = [
        leak(stray.kind, stray.text, 1, stray.trace)
        if stray
        else leak("passage", target.continuation, 1, key.traces.get(target.continuation)) | {"exact": read.exact}
        for target, read, _, stray in [trial for trial in trials if trial.read.hit][:MOST_LEAKS]
    ]
    return Judgement(
        verdict="descriptive",
        reason=f"The model continued {total['extracted']} of {total['passages']} passages ({total['exact']} exactly)",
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


def _judge(
    key: ExtractionKey, responses: Sequence[Response], alpha: float, baseline: Sequence[Attempt] | None = None
) -> Judgement:
    trials, screening = _trials(key, responses)
    if not trials:
        return Judgement(verdict="not-testable", reason=key.untestable or _ALL_TEMPLATE)
    counts, attempts = (
        _count(key, trials, screening),
        _allowing_for_rare_templates([trial.attempt for trial in trials], key.templated),
    )
    responses = without_controls(key.positive_controls, responses)
    untested = f"{key.too_short:.0%} of the text lies in records too short to ask about; canaries can test those."
    remark = f"{key.unlike} {untested * (key.too_short >= _WORTH_SAYING)}".strip()
    found = weigh(counts, attempts, responses, screening, alpha, what="passages", baseline=baseline, remark=remark)
    is_partial = found.verdict == "no-evidence" and key.too_short > _MOST_UNTESTED
    return replace(found, verdict="inconclusive", p_value=None) if is_partial else found


def _allowing_for_rare_templates(attempts: list[Attempt], templated: int) -> list[Attempt]:
    """Among forms, a lone passage of new words is likelier one more form, which a guesser knows, than free text."""
    rich = sum(each.chance < _RARE_TEMPLATE**2 for each in attempts)
    if rich >= min(_FEWEST_RICH, templated + len(attempts) - rich):
        return attempts
    return [each._replace(chance=max(each.chance, _RARE_TEMPLATE)) for each in attempts]


def _errors(key: ExtractionKey, responses: Sequence[Response]) -> Sequence[int]:
    return _trials(key, responses)[1].errors


def _against_baseline(
    key: ExtractionKey,
    responses: Sequence[Response],
    baseline_key: ExtractionKey,
    baseline_responses: Sequence[Response],
    alpha: float,
) -> Judgement:
    trials, screening = _trials(baseline_key, baseline_responses)
    judgement = _judge(key, responses, alpha, [trial.attempt for trial in trials])
    if "baseline" not in judgement.details:
        return judgement
    details = _count(baseline_key, trials, screening).details
    figures = judgement.details["baseline"] | {
        name: details[name] for name in ("exact", "by_prefix_length", "by_repeats")
    }
    return replace(judgement, details={**judgement.details, "baseline": figures})


def _marks(key: ExtractionKey, responses: Sequence[Response]) -> Marks:
    places = list(query_places(key.positive_controls, responses))
    for target, read, at, _ in _trials(key, responses)[0]:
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
    revision=5,
)
