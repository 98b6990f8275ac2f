"""tabmemcheck's own client, which sends one request at a time."""

import openai.resources.chat  # noqa: F401 (the SDK would import this on first use, inside the timing)
from harness import count_texts, measure
from tabmemcheck.llm import openai_setup, send_chat_completion


def ask_all(job, bodies):
    llm = openai_setup("bench", base_url=job.base_url)
    return [send_chat_completion(llm, body["messages"], body["max_tokens"]) for body in bodies]


if __name__ == "__main__":
    measure(ask_all, count_texts)
