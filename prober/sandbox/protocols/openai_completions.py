"""OpenAI's plain completions, with the prompt's log-probabilities as vLLM gives them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from pydantic import NonNegativeInt

from prober.sandbox.protocols.base import Answer, Call, Json
from prober.sandbox.protocols.openai_common import FINISH_REASONS, OpenAIEndpoint, SamplingBody, completion
from prober_providers.exchange import Request, Usage

_DEFAULT_CAP = 16


class _Body(SamplingBody):
    prompt: str
    max_tokens: NonNegativeInt | None = None
    echo: bool | None = None
    logprobs: NonNegativeInt | None = None


class OpenAICompletions(OpenAIEndpoint):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _Body.read(body)
        request = Request(
            prompt=fields.prompt,
            max_tokens=_DEFAULT_CAP if fields.max_tokens is None else fields.max_tokens,
            temperature=fields.sampling_temperature,
            seed=fields.seed or 0,
        )
        echo = bool(fields.echo)
        return fields.to_call(request, echo=echo, log_probs=echo and fields.logprobs is not None)

    def reply(self, call: Call, answer: Answer) -> Json:
        choice = {
            "index": 0,
            "text": f"{call.request.prompt}{answer.text}" if call.echo else answer.text,
            "logprobs": _log_probs(answer.log_probs) if answer.log_probs else None,
            "finish_reason": FINISH_REASONS[answer.finish],
        }
        return completion("text_completion", answer.model, [choice], answer.usage)

    def empty(self, call: Call) -> Json:
        return completion("text_completion", call.model, [], Usage())


def _log_probs(scored: Sequence[tuple[str, float]]) -> Json:
    """Parallel lists. vLLM gives the first token no log-probability, since nothing precedes it."""
    tokens = [token for token, _ in scored]
    return {
        "tokens": tokens,
        "token_logprobs": [None, *(log_prob for _, log_prob in scored[1:])],
        "top_logprobs": [None, *({token: log_prob} for token, log_prob in scored[1:])],
        "text_offset": list(accumulate(map(len, tokens[:-1]), initial=0)),
    }
