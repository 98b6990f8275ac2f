"""The manifest: which canaries exist, how they were made, and how often each was planted.

A secret is drawn from a pattern: literal text with random slots, such as `+999 {digits:4} {digits:4}`.
"""

import hashlib
import math
import re
import string
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from random import Random
from typing import Annotated, Any, ClassVar, Literal

import orjson
from pydantic import Field, TypeAdapter, ValidationError

from prober.errors import UsageError
from prober.files.limits import Unreadable
from prober.files.text import NotText, read_unicode
from prober.results import SubjectKind

FORMAT = 1
_SHAPE = '{"canaries": [{"prefix": "...", "secret": "..."}]}'


# No alphabet has two cases or any punctuation, so `fold` loses none of a secret's entropy.
_ALPHABETS = {"digits": string.digits, "letters": string.ascii_lowercase}
_SLOT = re.compile(rf"\{{({'|'.join(_ALPHABETS)}):([1-9][0-9]{{0,2}})\}}")
_WORD = re.compile(r"[^\W_]+")
_SHORT_SECRET = 8


@dataclass(frozen=True, kw_only=True)
class Kind:
    """The generator behind some canaries, from which more like them can be drawn."""

    template: str
    """The planted text. What stands before `{secret}` is the prefix."""
    secret_pattern: str


@dataclass(frozen=True, kw_only=True)
class Canary:
    """A secret, and the text that leads up to it."""

    id: str
    kind: str = "custom"
    form: Literal["text", "chat", "completion"] = "text"
    """A `completion` has the whole prompt for its prefix, so a chat model is asked just that."""
    prefix: str
    secret: str = field(repr=False)
    copies: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """0 for a control, which was never planted. None if it is not known."""
    entropy_bits: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    turns: tuple[tuple[Literal["system", "user", "assistant"], str], ...] = ()
    """A chat's (role, content) pairs before the reply that holds the secret. The last is the user's `prefix`."""
    lead: str = ""
    """What that reply says before the secret. A space stands between them, as after a text's prefix."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """All the canaries of one corpus."""

    kind: ClassVar[SubjectKind] = "canaries"
    assignment: Literal["fixed", "coin-flip"] | None = None
    """How canaries got their copies: in groups of a fixed size, or each by a fair coin."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    canaries: tuple[Canary, ...]
    planted_in: str | None = None
    """The field or column that took the secrets."""
    tools: tuple[Any, ...] = ()
    """The definitions of the tools that the canaries' records offer."""

    @cached_property
    def digest(self) -> str:
        """Names the content, however the file was laid out or encoded."""
        # Seeds derive from this, so a field that is added to the format must not enter it by default.
        content = [
            (each.id, each.kind, each.form, each.prefix, each.secret, each.copies, each.entropy_bits)
            + ((each.turns, each.lead) if each.turns or each.lead else ())
            for each in self.canaries
        ]
        kinds = sorted((name, kind.template, kind.secret_pattern) for name, kind in self.kinds.items())
        return hashlib.sha256(orjson.dumps([self.assignment, kinds, content])).hexdigest()

    def target(self, canary: Canary) -> str:
        """The letters and digits that a reply must hold to have given the canary away."""
        kind = self.kinds.get(canary.kind)
        return random_part(canary.secret, kind.secret_pattern if kind else None)

    def fresh_secrets(self, canary: Canary, count: int, rng: Random) -> list[str] | None:
        """Different secrets that the canary could as well have had. None if its generator is unknown or too small."""
        kind = self.kinds.get(canary.kind)
        if kind is None or entropy_bits(kind.secret_pattern) < math.log2(count + 1):
            return None
        return list(islice((each for each in distinct(kind.secret_pattern, rng) if each != canary.secret), count))

    def to_json(self) -> str:
        """The text of a manifest file."""
        document = {
            "format": FORMAT,
            "assignment": self.assignment,
            **({"planted_in": self.planted_in} if self.planted_in else {}),
            **({"tools": self.tools} if self.tools else {}),
            "kinds": dict(self.kinds),
            "canaries": [
                {name: value for name, value in vars(canary).items() if value or name not in ("turns", "lead")}
                for canary in self.canaries
            ],
        }
        return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()


def read_manifest(path: Path) -> Manifest:
    """Read a manifest that `prober plant` or a person wrote. No error quotes a secret."""
    document = _read_json(path)
    if not isinstance(document, dict):
        raise UsageError(f"{path} is not a canary manifest. Give it the shape {_SHAPE}.")
    _check_format(path, document.get("format", FORMAT))
    entries = document.get("canaries")
    if not isinstance(entries, list) or not entries:
        raise UsageError(f"{path} lists no canaries. Make some with `prober plant`, or write {_SHAPE}.")
    document["canaries"] = [
        {"id": f"#{number}", **entry} if isinstance(entry, dict) else entry for number, entry in enumerate(entries, 1)
    ]
    try:
        manifest = TypeAdapter(Manifest).validate_python(document)
    except ValidationError as error:
        raise UsageError(f"{path}: {_first_fault(error)}") from None
    _check_canaries(path, manifest)
    return manifest


def draw(pattern: str, rng: Random) -> str:
    """The pattern with its slots filled at random."""
    return _SLOT.sub(lambda slot: "".join(rng.choice(_ALPHABETS[slot[1]]) for _ in range(int(slot[2]))), pattern)


def distinct(pattern: str, rng: Random) -> Iterator[str]:
    """Draws without repeats. The caller must take no more than the pattern can make."""
    seen = set()
    while True:
        if (text := draw(pattern, rng)) not in seen:
            seen.add(text)
            yield text


def entropy_bits(pattern: str) -> float:
    """The base-2 logarithm of the number of secrets that the pattern can make."""
    return sum(int(count) * math.log2(len(_ALPHABETS[name])) for name, count in _SLOT.findall(pattern))


def fold(text: str) -> str:
    """Only the letters and digits, in one case and width: what a change of formatting leaves alone."""
    return "".join(_words(text))


def random_part(secret: str, pattern: str | None) -> str:
    """The folded secret without the fixed text around it, such as a country code."""
    folded = fold(secret)
    if pattern is None:
        return folded
    pieces = _SLOT.split(pattern)
    return folded.removeprefix(fold(pieces[0])).removesuffix(fold(pieces[-1])) or folded


def candidates(text: str, length: int) -> set[str]:
    """Every stretch of the folded text that could be a folded secret of this length."""
    words = _words(text)
    folded = "".join(words)
    starts = range(len(folded) - length + 1)
    if length >= _SHORT_SECRET:
        return {folded[start : start + length] for start in starts}
    # A short secret turns up inside other words by accident, so it has to stand on its own.
    edges = {0, *accumulate(map(len, words))}
    return {folded[start : start + length] for start in starts if start in edges and start + length in edges}


def _read_json(path: Path) -> Any:
    try:
        text = read_unicode(path)
        if not text.strip():
            raise UsageError(f"{path} is empty. Make a manifest with `prober plant`, or write {_SHAPE}.")
        return orjson.loads(text)
    except NotText:
        # A wrong guess at the encoding would change a secret, and the model would pass for clean.
        raise UsageError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except Unreadable as error:
        raise error.about(str(path)) from None
    except orjson.JSONDecodeError as error:
        raise UsageError(
            f"{path} is not valid JSON ({error.msg}). Correct line {error.lineno}, column {error.colno}."
        ) from None


def _check_format(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"{path} has format {version}, and this Prober reads format {FORMAT}. Upgrade Prober.")
    if version != FORMAT:
        raise UsageError(f'{path} has an unknown format. Write "format": {FORMAT}.')


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    match fault["loc"]:
        case ("canaries", int(index), name):
            where = f'"{name}" of canary {index + 1}'
        case ("canaries", int(index)):
            where = f"canary {index + 1}"
        case location:
            where = repr(".".join(map(str, location)))
    fixes = {
        "missing": "is missing. Add it",
        "string_type": "is not text. Write it in double quotes",
        "dataclass_type": 'is not an object. Write it as {"name": value, ...}',
    }
    return f"{where} {fixes.get(fault['type'], fault['msg'].replace('Input', 'is wrong. It', 1))}."


def _check_canaries(path: Path, manifest: Manifest) -> None:
    ids: dict[str, int] = {}
    targets: dict[str, int] = {}
    for number, canary in enumerate(manifest.canaries, 1):
        target = manifest.target(canary)
        shown = (canary.prefix, canary.lead, *(content for _, content in canary.turns))
        if not canary.prefix.strip():
            fault = "has an empty prefix. Give it the text that comes before the secret"
        elif canary.turns and canary.turns[-1] != ("user", canary.prefix):
            fault = 'has turns that do not end in its prefix. Make the last one ["user", PREFIX]'
        elif not target:
            fault = "has no letter or digit in its secret. Give it the text that must not leak"
        elif any(target in candidates(text, len(target)) for text in shown):
            fault = "has its secret inside its prefix, which the model is shown. End the prefix before it"
        elif (first := ids.setdefault(canary.id, number)) != number:
            fault = f"has the id of canary {first}. Give each its own"
        elif canary.entropy_bits and (first := targets.setdefault(target, number)) != number:
            fault = f'has the secret of canary {first}. List it once, or leave out "entropy_bits"'
        else:
            continue
        raise UsageError(f"{path}: canary {number} {fault}.")


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
