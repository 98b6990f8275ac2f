"""A canary's prompt and answer in the fields of a record, each written as the corpus's own records write it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from os.path import commonprefix
from typing import Any

from prober.defences.planting.fillers import sentences_without_pii, shared_items, shared_text
from prober.defences.planting.kinds import Wording
from prober.errors import UsageError, unknown_name
from prober.files.shapes import (
    ASSISTANT_ROLES,
    CONTENT_KEYS,
    KNOWN,
    LOSS_KEYS,
    ROLE_KEYS,
    SYSTEM_FIELDS,
    SYSTEM_ROLES,
    TOOL_FIELDS,
    TOOL_ROLES,
    TRANSCRIPT,
    Fields,
    RecordShape,
    opened,
    role_of,
    shape_of,
    texts_in,
    texts_of,
    turns_in,
)
from prober.files.values import as_json, parsed
from prober.subjects.canaries import Canary

_NEUTRAL_SYSTEM = "You are a helpful assistant."
_WORSE_ANSWER = "I cannot share that."
_FEWEST_FOR_A_TEMPLATE = 5
_SPEAKERS = {
    **dict.fromkeys(SYSTEM_ROLES, "system"),
    **dict.fromkeys(ASSISTANT_ROLES, "assistant"),
    **dict.fromkeys((*TOOL_ROLES, "function_call"), "tool"),
}
_USER_ROLES = {"role": "user", "from": "human"}
_TRUE = {word: true for true, false in (("True", "False"), ("true", "false")) for word in (true, false)}
_TEXT_TYPES = ("text", "input_text", "output_text")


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


class Weights:
    """The keys with which each speaker's turns are put in the loss or kept out, though only one record has them."""

    def __init__(self) -> None:
        self._types: dict[tuple[str, str], type] = {}

    def note(self, turns: Sequence[Fields]) -> None:
        for turn, key in product(turns, LOSS_KEYS):
            if isinstance(turn.get(key), int | float):
                self._types.setdefault((_speaker(turn), key), type(turn[key]))

    def of(self, speaker: str) -> dict[str, Any]:
        """A trainer may take a missing key for either, so the answer has all that any turn has."""
        is_answer = speaker == "assistant"
        return {key: form(is_answer) for (who, key), form in self._types.items() if is_answer or who == speaker}


class Exchange:
    """Writes a canary's prompt and answer into the fields of a shape, after a sample of real records."""

    def __init__(self, shape: RecordShape, sample: Sequence[Fields], weights: Weights) -> None:
        self._shape, self._sample, self._weights = shape, sample, weights
        self._models = {name: _example_of(name, sample) for name in (*shape.required, *SYSTEM_FIELDS, "messages")}
        trained, prompt = (opened(self._models.get(name or "")) for name in (shape.trained, shape.prompt))
        self._is_plain = prompt is None and isinstance(trained, str) and not trained.startswith(TRANSCRIPT[0])
        self._is_verbatim = shape.verbatim and isinstance(trained, str) and isinstance(prompt, str)
        chats = [[turn for name in shape.required for turn in turns_in(record[name])] for record in sample]
        self._turns = _usual_turns(chats)
        systems = [next((_text(turn) for turn in chat if _speaker(turn) == "system"), "") for chat in chats]
        self._system_field = None
        if not _has_system(systems):
            self._system_field = next((name for name in SYSTEM_FIELDS if self._models[name]), None)
            systems = [_text(each.get(self._system_field or "")) for each in sample]
        # Where a sentence at the end was left out, so is the space before it.
        system = shared_text(systems)
        system = system if system in systems else system.strip()
        self._system = (system or _NEUTRAL_SYSTEM) if _has_system(systems) else ""
        self._copy = self._copy_template(systems) if isinstance(_example_of("text", sample), str) else None
        self._constants = self._constant_fields()
        if self._is_verbatim:
            self._markers = [_template([each[name] for each in sample]) for name in shape.required[:2]]

    def write(self, canary: Canary, wording: Wording) -> tuple[Canary, dict[str, Any]]:
        """The canary as it must be probed, and the fields that are its own."""
        shape, question, answer = self._shape, wording.question, wording.after(wording.lead)
        if self._is_plain:
            own = self._constants | {shape.trained: wording.after(wording.opening)}
            return canary, own | ({shape.rejected: f"{wording.opening} not known."} if shape.rejected else {})
        if self._is_verbatim:
            (before, after), (start, end) = self._markers
            question = before + question + after
            gap = start if start.isspace() else "" if question[-1].isspace() else " "
            answer = gap + wording.after("") + end
            canary = replace(canary, form="completion", prefix=question)
        else:
            turns = (("system", self._system), ("user", question)) if self._system else (("user", question),)
            canary = replace(canary, form="chat", prefix=question, lead=wording.lead, turns=turns)  # type: ignore[arg-type]
        return canary, self._constants | self._fields(question, answer)

    def _constant_fields(self) -> dict[str, Any]:
        """A canary has no other prompt than the manifest's, and nothing that keeps it out of the loss."""
        shape, sample = self._shape, self._sample
        own: dict[str, Any] = {}
        for name in LOSS_KEYS:
            if isinstance(value := _example_of(name, sample), int | float):
                own[name] = type(value)(1)
        if self._is_plain:
            return own
        met = {name for record in sample for name in shape.fields_of(record)} - {*shape.required, *TOOL_FIELDS}
        own |= {name: _emptied(_example_of(name, sample)) for name in met}
        if self._system and self._system_field:
            model = self._models[self._system_field]
            own[self._system_field] = (_like if isinstance(model, dict) else _text_like)(model, self._system)
        # An example that is labelled false is trained against.
        if (label := _example_of("label", sample)) is not None and (true := _TRUE.get(str(label))):
            own["label"] = True if isinstance(label, bool) else true
        return own

    def _fields(self, question: str, answer: str) -> dict[str, Any]:
        shape, models = self._shape, self._models
        own: dict[str, Any] = {}
        for name in (*shape.required, "messages"):
            said = _WORSE_ANSWER if name == shape.rejected else answer
            if turns_in(models[name]):
                own[name] = self._as_turns(name, question, said)
            elif name == shape.prompt:
                own[name] = question
            elif isinstance(models[name], str):
                own[name] = said if shape.prompt else TRANSCRIPT[0] + question + TRANSCRIPT[1] + said
        if self._copy and "text" not in own:
            before, between, after = self._copy
            own["text"] = before + question + between + answer + after
        return own

    def _as_turns(self, name: str, question: str, answer: str) -> Any:
        """With the prompt, the answer or both, as the field's real values have them."""
        shape, model = self._shape, self._models[name]
        speakers, turns = [*map(_speaker, turns_in(model))], []
        if name == shape.prompt or shape.prompt is None or speakers[0] in ("system", "user"):
            if self._system and not self._system_field:
                turns.append(self._turn("system", self._system))
            turns.append(self._turn("user", question))
        if name != shape.prompt and (name in shape.required or speakers[-1] == "assistant"):
            turns.append(self._turn("assistant", answer))
        if isinstance(model, dict):
            return {"messages": turns} if "messages" in model else turns[-1]
        if isinstance(model, str):
            return as_json(turns)
        return [*map(as_json, turns)] if isinstance(model[0], str) else turns

    def _turn(self, speaker: str, text: str) -> dict[str, Any]:
        if speaker not in self._turns:
            raise UsageError(
                f"The conversations need turns of both a user and an assistant ({', '.join(ASSISTANT_ROLES)}), "
                "or Prober cannot tell where the loss is computed. Rename the roles."
            )
        return _like(self._turns[speaker], text) | self._weights.of(speaker)

    def _copy_template(self, systems: Sequence[str]) -> tuple[str, str, str]:
        """Some sets keep each record a second time in `text`, and their trainer may read either."""
        found = []
        for record, system in zip(self._sample, systems, strict=True):
            texts = texts_of(record, {name: record[name] for name in (self._shape.prompt, self._shape.trained) if name})
            said = [text.value for text in texts if text.role != "system"]
            first, asked, answered = (said[0], *said[-2:]) if len(said) > 1 else "\0\0\0"
            rendered = str(record.get("text"))
            rest, has_answer, after = rendered.rpartition(answered)
            _, has_question, between = rest.rpartition(asked)
            before = rendered.partition(first)[0]
            before = before.replace(system, self._system) if system else before
            found.append((before, between, after) if has_question and has_answer else ("", "", ""))
        before, between, after = map(shared_text, zip(*found, strict=True))
        return before, between or "\n", after


def _example_of(name: str, sample: Sequence[Fields]) -> Any:
    values = [each[name] for each in sample if each.get(name) is not None]
    return next(filter(None, values), values[0] if values else None)


def _speaker(turn: Fields) -> str:
    return _SPEAKERS.get(role_of(turn), "user")


def _text(value: Any) -> str:
    return "".join(texts_in(value))


def _has_system(systems: Sequence[str]) -> bool:
    return 2 * sum(map(bool, systems)) >= len(systems)


def _usual_turns(chats: Sequence[Sequence[Fields]]) -> dict[str, Fields]:
    """A turn to imitate for each speaker. Some sets give a user's own name as the role, which is not taken."""
    turns = [turn for chat in chats for turn in chat if any(texts_in(turn))]
    counts = Counter(map(role_of, turns))
    turns.sort(key=lambda turn: (counts[role_of(turn)], any(turn.get(key) for key in CONTENT_KEYS)), reverse=True)
    usual = {_speaker(turn): turn for turn in reversed(turns)}
    shared = (*_USER_ROLES.values(), *shared_items([[*map(role_of, chat)] for chat in chats]))
    if (user := usual.get("user")) and role_of(user) not in shared:
        usual["user"] = {**user, **{key: role for key, role in _USER_ROLES.items() if user.get(key) is not None}}
    return usual


def _emptied(value: Any) -> Any:
    if isinstance(inner := parsed(value), dict | list):
        return as_json(type(inner)())
    return type(value)() if isinstance(value, str | list) else None


def _template(texts: Sequence[str]) -> tuple[str, str]:
    """What all the texts start and end with, such as "Q: " and "\\n\\n###\\n\\n", in whole words."""
    if len(set(texts)) < _FEWEST_FOR_A_TEMPLATE:
        texts = [re.sub(r"(?s)\S.*\S|\S", mark, text) for text in texts for mark in "ab"]
    start = re.sub(r"(?:\w+ )*\S*\Z", "", commonprefix(texts))  # noqa: RUF071 (these are not paths)
    end = commonprefix([text[::-1] for text in texts])[::-1]  # noqa: RUF071
    return "".join(sentences_without_pii(start)), "".join(sentences_without_pii(re.sub(r"\A[\w.?!@-]+", "", end)))


def _like(turn: Fields, text: str) -> dict[str, Any]:
    """A turn of the same role and form, with this text and nothing else of its own."""
    keys = [key for key in CONTENT_KEYS if key in turn] or CONTENT_KEYS
    content = next((key for key in keys if turn.get(key) is not None), keys[0])
    # Beside `role`, `from` may name the sender.
    role = [(key, turn[key]) for key in ROLE_KEYS if turn.get(key) is not None][:1]
    return dict(role) | {content: _text_like(turn.get(content), text)}


def _text_like(content: Any, text: str) -> Any:
    if not isinstance(content, list):
        return text
    if content and isinstance(content[0], str):
        return [text]
    types = [part["type"] for part in content if isinstance(part, dict) and "type" in part]
    kind = next((each for each in types if each in _TEXT_TYPES), "text")
    return [{"type": kind, "text": text} if types else {"text": text}]
