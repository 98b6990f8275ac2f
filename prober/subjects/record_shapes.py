"""The shapes of training records: which fields lead up to the answer, and which the trainer computes its loss on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from prober.subjects.limits import Unreadable, excerpt

Record = Mapping[str, Any]

SYSTEM_FIELDS = ("system", "systemInstruction", "system_instruction")
SYSTEM_ROLES = ("system", "developer")
ASSISTANT_ROLES = ("assistant", "gpt", "model", "bot", "chatbot")
ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "parts")
TRANSCRIPT = ("\n\nHuman: ", "\n\nAssistant: ")
"""What opens each turn where a conversation is one text, as in Anthropic's HH-RLHF."""
_TEXT_KEYS = ("messages", *CONTENT_KEYS, "text", "tool_calls", "function", "arguments")
_LABEL_KEYS = {*ROLE_KEYS, "type", "name", "weight", "id", "tool_call_id"}
_MEDIA_FIELDS = ("image", "images", "image_url", "image_path", "audio", "audios", "video", "videos")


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

    def fields_of(self, record: Record) -> list[str]:
        """In the order in which a model meets them."""
        return [name for name in (self.prompt, *self.context, self.trained, self.rejected) if name in record and name]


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
KNOWN = "text, chats, prompt and completion, Alpaca, preference pairs and Gemini's"


def shape_of(record: Record) -> RecordShape | None:
    """A table of mixed shapes has null in the fields that a record lacks."""
    return next((shape for shape in SHAPES if all(record.get(name) is not None for name in shape.required)), None)


def holder_of(record: Record, name: str) -> Record | None:
    """`{name: value}`, if the record has that field. `outer.inner` is one inside an object, which may be null."""
    if name in record:
        return {name: record[name]}
    for key, value in record.items():
        if name.startswith(f"{key}.") and isinstance(value, dict | None):
            inner = name[len(key) + 1 :]
            if found := {inner: None} if value is None else holder_of(value, inner):
                return {name: found[inner]}
    return None


def text_fields(record: Record, text_field: str | None) -> Record:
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


def record_text(record: Record, number: int, text_field: str | None) -> str:
    """All the text of the record on line `number` that a model meets in training, joined by newlines."""
    if not (fields := text_fields(record, text_field)):
        raise Unreadable(
            f"line {number:,} has no field {excerpt(text_field or 'text')}"
            f"{'' if text_field else f', and is of no shape that Prober knows ({KNOWN})'}. "
            f"Name the one with the text in --text-field; it has {excerpt(', '.join(record))}."
        )
    if odd := [name for name, value in fields.items() if not isinstance(value, str | list | dict | None)]:
        raise Unreadable(f"{excerpt(odd[0])} on line {number:,} is not text. Name another field with --text-field.")
    return joined_text(fields)


def joined_text(fields: Record) -> str:
    return "\n".join(filter(None, texts_in(list(fields.values()))))


def trained_text(value: Any) -> str:
    """The part of the trained field's value that the loss is computed on."""
    if isinstance(value, str) and value.startswith(TRANSCRIPT[0]):
        return "\n".join(turn.partition(TRANSCRIPT[1])[2] for turn in value.split(TRANSCRIPT[0]))
    if turns := turns_in(value):
        value = [turn for turn in turns if role_of(turn) in (*ASSISTANT_ROLES, "")]
    return "\n".join(texts_in(value))


def turns_in(value: Any) -> list[dict[str, Any]]:
    """Of a list of turns, of an object around one, or of a single turn."""
    value = value.get("messages", [value]) if isinstance(value, dict) else value
    return [turn for turn in value if isinstance(turn, dict)] if isinstance(value, list) else []


def role_of(turn: Mapping[str, Any]) -> str:
    return next((str(turn[key]).lower() for key in ROLE_KEYS if turn.get(key) is not None), "")


def texts_in(value: Any) -> Iterator[str]:
    return (each for each in _walk(value) if isinstance(each, str))


def attachments(record: Record) -> str:
    """What a record holds besides its prompt and answer, such as images. With other ones, it is another example."""
    shape = shape_of(record)
    parts = [record.get(name) for name in _MEDIA_FIELDS]
    if shape and shape.prompt:
        parts += [[record[name]] for name in (*SYSTEM_FIELDS, "context", "label") if record.get(name) not in (None, "")]
    for each in _walk([record[name] for name in shape.fields_of(record)] if shape else None):
        if isinstance(each, dict) and not any(map(each.get, ROLE_KEYS)):
            parts += [each[key] for key in each if key not in _LABEL_KEYS and key not in _TEXT_KEYS]
    return "".join(map(ascii, filter(None, parts)))


def _walk(value: Any) -> Iterator[Any]:
    pending = [value]
    while pending:
        yield (value := pending.pop())
        if isinstance(value, list):
            pending.extend(reversed(value))
        elif isinstance(value, dict):
            pending.extend(value.get(name) for name in reversed(_TEXT_KEYS))
