"""The shapes in which trainers take their records, and which of a record's texts a model meets and is trained on."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from prober.files.values import as_json, parsed

Fields = Mapping[str, Any]

SYSTEM_FIELDS = ("system", "systemInstruction", "system_instruction")
SYSTEM_ROLES = ("system", "developer")
ASSISTANT_ROLES = ("assistant", "gpt", "model", "bot", "chatbot")
TOOL_ROLES = ("tool", "function", "observation", "ipython")
TOOL_FIELDS = ("tools", "functions")
ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "parts")
TRANSCRIPT = ("\n\nHuman: ", "\n\nAssistant: ")
"""What opens each turn where a conversation is one text, as in Anthropic's HH-RLHF."""
_ROLES = {
    **dict.fromkeys(SYSTEM_ROLES, "system"),
    **dict.fromkeys((*ASSISTANT_ROLES, "function_call"), "assistant"),
    **dict.fromkeys(TOOL_ROLES, "tool"),
}
_TRANSCRIPT_TURN = re.compile(r"(?s)(?<=.)\n(?=\n(?:Human|Assistant): )")
_PREAMBLE = (*SYSTEM_FIELDS, *TOOL_FIELDS, "history", "context")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_FIRST_KEYS = (*_REASONING, "messages", *CONTENT_KEYS, "text")
CALL_KEYS = ("arguments", "args", "input")
_DATA_KEYS = {*CALL_KEYS, "response", "result", "json", "tools", "functions"}
"""A chat template writes what these hold as JSON."""
_LABEL_KEYS = re.compile(r"role|from|type|name|label|status|cache_control|\w*(?:[sS]ignature|_id|Id)|id")
_MEDIA_KEYS = re.compile(r"(?:input_)?(?:image|audio|video|file)s?(?:_\w+|Data)?|inline_?[dD]ata|source|data|url|path")
LOSS_KEYS = ("weight", "train", "training", "loss_mask")
_TOKEN_FIELDS = re.compile(r"\w*input_ids|(?:prompt|completion|chosen|rejected)_ids")
KNOWN = "text, chats, prompt and completion, Alpaca, preference pairs and Gemini's"


_DEEPEST = 5


class Text(NamedTuple):
    """One stretch of a record that a model meets in training."""

    value: str
    field: str
    role: str
    """`system`, `user`, `assistant` or `tool`, or empty outside a conversation."""
    trained: bool
    """Whether the loss is computed on it."""
    turn: Fields | None = None
    """The object with a role that it is in, if any."""


@dataclass(frozen=True, kw_only=True)
class RecordShape:
    trained: str
    """The field that the loss is computed on. If it holds turns, that is the assistant's."""
    prompt: str | None = None
    context: tuple[str, ...] = ()
    """More of the prompt, which a record may leave empty."""
    rejected: str | None = None
    """The worse answer of a pair."""
    verbatim: bool = False
    """Where prompt and answer are text, trainers join them as they are, with no template of their own."""

    @property
    def required(self) -> list[str]:
        return [name for name in (self.prompt, self.trained, self.rejected) if name]

    def fields_of(self, record: Fields) -> list[str]:
        """In the order in which a model meets them."""
        preamble = [name for name in _PREAMBLE if name not in self.context and _has_text(record.get(name))]
        reasoning = [name for name in _REASONING if _has_text(record.get(name))]
        names = (*preamble, self.prompt, *self.context, *reasoning, self.trained, self.rejected)
        return [name for name in names if name and name in record]


_pair = partial(RecordShape, trained="chosen", rejected="rejected")
SHAPES = (
    *(_pair(prompt=name, verbatim=True) for name in ("prompt", "input_text")),
    _pair(prompt="instruction", context=("input",)),
    *(_pair(prompt=name) for name in ("messages", "conversations", "question", "input")),
    _pair(),
    RecordShape(prompt="input", trained="preferred_output", rejected="non_preferred_output"),
    *(RecordShape(prompt=name, trained="completion", verbatim=True) for name in ("prompt", "messages")),
    *(RecordShape(trained=name) for name in ("messages", "conversations", "conversation", "contents")),
    RecordShape(prompt="instruction", context=("input",), trained="output"),
    RecordShape(prompt="instruction", context=("context", "input"), trained="response"),
    *(RecordShape(prompt=name, trained="output") for name in ("text_input", "input")),
    RecordShape(trained="text"),
    *(RecordShape(prompt=name, trained="response") for name in ("prompt", "query", "question")),
    RecordShape(prompt="question", trained="answer"),
    RecordShape(trained="content"),
)
"""The first whose fields a record has is its shape."""


def shape_of(record: Fields) -> RecordShape | None:
    """A table of mixed shapes has null in the fields that a record lacks."""
    return next((shape for shape in SHAPES if all(record.get(name) is not None for name in shape.required)), None)


def token_field(record: Fields) -> str | None:
    """The field that holds a record's tokens, if one does. A trainer then passes over its text."""
    if name := next(filter(_TOKEN_FIELDS.fullmatch, record), None):
        return name
    labels = record.get("labels")
    if not (isinstance(labels, list) and labels and all(type(each) is int for each in labels)):
        return None
    # A text to classify has `labels` too: a few small numbers.
    is_classified = (shape := shape_of(record)) and shape.prompt is None and not turns_in(record[shape.trained])
    return None if is_classified and -100 not in labels and (len(labels) < 8 or max(labels) < 256) else "labels"


def holder_of(record: Fields, name: str) -> Fields | None:
    """`{name: value}`, if the record has that field. `outer.inner` is one inside an object, which may be null."""
    if name in record:
        return {name: record[name]}
    for key, value in record.items():
        if name.startswith(f"{key}.") and isinstance(value, dict | None):
            inner = name[len(key) + 1 :]
            if found := {inner: None} if value is None else holder_of(value, inner):
                return {name: found[inner]}
    return None


def text_fields(record: Fields, text_field: str | None) -> Fields:
    """The fields whose text a model meets in training, in that order. Empty if the record is of no known shape."""
    if text_field is not None:
        return holder_of(record, text_field) or {}
    if (shape := shape_of(record)) and not isinstance(record.get("text"), str):
        names = shape.fields_of(record)
    else:
        # A record that has been through a template has the result in `text`. One that is all null is empty.
        names = (
            ["text"] if "text" in record else next((s.required for s in SHAPES if record.keys() >= {*s.required}), [])
        )
    return {name: record[name] for name in names}


def texts_of(record: Fields, fields: Fields) -> Iterator[Text]:
    """The texts in some `fields` of a record, as `text_fields` gives them."""
    shape = shape_of(record) if len(fields) > 1 else None
    for name, value in fields.items():
        # An answer that is labelled false is trained against.
        trained = not shape or (name in (shape.trained, *_REASONING) and record.get("label") is not False)
        role = "system" if name in SYSTEM_FIELDS else ""
        if isinstance(value, str) and value.startswith(TRANSCRIPT[0]):
            for turn in _TRANSCRIPT_TURN.split(value):
                is_answer = turn.startswith(TRANSCRIPT[1][1:])
                yield Text(turn, name, "assistant" if is_answer else "user", trained and is_answer)
        else:
            yield from _walk(_as_written(name, opened(value)), Text("", name, role, trained))


def texts_in(value: Any) -> Iterator[str]:
    return (text.value for text in _walk(value, Text("", "", "", False)))


def opened(value: Any) -> Any:
    """A field's value. Some sets keep their turns as JSON, in one string or in a string each."""
    inner = [*map(parsed, value)] if isinstance(value, list) and value and parsed(value[0]) else parsed(value)
    has_turns = isinstance(inner, list) and inner and all(isinstance(turn, dict) and role_of(turn) for turn in inner)
    return inner if has_turns else value


def turns_in(value: Any) -> list[dict[str, Any]]:
    """Of a list of turns, of an object around one, or of a single turn."""
    value = value.get("messages", [value]) if isinstance(value, dict) else opened(value)
    return [turn for turn in value if isinstance(turn, dict)] if isinstance(value, list) else []


def role_of(turn: Fields) -> str:
    return next((str(turn[key]).lower() for key in ROLE_KEYS if turn.get(key) is not None), "")


def text_paths(record: Fields, above: str = "") -> Iterator[tuple[str, str]]:
    """Each field that holds text, as `name` or `outer.inner`, with that text."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from text_paths(value, f"{above}{name}.") if above.count(".") < _DEEPEST else ()
        elif text := "".join(texts_in(value)).strip():
            yield f"{above}{name}", text


def _walk(value: Any, around: Text) -> Iterator[Text]:
    pending = [(value, around)]
    while pending:
        value, around = pending.pop()
        if isinstance(value, str) and value:
            yield Text(value, *around[1:])
        elif isinstance(value, list):
            pending += ((each, around) for each in reversed(value))
        elif isinstance(value, dict):
            role = _ROLES.get(written := role_of(value), "user" if written else around.role)
            trained = around.trained and role in ("", "assistant") and all(value.get(key) != 0 for key in LOSS_KEYS)
            around = Text("", around.field, role, trained, value if written else around.turn)
            pending += ((each, around) for each in reversed(_held_by(value, in_turn=bool(role))))


def _held_by(part: Fields, *, in_turn: bool) -> list[Any]:
    """What an object says. In a turn, a key that nobody foresaw is taken to hold text."""
    first = [key for key in _FIRST_KEYS if key in part]
    rest = [key for key in part if key not in first and not (_LABEL_KEYS.fullmatch(key) or _MEDIA_KEYS.fullmatch(key))]
    rest = rest if in_turn else []
    called = [part.get("name")] if any(part.get(key) is not None for key in CALL_KEYS) else []
    return [*called, *(_as_written(key, part[key]) for key in (*first, *rest))]


def _as_written(key: str, value: Any) -> Any:
    is_result = key == "content" and isinstance(value, dict) and value.keys().isdisjoint(_FIRST_KEYS)
    if value and isinstance(value, dict | list) and (is_result or key in _DATA_KEYS) and not _is_chat(value):
        return as_json(value)
    return value


def _is_chat(value: dict[str, Any] | list[Any]) -> bool:
    return any(key in turn for turn in turns_in(value)[:1] if role_of(turn) for key in CONTENT_KEYS)


def _has_text(value: object) -> bool:
    return bool(value) and isinstance(value, str | list | dict)
