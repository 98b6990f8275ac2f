"""What is left to ask one model, and what that should cost."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from prober.audit import plans
from prober.audit.judging import Assessment, Stored, assess
from prober.engine.engine import OpenModel
from prober.engine.prices import BATCH
from prober.engine.tokens import TOKENS_PER_BYTE, ReasoningAllowance
from prober.evidence.stopping import CLEAN_STAGE, Rule
from prober.store.schema import Answer
from prober.store.store import Store
from prober.workers import Worker
from prober_providers.exchange import Usage

WHOLE = range(100_000)
"""A query's place says how far through its subject's random order it stands, however long that is."""
_STALE_SECONDS = 24 * 3600
"""An unfinished run may be resumed for so long, and still pass a gate."""
_USUAL_REASONING_TOKENS = 512


def positions_in(places: range, count: int) -> range:
    """Which of a subject's `count` queries have these places."""
    return range(-(-places.start * count // WHOLE.stop), -(-places.stop * count // WHOLE.stop))


def unanswered(
    index: plans.Index, positions: Iterable[int], answers: Mapping[bytes, Answer], allowance: ReasoningAllowance
) -> list[int]:
    """The positions still worth sending: never run, failed, or starved of tokens that can now be given."""
    return [
        position
        for position in positions
        if (answer := answers.get(index.digests[position])) is None
        or answer.reply is None
        or allowance.wants_more(index.output_caps[position], answer)
    ]


@dataclass(slots=True)
class Load:
    """Some queries, and their cost in nanos."""

    requests: int = 0
    expected: int = 0
    worst: int = 0

    def add(self, other: "Load", times: int = 1) -> None:
        self.requests += times * other.requests
        self.expected += times * other.expected
        self.worst += times * other.worst


@dataclass(slots=True)
class Forecast:
    """What the work should come to, with stopping and caching."""

    requests: int = 0
    nanos: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    output_caps: int = 0


class Workload:
    """What is left to ask one model, and what that would take."""

    def __init__(self, model: OpenModel, rule: Rule, *, batch: bool) -> None:
        self.model = model
        self.planned = 0
        self.left = Load()
        """If no probe stops before it must, and nothing is cached."""
        self.by_place: defaultdict[int, Load] = defaultdict(Load)
        self.if_clean, self.if_memorized = Forecast(), Forecast()
        self.stops_early = False
        self.first_stage = CLEAN_STAGE - 1 if batch else 0
        """The last look that is asked with the first. A batch may take a day, so its early looks go together."""
        self.largest_request = 1
        self.errors: dict[bytes, Answer] = {}
        """Stored replies that are a server's error, until they are asked again."""
        self.reused: Counter[int | None] = Counter()
        """The stored replies that spare a query, by the minute in which they came."""
        self.stale = False
        """As `ModelRecord.stale`."""
        self._rule = rule
        self._tier = BATCH if batch else model.profile.tier
        self._caches = model.profile.caches_prompts and not batch
        self._counted: dict[int, int] = {}
        """For each distinct subject, a bit for each position that is in `left`."""

    async def add(self, stored: Stored, store: Store, worker: Worker) -> None:
        """Count one subject."""
        if outlook := await worker.run(self._add, stored):
            outlook.keep(store, stored)

    def _add(self, stored: Stored) -> Assessment | None:
        """A copy of an earlier subject shares its replies, and counts for nothing."""
        index, answers = stored.index, stored.answers
        if (identity := hash(tuple(index.digests))) in self._counted:
            return None
        count, outlook = len(index.digests), assess(stored, self._rule, "errors")
        self.planned += len(outlook.possible)
        self.stops_early |= bool(index.looks)
        self.errors |= outlook.errors
        left = unanswered(index, sorted(outlook.possible), {**answers, **outlook.errors}, self.model.allowance)
        kept = answers.keys() & {index.digests[position] for position in outlook.possible.difference(left)}
        self.reused.update((at := answers[digest].stored_at) and at - at % 60 for digest in kept)
        is_old = bool(kept) and max(answers[digest].stored_at or 0 for digest in kept) < time.time() - _STALE_SECONDS
        self.stale |= not self.model.profile.pinned and (is_old or any(answers[digest].finished for digest in kept))
        self._counted[identity] = sum(1 << position for position in left) if index.looks else 0
        usages = {position: self._usage(index, position) for position in left}
        for position, usage in usages.items():
            self.left.add(load := self._load(index, position, usage))
            self.by_place[position * WHOLE.stop // count].add(load)
        surveys = {at for name, positions in index.positions.items() if stored.probes[name].surveys for at in positions}
        for forecast, asked in (
            (self.if_clean, outlook.needed | index.up_to(CLEAN_STAGE)),
            (self.if_memorized, outlook.needed | index.up_to(self.first_stage) | surveys),
        ):
            self._forecast(forecast, index, {position: usages[position] for position in left if position in asked})
        return outlook

    def drop(self, index: plans.Index, positions: Iterable[int]) -> Load:
        """Take out queries that are no longer needed. Gives what they came to."""
        identity, dropped = hash(tuple(index.digests)), Load()
        for position in positions:
            if self._counted[identity] >> position & 1:
                self._counted[identity] ^= 1 << position
                dropped.add(load := self._load(index, position, self._usage(index, position)))
                self.left.add(load, -1)
                self.by_place[position * WHOLE.stop // len(index.digests)].add(load, -1)
        return dropped

    def _usage(self, index: plans.Index, position: int) -> Usage:
        allowance, planned_cap = self.model.allowance, index.output_caps[position]
        visible = round(index.reply_bytes[position] * TOKENS_PER_BYTE) or planned_cap
        beyond_cap = min(self.model.profile.uncapped_tokens, _USUAL_REASONING_TOKENS)
        return Usage(
            input_tokens=round(index.prompt_bytes[position] * TOKENS_PER_BYTE),
            output_tokens=min(allowance.cap(planned_cap), visible + allowance.tokens // 2) + beyond_cap,
        )

    def _load(self, index: plans.Index, position: int, usage: Usage) -> Load:
        cap, most_input = self.model.allowance.cap(index.output_caps[position]), index.most_input_tokens[position]
        self.largest_request = max(self.largest_request, most_input + cap)
        if (price := self.model.price) is None:
            return Load(1)
        return Load(1, self._cost(usage), price.most(most_input, cap, self._tier, None))

    def _cost(self, usage: Usage) -> int:
        return price.cost(usage, self._tier, None, self.model.profile.region) if (price := self.model.price) else 0

    def _forecast(self, forecast: Forecast, index: plans.Index, usages: Mapping[int, Usage]) -> None:
        """Prefixes of one length are taken for one prefix. The first of several writes it, and the others read it."""
        prefixes = {at: round(index.shared_bytes[at] * TOKENS_PER_BYTE) for at in usages} if self._caches else {}
        sharers, written = Counter(prefixes.values()), set[int]()
        for position, usage in usages.items():
            if (prefix := prefixes.get(position, 0)) >= self.model.profile.least_cached_tokens and sharers[prefix] > 1:
                usage = replace(usage, **{"cache_read_tokens" if prefix in written else "cache_write_tokens": prefix})
                written.add(prefix)
            forecast.requests += 1
            forecast.nanos += self._cost(usage)
            forecast.input_tokens += usage.input_tokens
            forecast.output_tokens += usage.output_tokens
            forecast.output_caps += self.model.allowance.cap(index.output_caps[position])
