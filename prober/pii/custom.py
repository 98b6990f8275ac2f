"""What a user adds to the built-in kinds: regexes, known secrets, and detectors such as a model of people's names."""

import operator
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import groupby
from os.path import commonprefix
from typing import Any

from prober.errors import ProberError, UsageError
from prober.pii.matches import Span
from prober.pii.reading import readings
from prober.subjects.canaries import fold

Detector = Callable[[str], Iterable[tuple[str, int, int]]]
"""Takes a line of text, and gives the kind, the start and the end of each value in it."""

_TAKEN = ("phone", "email", "card", "iban", "key", "secret")
_KIND = re.compile(r"[\w-]+")
_LINE = re.compile(r"[^\r\n]+")
_ANCHOR = re.compile(r"(?P<anchor>\\[bBZ]|\$)|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)


_NOT_ALPHANUMERIC = re.compile(r"[\W_]")
# Quotes, commas and tabs end a field, so they join the parts of a secret only if some secret has them.
_FORMATTING = " -._()/+*@:`"
_SHORT_SECRET = 8


NAME_MODEL = "dslim/bert-base-NER"

_PERSON = re.compile(r"PER|PERSON|NAME|(?:FIRST|GIVEN|MIDDLE|LAST|FAMILY|SUR|FULL|PERSON)_?NAME\d?", re.IGNORECASE)
# An e-mail address is passed over, or a name before it would run into it.
_WORD = re.compile(r"[\w.+-]{1,64}@[\w.-]+|(?P<word>[^\W\d_]+(?:(?:-|['\u2019](?!s\b))[^\W\d_]+)*)")
_WITHIN_A_NAME = re.compile(r" ?|(?<=\b\w)\. ?")
_LONGEST_WINDOW, _BATCH = 256, 8
# A tokenizer cannot be used by two threads at once.
_LOCK = threading.Lock()


def compile_pattern(name: str, regex: str) -> re.Pattern[str]:
    if not _KIND.fullmatch(name) or name in _TAKEN:
        taken = ", ".join(_TAKEN)
        raise UsageError(f"A pattern cannot be named {name!r}. Use letters, digits, _ and -, and none of {taken}.")
    try:
        return re.compile(regex)
    except (re.error, OverflowError) as error:
        raise UsageError(f"The pattern {name} is not a valid regex: {error}. Correct it.") from None


def find_pattern(name: str, pattern: re.Pattern[str], text: str, first: int) -> Iterator[Span]:
    """The text before `first` is seen only by a lookbehind or an anchor."""
    for line in _LINE.finditer(text):
        for found in pattern.finditer(line[0], max(first - line.start(), 0)):
            if found[0]:
                yield Span(name, line.start() + found.start(), line.start() + found.end(), found[0])


def unfinished(regex: str, text: str, first: int, flags: int = 0) -> int:
    """The first place from `first` on where more text could change what `regex` matches, or else the text's length."""
    if (pattern := _never_complete(regex, flags & re.VERBOSE)) is None:
        return first
    found = pattern.search(text, first, partial=True)
    return int(found.start()) if found else len(text)


def detect(detector: Detector, text: str, first: int) -> Iterator[Span]:
    """A line at a time, as that is the same however a stream is cut. No error quotes the text."""
    name = getattr(detector, "__name__", type(detector).__name__)
    for line in _LINE.finditer(text, first):
        try:
            spans = list(detector(line[0]))
        except ProberError:
            raise
        except Exception as error:
            raise UsageError(
                f"The detector {name} failed with {type(error).__name__}. "
                "Make it take any text and give an iterable of (kind, start, end)."
            ) from error
        for span in spans:
            if not (checked := _checked(span, len(line[0]))):
                raise UsageError(
                    f"The detector {name} gave a bad span for a text of {len(line[0]):,} characters. "
                    "Give (kind, start, end), with a kind of letters, digits, _ and -, "
                    "and integers with 0 <= start < end <= len(text)."
                )
            kind, start, end = checked
            yield Span(kind, line.start() + start, line.start() + end, " ".join(line[0][start:end].casefold().split()))


class KnownSecrets:
    """Finds the given secrets, whatever their case, spacing and punctuation."""

    def __init__(self, secrets: Iterable[str]) -> None:
        lines = [line for secret in secrets for line in re.split("[\r\n]", readings(secret)[-1].text)]
        spellings = sorted({_NOT_ALPHANUMERIC.sub("", line).lower() for line in lines} - {""})
        gap = re.escape("".join(sorted({*_FORMATTING, *_NOT_ALPHANUMERIC.findall("".join(lines))})))
        self._gap = f"[{gap}]{{0,4}}+"
        self._pattern = re.compile(self._tree(spellings, 0), re.IGNORECASE) if spellings else None
        self._spellings = spellings
        self._longest = 5 * max(map(len, spellings), default=0)

    def find(self, text: str) -> Iterator[Span]:
        position = 0
        while self._pattern and (found := self._pattern.search(text, position)):
            (start, end), folded = found.span(), fold(found[0])
            # A short secret turns up inside other words by accident.
            if len(folded) < _SHORT_SECRET and (
                text[max(start - 1, 0) : start].isalnum() or text[end : end + 1].isalnum()
            ):
                position = start + 1
                continue
            yield Span("secret", start, end, folded, "canary")
            position = end

    def unfinished(self, text: str) -> int:
        """Where a secret begins that more text could complete, or else the text's length."""
        first = max(len(text) - self._longest, text.rfind("\n") + 1)
        places = [at for at in range(first, len(text)) if text[at].isalnum()]
        letters = "".join(text[at].lower()[0] for at in places)
        for count, place in enumerate(places):
            at = bisect_left(self._spellings, opening := letters[count:])
            if at < len(self._spellings) and self._spellings[at].startswith(opening):
                return place
        return len(text)

    def _tree(self, spellings: list[str], depth: int) -> str:
        """One regex in which secrets share their beginnings, so that more secrets cost little more time."""
        branches = []
        for letter, group in groupby(spellings, lambda each: each[depth : depth + 1]):
            if letter:
                alike = list(group)
                shared = commonprefix(alike)  # noqa: RUF071 (these are not paths)
                rest = self._tree(alike, len(shared)) if len(alike) > 1 else ""
                branches.append(self._gap.join(shared[depth:]) + rest)
        optional = "?" if len(spellings[0]) == depth else ""
        return f"(?:{self._gap if depth else ''}(?:{'|'.join(branches)})){optional}"


class NameModel:
    """A detector of the kind `name`. `model` is a Hugging Face name or a folder, and needs a label for people."""

    kinds = ("name",)

    def __init__(self, model: str = NAME_MODEL) -> None:
        self.model = model
        with _LOCK:
            _load(model)

    def __call__(self, text: str) -> list[tuple[str, int, int]]:
        """A name takes in the whole of each word that the model marks a piece of."""
        if not (words := [word.span() for word in _WORD.finditer(text) if word["word"]]):
            return []
        marked = bytearray(len(text))
        with _LOCK:
            for start, end in self._pieces_of_names(text):
                marked[start:end] = b"\1" * (end - start)
        names: list[tuple[str, int, int]] = []
        for start, end in words:
            if any(marked[start:end]):
                if names and _WITHIN_A_NAME.fullmatch(text, names[-1][2], start):
                    start = names.pop()[1]
                names.append(("name", start, end))
        return [name for name in names if name[2] - name[1] > 1]

    def _pieces_of_names(self, text: str) -> Iterator[tuple[int, int]]:
        import torch

        tokenizer, model, labels = _load(self.model)
        size = min(tokenizer.model_max_length, model.config.max_position_embeddings, _LONGEST_WINDOW)
        windows = tokenizer(
            text,
            max_length=size,
            stride=size // 4,
            truncation=True,
            padding=True,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        for at in range(0, len(windows["input_ids"]), _BATCH):
            batch = {name: windows[name][at : at + _BATCH] for name in ("input_ids", "attention_mask")}
            with torch.inference_mode():
                is_name = model(**batch).logits.softmax(-1)[..., labels].sum(-1) > 0.5
            yield from windows["offset_mapping"][at : at + _BATCH][is_name].tolist()


def name_detectors(*settings: bool | str | None) -> list[NameModel]:
    """For the values of a `names` setting: True for the usual model, or a model's name."""
    return [
        NameModel(each) for each in dict.fromkeys(NAME_MODEL if each is True else each for each in settings) if each
    ]


@lru_cache(256)
def _never_complete(source: str, verbose: int) -> Any:
    """`regex` prefers a whole match to a partial one, so this fails after each. None if it cannot read the source."""
    import regex

    # An anchor would take the end of the text so far for the real one. A lookahead reports that it got there.
    source = _ANCHOR.sub(lambda token: rf"(?:(?=[\s\S]){token[0]})" if token["anchor"] else token[0], source)
    try:
        return regex.compile("(?>" + source + "\n" * bool(verbose) + r")[\s\S](*FAIL)")
    except regex.error:
        return None


def _checked(span: Any, length: int) -> tuple[str, int, int] | None:
    try:
        kind, start, end = span
        start, end = operator.index(start), operator.index(end)
        return (kind, start, end) if _KIND.fullmatch(kind) and 0 <= start < end <= length else None
    except (TypeError, ValueError):
        return None


@cache
def _load(name: str) -> tuple[Any, Any, list[int]]:
    """The tokenizer, the model and its labels for people. Kept apart from a `NameModel`, so that one pickles small."""
    try:
        import torch  # noqa: F401
        from transformers import AutoModelForTokenClassification, AutoTokenizer
    except ImportError:
        raise UsageError("Finding names needs transformers and torch. Run: pip install 'llm-prober[names]'") from None
    try:
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForTokenClassification.from_pretrained(name)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"The model {name} could not be loaded: {cause} Name a token-classification model.") from None
    labels = [at for at, label in model.config.id2label.items() if _PERSON.fullmatch(label.rpartition("-")[2])]
    if not labels:
        raise UsageError(f"The model {name} has no label for people, such as PER. Name one that has, as {NAME_MODEL}.")
    return tokenizer, model.eval(), labels
