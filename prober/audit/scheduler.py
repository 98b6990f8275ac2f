"""Decides what each model is asked and when, and has each subject judged once its queries have ended.

If the money and the time should do, each subject is asked until it is decided. Otherwise the work goes in rounds,
each of which asks the same share of every subject, in its fixed random order. So wherever the run is cut off, every
subject has a fair sample, rather than some having all and the rest none.
"""

import math
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from anyio.abc import TaskGroup, TaskStatus

from prober.audit import plans
from prober.audit.events import EventStream, Found, Noticed, Progress, Replied, Speedometer
from prober.audit.judging import Assessment, Judge, response_of
from prober.audit.planning import Planned
from prober.audit.workload import WHOLE, Load, Workload, positions_in, unanswered
from prober.engine.engine import Engine
from prober.engine.prices import to_usd
from prober.engine.sender import Query, Sender
from prober.replies.outcomes import outcome_of
from prober.report.text import dollars
from prober.results import Notice
from prober.store.schema import Answer
from prober.store.store import Store
from prober.tasks import Signal, task_group
from prober_providers.exchange import shared_bytes, turn_texts

_ROUND_GROWTH = 4
_MOST_UNDER_WAY = 48
_ROOM_FOR_ERROR = 1.5
# No provider caches under 512 tokens, and Anthropic keeps an entry for five minutes.
_LEAST_CACHED_BYTES, _CACHE_SECONDS = 1024, 270
_SECONDS_BETWEEN_SHARINGS = 0.2


@dataclass
class _Subject:
    """How far one model has come with one subject. Queries are given by their positions."""

    asked: set[int] = field(default_factory=set)
    due: list[int] = field(default_factory=list)
    """Those of the present look that have yet to be asked."""
    decided: bool = False
    cached_until: dict[int, float] = field(default_factory=dict)


@dataclass(eq=False)
class _Model:
    """One model's part of the run."""

    place: int
    name: str
    workload: Workload
    sender: Sender
    ended: int = 0
    """Queries that this run has brought to a reply or an error."""
    finished: bool = False
    asking: set[bytes] = field(default_factory=set)
    subjects: dict[int, _Subject] = field(default_factory=dict)
    parts: int = 0
    """Calls of `Scheduler._ask` that have yet to end."""
    speed: Speedometer = field(default_factory=Speedometer)
    places: deque[tuple[int, Load]] = field(default_factory=deque)
    """In rounds: what has yet to be asked, by its place in the subjects' order."""
    asked: int = 0
    stalled: bool = False

    @property
    def left(self) -> int:
        """Queries yet to end. Planning counts twice those that two subjects share, so it may end above zero."""
        return 0 if self.finished and not self.sender.stopped else max(0, self.workload.left.requests - self.ended)

    @property
    def ample(self) -> float:
        """Nanos that should do for all its work. Rounds would let its prefixes go cold, so they are a last resort."""
        workload = self.workload
        return min(workload.left.worst, _ROOM_FOR_ERROR * workload.if_clean.nanos if workload.stops_early else math.inf)

    @property
    def going(self) -> bool:
        return bool(self.places) and not self.sender.stopped

    @property
    def actual_per_expected(self) -> float:
        return (self.sender.billed + self.sender.still_needed) / (self.workload.left.expected or math.inf)


class Scheduler:
    _tasks: TaskGroup

    def __init__(
        self, planned: Planned, engine: Engine, store: Store, judge: Judge, events: EventStream, ends_at: float | None
    ) -> None:
        self._record, self._workloads = planned.record, planned.workloads
        self._engine, self._store, self._judge, self._events = engine, store, judge, events
        self._subjects = range(len(self._record.subjects))
        self._models: list[_Model] = []
        self._started_at, self._ends_at = anyio.current_time(), ends_at
        self._earlier_retries = engine.budget.total.retries
        self._memory = anyio.Lock()
        self._part_ended = Signal()

    async def run(self) -> None:
        engine, models = self._engine, self._models
        for place, (listed, workload) in enumerate(zip(self._record.models, self._workloads, strict=True)):
            sender = await engine.sender(workload.model, listed.id, workload.left.requests, workload.left.expected)
            models.append(_Model(place, listed.name, workload, sender))
        affordable = sum(model.ample * model.sender.overrun for model in models) <= engine.budget.left
        async with task_group() as reporting:
            reporting.start_soon(self._events.report, self._progress)
            async with task_group() as self._tasks:
                if affordable and (self._ends_at is None or engine.batch):
                    for model in models:
                        self._tasks.start_soon(self._ask_whole_subjects, model)
                else:
                    await self._ask_in_rounds()
            reporting.cancel_scope.cancel()
        if engine.batch and engine.budget.cap and any(model.left for model in models):
            self._notice(Notice(message=f"{dollars(to_usd(max(0, engine.budget.left)))} of the budget is left unused."))
        self._events.put(self._progress())

    async def _ask_whole_subjects(self, model: _Model) -> None:
        most_parts = _MOST_UNDER_WAY if model.workload.stops_early and not self._engine.batch else math.inf
        # Models whose weights fill the memory take turns.
        async with self._memory if model.workload.model.profile.fills_memory else nullcontext(), self._sending(model):
            for subject in self._subjects:
                # Subjects under way come first, while their prefixes are still in the provider's cache.
                await self._part_ended.until(lambda: model.parts < most_parts)
                judge = partial(self._tasks.start_soon, self._judge_subject, model, subject)
                await self._tasks.start(self._ask, model, subject, WHOLE, judge)
            await model.sender.all_sent()
            await self._part_ended.until(lambda: not model.parts)
        self._finish(model)

    async def _ask(
        self, model: _Model, subject: int, places: range, then: Callable[[], object], *, task_status: TaskStatus[None]
    ) -> None:
        """Ask what the subject's verdict needs at these places, judge, and ask again until it needs no more.

        The caller goes on as soon as the first queries are next in line.
        """
        await self._events.room()
        model.parts += 1
        state = model.subjects.setdefault(subject, _Subject())
        async with aclosing(self._looks(model, subject, places)) as looks:
            async for queries in looks:
                for together in self._in_cache_order(model, state, queries):
                    await model.sender.ask(together, task_status=task_status)
                    task_status = anyio.TASK_STATUS_IGNORED
                    self._part_ended.notify()
        task_status.started()
        if places is WHOLE:
            del model.subjects[subject]
        model.parts -= 1
        self._part_ended.notify()
        then()

    async def _looks(self, model: _Model, subject: int, places: range) -> AsyncGenerator[list[Query], None]:
        """The queries to ask at these places, each lot once the one before has ended."""
        state, errors = model.subjects[subject], model.workload.errors

        def goes_on() -> bool:
            return bool(model.left) and not (model.sender.stopped or state.decided)

        if not goes_on():
            return
        stored = await self._judge.load(subject, model.place, {})
        index, plan_id = stored.index, self._record.subjects[subject].plan_ids[model.place]
        request = plans.request_decoder(stored.prompts or (await plans.load(self._store, plan_id, "prompts"))[0])
        known = await self._answers(model, index.digests) if index.looks else {}
        probes = _probe_by_digest(index) if self._events.replies else {}
        on_end = partial(self._query_ended, model, subject, probes, known)
        part = positions_in(places, len(index.digests))
        due: Sequence[int] = part
        while goes_on():
            if index.looks:
                if not state.due:
                    outlook = await self._judge.outlook(replace(stored, answers=dict(known)))
                    stored = replace(stored, scores=outlook.scores or stored.scores)
                    state.due = self._next_look(model, state, index, outlook)
                due, state.due = [at for at in state.due if at < part.stop], [at for at in state.due if at >= part.stop]
                state.asked.update(due)
            known |= (answers := await self._answers(model, [index.digests[position] for position in due]))
            answers |= {digest: errors.pop(digest) for at in due if (digest := index.digests[at]) in errors}
            asked = {index.digests[at]: at for at in unanswered(index, due, answers, model.workload.model.allowance)}
            model.asking.update(asked)
            yield [Query(digest, request(at), on_end, answers.get(digest)) for digest, at in asked.items()]
            if state.due or not (index.looks and due):
                return

    def _next_look(self, model: _Model, state: _Subject, index: plans.Index, outlook: Assessment) -> list[int]:
        needed, possible = outlook.needed, outlook.possible
        self._stop_on_failure()
        dropped = model.workload.drop(index, set(range(len(index.digests))) - possible - state.asked)
        model.sender.forgo(dropped.requests, dropped.expected)
        if needed - state.asked:
            needed |= index.up_to(model.workload.first_stage) & possible
        state.decided = needed <= state.asked
        return sorted(needed - state.asked)

    async def _answers(self, model: _Model, digests: Sequence[bytes]) -> dict[bytes, Answer]:
        """A copy of a table that is being asked about waits, and then finds the replies in the store."""
        while digests:
            await self._part_ended.until(lambda: model.asking.isdisjoint(digests))
            answers = await self._store.answers(self._record.models[model.place].id, digests)
            if model.asking.isdisjoint(digests):
                return answers
        return {}

    def _in_cache_order(self, model: _Model, state: _Subject, queries: list[Query]) -> Iterator[list[Query]]:
        """Marks the prefixes that will be read. One query goes first: an entry exists only once a reply has begun."""
        followers: set[Query] = set()
        if model.workload.model.profile.caches_prompts and not self._engine.batch:
            sharing: defaultdict[int, list[Query]] = defaultdict(list)
            for query in queries:
                if shared_bytes(query.request) >= _LEAST_CACHED_BYTES:
                    sharing[hash(tuple(turn_texts(query.request)[:-1]))].append(query)
            for prefix, group in sharing.items():
                if (warm := anyio.current_time() < state.cached_until.get(prefix, 0)) or len(group) > 1:
                    state.cached_until[prefix] = anyio.current_time() + _CACHE_SECONDS
                    followers.update(() if warm else group[1:])
                    for query in group:
                        query.request = replace(query.request, cache=True)
        first = [query for query in queries if query not in followers]
        yield from filter(None, (first, [query for query in queries if query in followers]))

    def _query_ended(
        self, model: _Model, subject: int, probes: Mapping[bytes, str], known: dict[bytes, Answer], query: Query
    ) -> None:
        model.asking.discard(query.digest)
        if query.answer and (query.attempts or query.answer.reply):
            known[query.digest] = query.answer
        if query.attempts and (answer := query.answer):
            model.ended += 1
            if self._events.replies:
                self._events.put(
                    Replied(
                        subject=self._record.subjects[subject].name,
                        model=model.name,
                        probe=probes[query.digest],
                        request=query.request,
                        outcome=outcome_of(response_of(answer, chat=query.request.messages is not None)),
                        reply=answer.reply,
                        error=answer.error,
                    )
                )

    async def _judge_subject(self, model: _Model, subject: int) -> None:
        for finding in await self._judge.judge(subject, model.place):
            self._events.put(Found(finding=finding))
        self._stop_on_failure()

    def _stop_on_failure(self) -> None:
        """What is in flight is paid for, so it is waited for and stored."""
        for failure in self._judge.judged.failures[:1]:
            self._engine.stop(failure)

    async def _ask_in_rounds(self) -> None:
        async with AsyncExitStack() as stack:
            for model in self._models:
                await stack.enter_async_context(self._sending(model))
                model.places.extend(sorted(model.workload.by_place.items()))
            # Inherited batches hold money that they will partly give back, so they settle before it is shared out.
            for model in self._models:
                await model.sender.all_sent()
            self._started_at = anyio.current_time()
            for stage in (self._spend_a_share, self._spend_the_rest):
                async with task_group() as tasks:
                    for model in self._models:
                        tasks.start_soon(stage, model)
        for model in self._models:
            self._finish(model)
            for subject in self._subjects:
                self._tasks.start_soon(self._judge_subject, model, subject)

    async def _spend_a_share(self, model: _Model) -> None:
        """Ask rounds within this model's share of the money, until no model's share pays for another."""
        while model.going:
            if size := self._round_size(model):
                model.stalled = False
                await self._ask_round(model, size)
            elif not model.stalled:
                await self._part_ended.until(lambda: not model.parts)
                model.stalled = True
            elif all(each.stalled for each in self._models if each.going):
                return
            else:
                await anyio.sleep(_SECONDS_BETWEEN_SHARINGS)

    async def _spend_the_rest(self, model: _Model) -> None:
        """The smallest rounds, until the budget itself stops the sender."""
        while model.going:
            await self._ask_round(model, 1)
        await self._part_ended.until(lambda: not model.parts)

    async def _ask_round(self, model: _Model, size: int) -> None:
        taken = [model.places.popleft() for _ in range(size)]
        model.asked += sum(load.requests for _, load in taken)
        for subject in self._subjects:
            await self._tasks.start(self._ask, model, subject, range(taken[0][0], taken[-1][0] + 1), lambda: None)
        await model.sender.all_sent()
        if model.workload.stops_early:
            await self._part_ended.until(lambda: not model.parts)

    def _round_size(self, model: _Model) -> int:
        """How many places the next round takes: all that is sure to fit, or what should use half the model's share.

        Rounds start small, and each takes half the time left at most. A batch takes as long whatever its size.
        """
        nanos, batch = self._share_left(model), self._engine.batch
        most = math.inf if batch else min(model.asked * _ROUND_GROWTH, self._requests_in_time(model) / 2)
        size, total = 0, Load()
        for _, load in model.places:
            total.add(load)
            sure = total.worst * model.sender.overrun <= nanos
            likely = total.expected * model.actual_per_expected * (2 if size else 1) <= nanos and not batch
            if not (sure or likely) or (size and total.requests > most):
                break
            size += 1
        return size

    def _share_left(self, model: _Model) -> float:
        """The money is split by expected cost among the models that are still going."""
        going = [each for each in self._models if each.going]
        if not (need := self._need(model)):
            return math.inf
        pool = max(0, self._engine.budget.left) + sum(each.sender.spent for each in going)
        return pool * need / sum(map(self._need, going)) - model.sender.spent

    def _need(self, model: _Model) -> float:
        """What the model should cost in all, leaving out what it is too slow to ask before the deadline."""
        left = model.sender.still_needed
        if self._ends_at and anyio.current_time() - self._started_at > (self._ends_at - self._started_at) / 10:
            left *= min(1.0, self._requests_in_time(model) / max(1, model.left))
        return model.sender.billed + left

    def _requests_in_time(self, model: _Model) -> float:
        now = anyio.current_time()
        if self._ends_at is None or now <= self._started_at or self._engine.batch:
            return math.inf
        return model.ended / (now - self._started_at) * max(0.0, self._ends_at - now)

    def _sending(self, model: _Model) -> AbstractAsyncContextManager[None]:
        return self._engine.sending(model.sender, load=model.workload.model.profile.fills_memory and model.left > 0)

    def _finish(self, model: _Model) -> None:
        model.finished, sender = True, model.sender
        if sender.stopped and sender.answered < model.workload.left.requests:
            self._notice(Notice(model=model.name, message=sender.stopped, incomplete=True))
        for remark in sender.remarks():
            self._notice(Notice(model=model.name, message=remark))

    def _notice(self, notice: Notice) -> None:
        self._record.notices.append(notice)
        self._events.put(Noticed(notice=notice))

    def _progress(self) -> Progress:
        models, budget = self._models, self._engine.budget
        rates = {model: model.speed.per_second(model.ended) for model in models}
        going = [model for model in models if model.left and not model.sender.stopped]
        done = sum(model.workload.reused.total() + model.ended for model in models)
        timed = all(rates[model] for model in going)
        return Progress(
            stage="sending",
            done=done,
            total=done + sum(model.left for model in models),
            in_flight=sum(model.sender.in_flight for model in models),
            retries=budget.total.retries - self._earlier_retries,
            usd=to_usd(budget.total.nanos - budget.reserved),
            priced=all(model.priced for model in self._record.models),
            waiting=next((f"{model.name} {why}" for model in models if (why := model.sender.waiting)), None),
            per_second=sum(rates.values()),
            seconds_left=max((model.left / rates[model] for model in going), default=0.0) if timed else None,
        )


def _probe_by_digest(index: plans.Index) -> dict[bytes, str]:
    """A request that probes share belongs to the first of them."""
    return {index.digests[at]: probe for probe, positions in reversed(index.positions.items()) for at in positions}
