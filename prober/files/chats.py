"""A record of any shape as the conversation that a model was trained on, so that it can be asked in the same way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, groupby
from typing import Any, NamedTuple, cast

from prober.files.records import Record
from prober.files.shapes import (
    CALL_KEYS,
    CONTENT_KEYS,
    TOOL_FIELDS,
    TRANSCRIPT,
    Fields,
    Text,
    role_of,
    shape_of,
    texts_in,
)
from prober.files.values import as_json, parsed
from prober_providers.exchange import Message, Role

_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_HOLDERS = (*CONTENT_KEYS, "tool_calls", "function_call", "functionCall", "function", "toolUse")


class Turn(NamedTuple):
    messages: tuple[Message, ...]
    """One, unless it holds the results of several calls."""
    start: int
    end: int
    """In the record's `text`."""
    trained: bool


@dataclass(frozen=True)
class Chat:
    text: str
    turns: Sequence[Turn]
    tools: tuple[Mapping[str, Any], ...]
    is_verbatim: bool
    """Its trainer joins prompt and answer with no chat template."""

    @property
    def targets(self) -> list[Turn]:
        """The trained turns that answer something."""
        first = next((at for at, turn in enumerate(self.turns) if turn.messages[0].role != "system"), 0)
        return [turn for turn in self.turns[first + 1 :] if turn.trained]

    def target_at(self, offset: int) -> Turn | None:
        return next((turn for turn in self.targets if turn.start <= offset < turn.end), None)


def chat_of(record: Record) -> Chat | None:
    """None if it is running text."""
    texts = [] if record.is_its_text else record.texts
    if all(text.trained and not text.role for text in texts):
        return None
    shape, turns, pending, numbers = shape_of(record.fields), list[Turn](), list[str](), count(1)
    starts, spoken = accumulate((len(text.value) + 1 for text in texts), initial=0), count()

    def speaker(pair: tuple[Text, int]) -> tuple[str, int]:
        """With what tells its turn from the next."""
        text = pair[0]
        if text.role or text.field in TOOL_FIELDS:
            return text.role, id(text.turn) if text.turn else pair[1]
        if text.field == "history":
            return ("user", "assistant")[next(spoken) % 2], pair[1]
        is_answer = text.trained or (shape and text.field in (shape.trained, shape.rejected))
        return ("assistant", text.trained) if is_answer else ("user", 0)

    for (role, _), group in groupby(zip(texts, starts, strict=False), speaker):
        own, places = zip(*group, strict=True)
        if role:
            said = "\n".join(each.value for each in own)
            opening = next((len(each) for mark in TRANSCRIPT for each in (mark, mark[1:]) if said.startswith(each)), 0)
            messages = _messages(cast(Role, role), said[opening:], own[0].turn or {}, pending, numbers)
            turns.append(Turn(tuple(messages), places[0] + opening, places[0] + len(said), own[-1].trained))
    tools = as_tools(record.fields.get(name) for name in TOOL_FIELDS)
    return Chat(record.text, turns, tools, bool(shape and shape.verbatim and not any(each.role for each in texts)))


def as_tools(definitions: Iterable[Any]) -> tuple[Mapping[str, Any], ...]:
    """In OpenAI's form, from any vendor's, at any depth and through JSON in strings."""
    tools: list[Mapping[str, Any]] = []
    for each in (parsed(value) or value for value in definitions):
        if isinstance(each, dict) and isinstance(each.get("name"), str):
            schemas = (each.get(name) for name in ("parameters", "input_schema", "parametersJsonSchema"))
            schema = next((parsed(value) or value for value in schemas if value), None)
            function = {"name": each["name"], "description": each.get("description"), "parameters": schema}
            tools.append({"type": "function", "function": _without_nulls(function)})
        elif isinstance(each, dict | list | tuple):
            tools += as_tools(each.values() if isinstance(each, dict) else each)
    return tuple(tools)


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object all the keys that any has."""
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(each) for name, each in value.items() if each is not None}


def _messages(role: Role, said: str, turn: Fields, pending: list[str], numbers: Iterator[int]) -> Iterator[Message]:
    """`pending` are the ids of the calls that have had no result yet."""
    content = next((turn[key] for key in CONTENT_KEYS if turn.get(key) is not None), "")
    parts = content if isinstance(content, list) else [content]
    if role == "assistant":
        found = list(_calls(parsed(content) if role_of(turn) == "function_call" else turn))
        # Mistral takes only ids of nine characters.
        pending[:] = [str(call or f"call{next(numbers):05}") for call, _ in found]
        calls = [
            {"id": call, "type": "function", "function": each} for call, (_, each) in zip(pending, found, strict=True)
        ]
        spoken = (each for each in parts if not any(_calls(parsed(each) or each)) and not _is_thought(each))
        text = "\n".join(text for each in spoken for text in texts_in(each)) if turn else said
        yield Message(role=role, content=text if text or calls else said, tool_calls=calls)
        return
    results = [each for each in parts if isinstance(each, dict) and _is_result(each)]
    answers: list[tuple[Fields, str]] = [(each, _result_text(each)) for each in results]
    answers = answers or [(turn, said)] * (role == "tool")
    for result, text in answers:
        if pending:
            named = result.get("tool_call_id") or result.get("tool_use_id")
            yield Message(
                role="tool", content=text, tool_call_id=pending.pop(pending.index(named) if named in pending else 0)
            )
        else:
            yield Message(role="user", content=text)
    rest = "\n".join(text for each in parts if each not in results for text in texts_in(each)) if results else said
    if not answers or (results and rest):
        yield Message(role=role, content=rest)


def _result_text(result: Fields) -> str:
    held = next((result[key] for key in _RESULT_KEYS if result.get(key)), result)
    return as_json(held["response"]) if "response" in held else "\n".join(texts_in(held.get("content")))


def _is_result(part: Fields) -> bool:
    return part.get("type") == "tool_result" or any(isinstance(part.get(key), dict) for key in _RESULT_KEYS)


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and bool(part.get("thought") or part.get("type") in ("thinking", "reasoning"))


def _calls(value: Any, call: object = None) -> Iterator[tuple[object, dict[str, str]]]:
    """Each one's id, if it has one, and its name and arguments."""
    if isinstance(value, list):
        yield from (found for each in value for found in _calls(each))
    elif isinstance(value, dict):
        call, given = value.get("id") or call, [value[key] for key in CALL_KEYS if value.get(key) is not None]
        if given and isinstance(value.get("name"), str):
            yield (
                call,
                {"name": value["name"], "arguments": given[0] if isinstance(given[0], str) else as_json(given[0])},
            )
        else:
            for key in (key for key in _HOLDERS if value.get(key)):
                yield from _calls(value[key] if key in CONTENT_KEYS else parsed(value[key]) or value[key], call)
