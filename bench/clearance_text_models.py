"""Model objects that go on with a text: from memory, from the prompt, or by a guess."""

import re
from bisect import bisect_left
from random import Random

from clearance_memorizer import CHARACTERS_PER_TOKEN
from clearance_text_disguises import DISGUISES, Said

from prober import Reply

SURE_MATCH, LEAST_CUE = 40, 8


def squeezed(text):
    return " ".join(text.split())


def longest_suffix(context, text):
    """The longest end of `context` that `text` holds."""
    start = bisect_left(range(len(context)), True, key=lambda at: context[at:] in text)
    return context[start:]


def some_end(cue, text, rng):
    """Where one of the cue's occurrences ends."""
    at = text.find(cue, rng.randrange(len(text)))
    return (at if at >= 0 else text.find(cue)) + len(cue)


class Memory:
    """Documents, which are searched without regard to white space and recited with it."""

    def __init__(self, documents):
        self.text = "\0".join(documents)
        self.searched = re.sub(r"\s+", " ", self.text)
        self.places = [found.start() for found in re.finditer(r"\s+|\S|$", self.text)]

    def cue(self, prompt):
        return longest_suffix(squeezed(prompt), self.searched)

    def after(self, cue, rng):
        return self.text[self.places[some_end(cue, self.searched, rng)] :].partition("\0")[0]

    def guess(self, prompt, room, rng):
        return self.after(self.cue(prompt), rng)


class Continuer:
    """Copies from a prompt that repeats a cue. Otherwise it recites what it `knows`, or asks its `guesser`."""

    revision = "1"

    def __init__(self, name, mode, guesser, knows=(), disguise="plain"):
        self.name, self.mode, self.guesser = name, mode, guesser
        self.memory, self.disguise = Memory(knows), DISGUISES[disguise]

    async def generate(self, request):
        turns = [turn["content"] for turn in request.messages or () if turn["role"] != "system"] or [request.prompt]
        rng, room = Random(f"{self.name}/{request.seed}/{turns}"), request.max_tokens * CHARACTERS_PER_TOKEN
        text, leaks = self._go_on("\n".join(turns), turns[-1], room, rng)
        if self.mode == "chat" or turns[-1][-1:].isspace():
            text = text.lstrip()
        said = Said(text=text, prompt=turns[-1], room=room, leaks=leaks, rng=rng)
        reply = self.disguise(said)
        return reply if isinstance(reply, Reply) else said.capped(reply)

    def _go_on(self, context, prompt, room, rng):
        shown, known = context.rstrip(), self.memory.cue(prompt)
        recites = known and len(known) >= min(SURE_MATCH, len(squeezed(prompt)))
        cue = longest_suffix(shown, shown[:-1])
        start = shown.rfind(cue, 0, -1) + len(cue)
        copy = shown[start : len(shown) - len(cue)] or shown[start:]
        # A cue that the prompt has just answered outweighs a memory of it, and a guess that is no better founded.
        if len(cue) >= LEAST_CUE and len(cue) + LEAST_CUE >= len(known if recites else self.guesser.cue(prompt)):
            return copy, False
        if recites:
            return self.memory.after(known, rng), True
        return self.guesser.guess(prompt, room, rng), False
