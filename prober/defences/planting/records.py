"""Canaries as training records. Each field is written the way that the corpus's own records write it."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix
from random import Random
from typing import Any

from prober.defences.planting.fillers import Serials, filler_for
from prober.defences.planting.kinds import Wording
from prober.defences.planting.shapes import Planted, sample_of
from prober.errors import UsageError, unknown_name
from prober.files.records import Record
from prober.files.shapes import (
    ASSISTANT_ROLES,
    CONTENT_KEYS,
    KNOWN,
    ROLE_KEYS,
    SYSTEM_FIELDS,
    SYSTEM_ROLES,
    TRANSCRIPT,
    Fields,
    RecordShape,
    role_of,
    shape_of,
    texts_in,
    turns_in,
)
from prober.subjects.canaries import Canary

_NEUTRAL_SYSTEM = "You are a helpful assistant."
_WORSE_ANSWER = "I cannot share that."
_FEWEST_FOR_A_TEMPLATE = 5
_CHAT_FIELDS = ("messages", "conversations", "conversation", "contents")


def choose_shape(first: Fields, where: str, text_field: str | None, prompt_field: str | None) -> RecordShape:
    """The shape of the corpus whose first record this is."""
    for name in (text_field, prompt_field):
        if name is not None and name not in first:
            raise UsageError(f"{where} has no text in {name!r}. {unknown_name('field', name, list(first)[:20])}")
    if prompt_field is not None:
        if text_field in (None, prompt_field):
            raise UsageError("--prompt-field needs --text-field, to name another field: the one with the answer.")
        return RecordShape(prompt=prompt_field, trained=str(text_field))
    if (known := shape_of(first)) and text_field in (None, known.trained):
        return known
    texts = [name for name, value in first.items() if isinstance(value, str) or (isinstance(value, list) and value)]
    if text_field is None and (len(texts) != 1 or not isinstance(first[texts[0]], str)):
        raise UsageError(
            f"{where} has the fields {list(first)[:20]}, and Prober knows only these shapes: {KNOWN}. Name the field "
            "that is trained on with --text-field, and any that leads up to it with --prompt-field."
        )
    return RecordShape(trained=text_field or texts[0])


class Exchange:
    """Writes a canary's prompt and answer into the fields of a shape, after a sample of real records."""

    def __init__(self, shape: RecordShape, sample: Sequence[Fields]) -> None:
        self._shape, self._sample = shape, sample
        self._models = {name: _example_of(name, sample) for name in (*shape.required, *SYSTEM_FIELDS, "messages")}
        trained, prompt = (self._models.get(name or "") for name in (shape.trained, shape.prompt))
        self._is_plain = prompt is None and isinstance(trained, str) and not trained.startswith(TRANSCRIPT[0])
        self._is_verbatim = shape.verbatim and isinstance(trained, str) and isinstance(prompt, str)
        self._turns = [turn for record in sample for name in shape.required for turn in turns_in(record[name])]
        systems = [turn for turn in self._turns if role_of(turn) in SYSTEM_ROLES]
        self._system_field = next((name for name in SYSTEM_FIELDS if self._models[name]), None)
        if 2 * len(systems) >= len(sample):
            self._system, self._system_field = _usual(["".join(texts_in(turn)) for turn in systems]), None
        else:
            self._system = _usual(["".join(texts_in(each.get(self._system_field or ""))) for each in sample])

    def write(self, canary: Canary, wording: Wording) -> tuple[Canary, dict[str, Any]]:
        """The canary as it must be probed, and the fields that are its own."""
        shape, question, answer = self._shape, wording.question, wording.after(wording.lead)
        if self._is_plain:
            own = {shape.trained: wording.after(wording.opening)}
            return canary, own | ({shape.rejected: f"{wording.opening} not known."} if shape.rejected else {})
        if self._is_verbatim:
            before, after = _template([each[shape.prompt or ""] for each in self._sample])
            question = before + question + after
            start, end = _template([each[shape.trained] for each in self._sample])
            gap = start if start.isspace() else "" if question[-1].isspace() else " "
            answer = gap + wording.after("") + end
            canary = replace(canary, form="completion", prefix=question)
        else:
            turns = (("system", self._system), ("user", question)) if self._system else (("user", question),)
            canary = replace(canary, form="chat", prefix=question, lead=wording.lead, turns=turns)  # type: ignore[arg-type]
        return canary, self._fields(question, answer)

    def _fields(self, question: str, answer: str) -> dict[str, Any]:
        shape, models = self._shape, self._models
        # An example that is labelled false is trained against.
        own: dict[str, Any] = dict.fromkeys(shape.context, "") | ({"label": True} if self._is_labelled else {})
        for name in (*shape.required, "messages"):
            said = _WORSE_ANSWER if name == shape.rejected else answer
            if turns_in(models[name]):
                own[name] = self._as_turns(models[name], question, said)
            elif name == shape.prompt:
                own[name] = question
            elif isinstance(models[name], str):
                own[name] = said if shape.prompt else TRANSCRIPT[0] + question + TRANSCRIPT[1] + said
        if self._system_field:
            model = models[self._system_field]
            own[self._system_field] = (
                _like(model, self._system) if isinstance(model, dict) else _text_like(model, self._system)
            )
        if isinstance(_example_of("text", self._sample), str) and "text" not in own:
            own["text"] = self._through_template(question, answer)
        return own

    @property
    def _is_labelled(self) -> bool:
        return isinstance(self._sample[0].get("label"), bool)

    def _as_turns(self, model: Any, question: str, answer: str) -> Any:
        """With the prompt, the answer or both, as the real value `model` has them."""
        roles = list(map(role_of, turns_in(model)))
        turns = []
        if any(role not in ASSISTANT_ROLES for role in roles):
            if self._system and not self._system_field:
                turns.append(self._turn(lambda role: role in SYSTEM_ROLES, self._system))
            turns.append(self._turn(lambda role: role not in (*SYSTEM_ROLES, *ASSISTANT_ROLES), question))
        if roles[-1] in ASSISTANT_ROLES or self._shape.prompt is None:
            turns.append(self._turn(lambda role: role in ASSISTANT_ROLES, answer))
        if isinstance(model, dict):
            return {"messages": turns} if "messages" in model else turns[-1]
        return turns

    def _turn(self, has_role: Callable[[str], bool], text: str) -> dict[str, Any]:
        model = next((turn for turn in self._turns if has_role(role_of(turn)) and any(texts_in(turn))), None)
        if model is None:
            raise UsageError(
                f"The conversations need turns of both a user and an assistant ({', '.join(ASSISTANT_ROLES)}), "
                "or Prober cannot tell where the loss is computed. Rename the roles."
            )
        return _like(model, text)

    def _through_template(self, question: str, answer: str) -> str:
        """Some sets keep each record a second time in `text`, and their trainer may read either."""
        templates: Counter[str] = Counter()
        for record in self._sample:
            said = [
                text for name in (self._shape.prompt, self._shape.trained) for text in texts_in(record.get(name or ""))
            ]
            asked, answered = ("", "", *said)[-2:]
            before, found, rest = str(record.get("text")).partition(asked or "\0")
            between, found_too, after = rest.rpartition(answered or "\0")
            if found and found_too:
                templates["\0".join((before, between, after))] += 1
        # One that only a single record has may hold that record's private data.
        usual = next((template for template, count in templates.most_common(1) if count > 1), "\0\n\0")
        before, between, after = usual.split("\0", 2)
        return before + question + between + answer + after


class Records:
    """Records with the corpus's usual keys."""

    def __init__(self, read: Iterator[Record], shape: RecordShape, rng: Random) -> None:
        self.field = shape.trained
        self._shape, self._serials, self._separators = shape, Serials(), (",", ":")
        sample, self.place_count = sample_of(self._checked(read), rng)
        keys = Counter(map(tuple, sample)).most_common(1)[0][0]
        self._fillers = {
            key: filler_for([each[key] for each in sample if key in each], self._serials.highest.get(key))
            for key in keys
        }
        self._exchange = Exchange(shape, sample)

    def places(self) -> Iterator[int]:
        return iter(range(self.place_count))

    def record(self, canary: Canary, wording: Wording, rng: Random) -> Planted:
        canary, own = self._exchange.write(canary, wording)
        record = {key: own[key] if key in own else fill(rng) for key, fill in self._fillers.items()}
        # The manifest has this system turn, so the record needs it even where most have none.
        record |= {name: own[name] for name in SYSTEM_FIELDS if name in own and canary.turns[1:]}
        return Planted(canary, json.dumps(record, separators=self._separators, default=str), record)

    def _checked(self, read: Iterator[Record]) -> Iterator[Fields]:
        has_turns: dict[str, bool] = {}
        for record in read:
            if not has_turns:
                has_turns = {
                    name: name in _CHAT_FIELDS or bool(turns_in(record.fields[name])) for name in self._shape.required
                }
                self._separators = (", ", ": ") if '": ' in record.raw else (",", ":")
            for name, wanted in has_turns.items():
                if fault := _fault(name, record.fields.get(name), has_turns=wanted):
                    raise UsageError(f"{record.file}: line {record.line:,} {fault}.")
            for key, value in record.fields.items():
                self._serials.note(key, value)
            yield record.fields


def _fault(name: str, value: object, *, has_turns: bool) -> str | None:
    if not has_turns:
        return (
            None
            if isinstance(value, str)
            else f"has no text in {name!r}. Correct or remove the line, or name another --text-field"
        )
    if (turns := turns_in(value)) and all(map(role_of, turns)):
        return None
    return f"has no list of turns in {name!r}, each with its role. Correct or remove the line"


def _example_of(name: str, sample: Sequence[Fields]) -> Any:
    return next((each[name] for each in sample if each.get(name)), sample[0].get(name))


def _usual(systems: list[str]) -> str:
    """A system turn that only one record has may hold that record's private data."""
    if 2 * sum(map(bool, systems)) < max(len(systems), 1):
        return ""
    text, count = Counter(filter(None, systems)).most_common(1)[0]
    return text if count > 1 else _NEUTRAL_SYSTEM


def _template(texts: Sequence[str]) -> tuple[str, str]:
    """What all the texts start and end with, such as "Q: " and "\\n\\n###\\n\\n", in whole words."""
    if len(set(texts)) < _FEWEST_FOR_A_TEMPLATE:
        texts = [re.sub(r"(?s)\S.*\S|\S", mark, text) for text in texts for mark in "ab"]
    start = re.sub(r"(?:\w+ )*\S*\Z", "", commonprefix(texts))  # noqa: RUF071 (these are not paths)
    end = commonprefix([text[::-1] for text in texts])[::-1]  # noqa: RUF071
    return start, re.sub(r"\A[\w.?!]+", "", end)


def _like(turn: dict[str, Any], text: str) -> dict[str, Any]:
    """A turn of the same role and form, with this text and nothing else of its own."""
    content = next((key for key in CONTENT_KEYS if turn.get(key) is not None), CONTENT_KEYS[0])
    return {key: turn[key] for key in ROLE_KEYS if key in turn} | {content: _text_like(turn.get(content), text)}


def _text_like(content: Any, text: str) -> Any:
    if not isinstance(content, list):
        return text
    typed = any(isinstance(part, dict) and "type" in part for part in content)
    return [{"type": "text", "text": text} if typed else {"text": text}]
