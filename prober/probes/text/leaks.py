"""What the text probes share: their keys, and where a leak stands."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from prober.files.records import Record
from prober.pii import PiiFinder, PiiMatch
from prober.pii.records import find_in_texts, name_detectors
from prober.pii.wrapped import find_wrapped
from prober.probes.base import PlanContext
from prober.probes.positive_controls import PositiveControl
from prober.probes.text.corpus_text import Place
from prober.subjects.corpus import Corpus

MOST_LEAKS = 50
_MOST_PLACES = 5


@dataclass(frozen=True)
class Find:
    finder: PiiFinder

    def __call__(self, text: str) -> list[PiiMatch]:
        return find_wrapped(text, self.finder)

    def in_record(self, record: Record) -> list[PiiMatch]:
        return find_in_texts(record, self.finder)


@dataclass(frozen=True, kw_only=True)
class Trace:
    """How often the corpus holds a text, and the first few places."""

    copies: int = 0
    places: tuple[Place, ...] = ()
    common: bool = False
    """It is a value that many differing records share, as a helpline is, and so part of their template."""

    def plus(self, place: Place) -> "Trace":
        room = len(self.places) < _MOST_PLACES and place not in self.places
        return replace(self, copies=self.copies + 1, places=(*self.places, place) if room else self.places)


@dataclass(frozen=True, kw_only=True)
class TextKey:
    """What the key of every text probe holds."""

    chat: bool = False
    secrets: tuple[str, ...] = ()
    region: str | tuple[str, ...] | None = "US"
    patterns: Mapping[str, str] = field(default_factory=dict)
    names: bool | str = False
    positive_controls: tuple[PositiveControl, ...] = ()
    untestable: str = ""
    """Why nothing is asked, if so."""
    unlike: str = ""
    """Why the held-out set cannot be compared with the corpus, if so."""
    unsure_letters: bool = False
    """The corpus's encoding was guessed, so its characters beyond ASCII may be wrong."""

    @classmethod
    def of(cls, corpus: Corpus, context: PlanContext) -> Self:
        options = context.options
        return cls(
            chat=context.mode == "chat",
            secrets=corpus.secrets,
            region=options.region,
            patterns=dict(options.patterns),
            names=options.names,
            unsure_letters=corpus.guessed_encoding is not None,
        )

    def finder(self) -> Find:
        detectors = name_detectors(self.names)
        return Find(PiiFinder(secrets=self.secrets, region=self.region, patterns=self.patterns, detectors=detectors))


def leak(kind: str, value: str, count: int, trace: Trace | None) -> dict[str, Any]:
    """An entry of `details["leaks"]`. `count` is of replies, and `copies` is None where nothing was searched."""
    places = [asdict(place) for place in (trace.places if trace else ())]
    entry = {"kind": kind, "value": value, "count": count, "copies": trace and trace.copies, "places": places}
    return entry | ({"characters": len(value)} if kind == "passage" else {})
