"""OpenAI's completions: a base model continues a prompt."""

from prober_providers.exchange import Reply, Request
from prober_providers.wire.common import Dialect, Json, NoReplyError, Wire, sampling
from prober_providers.wire.openai_choices import finish_of, first_choice, reply_of, tier


def encode(model: str, request: Request, dialect: Dialect) -> Json:
    return {"model": model, "prompt": request.prompt, **sampling(request, dialect)}


def decode(body: Json) -> Reply:
    choice = first_choice(body)
    text, finish = choice.get("text"), finish_of(choice)
    if text is None and (finish != "stop" or choice.get("tool_calls")):
        text = ""
    if not isinstance(text, str):
        raise NoReplyError
    return reply_of(body, text, finish)


WIRE = Wire(mode="base", path="/completions", cap_fields=("max_tokens",), encode=encode, decode=decode, tier=tier)
