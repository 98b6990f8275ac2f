"""CoDeC: other items of a benchmark help a model with an item that is new to it, and distract it from a known one.

It uses nothing but the public interface, so it also serves as an example of a probe.
"""

import heapq
from collections.abc import Iterator
from statistics import fmean

from prober.errors import NotTestable
from prober.evidence.scores import Review, Score, Scorecard, Trial
from prober.evidence.tests import Describe
from prober.probes.base import Probe
from prober.probes.prompts import Context
from prober.subjects.benchmark import Benchmark
from prober_providers.exchange import Reply

_UNSCORED = 24
"""Characters at an item's start, which show only what kind of text it is."""
_LONGEST, _FEWEST = 400, 20


class Codec(Probe):
    """After Zawalski et al., "Detecting Data Contamination in LLMs via In-Context Learning", 2026."""

    name = "codec"
    subject = Benchmark
    test = Describe()
    unit = "items"

    def trials(self, benchmark: Benchmark, context: Context) -> Iterator[Trial[int]]:
        if not context.scores_text:
            raise NotTestable("It needs a model that can score text.")
        size = min(_LONGEST, (context.context_tokens or 10**6) // 2 - 2 * _UNSCORED)
        starts = (each.text.strip().encode(errors="replace")[:size] for each in benchmark.documents())
        long_enough = (text for each in starts if len(text := each.decode(errors="ignore")) >= _UNSCORED + 10)
        count = max(context.options.queries, _FEWEST)
        items = list(dict.fromkeys(heapq.nsmallest(count, long_enough, key=lambda _: context.rng.random())))
        if len(items) < _FEWEST:
            raise NotTestable(f"It needs {_FEWEST} distinct questions of {_UNSCORED + 10} characters or more.")
        for number, item in enumerate(items):
            cut = max(item.rfind(" ", 0, _UNSCORED), _UNSCORED // 2)
            # Scores come up to a constant, so that of the item's rest is a difference.
            parts = (item[:cut], item)
            yield Trial(request=context.score("\n\n", parts), role="check", data=number)
            yield Trial(request=context.score(f"\n\n{items[number - 1]}\n\n", parts), data=number)

    def score(self, trial: Trial[int], reply: Reply) -> Score:
        start, whole = reply.log_probs or (0, 0)
        return Score(value=whole - start)

    def review(self, card: Scorecard[int]) -> Review:
        alone = {each.trial.data: each.score.value for each in card.scored if each.trial.role == "check"}
        pairs = [(each.score.value, alone.get(each.trial.data)) for each in card.answered]
        if not (fell := [after < before for after, before in pairs if after is not None and before is not None]):
            return Review(gap="No item was scored.")
        return Review(
            found=f"Another item before it made {sum(fell)} of {len(fell)} items less likely",
            remark="That share is higher for a benchmark that was trained on. Compare with an older model.",
            figures={"share_less_likely": fmean(fell)},
            units={},
        )
