"""What the run folder keeps of each open batch: enough to find it, collect it and settle it."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

from prober.errors import StoreError
from prober.store.database import damaged
from prober.store.store import Store, pack, unpack
from prober_providers.exchange import Request
from prober_providers.wire.common import Dialect

LISTING = "batches/{}"
"""The name of the document that lists a model's open batches."""
_FORMAT = 1


class Entry(NamedTuple):
    """One request in a batch."""

    digest: bytes
    output_cap: int
    temperature: float
    held: int
    retry: bool

    def as_sent(self, planned: Request | None) -> Request:
        """The request that went out. Its prompt is not kept here, so without `planned` it has none."""
        if planned is None:
            return Request(max_tokens=self.output_cap, temperature=self.temperature)
        return planned if planned.max_tokens == self.output_cap else replace(planned, max_tokens=self.output_cap)


@dataclass(kw_only=True, eq=False)
class BatchRecord:
    tag: str
    """Our own name for the batch, which begins each of its custom ids."""
    sent_at: float
    dialect: Dialect
    entries: list[Entry]
    id: str | None = None
    """The provider's name for it. Until this is known, the batch may or may not exist."""

    @property
    def held(self) -> int:
        return sum(entry.held for entry in self.entries)


def custom_id(tag: str, position: int) -> str:
    return f"{tag}-{position}"


class BatchRecords:
    """One model's open batches: a list of them, and for each a document of entries that is written once."""

    def __init__(self, store: Store, model_id: int) -> None:
        self.open: list[BatchRecord] = []
        self._store = store
        self._name = LISTING.format(model_id)

    async def load(self) -> None:
        (body,) = await self._store.documents(self._name)
        if body is None:
            return
        listing = unpack(body)
        if listing["format"] > _FORMAT:
            raise StoreError("A newer Prober left batches open in this run folder. Upgrade Prober to collect them.")
        for batch in listing["batches"]:
            (details,) = await self._store.documents(f"{self._name}/{batch['tag']}")
            if details is None:
                raise damaged("the record of an open batch is missing")
            self.open.append(_record_from(batch, unpack(details)))

    def add(self, record: BatchRecord) -> None:
        details = {
            "entries": [(entry.digest.hex(), *entry[1:]) for entry in record.entries],
            "dialect": asdict(record.dialect) | {"adapted": sorted(record.dialect.adapted)},
        }
        self.open.append(record)
        self._store.keep_document(f"{self._name}/{record.tag}", pack(details))
        self.save()

    def remove(self, record: BatchRecord) -> None:
        self.open.remove(record)
        self._store.keep_document(f"{self._name}/{record.tag}", None)
        self.save()

    def save(self) -> None:
        batches = [{"tag": record.tag, "sent_at": record.sent_at, "id": record.id} for record in self.open]
        self._store.keep_document(self._name, pack({"format": _FORMAT, "batches": batches}) if batches else None)


def _record_from(batch: dict[str, Any], details: dict[str, Any]) -> BatchRecord:
    return BatchRecord(
        tag=batch["tag"],
        sent_at=batch["sent_at"],
        id=batch["id"],
        dialect=_dialect_from(details["dialect"]),
        entries=[Entry(bytes.fromhex(digest), *rest) for digest, *rest in details["entries"]],
    )


def _dialect_from(stored: dict[str, Any]) -> Dialect:
    """Another version may have known more of a dialect, or less."""
    known = {field.name: stored[field.name] for field in fields(Dialect) if field.name in stored}
    return replace(Dialect(**known), adapted=frozenset(stored["adapted"]))
