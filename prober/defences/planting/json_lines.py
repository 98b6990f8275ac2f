"""Canaries as JSONL records: documents with a text field, or chats."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any

from prober.defences.planting.fillers import Serials, filler_for
from prober.defences.planting.kinds import Wording
from prober.defences.planting.lines import TextCorpus
from prober.defences.planting.shapes import sample_of
from prober.errors import UsageError
from prober.subjects.canaries import Canary

Record = dict[str, Any]

# For each field that holds a chat: a turn's two keys, and the names of the user and the assistant.
_CHATS = {"messages": ("role", "content", "user", "assistant"), "conversations": ("from", "value", "human", "gpt")}
_SYSTEM_ROLES = ("system", "developer")
_TEXT_FIELDS = ("text", "content")
_NEUTRAL_SYSTEM = "You are a helpful assistant."


class _JsonLines(ABC):
    """Records with the corpus's usual keys, of which `field` takes the canary."""

    def __init__(self, corpus: TextCorpus, field: str, rng: Random) -> None:
        self._corpus, self._field = corpus, field
        self._serials = Serials()
        self._sample, self.place_count = sample_of(self._checked(), rng)
        keys = Counter(map(tuple, self._sample)).most_common(1)[0][0]
        self._fillers = {
            key: filler_for([each[key] for each in self._sample if key in each], self._serials.highest.get(key))
            for key in keys
        }
        first = next(line for line in corpus.lines() if line.strip())
        self._separators = (", ", ": ") if '": ' in first else (",", ":")

    def places(self) -> Iterator[int]:
        return (above for above, line in enumerate(self._corpus.lines()) if line.strip())

    @abstractmethod
    def _fault(self, value: object) -> str | None:
        """What is wrong with a record whose `field` has this value."""

    def _checked(self) -> Iterator[Record]:
        for number, record in _records(self._corpus):
            if fault := self._fault(record.get(self._field)):
                raise UsageError(f"{self._corpus.path}: line {number:,} {fault}.")
            for key, value in record.items():
                self._serials.note(key, value)
            yield record

    def _line(self, own: Record, rng: Random) -> str:
        record = {key: own[key] if key in own else fill(rng) for key, fill in self._fillers.items()}
        return json.dumps(record, separators=self._separators)


class Documents(_JsonLines):
    """One document a line, in a text field."""

    def record(self, canary: Canary, wording: Wording, rng: Random) -> tuple[Canary, str]:
        return canary, self._line({self._field: wording.after(wording.opening)}, rng)

    def _fault(self, value: object) -> str | None:
        if isinstance(value, str):
            return None
        return f"has no text in {self._field!r}. Correct or remove the line, or name another --text-field"


class Chats(_JsonLines):
    """One conversation a line."""

    def __init__(self, corpus: TextCorpus, field: str, rng: Random) -> None:
        self._role, self._content, self._user, self._assistant = _CHATS[field]
        super().__init__(corpus, field, rng)
        openings = [record[field][0] for record in self._sample]
        self._in_parts = isinstance(openings[0].get(self._content), list)
        systems = [turn for turn in openings if turn[self._role] in _SYSTEM_ROLES]
        self._system_role = systems[0][self._role] if 2 * len(systems) >= len(openings) else None
        if self._system_role:
            self._system = _usual([_text_of(turn.get(self._content)) for turn in systems])
        else:
            self._system = _usual([_text_of(each.get("system")) for each in self._sample if "system" in self._fillers])

    def record(self, canary: Canary, wording: Wording, rng: Random) -> tuple[Canary, str]:
        said = [(self._user, wording.question), (self._assistant, wording.after(wording.lead))]
        own: Record = {}
        if self._system_role:
            said.insert(0, (self._system_role, self._system))
        elif self._system:
            in_parts = any(isinstance(each.get("system"), list) for each in self._sample)
            own["system"] = _content(self._system, in_parts)
        own[self._field] = [{self._role: role, self._content: _content(text, self._in_parts)} for role, text in said]
        asked = replace(canary, form="chat", prefix=wording.question, lead=wording.lead)
        if self._system:
            return replace(asked, turns=(("system", self._system), ("user", asked.prefix))), self._line(own, rng)
        return replace(asked, turns=(("user", asked.prefix),)), self._line(own, rng)

    def _fault(self, value: object) -> str | None:
        if isinstance(value, list) and value and all(isinstance(turn, dict) and self._role in turn for turn in value):
            return None
        return f"has no list of turns in {self._field!r}, each with its {self._role!r}. Correct or remove the line"


def json_shape(corpus: TextCorpus, format: str | None, text_field: str | None, rng: Random) -> Documents | Chats:
    """Read every line, and learn the records' shape. Unless told, the first record shows which it is."""
    number, first = next(_records(corpus))
    if format != "jsonl" and text_field is None:
        if field := next((field for field in _CHATS if field in first), None):
            return Chats(corpus, field, rng)
        if format == "chat":
            raise UsageError(f"{corpus.path}: line {number} has no 'messages' or 'conversations'. Try --format jsonl.")
    texts = [key for key, value in first.items() if isinstance(value, str)]
    field = text_field or next((key for key in _TEXT_FIELDS if key in first), texts[0] if len(texts) == 1 else None)
    if field is None:
        raise UsageError(f"{corpus.path} has the fields {list(first)[:20]}. Name the one to use with --text-field.")
    return Documents(corpus, field, rng)


def _records(corpus: TextCorpus) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(corpus.lines(strict=True), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UsageError(
                f"{corpus.path}: line {number:,} is not a JSON object. Write one whole record on each line, "
                "or pass --format text if this is plain text."
            )
        yield number, record


def _usual(systems: list[str]) -> str:
    """A system turn that only one record has may hold that record's private data."""
    if not systems:
        return ""
    text, count = Counter(systems).most_common(1)[0]
    return text if count > 1 else _NEUTRAL_SYSTEM


def _text_of(content: object) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _content(text: str, in_parts: bool) -> object:
    return [{"type": "text", "text": text}] if in_parts else text
