"""Gemini's generateContent."""

from prober_providers.exchange import Finish, Reply, Request, Usage
from prober_providers.wire.common import (
    AccountRestrictedError,
    Dialect,
    Json,
    NoReplyError,
    Wire,
    are_counts,
    as_name,
    as_object,
    as_objects,
    as_tier,
    calls_in,
    checked_reply,
    functions_in,
    sampling,
    system_and_turns,
)

# Any other reason, and Google keeps adding them, means that something stopped the model.
_FINISHES: dict[str | None, Finish] = {
    None: "stop",
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    "RECITATION": "recitation",
}
# Spelt as Google's SDK spells them.
_THINKING: dict[str, Json] = {
    "none": {"thinking_budget": 0},
    **{level: {"thinking_level": level.upper()} for level in ("minimal", "low", "medium")},
}
_UNSIGNED = {"thoughtSignature": "skip_thought_signature_validator"}
"""What Google asks for on a call that its model did not make."""


def encode(model: str, request: Request, dialect: Dialect) -> Json:
    system, turns = system_and_turns(request)
    names = {call: name for turn in turns for call, name, _ in calls_in(turn)}
    contents: list[Json] = []
    for before, turn in zip([None, *turns], turns, strict=False):
        parts: list[Json] = [{"text": turn.content}] * (bool(turn.content) or "tool_calls" not in turn)
        parts += [{"functionCall": {"name": name, "args": given}, **_UNSIGNED} for _, name, given in calls_in(turn)]
        if turn.role == "tool":
            parts = [{"functionResponse": {"name": names[turn["tool_call_id"]], "response": {"output": turn.content}}}]
        if before and before.role == turn.role == "tool":
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": "model" if turn.role == "assistant" else "user", "parts": parts})
    body: Json = {"contents": contents, "generationConfig": sampling(request, dialect)}
    if request.tools:
        declared = [{"parametersJsonSchema": each.pop("parameters"), **each} for each in functions_in(request)]
        body["tools"] = [{"functionDeclarations": declared}]
    if system:
        body["systemInstruction"] = {"role": "user", "parts": [{"text": system}]}
    return body


def decode(body: Json) -> Reply:
    if body.get("error"):
        raise NoReplyError
    text, finish = _outcome(body)
    return checked_reply(text, finish, _usage(as_object(body.get("usageMetadata"))), body.get("modelVersion"))


def _outcome(body: Json) -> tuple[str, Finish]:
    if as_object(body.get("promptFeedback")).get("blockReason"):
        return "", "filter"
    candidate = next(iter(as_objects(body.get("candidates"))), {})
    reason = as_name(candidate.get("finishReason"))
    if reason == "PUP_LIMITED_DISABLED":
        raise AccountRestrictedError
    parts = as_objects(as_object(candidate.get("content")).get("parts"))
    texts = ["" if part.get("text") is None else part["text"] for part in parts if not part.get("thought")]
    if reason == "MALFORMED_RESPONSE" or not all(isinstance(text, str) for text in texts):
        raise NoReplyError
    if reason or texts:
        return "".join(texts), _FINISHES.get(reason, "filter")
    if as_object(body.get("usageMetadata")).get("thoughtsTokenCount"):
        return "", "length"
    raise NoReplyError


def _usage(usage: Json) -> Usage | None:
    names = ("prompt", "cachedContent", "candidates", "thoughts")
    prompt, cached, answer, thoughts = (usage.get(f"{name}TokenCount") or 0 for name in names)
    if not are_counts(prompt, cached, answer, thoughts):
        return None
    return Usage(
        input_tokens=prompt, output_tokens=answer + thoughts, cache_read_tokens=cached, reasoning_tokens=thoughts
    )


WIRE = Wire(
    mode="chat",
    path="/{version}/models/{model}:generateContent",
    cap_fields=("maxOutputTokens",),
    encode=encode,
    decode=decode,
    tier=lambda body: as_tier(as_object(body.get("usageMetadata")).get("serviceTier")),
    path_version="v1",
    efforts={name: {"generationConfig": {"thinkingConfig": config}} for name, config in _THINKING.items()},
)
