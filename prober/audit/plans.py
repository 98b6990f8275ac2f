"""A subject's plans as the store keeps them: an index, the prompts, and the probes' trials.

They are three documents because counting what is left needs only the first, and judging never needs the second. A table
with columns of PII has a fourth, for masking them.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Literal

import orjson

from prober.engine.tokens import most_input_tokens
from prober.evidence.scores import Plan
from prober.pii import PiiFinder
from prober.pii.columns import personal_columns
from prober.pii.custom import name_detectors
from prober.probes.base import Probe, plan_probe, write_plan
from prober.probes.options import ProbeOptions
from prober.probes.prompts import Context
from prober.report.text import counted, how_written
from prober.store.database import damaged
from prober.store.store import Store, pack, unpack
from prober.subjects.corpus import Corpus
from prober.subjects.table import Table
from prober_providers.exchange import Message, Request, prompt_bytes, shared_bytes

Part = Literal["index", "prompts", "trials", "personal"]
Contexts = Sequence[tuple[Probe, Context]]
_DIGEST_BYTES = 16
_PARAMETERS = [each for each in fields(Request) if each.name not in ("messages", "prompt", "whole_answer", "cache")]


@dataclass(frozen=True, kw_only=True)
class Index:
    """The distinct requests of a subject's plans. Any first part of them is a fair share of each probe's."""

    digests: list[bytes]
    prompt_bytes: list[int]
    most_input_tokens: list[int]
    output_caps: list[int]
    reply_bytes: list[int]
    positions: dict[str, list[int]]
    """By probe, where each of its requests stands in the lists above."""
    columns: list[str]
    notes: list[str]
    """How the subject was read."""
    guesses: dict[str, str]
    """The encodings that were guessed, by the file's path within the subject: "" if that is one file."""
    looks: dict[str, list[int]]
    """For the probes that may stop early."""
    shared_bytes: list[int]
    """Of each chat request, all but the last turn."""

    def up_to(self, stage: int) -> set[int]:
        """The positions that are asked by this look, if no probe has stopped and none has evidence to confirm."""
        ends = {name: self.looks[name][stage] if name in self.looks else None for name in self.positions}
        return {position for name, end in ends.items() for position in self.positions[name][:end]}


class _Turns:
    """Numbers the distinct turns, so that each is stored and hashed once."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str, ...], int] = {}
        """By role, content and, if it has to do with tools, the rest in JSON."""
        self._digests: list[bytes] = []
        self._by_object: dict[int, int] = {}
        """Requests share their example turns, and outlive this, so most turns are known by identity."""

    def encode(self, request: Request) -> tuple[bytes, dict[str, Any]]:
        """The request's digest, and its stored form. Defaults are left out, so that a new field changes neither."""
        values = ((each, getattr(request, each.name)) for each in _PARAMETERS)
        stored = {each.name: value for each, value in values if value != each.default}
        if "temperature" in stored:
            stored["temperature"] = float(request.temperature)
        if request.messages is None:
            stored["prompt"] = request.prompt
        digest = hashlib.sha256(orjson.dumps(stored, option=orjson.OPT_SORT_KEYS))
        if request.whole_answer:
            stored["whole_answer"] = request.whole_answer  # It only saves work, so it is no part of the digest.
        if request.messages is not None:
            stored["turns"] = [self._by_object.get(id(turn)) or self._number(turn) for turn in request.messages]
            digest.update(b"".join([self._digests[number] for number in stored["turns"]]))
        return digest.digest()[:_DIGEST_BYTES], stored

    def _number(self, turn: Message) -> int:
        rest = {name: each for name, each in turn.items() if name not in ("role", "content")}
        parts = (turn["role"], turn["content"], *([orjson.dumps(rest).decode()] if rest else ()))
        number = self._by_object[id(turn)] = self.numbers.setdefault(parts, len(self.numbers))
        if number == len(self._digests):
            self._digests.append(hashlib.sha256(":".join(parts).encode()).digest())
        return number


def document_name(part: Part, plan_id: str) -> str:
    return f"{part}/{plan_id}"


def make_plans(read: Callable[[], Any], ways: Sequence[Contexts]) -> list[dict[Part, bytes]]:
    """The stored form of a subject's plans, for each way of prompting. The subject is read once."""
    content = read()
    columns, notes = getattr(content, "columns", ()), _how_read(content)
    made = ([(probe, plan_probe(probe, content, context)) for probe, context in contexts] for contexts in ways)
    personal = _personal(content, [context.options for contexts in ways for _, context in contexts])
    return [encode_plans(each, columns, notes, _guesses(content)) | personal for each in made]


def _personal(content: object, options: Sequence[ProbeOptions]) -> dict[Part, bytes]:
    if not (isinstance(content, Table) and options):
        return {}
    finder = PiiFinder(
        patterns=options[0].patterns, region=options[0].region, detectors=name_detectors(options[0].names)
    )
    found = personal_columns(content.columns, content.rows, finder)
    return {"personal": pack(found)} if found.values or found.words else {}


def _guesses(content: object) -> dict[str, str]:
    if isinstance(content, Table) and content.guessed_encoding:
        return {"": content.guessed_encoding}
    return content.guesses if isinstance(content, Corpus) else {}


def _how_read(content: object) -> list[str]:
    if not isinstance(content, Table):
        return content.notes() if isinstance(content, Corpus) else []
    size = f"{counted(content.total_rows, 'row')}, {counted(len(content.columns), 'column')}"
    return [f"{size}, {how_written(content.form, content.separator, content.has_names)}.", *content.notes]


def encode_plans(
    made: Sequence[tuple[Probe, Plan]], columns: Sequence[str], notes: Sequence[str], guesses: Mapping[str, str]
) -> dict[Part, bytes]:
    plans = {probe.name: plan for probe, plan in made}
    turns = _Turns()
    distinct: dict[bytes, int] = {}
    kept: list[tuple[Request, dict[str, Any], int]] = []
    positions = {name: [0] * len(plan.trials) for name, plan in plans.items()}
    places = [(at / len(plan.trials), name, at) for name, plan in plans.items() for at in range(len(plan.trials))]
    for _, name, at in sorted(places):
        request = plans[name].trials[at].request
        digest, stored = turns.encode(request)
        positions[name][at] = distinct.setdefault(digest, len(distinct))
        if len(distinct) > len(kept):
            kept.append((request, stored, plans[name].reply_bytes))
    index = {
        "digests": b"".join(distinct).hex(),
        "prompt_bytes": [prompt_bytes(request) for request, _, _ in kept],
        "most_input_tokens": [most_input_tokens(request) for request, _, _ in kept],
        "output_caps": [request.max_tokens for request, _, _ in kept],
        "reply_bytes": [reply_bytes for _, _, reply_bytes in kept],
        "positions": positions,
        "columns": list(columns),
        "notes": list(notes),
        "guesses": dict(guesses),
        "looks": {name: plan.looks for name, plan in plans.items() if plan.looks},
        "shared_bytes": [shared_bytes(request) for request, _, _ in kept],
    }
    return {
        "prompts": pack({"turns": list(turns.numbers), "requests": [stored for _, stored, _ in kept]}),
        "trials": pack({probe.name: write_plan(probe, plan) for probe, plan in made}),
        "index": pack(index),
    }


def decode_index(body: bytes) -> Index:
    stored = unpack(body)
    joined = bytes.fromhex(stored.pop("digests"))
    return Index(digests=[joined[at : at + _DIGEST_BYTES] for at in range(0, len(joined), _DIGEST_BYTES)], **stored)


def decode_requests(body: bytes, positions: Sequence[int]) -> list[Request]:
    return list(map(request_decoder(body), positions))


def request_decoder(body: bytes) -> Callable[[int], Request]:
    """It gives the request at a position."""
    stored = unpack(body)

    @cache
    def turn(number: int) -> Message:
        role, content, *rest = stored["turns"][number]
        return Message(role=role, content=content, **orjson.loads(rest[0] if rest else "{}"))

    def request(position: int) -> Request:
        values = dict(stored["requests"][position])
        if "turns" in values:
            values["messages"] = tuple(map(turn, values.pop("turns")))
        for name in values.keys() & {"continuations", "digits_at", "tools"}:
            values[name] = tuple(values[name])
        return Request(**values)

    return request


async def load(store: Store, plan_id: str, *parts: Part) -> list[bytes]:
    bodies = [body for body in await store.documents(*(document_name(part, plan_id) for part in parts)) if body]
    if len(bodies) < len(parts):
        raise damaged("a plan is missing")
    return bodies
