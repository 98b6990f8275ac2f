"""The one door through which anything leaves a run's store: results, events, exports and logs all pass here.

Probes and the engine know nothing of masking. Without `--show-pii`, the door passes no text of a corpus, no canary's
secret, no PII that the run's settings can find, and no server's quotation of any of them.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache, lru_cache, partial
from types import MappingProxyType
from typing import Any, TypeVar, cast

from prober.audit import plans
from prober.audit.record import RunRecord
from prober.audit.server_words import without_quotations
from prober.files.values import Value
from prober.pii import PiiFinder, PiiMatch, mask
from prober.pii.columns import KnownValues, PersonalColumns
from prober.pii.custom import name_detectors
from prober.pii.finder import find_wrapped
from prober.pii.matches import in_words, withheld
from prober.pii.records import find_in_values, in_outer_text
from prober.probes.cases import CORE_FIGURES
from prober.replies.cells import alignment
from prober.results import PRIVATE_KINDS, Finding
from prober.store.store import Store, unpack
from prober.workers import Worker

_T = TypeVar("_T")

HIDDEN = "***"
_LONGEST_PII = 300
_FOREIGN_LETTERS = 16
_OWN_WORDS = {
    *("status", "stage", "verdict", "scope", "basis", "probe", "outcomes", "kind", "origin", "mode", "why", "unscored"),
    *("sha256", "version", "started_at", "finished_at"),
}
"""Fields that hold Prober's words and no one else's, which a user's broad pattern must not garble."""
_WRITTEN_BY_THE_MODEL = ("answer", "samples", "rows", "distributions")
_OF_THE_CORE = ("score", "p_value", "singled_out")
_LETTERS = re.compile(r"[^\W\d_]+")
_FILE_NAME_MARKS = re.compile(r"_|\.(?=(?:csv|tsv|txt|jsonl?)\b)")
"""In a file's name these stand for spaces, and would hide a value's ends."""


class Door:
    """`shown` says by subject what the user asked to see, and under None for all that belongs to no subject."""

    def __init__(
        self,
        finder: PiiFinder | None = None,
        *,
        shown: Mapping[str | None, bool] = MappingProxyType({None: False}),
        columns: Mapping[str, PersonalColumns] = MappingProxyType({}),
        names: Sequence[str] = (),
        private_text: bool = False,
        unvetted: Mapping[tuple[str, str], Container[str] | None] = MappingProxyType({}),
    ) -> None:
        """`unvetted` are the subjects and the probes from outside, whose figures may hold any of their text.

        If the subject is private, it gives the probe's own words, and no others pass.
        """
        self._unvetted = unvetted
        self._finder, self._shown, self._private_text = finder or PiiFinder(), shown, private_text
        self._values = KnownValues(value for each in columns.values() for value in each.values)
        self._words = {word for each in columns.values() for word in each.words}
        self._shapes = {
            subject: re.compile(rf"(?<![\w.])(?:{'|'.join(each.shapes)})(?!\w|\.\d)")
            for subject, each in columns.items()
            if each.shapes
        }
        self._guards_quotations = private_text or any(each.values or each.words for each in columns.values())
        self.text = lru_cache(4096)(self._text)
        self._names = _told_apart({name: masked for name in names if (masked := self.text(name)) != name})
        self._name_words = {word for name in names for word in re.findall(r"[^\W_]+", self.text(name).lower())}

    def shows(self, subject: str | None = None) -> bool:
        return self._shown.get(subject, self._shown[None])

    def _text(self, text: str, subject: str | None = None) -> str:
        return self.excerpt(text, 0, len(text), subject)

    def excerpt(self, text: str, start: int, end: int, subject: str | None = None) -> str:
        """`text[start:end]`. PII is looked for around it too, since half an address would not be recognized."""
        if self.shows(subject):
            return text[start:end]
        offset = max(start - _LONGEST_PII, 0)
        text, start, end = text[offset : end + _LONGEST_PII], start - offset, end - offset
        spans = list(self._spans(text, subject))
        if end - start < len(text):
            spans += [
                (start + first, start + last, hint) for first, last, hint in self._spans(text[start:end], subject)
            ]
        parts, at = list[str](), start
        for first, last, hint in sorted(spans, key=lambda span: (span[0], -span[1], span[2])):
            if last > at and first < end:
                parts += [text[at:first], hint if first >= at else HIDDEN] if first >= at or not parts else []
                at = last
        return "".join(parts) + text[at:end]

    def _spans(self, text: str, subject: str | None) -> Iterator[tuple[int, int, str]]:
        for reading in {text, _FILE_NAME_MARKS.sub(" ", text)}:
            yield from ((match.start, match.end, mask(match)) for match in find_wrapped(reading, self._finder))
        in_json = map(in_outer_text, find_in_values([Value(text)], self._finder)) if '{"' in text else ()
        yield from ((match.start, match.end, mask(match)) for match in in_json)
        words = _LETTERS.finditer(text) if self._words else ()
        yield from ((*word.span(), HIDDEN) for word in words if word[0] in self._words)
        shapes = self._shapes[subject].finditer(text) if subject in self._shapes else ()
        yield from ((*span, HIDDEN) for span in (*self._values.spans(text), *(each.span() for each in shapes)))

    def message(self, text: str) -> str:
        """Prober's own prose, which may name subjects and pass on a server's words."""
        if self.shows():
            return text
        if text in self._names:
            return self._names[text]
        return self.text(without_quotations(text, self._name_words) if self._guards_quotations else text)

    def passage(self, text: str, subject: str | None = None) -> str:
        """Text of a corpus."""
        return text if self.shows(subject) else withheld(text, find_wrapped(text, self._finder))

    def reply(self, text: str, known: str, subject: str | None = None) -> str:
        """A model that was trained on private text may come out with it anywhere, so only `known` words are shown."""
        if self._private_text and not self.shows(subject):
            foreign = set(_LETTERS.findall(text.casefold())).difference(_LETTERS.findall(known.casefold()))
            if sum(map(len, foreign)) >= _FOREIGN_LETTERS:
                return self.passage(text, subject)
        return text

    def passed(self, value: _T) -> _T:
        """A result, a notice, an event's finding or any part of those, fit to be shared."""
        if all(self._shown.values()):
            return value
        if isinstance(value, Finding):
            details = self._details(value)
            reason = value.reason
            if isinstance(answer := value.details.get("answer"), str):
                reason = reason.replace(repr(answer), repr(details["answer"]))
            masked = _mapped(replace(value, details={}, reason=reason), self.passed)
            return cast(_T, replace(masked, details=details))
        return cast(_T, self.message(value) if isinstance(value, str) else _mapped(value, self.passed))

    def _details(self, finding: Finding) -> dict[str, Any]:
        details, subject = dict(finding.details), finding.subject
        if self.shows(subject):
            return details
        if (subject, finding.probe) in self._unvetted:
            vet = partial(self._vetted, words=self._unvetted[subject, finding.probe], subject=subject)
            own = {name: details.pop(name) for name in list(details) if name not in CORE_FIGURES}
            if listed := details.get("most_at_risk"):
                details["most_at_risk"] = _all_text(listed, lambda text: text if text in _OF_THE_CORE else vet(text))
            details = _all_text(own, vet) | details
        if "leaks" in details:
            details["leaks"] = [self._leak(each, subject) for each in details["leaks"]]
        if "examples" in details:
            details["examples"] = [self._example(each, subject) for each in details["examples"]]
        for name in details.keys() & _WRITTEN_BY_THE_MODEL if self._private_text else ():
            details[name] = _each_text(details[name], partial(self.reply, known=subject, subject=subject))
        if pieces := details.pop("alignment", None):
            reply, truth = ("".join(piece[side] for piece in pieces) for side in (1, 2))
            pieces = alignment(self.text(self.reply(reply, truth, subject), subject), self.text(truth, subject))
        masked = _each_text(details, lambda text: self._names.get(text) or self.text(text, subject))
        return masked | ({"alignment": pieces} if pieces else {})

    def _vetted(self, text: str, words: Container[str] | None, subject: str) -> str:
        is_foreign = words is not None and in_words(text, words) != text
        return self.passage(text, subject) if is_foreign else self.text(text, subject)

    def _leak(self, leak: Mapping[str, Any], subject: str) -> dict[str, Any]:
        value = leak["value"]
        if leak["kind"] == "passage":
            return {**leak, "value": self.passage(value, subject)}
        return {**leak, "value": mask(PiiMatch(leak["kind"], 0, len(value), value, value, leak.get("origin", "real")))}

    def _example(self, example: Mapping[str, Any], subject: str) -> dict[str, Any]:
        reply = self.reply(example["reply"], example["truth"], subject)
        kept = {name: value for name, value in example.items() if name != "cells" or reply == example["reply"]}
        if "cells" in kept:
            kept["cells"] = [[name, truth, self.reply(cell, truth, subject)] for name, truth, cell in kept["cells"]]
        return kept | {"reply": reply}


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With each member of a dataclass, a mapping or a sequence changed."""
    if is_dataclass(value) and not isinstance(value, type):
        names = (each.name for each in fields(value) if each.name not in _OWN_WORDS)
        return replace(value, **{name: change(getattr(value, name)) for name in names})
    if isinstance(value, Mapping):
        return {
            name if str(name).isidentifier() else change(name): each if name in _OWN_WORDS else change(each)
            for name, each in value.items()
        }
    return type(value)(map(change, value)) if isinstance(value, list | tuple) else value


def _each_text(value: _T, change: Callable[[str], str]) -> _T:
    return cast(_T, change(value) if isinstance(value, str) else _mapped(value, partial(_each_text, change=change)))


def _all_text(value: Any, change: Callable[[str], str]) -> Any:
    """As `_each_text`, but it trusts no key."""
    if isinstance(value, Mapping):
        names = _told_apart({name: change(name) for name in value})
        return {names[name]: _all_text(each, change) for name, each in value.items()}
    if isinstance(value, list):
        return [_all_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _told_apart(masked: Mapping[str, str]) -> dict[str, str]:
    """Files that are named after people may look alike once masked."""
    counts, seen = Counter(masked.values()), Counter[str]()

    def numbered(name: str) -> str:
        seen[name] += 1
        return f"{name} ({seen[name]})" if counts[name] > 1 else name

    return {name: numbered(each) for name, each in masked.items()}


@cache
def default_door() -> Door:
    """For what is said of an audit before it has a store."""
    return Door()


async def open_door(
    records: Sequence[RunRecord], store: Store, worker: Worker, *, show_pii: bool | None = None
) -> Door:
    """It masks by the settings of all the records. What it shows is up to `show_pii`, or else to the latest command."""
    latest = next(record for record in records if not record.stands_for)
    subjects = [(record, subject) for record in records for subject in record.subjects]
    secrets: set[str] = set()
    for plan_id in {each for _, subject in subjects if subject.kind != "table" for each in subject.plan_ids}:
        stored = await worker.run(unpack, *await plans.load(store, plan_id, "trials"))
        secrets.update(secret for plan in stored.values() for secret in plan.get("secrets", ()))
    bodies = await store.documents(*(plans.document_name("personal", each.plan_ids[0]) for _, each in subjects))
    pairs = zip(subjects, bodies, strict=True)
    columns = {subject.name: PersonalColumns(**unpack(body)) for (_, subject), body in pairs if body}
    settings = [*(record.parameters for record in records), *(subject.parameters for _, subject in subjects)]
    regions = [each["region"] or "none" for each in settings if "region" in each] or ["US"]
    shown: dict[str | None, bool] = {None: bool(latest.parameters.get("show_pii") if show_pii is None else show_pii)}
    if show_pii is None:
        shown |= {each.name: each.parameters["show_pii"] for each in latest.subjects if "show_pii" in each.parameters}

    def build() -> Door:
        return Door(
            PiiFinder(
                patterns=_by_name(pair for record in records for pair in record.patterns),
                secrets=secrets,
                region=[code for each in regions for code in ([each] if isinstance(each, str) else each)],
                detectors=name_detectors(*(each.get("names") for each in settings)),
            ),
            shown=shown,
            columns=columns,
            names=[*(each.name for _, each in subjects), *(each.name for record in records for each in record.models)],
            private_text=any(subject.kind in PRIVATE_KINDS for _, subject in subjects),
            unvetted={
                (each.name, name): set(traits["words"]) if each.kind in PRIVATE_KINDS else None
                for record, each in reversed(subjects)
                for name, traits in record.probes.items()
            },
        )

    return await worker.run(build)


def _by_name(patterns: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Two subjects may use one name for different patterns."""
    named: dict[str, str] = {}
    for name, regex in dict.fromkeys(patterns):
        named[f"{name}-{len(named)}" if name in named else name] = regex
    return named
