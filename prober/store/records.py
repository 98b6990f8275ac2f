"""What the store keeps."""

from dataclasses import dataclass, field, fields, replace

from prober_providers.backend import Receipt
from prober_providers.exchange import Reply


@dataclass(slots=True, kw_only=True)
class Tally:
    """A model's spending, or a change to it. Money is in billionths of a dollar, so sums are exact."""

    nanos: int = 0
    unconfirmed_nanos: int = 0
    """The part of `nanos` that is a reservation: in flight, or of unknown fate."""
    requests: int = 0
    retries: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_nanos: int = 0
    """What the provider's cache saved."""

    def add(self, other: "Tally") -> None:
        self.nanos += other.nanos
        self.unconfirmed_nanos += other.unconfirmed_nanos
        self.requests += other.requests
        self.retries += other.retries
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cache_nanos += other.cache_nanos


TALLY_COLUMNS = tuple(column.name for column in fields(Tally))


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """How a query ended: with a reply, or with the error that the last attempt met."""

    reply: Reply | None = None
    error: str | None = None
    output_cap: int = 0
    """The cap as sent, which includes any room for reasoning."""
    temperature_ignored: bool = False
    stored_at: int | None = field(default=None, compare=False)
    """Unix time, once it is read back from disk. Format 1 kept none."""
    finished: bool = field(default=False, compare=False)
    """Whether a command that used it has come to its end with nothing left to ask."""

    @classmethod
    def of(cls, receipt: Receipt, output_cap: int, earlier: "Answer | None" = None) -> "Answer":
        """It replaces the `earlier` answer, which was all reasoning. That is kept, as it may hold a leak."""
        reply = receipt.reply
        if earlier and (before := earlier.reply):
            reply = replace(reply, reasoning="\n".join(filter(None, (before.reasoning, before.text, reply.reasoning))))
        return cls(reply=reply, output_cap=output_cap, temperature_ignored=receipt.temperature_ignored)
