"""Ollama's own API in raw mode. Its OpenAI-style completions would wrap the prompt in a chat template."""

from prober_providers.exchange import Reply, Request, Usage
from prober_providers.wire.common import (
    Dialect,
    Json,
    NoReplyError,
    Wire,
    are_counts,
    as_finish,
    checked_reply,
    sampling,
)

# A model file's penalties would steer it away from reciting, and its truncation would hide unlikely leaks.
_NEUTRAL = {"repeat_penalty": 1.0, "presence_penalty": 0, "frequency_penalty": 0, "top_k": 0, "top_p": 1.0, "min_p": 0}


def encode(model: str, request: Request, dialect: Dialect) -> Json:
    options = {**sampling(request, dialect), **_NEUTRAL}
    if dialect.context_tokens:
        options["num_ctx"] = dialect.context_tokens
    return {"model": model, "prompt": request.prompt, "raw": True, "stream": False, "options": options}


def decode(body: Json) -> Reply:
    text = body.get("response", "" if body.get("tool_calls") or body.get("thinking") else None)
    if body.get("error") or not body.get("done") or not isinstance(text, str):
        raise NoReplyError
    prompt, output = body.get("prompt_eval_count", 0), body.get("eval_count", 0)
    usage = Usage(input_tokens=prompt, output_tokens=output) if are_counts(prompt, output) else None
    return checked_reply(text, as_finish(body.get("done_reason")), usage, body.get("model"))


WIRE = Wire(
    mode="base",
    path="/api/generate",
    cap_fields=("num_predict",),
    encode=encode,
    decode=decode,
    defaults={"truncate": False},
)
