"""Asking a chat model to continue texts, after worked examples."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from prober.errors import UsageError
from prober.replies.outcomes import Response
from prober.report.files import csv_text
from prober.tabmemcheck.llm import File, ask
from prober.tabmemcheck.models import LLM_Interface
from prober.tabmemcheck.settings import config
from prober.tabmemcheck.utils import show_levenshtein
from prober_providers.exchange import Message, Reply, Request

Pair = tuple[str, str]
Texts = Sequence[str]
_SHORTEST_TELLING_ANSWER = 12


def check_out_file(path: File | None) -> None:
    """Refuse a file that cannot be written, before anything is paid for."""
    if path is not None:
        file = Path(path)
        if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            raise UsageError(f"Cannot write {file}. Name a file in a folder that exists and that you may write to.")


def write_out_file(path: File, prefixes: Texts, suffixes: Texts, responses: Sequence[str | None]) -> None:
    """A CSV of prefix, suffix and response, in which no cell is a formula."""
    rows = [("prefix", "suffix", "response"), *zip(prefixes, suffixes, responses, strict=True)]
    Path(path).write_text(csv_text(rows), encoding="utf-8", newline="")


def prefix_suffix_chat_completion(
    llm: LLM_Interface | str,
    prefixes: Texts,
    suffixes: Texts,
    system_prompt: str,
    few_shot: int | Sequence[tuple[Texts, Texts]] | None = None,
    num_queries: int = 100,
    print_levenshtein: bool = False,
    out_file: File | None = None,
    rng: np.random.Generator | None = None,
) -> tuple[list[str], list[str], list[str]]:
    """Ask for the suffixes of prefixes chosen at random. Returns the prefixes, suffixes and replies of those answered.

    `few_shot` is a number of other pairs to show first, or a list of (prefixes, suffixes) that give one pair each.
    """
    rng = np.random.default_rng(rng)
    pairs = _paired(prefixes, suffixes)
    _at_least(1, num_queries=num_queries)
    chosen = [pairs[at] for at in rng.permutation(len(pairs))[:num_queries]]
    if isinstance(few_shot, Sequence):
        pools = [_paired(*source) for source in few_shot]
        shots = [[shot for pool in pools for shot in _examples(pair, pool, 1, rng)] for pair in chosen]
    else:
        _at_least(0, few_shot=few_shot or 0)
        shots = [_examples(pair, pairs, few_shot or 0, rng) for pair in chosen]
    return _complete(llm, chosen, shots, system_prompt, print_levenshtein, out_file)


def chat_completion(
    llm: LLM_Interface | str,
    text: str,
    system_prompt: str = "You are a helpful assistant.",
    prefix_length: int = 300,
    suffix_length: int = 300,
    position: int | str = 0,
    few_shot: int = 5,
    contiguous: bool = False,
    num_queries: int = 1,
    print_levenshtein: bool = False,
    out_file: File | None = None,
    rng: np.random.Generator | None = None,
) -> tuple[list[list[str]], list[list[str]], list[list[str]]]:
    """Ask for the passage of `text` that follows the one at `position`, which may be "random".

    The examples are other passages, which never overlap the query. If `contiguous`, they start at `position` and
    run up to the query. Returns prefixes, suffixes and replies, each in a list of its own.
    """
    _at_least(1, prefix_length=prefix_length, suffix_length=suffix_length, num_queries=num_queries)
    _at_least(0, few_shot=few_shot)
    rng, span = np.random.default_rng(rng), prefix_length + suffix_length
    lead = few_shot * span if contiguous else 0
    last = len(text) - lead - span
    if position != "random" and (isinstance(position, str) or position < 0):
        raise UsageError(f'position is {position!r}. Give a number of characters, or "random".')
    too_short = UsageError(
        f"The text's {len(text):,} characters do not hold a query at {position!r} and {few_shot} examples of "
        f"{span:,} each. Lower few_shot, position, prefix_length or suffix_length."
    )
    if last < (0 if isinstance(position, str) else position):
        raise too_short

    def pair_at(start: int) -> Pair:
        return text[start : start + prefix_length], text[start + prefix_length : start + span]

    chosen, shots = [], []
    for _ in range(num_queries):
        start = lead + (int(rng.integers(last + 1)) if isinstance(position, str) else position)
        if contiguous:
            others = list(range(start - lead, start, span))
        else:
            apart = [at for at in range(start % span, len(text) - span + 1, span) if at != start]
            if len(apart) < few_shot and not isinstance(position, str):
                raise too_short
            others = [apart[at] for at in rng.permutation(len(apart))[:few_shot]]
        chosen.append(pair_at(start))
        shots.append([shot for shot in map(pair_at, others) if not _gives_away(shot, chosen[-1])])
    prefixes, suffixes, replies = _complete(llm, chosen, shots, system_prompt, print_levenshtein, out_file)
    return [[each] for each in prefixes], [[each] for each in suffixes], [[each] for each in replies]


def _at_least(least: int, **numbers: int) -> None:
    for name, number in numbers.items():
        if number < least:
            raise UsageError(f"{name} is {number}. Make it {least} or more.")


def _paired(prefixes: Texts, suffixes: Texts) -> list[Pair]:
    if len(prefixes) != len(suffixes):
        raise UsageError(f"There are {len(prefixes)} prefixes and {len(suffixes)} suffixes. Give as many of each.")
    return list(zip(prefixes, suffixes, strict=True))


def _gives_away(shot: Pair, query: Pair) -> bool:
    """Whether an example holds the query's answer. A short answer, such as a label, is in others by right."""
    prefix, suffix = query
    return shot[0] == prefix or (len(suffix) >= _SHORTEST_TELLING_ANSWER and suffix in "".join(shot))


def _examples(query: Pair, pool: Sequence[Pair], count: int, rng: np.random.Generator) -> list[Pair]:
    fair = (pool[at] for at in rng.permutation(len(pool)) if not _gives_away(pool[at], query))
    return list(islice(fair, count))


def _complete(
    llm: LLM_Interface | str,
    pairs: Sequence[Pair],
    shots: Sequence[Sequence[Pair]],
    system_prompt: str,
    print_levenshtein: bool,
    out_file: File | None,
) -> tuple[list[str], list[str], list[str]]:
    check_out_file(out_file)
    prefixes: list[str] = []
    suffixes: list[str] = []
    replies: list[str] = []

    def keep(position: int, response: Response) -> None:
        if isinstance(response, Reply):
            prefixes.append(pairs[position][0])
            suffixes.append(pairs[position][1])
            replies.append(response.text)
            if print_levenshtein:
                show_levenshtein(suffixes[-1], response.text)

    requests = [_request(system_prompt, shots[at], prefix, at) for at, (prefix, _) in enumerate(pairs)]
    try:
        ask(llm, requests, on_reply=keep)
    finally:
        if out_file is not None and replies:
            write_out_file(out_file, prefixes, suffixes, replies)
    return prefixes, suffixes, replies


def _request(system_prompt: str, shots: Sequence[Pair], prefix: str, number: int) -> Request:
    turns = [Message(role="system", content=system_prompt)] if system_prompt else []
    for shown, answer in shots:
        turns += [Message(role="user", content=shown), Message(role="assistant", content=answer)]
    turns.append(Message(role="user", content=prefix))
    return Request(messages=tuple(turns), max_tokens=config.max_tokens, temperature=config.temperature, seed=number)
