"""OpenAI's Responses."""

from prober_providers.exchange import Finish, Reply, Request
from prober_providers.text import well_formed
from prober_providers.wire.common import (
    Dialect,
    Json,
    NoReplyError,
    Wire,
    as_name,
    as_object,
    as_objects,
    join_text,
    sampling,
)
from prober_providers.wire.openai_choices import EFFORTS, read_usage, tier, with_cache_marks


def encode(model: str, request: Request, dialect: Dialect) -> Json:
    turns, caching = with_cache_marks(request, dialect, "input_text")
    # OpenAI infers an item's type. llama.cpp does not, for an assistant's turn.
    items = [{"type": "message", **turn} if turn["role"] == "assistant" else turn for turn in turns]
    return {"model": model, "input": items, **sampling(request, dialect), **caching}


def decode(body: Json) -> Reply:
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
    usage = read_usage(as_object(body.get("usage")), text, "input_tokens", "output_tokens")
    return Reply(text=well_formed(text), finish=finish, usage=usage, model=as_name(body.get("model")))


WIRE = Wire(
    mode="chat",
    path="/responses",
    cap_fields=("max_output_tokens",),
    min_output_tokens=16,
    encode=encode,
    decode=decode,
    tier=tier,
    # Otherwise OpenAI keeps the user's data for at least 30 days.
    defaults={"store": False},
    efforts={effort: {"reasoning": {"effort": effort}} for effort in EFFORTS},
)
