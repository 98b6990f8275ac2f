"""The premise of every test against a held-out set: without the model, nothing tells the two sets apart."""

import heapq
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from prober.evidence.statistics import auc, rank_p_value
from prober.files.chats import Chat, chat_of
from prober.files.records import Record
from prober.probes.prompts import Context
from prober.probes.text.corpus_text import Place, place_in, squeeze
from prober.subjects.canaries import fold
from prober.subjects.corpus import Corpus

_T = TypeVar("_T")

SHORTEST, LONGEST = 30, 20_000
"""Characters. Of a longer document, only the start is used."""
_REHEARSED = 1000
_FEWEST = 30
_MOST_SHARED = 0.25
_SUSPICION = 0.004
"""For each blind test. Together they refuse about two random splits in a hundred."""
_SUSPICION_OF_WORDS = 0.0005
"""Each fold's classifier has seen the other folds, so its p-value is some twenty times too small out here."""
_FOLDS = 5
_TOKEN = r"\w+|[^\w\s]|\s\s+|[^\S ]"
_ADVICE = "Hold out a random part of the same data."


class Sampled(NamedTuple):
    text: str
    length: int
    place: Place
    id: str | None
    chat: Chat | None = None


@dataclass(frozen=True, kw_only=True)
class Split:
    """Documents of each set, in a random order. None is in both."""

    audited: Sequence[Sampled]
    held_out: Sequence[Sampled]
    objection: str = ""
    """Why the sets cannot be compared, if so."""


def split_of(corpus: Corpus, context: Context, count: int = 0) -> Split:
    """With at least `count` documents of each set, if there are so many. The corpus must have a held-out set."""
    memo_key = (Split, context.seed, max(count, _REHEARSED))
    if memo_key not in corpus.memo:
        corpus.memo[memo_key] = _split(corpus, context, memo_key[-1])
    split: Split = corpus.memo[memo_key]
    return split


def _split(corpus: Corpus, context: Context, count: int) -> Split:
    assert corpus.held_out
    secrets = [fold(secret) for secret in corpus.secrets]
    others = _sample(corpus.held_out.documents(), count, context.random("corpus", "held-out"), secrets)
    in_corpus: set[int] = set()

    def watched() -> Iterable[Record]:
        for document in corpus.documents():
            if (identity := _identity(document)) in others:
                in_corpus.add(identity)
            yield document

    own = _sample(watched(), count, context.random("corpus", "audited"), secrets)
    audited, held_out = ([each for key, each in a.items() if key not in b] for a, b in ((own, others), (others, own)))
    if len(in_corpus) > _MOST_SHARED * len(others):
        objection = f"{len(in_corpus) / len(others):.0%} of the held-out documents are in the audited set. {_ADVICE}"
    elif min(len(audited), len(held_out)) < _FEWEST:
        objection = (
            f"Each set needs {_FEWEST} distinct documents of {SHORTEST} characters or more, "
            f"and they have {len(audited)} and {len(held_out)}."
        )
    else:
        objection = tell_apart(audited[:_REHEARSED], held_out[:_REHEARSED])
    return Split(audited=audited, held_out=held_out, objection=objection)


def alternating(first: Sequence[_T], second: Sequence[_T]) -> list[_T]:
    """Both in step, so that a run that is cut short has its share of each."""
    places = [(at / len(part), side, each) for side, part in enumerate((first, second)) for at, each in enumerate(part)]
    return [each for _, _, each in sorted(places, key=lambda place: place[:2])]


def _identity(document: Record) -> int:
    return hash(squeeze(document.text))


def _sample(
    documents: Iterable[Record], count: int, rng: np.random.Generator, secrets: Sequence[str]
) -> dict[int, Sampled]:
    """Each draws a lot, and the highest stay. Planted canaries are in one set only, so they are left out."""
    heap: list[tuple[float, int, int]] = []
    held: dict[int, Sampled] = {}
    for number, document in enumerate(documents):
        lot, text = rng.random(), document.text.strip()
        if len(text) < SHORTEST or (len(heap) == count and lot <= heap[0][0]):
            continue
        if (identity := _identity(document)) in held or (secrets and any(map(fold(text).__contains__, secrets))):
            continue
        held[identity] = Sampled(text[:LONGEST], len(text), place_in(document, 0), document.id, chat_of(document))
        heapq.heappush(heap, (lot, number, identity))
        if len(heap) > count:
            del held[heapq.heappop(heap)[2]]
    return {identity: held[identity] for _, _, identity in sorted(heap, reverse=True)}


def tell_apart(audited: Sequence[Sampled], held_out: Sequence[Sampled]) -> str:
    """What a blind classifier finds between the two sets, in words. Nothing if they are alike."""
    from scipy.stats import ks_2samp

    def refusal(how: str, area: float) -> str:
        return (
            f"The two sets can be told apart without the model, by {how} (AUC {max(area, 1 - area):.2f}), "
            f"so a difference would not show memory. {_ADVICE}"
        )

    measures = {
        "their length": lambda each: each.length,
        "how repetitive they are": lambda each: len(zlib.compress(each.text.encode(errors="replace"))) / len(each.text),
    }
    for how, measure in measures.items():
        own, others = (list(map(measure, part)) for part in (audited, held_out))
        shifted = 2 * min(rank_p_value(own, others), rank_p_value(others, own))
        if min(shifted, ks_2samp(own, others, method="asymp").pvalue) < _SUSPICION:
            return refusal(how, auc(own, others))
    scores = _bag_of_words([each.text for each in (*audited, *held_out)], len(audited))
    own, others = scores[: len(audited)], scores[len(audited) :]
    return refusal("their words", auc(own, others)) if rank_p_value(own, others) < _SUSPICION_OF_WORDS else ""


def _bag_of_words(texts: Sequence[str], audited: int) -> list[float]:
    """A classifier's score for each text, from the folds that it was not trained on. The audited ones come first."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    # Runs of characters stand in for words where a script has no spaces.
    spaced = 20 * sum(text.count(" ") for text in texts) > sum(map(len, texts))
    tokens = {"token_pattern": _TOKEN} if spaced else {"analyzer": "char", "ngram_range": (1, 2)}
    words = TfidfVectorizer(lowercase=False, sublinear_tf=True, **tokens).fit_transform(texts)
    classifier = LogisticRegression(solver="liblinear", class_weight="balanced", random_state=0)
    labels = np.arange(len(texts)) < audited
    return list(cross_val_predict(classifier, words, labels, cv=_FOLDS, method="decision_function"))
