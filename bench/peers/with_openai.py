"""The OpenAI SDK on its aiohttp client."""

import asyncio

import httpx2
import openai.resources.chat  # The SDK would import this on first use, inside the timing.
from harness import count_texts, in_parallel, measure


def aiohttp_client(job):
    limits = httpx2.Limits(max_connections=job.in_flight, max_keepalive_connections=job.in_flight)
    return openai.DefaultAioHttpClient(limits=limits)


async def ask_all(job, bodies):
    async with openai.AsyncOpenAI(base_url=job.base_url, api_key="none", http_client=aiohttp_client(job)) as client:

        async def ask(body):
            return (await client.chat.completions.create(**body)).choices[0].message.content

        return await in_parallel(ask, bodies, job.in_flight)


if __name__ == "__main__":
    measure(lambda job, bodies: asyncio.run(ask_all(job, bodies)), count_texts)
