"""The practical ceiling: posts ready-made bytes, and leaves the replies unparsed."""

import asyncio

import aiohttp
from harness import Job, in_parallel, measure


async def post_all(job, bodies):
    url, headers = f"{job.base_url}/chat/completions", {"content-type": "application/json"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:

        async def ask(body):
            async with session.post(url, data=body) as response:
                return await response.read()

        return await in_parallel(ask, bodies, job.in_flight)


def count_replies(job, replies):
    return sum(job.reply.encode() in reply for reply in replies)


if __name__ == "__main__":
    measure(lambda job, bodies: asyncio.run(post_all(job, bodies)), count_replies, prepare=Job.bodies)
