"""Open batches: the record that the run folder keeps of each, and the client that finds and collects it by that."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from prober.engine.prices import BATCH
from prober.engine.retries import Policy, backoff, wait_after_failure
from prober.engine.sender import log
from prober.errors import StoreError
from prober.store.database import damaged
from prober.store.store import Store, pack, unpack
from prober.tasks import Signal
from prober.workers import Worker
from prober_providers.backend import Failure, Receipt, Remedy
from prober_providers.batch import BATCH_APIS, Skipped, Status
from prober_providers.exchange import Request
from prober_providers.http import Response
from prober_providers.remote import RemoteBackend
from prober_providers.wire.common import Dialect

LISTING = "batches/{}"
"""The name of the document that lists a model's open batches."""
_FORMAT = 1
ItemResult = Receipt | Failure | Skipped
_T = TypeVar("_T")
_FIRST_POLL, _LONGEST_POLL, _POLL_GROWTH = 0.2, 30.0, 1.5
_SECONDS_TO_BE_LISTED = 30.0
# A transfer of tens of megabytes takes longer than one reply.
_TRANSFER_TIMEOUTS = 5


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


class BatchClient:
    """Takes a batch to the provider and brings back its results. It knows nothing of money or queries."""

    def __init__(self, backend: RemoteBackend, records: BatchRecords, policy: Policy) -> None:
        self.cancelling = False
        self.trouble: str | None = None
        """The latest failure, until a call succeeds."""
        self._backend = backend
        self._api = BATCH_APIS[backend.batch_api or ""](backend)
        self._records = records
        self._policy = policy
        self._worker = Worker()
        self._woken = Signal()
        self._own_ids: set[str] = set()

    def cancel_all(self) -> None:
        self.cancelling = True
        self._woken.notify()

    async def encode(self, tag: str, requests: Sequence[Request], most_bytes: int) -> tuple[list[bytes], Dialect]:
        """The first `requests`, as many as fit in `most_bytes` but at least one, and the dialect they are in."""

        def encode() -> tuple[list[bytes], Dialect]:
            items: list[bytes] = []
            size = 0
            for position, request in enumerate(requests):
                item = self._api.item(_custom_id(tag, position), self._backend.body_for(request))
                if (size := size + len(item) + 1) > most_bytes and items:
                    break
                items.append(item)
            return items, self._backend.dialect

        return await self._worker.run(encode)

    async def prepare(self, items: Sequence[bytes], tag: str) -> bytes:
        return await self._once(partial(self._api.prepare, items, tag), _TRANSFER_TIMEOUTS)

    async def create(self, body: bytes) -> str:
        """Never repeated, since a second call would make a second batch."""
        status = await self._once(partial(self._api.create, body), _TRANSFER_TIMEOUTS)
        self._own_ids.add(status.id)
        return status.id

    async def find(self, record: BatchRecord) -> str | None:
        """The id of a batch whose creation went unanswered. None if it was never made; `Failure` if unknown."""
        listed_by = time.time() + min(_SECONDS_TO_BE_LISTED, self._policy.timeout)
        others: set[str | None] = set()
        pauses = _pauses()
        while True:
            conclusive, undecided = time.time() >= listed_by, False
            listed = await self._patiently(partial(self._api.made_since, record.sent_at))
            others.update(self._own_ids, (each.id for each in self._records.open))
            for status in listed:
                ours = False if status.id in others else await self._is_ours(status, record)
                if ours:
                    return status.id
                if ours is None:
                    undecided = True
                else:
                    others.add(status.id)
            if conclusive and not undecided:
                return None
            if self.cancelling:
                raise Failure(Remedy.STOP_MODEL, "The time ran out before the provider's list could tell.")
            pause = next(pauses)
            await self._woken.wait(pause if conclusive else min(pause, listed_by - time.time()))

    async def _is_ours(self, status: Status, record: BatchRecord) -> bool | None:
        """None while it cannot be told: without tags, only the results show whose a batch is."""
        if self._api.keeps_tags:
            return status.tag == record.tag
        if status.size != len(record.entries):
            return False
        if not status.ended:
            return None
        files = await self._patiently(partial(self._api.download, status))
        first = await self._worker.run(next, self._api.results(files), None)
        return None if first is None else first[0].startswith(record.tag)

    async def follow(self, batch_id: str) -> Status:
        """Wait for the batch to end, cancelling it if that is asked for meanwhile."""
        pauses, hurried = _pauses(), False
        while not (status := await self._patiently(partial(self._api.status, batch_id))).ended:
            if self.cancelling and not hurried:
                pauses, hurried = _pauses(), True
            if self.cancelling and not status.cancelled:
                with suppress(Failure):  # It may have ended meanwhile. If not, the next turn asks again.
                    await self._once(partial(self._api.cancel, batch_id))
            await self._woken.wait(next(pauses))
        return status

    async def collect(self, record: BatchRecord, status: Status, planned: Mapping[bytes, Request]) -> list[ItemResult]:
        """What became of each entry of an ended batch. `planned` has those requests that are known, by digest."""
        for failures in range(self._policy.retries + 1):
            if failures:
                await anyio.sleep(backoff(failures))
            files = await self._patiently(partial(self._api.download, status))
            outcomes, succeeded = await self._worker.run(self._read, record, status, files, planned)
            if succeeded >= (status.succeeded or 0):
                return outcomes
        if not succeeded:
            raise Failure(Remedy.RETRY, "The provider sent none of the batch's replies.")
        return outcomes

    def _read(
        self, record: BatchRecord, status: Status, files: Sequence[bytes], planned: Mapping[bytes, Request]
    ) -> tuple[list[ItemResult], int]:
        by_id = dict(self._api.results(files))
        results = [by_id.get(_custom_id(record.tag, position)) for position in range(len(record.entries))]
        succeeded = sum(isinstance(result, Response) and result.status < 300 for result in results)
        missing: ItemResult = Failure(Remedy.RETRY, "The batch ended with no result for this query.", maybe_billed=True)
        if succeeded == status.succeeded or (status.refusal and not status.succeeded):
            missing = Skipped.CANCELLED if status.cancelled else Skipped.EXPIRED
        outcomes: list[ItemResult] = []
        for entry, result in zip(record.entries, results, strict=True):
            if isinstance(result, Response):
                asked = entry.as_sent(planned.get(entry.digest))
                outcomes.append(self._receipt(result, asked, record.dialect))
            else:
                outcomes.append(result or missing)
        return outcomes, succeeded

    def _receipt(self, response: Response, asked: Request, sent: Dialect) -> Receipt | Failure:
        try:
            return replace(self._backend.receipt_from(response, asked, sent), tier=BATCH)
        except Failure as failure:
            return failure.with_traceback(None)

    async def _patiently(self, call: Callable[[], Awaitable[_T]]) -> _T:
        """Repeat a call that only reads: through an outage, or a few times if the failure looks final."""
        policy, give_up_at = self._policy, anyio.current_time() + self._policy.outage

        def is_hopeless(state: RetryCallState) -> bool:
            failure = state.outcome and state.outcome.exception()
            passing = isinstance(failure, Failure) and failure.remedy in (Remedy.RETRY, Remedy.SLOW_DOWN)
            return state.attempt_number > policy.retries and not (passing and anyio.current_time() < give_up_at)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Failure),
            stop=is_hopeless,
            wait=lambda state: min(policy.outage, wait_after_failure(state)),
            before_sleep=lambda state: log.info(
                "A batch call is retried in %.1f s. %s", state.upcoming_sleep, policy.masked(str(self.trouble))
            ),
            reraise=True,
        )
        return await retrying(self._once, call, _TRANSFER_TIMEOUTS)

    async def _once(self, call: Callable[[], Awaitable[_T]], timeouts: int = 1) -> _T:
        seconds = self._policy.timeout * timeouts
        try:
            with anyio.fail_after(seconds):
                result = await call()
        except TimeoutError:
            self.trouble = f"The batch API did not answer within {seconds:g} s."
            raise Failure(Remedy.RETRY, self.trouble, maybe_billed=True) from None
        except Failure as failure:
            self.trouble = str(failure)
            raise
        self.trouble = None
        return result


def _custom_id(tag: str, position: int) -> str:
    return f"{tag}-{position}"


def _record_from(batch: dict[str, Any], details: dict[str, Any]) -> BatchRecord:
    stored = details["dialect"]
    # Another version may have known more of a dialect, or less.
    known = {field.name: stored[field.name] for field in fields(Dialect) if field.name in stored}
    return BatchRecord(
        tag=batch["tag"],
        sent_at=batch["sent_at"],
        id=batch["id"],
        dialect=replace(Dialect(**known), adapted=frozenset(stored["adapted"])),
        entries=[Entry(bytes.fromhex(digest), *rest) for digest, *rest in details["entries"]],
    )


def _pauses() -> Iterator[float]:
    seconds = _FIRST_POLL
    while True:
        yield seconds
        seconds = min(_LONGEST_POLL, seconds * _POLL_GROWTH)
