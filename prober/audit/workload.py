"""What is left to ask one model, and what that would take."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from prober.audit.plans import Index
from prober.engine.headroom import Headroom
from prober.engine.prices import Tariff
from prober.engine.tokens import TOKENS_PER_BYTE
from prober.store.records import Answer
from prober_providers.exchange import Usage


def unanswered(index: Index, answers: Mapping[bytes, Answer], headroom: Headroom) -> list[int]:
    """The positions still worth sending: never run, failed, or starved of tokens that can now be given."""
    return [
        position
        for position, digest in enumerate(index.digests)
        if (answer := answers.get(digest)) is None
        or answer.reply is None
        or headroom.wants_more(index.output_caps[position], answer)
    ]


@dataclass(kw_only=True)
class Workload:
    tariff: Tariff | None
    headroom: Headroom
    tier: str | None = None
    by_subject: list[int] = field(default_factory=list)
    planned: int = 0
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    output_caps: int = 0
    expected_nanos: int = 0
    worst_nanos: int = 0
    largest_prompt_bytes: int = 0

    def add(self, index: Index, answers: Mapping[bytes, Answer]) -> None:
        self.planned += len(index.digests)
        positions = unanswered(index, answers, self.headroom)
        self.by_subject.append(len(positions))
        for position in positions:
            cap, most_input = (
                self.headroom.cap(index.output_caps[position]),
                index.most_input_tokens[position],
            )
            visible = round(index.reply_bytes[position] * TOKENS_PER_BYTE) or index.output_caps[position]
            usage = Usage(
                input_tokens=round(index.prompt_bytes[position] * TOKENS_PER_BYTE),
                output_tokens=min(cap, visible + self.headroom.tokens // 2),
            )
            self.requests += 1
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens
            self.output_caps += cap
            self.largest_prompt_bytes = max(self.largest_prompt_bytes, index.prompt_bytes[position])
            if self.tariff is not None:
                self.expected_nanos += self.tariff.rates(usage.input_tokens, self.tier, None)[0].cost(usage)
                rates = self.tariff.rates(most_input, self.tier, None)
                self.worst_nanos += max(each.most(most_input, cap) for each in rates)
