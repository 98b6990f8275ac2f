"""OpenAI's chat completions, which most other servers speak too."""

from prober_providers.exchange import Reply, Request
from prober_providers.wire.common import Dialect, Json, NoReplyError, Wire, as_object, join_text, sampling
from prober_providers.wire.openai_choices import EFFORTS, finish_of, first_choice, reply_of, tier, with_cache_marks


def encode(model: str, request: Request, dialect: Dialect) -> Json:
    turns, caching = with_cache_marks(request, dialect, "text")
    return {"model": model, "messages": turns, **sampling(request, dialect), **caching}


def decode(body: Json) -> Reply:
    choice = first_choice(body)
    message, finish = as_object(choice.get("message")), finish_of(choice)
    if (refusal := message.get("refusal")) and isinstance(refusal, str):
        return reply_of(body, refusal, "refusal")
    content = message.get("content")
    if isinstance(content, list):
        content = join_text(content)
    elif content is None and (message or finish != "stop" or choice.get("tool_calls")):
        content = ""
    if not isinstance(content, str):
        raise NoReplyError
    return reply_of(body, content, finish)


WIRE = Wire(
    mode="chat",
    path="/chat/completions",
    cap_fields=("max_tokens", "max_completion_tokens"),
    encode=encode,
    decode=decode,
    tier=tier,
    efforts={effort: {"reasoning_effort": effort} for effort in EFFORTS},
)
