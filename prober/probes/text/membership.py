"""Membership: do the audited documents score higher than like ones that were held out?"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from prober.errors import NotTestable
from prober.evidence.scores import Plan, Review, Role, Score, Scorecard, Trial
from prober.evidence.tests import HeldOut
from prober.probes.base import Probe
from prober.probes.controls import text_controls
from prober.probes.prompts import CONTINUE, Context, Prompter, first_seed, no_room, token_bound
from prober.probes.text.continuation import fitted, read_continuation, word_end
from prober.probes.text.corpus_search import TextKey
from prober.probes.text.corpus_text import squeeze
from prober.probes.text.held_out import Sampled, alternating, split_of
from prober.replies.outcomes import cannot_score, read_scores
from prober.subjects.benchmark import Benchmark
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Reply

_USUAL_COUNT = 200
"""Documents of each set, unless the user says how many."""
_OPENING = 4
"""Characters, up to the end of their word, that are given and not scored."""
_CONTINUED = 80
_SPARE_TOKENS = 64


class Membership(Probe):
    """After Maini et al., "LLM Dataset Inference", 2024.

    A trial's data is the bytes that are scored, or the text that is shown if the model is asked to write.
    """

    name = "membership"
    subject = (Corpus, Benchmark)
    test = HeldOut()
    chosen = "by-default"
    raw = True
    usual_most = _USUAL_COUNT
    Key = TextKey

    def trials(self, corpus: Corpus, context: Context) -> Plan[int | str]:
        count = context.options.queries if context.recall_bound is None else _USUAL_COUNT
        if (split := split_of(corpus, context, count)).objection:
            raise NotTestable(split.objection)
        sets: tuple[tuple[Sequence[Sampled], Role], ...] = ((split.audited, "test"), (split.held_out, "held-out"))
        if not (trials := alternating(*(list(_trials(part[:count], context, role)) for part, role in sets))):
            raise NotTestable(no_room(context))
        return Plan(
            trials=trials,
            key=TextKey.of(corpus, context),
            controls=[] if context.scoring else text_controls(context, self.name, ["words", "number"]),
            reply_bytes=1 if context.scoring else _CONTINUED,
        )

    def score(self, trial: Trial[int | str], reply: Reply) -> Score:
        if isinstance(trial.data, str):
            whole, unsure = [(0, len(truth := trial.truth or ""))], trial.key.unsure_letters
            read = read_continuation(trial.data, truth, whole, reply, unsure_letters=unsure, unique=whole)
            return Score(outcome=read.outcome or "answered", value=read.value, attempt=bool(read.hit) or read.attempt)
        outcome, scores = read_scores(reply, 2)
        if scores and np.isfinite(scores).all():
            return Score(value=(scores[1] - scores[0]) / trial.data)
        return Score(outcome="unreadable" if outcome == "answered" else outcome)

    def review(self, card: Scorecard[int | str]) -> Review:
        if isinstance(card.scored[0].trial.data, str):
            return Review(figures={"score": "characters continued rightly"})
        given = {getattr(each.reply, "log_probs", None) for each in card.scored} - {None}
        return Review(
            figures={"score": "mean log-probability"},
            untestable=cannot_score(each.reply for each in card.scored),
            gap="The model gives every document the same scores, which shows nothing." * (len(given) == 1),
        )


def _trials(documents: Sequence[Sampled], context: Context, role: Role) -> Iterator[Trial[int | str]]:
    prompter = Prompter(context, CONTINUE, (), first_seed(context, "membership"))
    for number, (text, _, place, name) in enumerate(documents):
        trial = partial(Trial, role=role, where={"file": place.file, "line": place.line, "id": name})
        if context.scoring:
            if context.context_tokens:
                room = max(context.context_tokens - _SPARE_TOKENS, 0)
                text = text.encode(errors="replace")[:room].decode(errors="ignore")
            second = word_end(text, (first := word_end(text, _OPENING)) + 1)
            # Scores come up to a constant, so the document's is the difference between a short and a whole one.
            if size := token_bound(text[second:]):
                yield trial(request=context.score(text[:first], (text[first:second], text[first:])), data=size)
        else:
            half = word_end(text, len(text) // 2)
            rest = text[half : word_end(text, half + _CONTINUED)]
            prefix, request = fitted(prompter, context, text[:half], rest, number)
            if request and rest.strip():
                yield trial(request=request, truth=squeeze(rest), data=prefix)
