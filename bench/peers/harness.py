"""What every client's process shares. It needs only the standard library, since each has its own environment."""

import asyncio
import gc
import json
import socket
import sys
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path


@dataclass
class Job:
    base_url: str
    requests: int
    in_flight: int
    reply: str
    """The text that the server answers with."""
    gc_threshold: list[int]
    bodies_file: str
    tables: list[str]
    """The tables whose audit makes `requests` queries."""

    def bodies(self):
        with Path(self.bodies_file).open("rb") as file:
            return [line.rstrip() for line in islice(cycle(file), self.requests)]

    def parsed_bodies(self):
        return [json.loads(body) for body in self.bodies()]


def _look_up_loopback_only(host, *arguments, _look_up=socket.getaddrinfo, **options):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        # Not an Exception, so that a client does not swallow it and carry on.
        raise SystemExit(f"The client tried to reach {host}. Turn off whatever made it do so.")
    return _look_up(host, *arguments, **options)


async def in_parallel(ask, bodies, in_flight):
    waiting, replies = iter(bodies), []

    async def work():
        for body in waiting:
            replies.append(await ask(body))

    await asyncio.gather(*(work() for _ in range(in_flight)))
    return replies


def measure(send, count_replies, prepare=Job.parsed_bodies, *, fixed=True):
    """Times `send` alone, on the job in the working folder, and leaves the replies' count and the seconds beside it."""
    job = Job(**json.loads(Path("job.json").read_text()))
    socket.getaddrinfo = _look_up_loopback_only
    inputs = prepare(job)
    gc.set_threshold(*job.gc_threshold)
    start = time.perf_counter()
    outcome = send(job, inputs)
    seconds = time.perf_counter() - start
    if (replies := count_replies(job, outcome)) != job.requests and fixed:
        sys.exit(f"Only {replies:,} of {job.requests:,} requests were answered.")
    Path("measured.json").write_text(json.dumps([replies, seconds]))
    return seconds


def count_texts(job, texts):
    return texts.count(job.reply)
