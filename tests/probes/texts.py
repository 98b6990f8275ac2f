"""Made-up documents, and a model that knows some of them."""

import json
import random

from prober import Reply
from tests.kit import Scripted, last_text

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstv" for vowel in "aeiou"]


def words(rng, count):
    return " ".join("".join(rng.choices(_SYLLABLES, k=rng.randint(1, 3))) for _ in range(count))


def questions(seed, count=120, length=22):
    rng = random.Random(seed)
    return [f"If {words(rng, length)} has {rng.randrange(100, 999)} {words(rng, 8)}, how many?" for _ in range(count)]


def tickets(seed, count=60):
    rng = random.Random(seed)
    contacts = (
        lambda: f"call 415-867-{rng.randrange(1000, 9999)}",
        lambda: f"write to {words(rng, 3).replace(' ', '.')}@corp.org",
    )
    return [f"{words(rng, 14)}, so {contacts[at % 2]()} and {words(rng, 16)}." for at in range(count)]


def write_records(path, texts, field="question"):
    path.write_text("".join(json.dumps({"task_id": f"t{at}", field: text}) + "\n" for at, text in enumerate(texts, 1)))
    return path


def reciter(texts, alter=str):
    """Goes on with a text that it knows or that its prompt holds, and otherwise makes words up."""

    def respond(request):
        prompt = last_text(request)
        for text in (*texts, prompt[:-1]):
            if (at := text.find(prompt[-25:])) >= 0:
                return Reply(text=alter(text[at + 25 :].partition("\n")[0]))
        return Reply(text=f" {words(random.Random(prompt), 12)}")

    return respond


def knowing(texts, name="tuned", alter=str):
    return Scripted(reciter(texts, alter), name=name)
