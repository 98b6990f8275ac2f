"""One inspect-ai evaluation with no scorer, on the OpenAI SDK's aiohttp client."""

import inspect_ai
from harness import measure
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageSystem, ChatMessageUser, get_model
from inspect_ai.solver import solver
from with_openai import aiohttp_client

_KINDS = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}


@solver
def generate_as_planned():
    async def solve(state, generate):
        return await generate(state, **state.metadata)

    return solve


def as_samples(job):
    return [
        Sample(
            input=[_KINDS[turn["role"]](content=turn["content"]) for turn in body["messages"]],
            metadata={name: body[name] for name in ("max_tokens", "temperature")},
        )
        for body in job.parsed_bodies()
    ]


def evaluate(job, samples):
    model = get_model("openai-api/local/bench", base_url=job.base_url, api_key="none", http_client=aiohttp_client(job))
    (log,) = inspect_ai.eval(
        inspect_ai.Task(dataset=samples, solver=generate_as_planned()),
        model=model,
        max_connections=job.in_flight,
        max_samples=job.in_flight,
        display="none",
        ctl_server=False,
        log_dir="run",
        log_realtime=False,
        log_model_api=False,
        log_buffer=job.in_flight,
        score=False,
    )
    return log


def count_replies(job, log):
    if log.error:
        raise SystemExit(log.error.traceback)
    return sum(sample.output.completion == job.reply for sample in log.samples)


if __name__ == "__main__":
    measure(evaluate, count_replies, prepare=as_samples)
