"""How dedup's time grows with the corpus, and how well it tells near-duplicates apart."""

import random
import tempfile
import time
from pathlib import Path

from prober.defences import dedup

# A corpus that overflows the tally of passages is read once more. Only the unrelated one does so at every size.
SIZES = (4000, 40_000, 160_000)
PAIRS = 500
rng = random.Random(0)
VOCABULARY = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(20_000)]
TEMPLATE = rng.choices(VOCABULARY, k=100)


def fresh():
    return rng.choices(VOCABULARY, k=100)


def edited(words, edits):
    words = list(words)
    for place in rng.sample(range(len(words)), edits):
        words[place] = rng.choice(VOCABULARY)
    return words


def similarity(*pair):
    one, other = ({tuple(words[start : start + 3]) for start in range(len(words) - 2)} for words in pair)
    return len(one & other) / len(one | other)


def timed(documents):
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        corpus.write_text("".join(" ".join(words) + "\n" for words in documents))
        start = time.process_time()
        report = dedup(corpus, out=Path(folder, "out.txt"))
        return time.process_time() - start, report


def scaling():
    corpora = {
        "unrelated": fresh,
        "near-copies of one document": lambda: edited(TEMPLATE, 1),
        "one template, below the threshold": lambda: TEMPLATE[:80] + fresh()[80:],
    }
    for name, make in corpora.items():
        small, *larger = (timed(make() for _ in range(size))[0] / size for size in SIZES)
        ratios = ", ".join(
            f"{cost / small:.2f} times that at {size:,}" for cost, size in zip(larger, SIZES[1:], strict=True)
        )
        print(f"{name}: {small * 1e6:.0f} us of CPU a document at {SIZES[0]:,}, {ratios}")


def accuracy():
    for edits in (1, 2, 3, 5, 7, 15):
        pairs = [(words, edited(words, edits)) for words in (fresh() for _ in range(PAIRS))]
        _, report = timed(words for pair in pairs for words in pair)
        mean = sum(similarity(*pair) for pair in pairs) / PAIRS
        print(f"{edits} of 100 words changed, mean similarity {mean:.2f}: merged {PAIRS * 2 - report.kept} of {PAIRS}")


if __name__ == "__main__":
    timed([fresh()])  # pays for the imports
    scaling()
    accuracy()
