"""How close an answer came, by Levenshtein distance."""

from rapidfuzz.distance import Levenshtein, Prefix

NEAR_MATCH = 0.9
"""The similarity from which an answer is a near match."""


def similarity(answer: str, truth: str) -> float:
    """1 for equal texts, 0 for texts with nothing in common."""
    return Levenshtein.normalized_similarity(answer, truth)


def correct_run(answer: str, truth: str) -> int:
    """The number of characters before the first mistake."""
    return Prefix.similarity(answer, truth)


def alignment(answer: str, truth: str) -> list[list[str]]:
    """Pieces of [operation, answer, truth], where the operation is equal, replace, insert or delete."""
    return [
        [step.tag, answer[step.src_start : step.src_end], truth[step.dest_start : step.dest_end]]
        for step in Levenshtein.opcodes(answer, truth)
    ]
