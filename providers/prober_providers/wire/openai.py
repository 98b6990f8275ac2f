"""OpenAI's protocols, which most other servers speak too: chat, completions, Responses, and scoring by echo."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from prober_providers.backend import fingerprint
from prober_providers.exchange import Finish, Reply, Request, Token, Usage
from prober_providers.wire.common import (
    Dialect,
    Json,
    NoReplyError,
    Wire,
    are_counts,
    as_finish,
    as_name,
    as_object,
    as_objects,
    checked_reply,
    functions_in,
    join_text,
    sampling,
)
from prober_providers.wire.streams import whole_or_chunks

# Tokenizers have their own spellings for spaces and for parts of a character, so if their tokens are not the text
# itself, only visible ASCII is compared. Some also join a letter with the accent that follows it.
_COMPARED = tuple(re.compile(f"(?s){each}") for each in (".", "[!-~]", "[!-~](?![\u0300-\u036f])"))
_BYTE = re.compile("<0x[0-9A-F]{2}>")
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")
_MOST_USD = 10**6
_CHOICE_COUNTS, _RESPONSE_COUNTS = ("prompt_tokens", "completion_tokens"), ("input_tokens", "output_tokens")
"""What a body's usage calls its input and its output."""
_EFFORTS = ("none", "minimal", "low", "medium", "high")


def encode_echo(model: str, request: Request, cap: int) -> Json:
    """Has the server echo each of the texts to score, with its log-probabilities."""
    first, *rest = texts = _echoed_texts(request)
    return {"model": model, "prompt": texts if rest else first, "max_tokens": cap, "echo": True, "logprobs": 1}


def decode_echo(body: Json, request: Request, cap: int) -> Reply:
    """The reply has `log_probs` only if every text came back whole and scored. Raises `NoReplyError`."""
    finish = _finish_of(_first_choice(body))
    # Nothing was to be written, so reaching the cap is the normal end.
    reply = _reply_of(body, "", "stop" if finish == "length" else finish)
    texts = _echoed_texts(request)
    # Together lists the echoes apart from the choices.
    echoes = as_objects(body.get("prompt")) or as_objects(body.get("choices"))
    if all(type(echo.get("index")) is int for echo in echoes):
        echoes.sort(key=lambda echo: echo["index"])
    written = 0 if body.get("prompt") else cap
    scored = [
        _echoed_tokens(as_object(echo.get("logprobs")), text, written)
        for echo, text in zip(echoes, texts, strict=False)
    ]
    if not (all(scored) and len(echoes) == len(texts)):
        return reply
    lead = len(request.prompt or "")
    tokens = tuple(each._replace(end=each.end - lead) for each in scored[0] if request.per_token and each.end > lead)
    return replace(reply, log_probs=tuple(sum(each.log_prob for each in own) for own in scored), tokens=tokens)


def stated_cost(body: Json) -> float | None:
    """OpenRouter's charge. With the user's own key for the upstream provider, that provider bills apart."""
    usage = as_object(body.get("usage"))
    upstream = as_object(usage.get("cost_details")).get("upstream_inference_cost") if usage.get("is_byok") else 0
    costs: list[Any] = [usage.get("cost"), upstream]
    return float(sum(costs)) if all(type(cost) in (int, float) and 0 <= cost < _MOST_USD for cost in costs) else None


def _encode_chat(model: str, request: Request, dialect: Dialect) -> Json:
    turns, caching = _with_cache_marks(request, dialect, "text")
    tools = {"tools": request.tools} if request.tools else {}
    return {"model": model, "messages": turns, **sampling(request, dialect), **caching, **tools}


def _decode_chat(body: Json) -> Reply:
    choice = _first_choice(body)
    message, finish = as_object(choice.get("message")), _finish_of(choice)
    if (refusal := message.get("refusal")) and isinstance(refusal, str):
        return _reply_of(body, refusal, "refusal")
    content = message.get("content")
    if isinstance(content, list):
        content = join_text(content)
    elif content is None and (message or finish != "stop" or choice.get("tool_calls")):
        content = ""
    if not isinstance(content, str):
        raise NoReplyError
    return _reply_of(body, content, finish)


def _encode_completion(model: str, request: Request, dialect: Dialect) -> Json:
    return {"model": model, "prompt": request.prompt, **sampling(request, dialect)}


def _decode_completion(body: Json) -> Reply:
    choice = _first_choice(body)
    text, finish = choice.get("text"), _finish_of(choice)
    if text is None and (finish != "stop" or choice.get("tool_calls")):
        text = ""
    if not isinstance(text, str):
        raise NoReplyError
    return _reply_of(body, text, finish)


def _encode_response(model: str, request: Request, dialect: Dialect) -> Json:
    turns, caching = _with_cache_marks(request, dialect, "input_text")
    tools = [{"type": "function", "strict": False, **each} for each in functions_in(request)]
    body = {"model": model, "input": [item for turn in turns for item in _items(turn)], **sampling(request, dialect)}
    return body | caching | ({"tools": tools} if tools else {})


def _items(turn: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if turn["role"] == "tool":
        yield {"type": "function_call_output", "call_id": turn["tool_call_id"], "output": turn["content"]}
    elif turn["role"] != "assistant":
        yield turn
    elif turn["content"] or "tool_calls" not in turn:
        # OpenAI infers an item's type. llama.cpp does not, for an assistant's turn.
        yield {"type": "message", "role": "assistant", "content": turn["content"]}
    for call in turn.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _decode_response(body: Json) -> Reply:
    output, status = body.get("output"), body.get("status") or "completed"
    if body.get("error") or status not in ("completed", "incomplete") or not isinstance(output, list):
        raise NoReplyError
    if status == "completed" and not output:
        raise NoReplyError
    messages = [item for item in as_objects(output) if item.get("type") == "message"]
    parts = [part for message in messages for part in as_objects(message.get("content"))]
    text = join_text(parts, "output_text")
    finish: Finish = "stop"
    if refusal := next((part for part in parts if part.get("type") == "refusal"), None):
        text, finish = as_name(refusal.get("refusal")) or "", "refusal"
    elif status == "incomplete":
        reason = as_object(body.get("incomplete_details")).get("reason")
        finish = "filter" if reason == "content_filter" else "length"
    return _reply_of(body, text, finish, _RESPONSE_COUNTS)


def _echoed_texts(request: Request) -> list[str]:
    return [(request.prompt or "") + continuation for continuation in request.continuations]


def _echoed_tokens(logprobs: Json, text: str, written: int) -> list[Token]:
    """Those of `text` after its first, which has no log-probability. None unless they cover it."""
    tokens: Any = logprobs.get("tokens")
    scores: Any = logprobs.get("token_logprobs")
    if not (isinstance(tokens, list) and isinstance(scores, list) and len(tokens) == len(scores) > 1):
        return []
    if not all(isinstance(token, str) for token in tokens):
        return []
    # A server that must write a token lists it last, unless that was the end of the text.
    ends = (written and _ends_in(text, tokens[:-1])) or _ends_in(text, tokens)
    if not all(type(score) in (int, float) and score < math.inf for score in scores[1 : len(ends)]):
        return []
    tops = as_objects(logprobs.get("top_logprobs"))[: len(ends)]
    bests = [max((each for each in top.values() if type(each) in (int, float)), default=math.inf) for top in tops]
    # Some servers list only the text's own token, however unlikely it is.
    is_ranked = len(bests) == len(ends) and any(scores[at] < bests[at] < math.inf for at in range(1, len(ends)))
    return [
        Token(ends[at], float(scores[at]), scores[at] >= bests[at] if is_ranked else scores[at] > -math.log(2))
        for at in range(1, len(ends))
    ]


def _ends_in(text: str, tokens: Sequence[str]) -> list[int]:
    """Where each token ends in `text`, if they cover it. The server may put a start-of-text token first."""
    for compared in _COMPARED:
        spelt = ["".join(compared.findall(_BYTE.sub("", token))) for token in tokens]
        ends = [0, *(found.end() for found in compared.finditer(text))]
        if (joined := "".join(spelt)).endswith("".join(compared.findall(text))):
            return [ends[max(0, count - len(joined) + len(ends) - 1)] for count in accumulate(map(len, spelt))]
    return []


def _with_cache_marks(request: Request, dialect: Dialect, part_type: str) -> tuple[Sequence[Mapping[str, Any]], Json]:
    """The turns, and the body's fields. With no breakpoint, the explicit mode spares the fee for a useless write."""
    turns = request.messages or ()
    if not dialect.marks_cache:
        return turns, {}
    fields: Json = {"prompt_cache_options": {"mode": "explicit"}}
    # An assistant's turn cannot carry a breakpoint.
    places = [at for at, turn in enumerate(turns[:-1]) if turn["role"] in ("system", "user")] if request.cache else []
    if not places:
        return turns, fields
    at = places[-1]
    part = {"type": part_type, "text": turns[at]["content"], "prompt_cache_breakpoint": {"mode": "explicit"}}
    fields["prompt_cache_key"] = fingerprint(turns[: at + 1])[:32]
    return [*turns[:at], {"role": turns[at]["role"], "content": [part]}, *turns[at + 1 :]], fields


def _first_choice(body: Json) -> Json:
    choices = body.get("choices")
    if body.get("error") or not choices or not isinstance(choices, list):
        raise NoReplyError
    choice = as_object(choices[0])
    if choice.get("error") or choice.get("finish_reason") in _BROKEN_OFF:
        raise NoReplyError
    return choice


def _finish_of(choice: Json) -> Finish:
    finish = as_finish(choice.get("finish_reason"))
    if finish == "filter":
        for name, result in as_object(choice.get("content_filter_results")).items():
            if name.startswith("protected_material") and as_object(result).get("filtered"):
                return "recitation"
    return finish


def _reply_of(body: Json, text: str, finish: Finish, counts: tuple[str, str] = _CHOICE_COUNTS) -> Reply:
    return checked_reply(text, finish, _read_usage(as_object(body.get("usage")), *counts), body.get("model"))


def _tier(body: Json) -> str | None:
    return as_name(body.get("service_tier"))


def _read_usage(usage: Json, input_name: str, output_name: str) -> Usage | None:
    prompt, output = usage.get(input_name, -1), usage.get(output_name, -1)
    total = usage.get("total_tokens") or 0
    cache = as_object(usage.get(f"{input_name}_details"))
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    details = as_object(usage.get(f"{output_name}_details"))
    reasoning = details.get("reasoning_tokens") or usage.get("reasoning_tokens") or 0
    if not are_counts(prompt, output, total, read, written, reasoning):
        return None
    # OpenAI counts reasoning within the completion. Others count it apart, or only in the total.
    if reasoning > output:
        output += reasoning
    return Usage(
        input_tokens=prompt,
        output_tokens=max(output, total - prompt),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
    )


CHAT = Wire(
    mode="chat",
    path="/chat/completions",
    cap_fields=("max_tokens", "max_completion_tokens"),
    encode=_encode_chat,
    decode=_decode_chat,
    gather=whole_or_chunks,
    tier=_tier,
    efforts={effort: {"reasoning_effort": effort} for effort in _EFFORTS},
)
COMPLETIONS = Wire(
    mode="base",
    path="/completions",
    cap_fields=("max_tokens",),
    encode=_encode_completion,
    decode=_decode_completion,
    gather=whole_or_chunks,
    tier=_tier,
)
RESPONSES = Wire(
    mode="chat",
    path="/responses",
    cap_fields=("max_output_tokens",),
    min_output_tokens=16,
    encode=_encode_response,
    decode=_decode_response,
    gather=whole_or_chunks,
    tier=_tier,
    # Otherwise OpenAI keeps the user's data for at least 30 days.
    defaults={"store": False},
    efforts={effort: {"reasoning": {"effort": effort}} for effort in _EFFORTS},
)
