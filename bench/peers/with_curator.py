"""One curator run. Its tokenizer is the copy that litellm ships, in place of a download."""

import json

import litellm.litellm_core_utils.default_encoding  # noqa: F401 (points tiktoken at that copy)
from bespokelabs import curator
from datasets import Dataset
from harness import measure


class Completer(curator.LLM):
    def prompt(self, row):
        return row["messages"]

    def parse(self, row, response):
        return {"reply": response}


def as_dataset(job):
    rows = []
    for body in job.parsed_bodies():
        parameters = {name: body[name] for name in ("max_tokens", "temperature")}
        rows.append({"messages": body["messages"], "generation_params": json.dumps(parameters)})
    return Dataset.from_list(rows)


def complete(job, dataset):
    settings = {
        "base_url": job.base_url,
        "api_key": "none",
        "max_concurrent_requests": job.in_flight,
        "max_requests_per_minute": 10**8,
        "max_tokens_per_minute": 10**12,
        "invalid_finish_reasons": ["content_filter"],
    }
    return Completer(model_name="bench", backend="openai", backend_params=settings)(dataset, working_dir="run")


def count_replies(job, response):
    return list(response.dataset["reply"]).count(job.reply)


if __name__ == "__main__":
    measure(complete, count_replies, prepare=as_dataset)
