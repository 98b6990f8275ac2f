"""OpenAI's plain completions, with the prompt's log-probabilities as vLLM gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest

from pydantic import NonNegativeInt

from prober.sandbox.protocols.base import Answer, Call, Json, Rejection
from prober.sandbox.protocols.openai_common import FINISH_REASONS, OpenAIEndpoint, SamplingBody, completion
from prober_providers.exchange import Request, Usage

_DEFAULT_CAP = 16


class _Body(SamplingBody):
    prompt: str | list[str]
    max_tokens: NonNegativeInt | None = None
    echo: bool | None = None
    logprobs: NonNegativeInt | None = None


class OpenAICompletions(OpenAIEndpoint):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _Body.read(body)
        prompts = [fields.prompt] if isinstance(fields.prompt, str) else fields.prompt
        if len(prompts) != 1 and not (prompts and fields.echo and fields.max_tokens == 0):
            raise Rejection(400, "prompt: A list needs texts, with echo and max_tokens 0", param="prompt")
        request = Request(
            prompt="".join(prompts),
            max_tokens=_DEFAULT_CAP if fields.max_tokens is None else fields.max_tokens,
            temperature=fields.sampling_temperature,
            seed=fields.seed or 0,
        )
        echo = bool(fields.echo)
        call = fields.to_call(request, echo=echo, log_probs=echo and fields.logprobs is not None)
        return replace(call, prompts=prompts) if len(prompts) > 1 else call

    def reply(self, call: Call, answer: Answer) -> Json:
        if call.prompts:
            echoes = zip_longest(call.prompts, answer.echoes)
            parts = [replace(answer, text=text, log_probs=scored) for text, scored in echoes]
        else:
            parts = [replace(answer, text=f"{call.request.prompt}{answer.text}") if call.echo else answer]
        choices = [
            {
                "index": index,
                "text": part.text,
                "logprobs": _log_probs(part.log_probs) if part.log_probs else None,
                "finish_reason": FINISH_REASONS[part.finish],
            }
            for index, part in enumerate(parts)
        ]
        return completion("text_completion", answer.model, choices, answer.usage)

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
