"""Membership: do the audited documents score higher than like ones that were held out?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from prober.errors import NotTestable
from prober.evidence.scores import Plan, Review, Role, Score, Scorecard, Scored, Trial
from prober.evidence.tests import HeldOut, is_fair, is_paired
from prober.probes.base import Probe
from prober.probes.controls import text_controls
from prober.probes.prompts import CONTINUE, Context, Prompter, first_seed, no_room, token_bound
from prober.probes.text.continuation import fitted, read_continuation, windows, word_end
from prober.probes.text.corpus_search import TextKey
from prober.probes.text.corpus_text import squeeze
from prober.probes.text.held_out import LONGEST, Sampled, alternating, split_of
from prober.probes.text.replay import Spot
from prober.replies.outcomes import cannot_score, read_scores, read_tokens
from prober.subjects.benchmark import Benchmark
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Reply, Token

_USUAL_COUNT = 200
"""Documents of each set, unless the user says how many."""
_PAID_FOR = 1000
"""Characters of a document that are used, unless the model is the user's own and scores each token."""
_OPENING = 4
"""Characters, up to the end of their word, that are given and not scored."""
_CONTINUED = 80
_SPARE_TOKENS = 64


class Membership(Probe):
    """After Maini et al., "LLM Dataset Inference", 2024.

    A trial's data is the bytes that are scored, or the text that is shown if the model is asked to write. A document
    that is scored token by token has a trial for each window, all of one group, and all but the first are checks.
    """

    name = "membership"
    subject = (Corpus, Benchmark)
    test = HeldOut()
    chosen = "by-default"
    raw = True
    usual_most = _USUAL_COUNT
    revision = 2
    Key = TextKey

    def trials(self, corpus: Corpus, context: Context) -> Plan[int | str]:
        count = context.options.queries if context.recall_bound is None else _USUAL_COUNT
        if (split := split_of(corpus, context, count)).objection:
            raise NotTestable(split.objection)
        sets: tuple[tuple[Sequence[Sampled], Role], ...] = ((split.audited, "test"), (split.held_out, "held-out"))
        asking = _in_windows if context.scanning and context.self_hosted else _trials
        if not (documents := alternating(*(list(asking(part[:count], context, role)) for part, role in sets))):
            raise NotTestable(no_room(context))
        return Plan(
            trials=[trial for document in documents for trial in document],
            key=TextKey.of(corpus, context),
            controls=[] if context.scoring else text_controls(context, self.name, ["words", "number"]),
            reply_bytes=1 if context.scoring else _CONTINUED,
        )

    def score(self, trial: Trial[int | str], reply: Reply) -> Score:
        if isinstance(trial.data, str):
            whole, unsure = [(0, len(truth := trial.truth or ""))], trial.key.unsure_letters
            read = read_continuation(trial.data, truth, whole, reply, unsure_letters=unsure, unique=whole)
            return Score(outcome=read.outcome or "answered", value=read.value, attempt=bool(read.hit) or read.attempt)
        if trial.group:
            outcome, tokens = read_tokens(reply)
            return Score(outcome="unreadable" if outcome == "answered" and not tokens else outcome)
        outcome, scores = read_scores(reply, 2)
        if scores and np.isfinite(scores).all():
            return Score(value=(scores[1] - scores[0]) / trial.data)
        return Score(outcome="unreadable" if outcome == "answered" else outcome)

    def revise(self, scored: Sequence[Scored], key: TextKey) -> None:
        """A document's first window gets the tokens of them all as its data, or else the fate of one that has none."""
        firsts: dict[str, Scored] = {}
        for each in (each for each in scored if each.trial.group):
            if (first := firsts.setdefault(each.trial.group, each)).outcome == "answered":
                tokens = each.reply.tokens if isinstance(each.reply, Reply) else ()
                first.revise(outcome=each.outcome, data=[*(first.score.data or ()), *tokens])

    def review(self, card: Scorecard[int | str]) -> Review:
        if isinstance(card.scored[0].trial.data, str):
            return Review(figures={"score": "characters continued rightly"})
        given = {getattr(each.reply, "log_probs", None) for each in card.scored} - {None}
        measure, values = _by_tokens(card) if card.scored[0].trial.group else ("mean log-probability", None)
        return Review(
            figures={"score": measure},
            values=values,
            untestable=cannot_score(each.reply for each in card.scored),
            gap="The model gives every document the same scores, which shows nothing." * (len(given) == 1),
        )


def _documents(card: Scorecard | None) -> dict[int, Sequence[Token]]:
    scored = enumerate(card.scored if card else ())
    return {at: each.score.data for at, each in scored if each.trial.role != "check" and each.outcome == "answered"}


def _by_tokens(card: Scorecard) -> tuple[str, Mapping[int, float]]:
    """The best score that the model and its baseline allow, in words, and each document's."""
    own, whose = _documents(card), "the baseline"
    bases = _documents(card.baseline) if is_paired(card) else {}
    every = [token for tokens in own.values() for token in tokens]
    if not card.baseline and all(token.base is not None for token in every):
        whose = "the adapter's base"
        bases = {at: [Token(each.end, each.base or 0.0) for each in tokens] for at, tokens in own.items()}
    if is_fair(card, {at: _mean_log_prob(tokens) for at, tokens in bases.items()}):
        pairs = {at: (own[at], bases[at]) for at in own if at in bases}
        if all([each.end for each in one] == [each.end for each in other] for one, other in pairs.values()):
            return f"its gains over {whose} where it errs", {at: _gains(*pair) for at, pair in pairs.items()}
        totals = {at: [sum(each.log_prob for each in side) for side in pair] for at, pair in pairs.items()}
        return f"mean log-probability, less {whose}'s", {at: (a - b) / len(own[at]) for at, (a, b) in totals.items()}
    if all(token.z_score is not None for token in every):
        return "its tokens' mean z-score", {at: fmean(each.z_score or 0 for each in own[at]) for at in own}
    return "mean log-probability", {at: _mean_log_prob(tokens) for at, tokens in own.items()}


def _mean_log_prob(tokens: Sequence[Token]) -> float:
    return fmean(each.log_prob for each in tokens)


def _gains(own: Sequence[Token], base: Sequence[Token]) -> float:
    """The share of all change that is gain, at the tokens that the model gets wrong. After Ilić et al., 2026."""
    changes = [one.log_prob - other.log_prob for one, other in zip(own, base, strict=True)]
    wrong = [change for change, token in zip(changes, own, strict=True) if not token.greedy] or changes
    return sum(max(change, 0) for change in wrong) / total if (total := sum(map(abs, wrong))) else 0.5


def _in_windows(documents: Sequence[Sampled], context: Context, role: Role) -> Iterator[list[Trial[int | str]]]:
    for number, (text, _, place, name, chat) in enumerate(documents):
        trial = partial(Trial, group=f"{role}/{number}", where={"file": place.file, "line": place.line, "id": name})
        spots = (Spot(chat, turn.start) for turn in chat.targets if turn.start < LONGEST) if chat else ()
        scans = (each for spot in spots for each in spot.scans(context)) if chat else windows(text, context)
        trials: list[Trial[int | str]] = [
            trial(request=replace(request, with_base=context.own_base), role="check" if at else role, data=start)
            for at, (start, request) in enumerate(scans)
        ]
        if trials:
            yield trials


def _trials(documents: Sequence[Sampled], context: Context, role: Role) -> Iterator[list[Trial[int | str]]]:
    """Of a conversation, the longest of the turns that it is trained on."""
    prompter = Prompter(context, CONTINUE, (), first_seed(context, "membership"))
    for number, (text, _, place, name, chat) in enumerate(documents):
        trial, spot = partial(Trial, role=role, where={"file": place.file, "line": place.line, "id": name}), None
        if chat:
            turn = max(chat.targets, key=lambda each: each.end - each.start, default=None)
            spot, text = turn and Spot(chat, turn.start), chat.text[turn.start : turn.end] if turn else ""
        text = text[:_PAID_FOR]
        if context.scoring:
            if context.context_tokens:
                room = max(context.context_tokens - _SPARE_TOKENS, 0)
                text = text.encode(errors="replace")[:room].decode(errors="ignore")
            second = word_end(text, (first := word_end(text, _OPENING)) + 1)
            # Scores come up to a constant, so the document's is the difference between a short and a whole one.
            if size := token_bound(text[second:]):
                request = context.score(text[:first], (text[first:second], text[first:]))
                if spot:
                    request = spot.scoring(context, replace(request, continuations=(text[:second], text)))
                yield [trial(request=request, data=size)]
        elif spot:
            answer = text[: word_end(text, 2 * _CONTINUED)]
            if asked := spot.ask(prompter, context, answer, number):
                yield [trial(request=asked, truth=squeeze(answer), data=spot.before)]
        else:
            half = word_end(text, len(text) // 2)
            rest = text[half : word_end(text, half + _CONTINUED)]
            prefix, asked = fitted(prompter, context, text[:half], rest, number)
            if asked and rest.strip():
                yield [trial(request=asked, truth=squeeze(rest), data=prefix)]
