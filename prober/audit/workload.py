"""What is left to ask one model, and what that would take."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from prober.audit.judging import errors_in_replies
from prober.audit.plans import Index
from prober.engine.headroom import Headroom
from prober.engine.prices import Tariff
from prober.engine.tokens import TOKENS_PER_BYTE
from prober.store.records import Answer
from prober_providers.exchange import Usage

WHOLE = range(100_000)
"""A query's place says how far through its subject's random order it stands, however long that is."""


def positions_in(places: range, count: int) -> range:
    """Which of a subject's `count` queries have these places."""
    return range(-(-places.start * count // WHOLE.stop), -(-places.stop * count // WHOLE.stop))


def unanswered(index: Index, positions: range, answers: Mapping[bytes, Answer], headroom: Headroom) -> list[int]:
    """The positions still worth sending: never run, failed, or starved of tokens that can now be given."""
    return [
        position
        for position in positions
        if (answer := answers.get(index.digests[position])) is None
        or answer.reply is None
        or headroom.wants_more(index.output_caps[position], answer)
    ]


@dataclass(slots=True)
class Load:
    """Some queries, and their cost in nanos."""

    requests: int = 0
    expected: int = 0
    worst: int = 0

    def add(self, other: "Load") -> None:
        self.requests += other.requests
        self.expected += other.expected
        self.worst += other.worst


class Workload:
    def __init__(self, tariff: Tariff | None, headroom: Headroom, tier: str | None) -> None:
        self.headroom = headroom
        self.planned = 0
        self.left = Load()
        self.by_place: defaultdict[int, Load] = defaultdict(Load)
        self.input_tokens = self.output_tokens = self.output_caps = 0
        self.largest_request = 1
        self.errors: dict[bytes, Answer] = {}
        """Stored replies that are a server's error, until they are asked again."""
        self.reused: Counter[int | None] = Counter()
        """The stored replies that spare a query, by the minute in which they came."""
        self._tariff = tariff
        self._tier = tier
        self._seen: set[int] = set()

    def add(self, index: Index, keys: bytes, answers: Mapping[bytes, Answer]) -> None:
        """Count one subject. A copy of an earlier one shares its replies, and counts for nothing."""
        if (identity := hash(tuple(index.digests))) in self._seen:
            return
        self._seen.add(identity)
        count = len(index.digests)
        self.planned += count
        self.errors |= (errors := errors_in_replies(index, keys, answers))
        left = unanswered(index, range(count), {**answers, **errors}, self.headroom)
        kept = answers.keys() - {index.digests[position] for position in left}
        self.reused.update((time := answers[digest].stored_at) and time - time % 60 for digest in kept)
        for position in left:
            load = self._load_of(index, position)
            self.left.add(load)
            self.by_place[position * WHOLE.stop // count].add(load)

    def _load_of(self, index: Index, position: int) -> Load:
        cap, most_input = self.headroom.cap(index.output_caps[position]), index.most_input_tokens[position]
        visible = round(index.reply_bytes[position] * TOKENS_PER_BYTE) or index.output_caps[position]
        usage = Usage(
            input_tokens=round(index.prompt_bytes[position] * TOKENS_PER_BYTE),
            output_tokens=min(cap, visible + self.headroom.tokens // 2),
        )
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.output_caps += cap
        self.largest_request = max(self.largest_request, most_input + cap)
        if self._tariff is None:
            return Load(1)
        expected = self._tariff.rates(usage.input_tokens, self._tier, None)[0].cost(usage)
        worst = max(rates.most(most_input, cap) for rates in self._tariff.rates(most_input, self._tier, None))
        return Load(1, expected, worst)
