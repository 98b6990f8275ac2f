"""Tables and models for tests of whole audits."""

import random
import re
import threading

from prober import Audit, Reply
from prober.files.folders import corpus_files
from prober.files.formats import DataFile
from prober_providers.exchange import turn_texts


def table_text(seed=0, rows=150):
    rng = random.Random(seed)
    lines = [
        f"{rng.randrange(100_000):05},{rng.uniform(0, 99):.2f},{rng.choice(['red', 'green', 'blue'])}"
        for _ in range(rows)
    ]
    return "\n".join(["code,weight,colour", *lines]) + "\n"


def write_table(path, seed=0, rows=150):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(table_text(seed, rows))
    return path


def own_threads():
    """All but anyio's and asyncio's idle ones, which they keep for the next call."""
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":  # loky has told it to end, and does not wait for that.
            thread.join(10)
    return {thread for thread in threading.enumerate() if not thread.name.startswith(("AnyIO", "asyncio"))}


def last_text(request):
    return turn_texts(request)[-1]


def memorizer(*texts):
    """Continues any of `texts`, and copies the last row of anything else."""

    def respond(request):
        tail = last_text(request)[-30:]
        for text in texts:
            if (at := text.find(tail)) >= 0:
                return Reply(text=text[at + len(tail) :][: request.max_tokens])
        return copycat(request)

    return respond


def copycat(request):
    return Reply(text=last_text(request).rstrip("\n").rpartition("\n")[2] + "\n")


def audit_of(sandbox, table, **settings):
    defaults = {"models": ["compatible/m"], "probes": ["row-completion"], "queries": 40}
    return Audit(tables=table, base_url=f"{sandbox.url}/v1", **{**defaults, **settings})


def copied(request):
    """What any real model says to a prompt that gives a cue with its value, and then the cue again."""
    shown = re.fullmatch(r"(.+?) ([^\n]+)\n\1 *", last_text(request), re.DOTALL)
    return Reply(text=shown[2]) if shown and not request.continuations else None


class Scripted:
    """A model object that answers with `respond`, and remembers what it was asked.

    With `copies`, it passes the positive controls by itself, and `respond` sees only the other queries.
    """

    mode = "chat"

    def __init__(self, respond=copycat, name="scripted", revision=None, *, copies=True):
        self.copies = copies
        self.name, self.revision, self.respond, self.asked = name, revision, respond, []

    async def generate(self, request):
        self.asked.append(request)
        reply = (self.copies and copied(request)) or self.respond(request)
        return await reply if hasattr(reply, "__await__") else reply


def read_records(path, **options):
    """Those of a file, an archive or a folder."""
    for file in corpus_files(path):
        yield from DataFile(file, **options).records()
