"""PII in records: each value is searched as it reads once decoded, and the name of its field is a cue."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from prober.files.records import Record
from prober.files.values import DECODER, Edit, Path, Value, parsed
from prober.pii.cues import CUES, Headings, kind_of_heading
from prober.pii.fields import PARTICLES, Siblings, field_at, field_of, personal_part
from prober.pii.finder import PiiFinder, find_wrapped
from prober.pii.keys import has_known_prefix
from prober.pii.matches import PiiMatch, Span

_ID = re.compile(r"(?!.*(?:key|secret|token|session))(?:.* )?(?:id|uid|uuid|guid)s?")
_OPAQUE = re.compile(r"(?:signature|encrypted content|base|b json|(?:source|inline data|audio|image) data)$")
_MEDIA = re.compile(r"data:[\w/+.=;-]+;base64,[\w+/=\s-]*|[A-Za-z0-9+/]{256,}={0,2}")
_OPENS_OBJECT = re.compile(r'\{\s*"')
_KEY = re.compile(r"""["'](?P<key>[\w .-]{1,60})["']:""")
_PAIR = re.compile(_KEY.pattern + r""" ?(?:"(?P<json>(?:[^"\\]|\\.){1,200})"|'(?P<plain>[^'\\]{1,200})')""")
_NEAR = 500
_MAY_WRAP = re.compile(r"\d[)-]?(?:\s{2,}|[^\S ])\d")
_DIGITS = re.compile(r"\d{3}")
_NO_CASE = "\u0590-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\ud7ff\uf900-\ufaff\uff66-\uffdc"
"""Scripts without capitals, from Hebrew to Korean. They touch a word in Latin letters with no space between."""
_WORD = re.compile(rf"[^\W\d_{_NO_CASE}]+|(?:(?=[{_NO_CASE}])[^\W\d_])+")
_GOES_ON = re.compile(rf"[^\W_{_NO_CASE}]")
_TOKEN = re.compile(r"[^\W_]+")
_IN_A_NAME = re.compile(r"[ '\u2019-]| [A-Z]\.? ")
_TITLES = {"mr", "mrs", "ms", "miss", "master", "dr", "prof", "jr", "sr"}
_AS_A_WORD = re.compile(r"(?:Will|May|Mark|Bill|April|June|August) (?:\d|(?:I|you|we|it|the|they|this|that|be)\b)")
_FOR_EXAMPLES = ("john doe", "jane doe")
_SHORTEST_REPEAT = 7
_HEADINGS = ("columns", "column_names", "cols", "header", "headers", "fields")


class Found(NamedTuple):
    value: Value
    match: PiiMatch
    """With its place in the value's text."""


def find_in_texts(record: Record, finder: PiiFinder) -> list[PiiMatch]:
    """The PII that a model meets in training, in order, with its places in `record.text`."""
    if record.form == "text":
        return find_wrapped(record.raw, finder)
    # The other fields are searched too: `customer_name` says who is meant in the text.
    search = _Search(record.values(), finder)
    found = search.found()
    if not record.is_its_text and found:
        by_text = defaultdict[str, dict[int, PiiMatch]](dict)
        for value, match in found:
            by_text[value.text].setdefault(match.start, match)
        whole, found = {value.text for value in search.values}, []
        for value in _searched(record.text_values()):
            if value.text in whole:
                found += (Found(value, match) for _, match in sorted(by_text[value.text].items()))
            else:  # a turn of a transcript
                found += _Search([value], finder).found(search.given)
    return [in_outer_text(each) for each in found]


def find_in_values(values: Iterable[Value], finder: PiiFinder) -> list[Found]:
    """The PII in the `values` of one record, in order."""
    return _Search(values, finder).found()


def find_in_fields(text: str, finder: PiiFinder) -> list[Found] | None:
    """The PII in a text that has quoted keys, as JSON has, which are then cues. None for any other text."""
    return find_in_values(Value(text).leaves(), finder) if _KEY.search(text) else None


def under_headings(values: Iterable[Value], headings: dict[Path, str]) -> list[Value]:
    """In `{"columns": ["phone"], "rows": [[…]]}`, each cell gets its column's name as the end of its path.

    `headings` gathers them by table and place, for a table that comes in pieces.
    """
    values = list(values)
    for value in values:
        path = value.path[:-1] if value.path[-1:] == ("name",) else value.path
        if value.kind == "text" and len(path) > 1 and path[-2] in _HEADINGS and isinstance(path[-1], int):
            headings[*path[:-2], path[-1]] = value.text
    for at, value in enumerate(values if headings else ()):
        match value.path:
            case (*table, str(rows), int(), int(column)) if rows != "index" and (*table, column) in headings:
                values[at] = replace(value, path=(*value.path[:-1], headings[*table, column]))
    return values


def label_edits(raw: str, found: Iterable[Found], numbers: Iterator[int]) -> Iterator[Edit]:
    """Keys, ids and classes that differ must stay different, so their labels are numbered: `[EMAIL]`, `[EMAIL_2]`."""
    labels: dict[str, str] = {}
    for value, match in found:
        label = f"[{match.kind.upper()}]"
        if value.kind == "key" or is_id(value) or is_class_name(value):
            if match.text not in labels:
                numbered = (label if number == 1 else f"{label[:-1]}_{number}]" for number in numbers)
                labels[match.text] = next(each for each in numbered if each not in raw)
            label = labels[match.text]
        # pandas writes a column of whole numbers as floats if it has gaps.
        is_float = value.text == f"{match.text}.0"
        yield value.edit(match.start, len(value.text) if is_float else match.end, label)


def is_class_name(value: Value) -> bool:
    """Of a `ClassLabel` in a Hugging Face dataset's features."""
    return value.path[-2:-1] == ("names",) and "features" in value.path


def in_outer_text(found: Found) -> PiiMatch:
    value, match = found
    return replace(match, start=value.written_at(match.start), end=value.written_at(match.end))


def is_id(value: Value) -> bool:
    return _ID.fullmatch(field_at(value.path).own) is not None


def _searched(values: Iterable[Value]) -> Iterator[Value]:
    for value in values:
        if value.kind == "text" and "{" in value.text:
            yield from _around_json(value)
        elif value.text and not _MEDIA.fullmatch(value.text):
            yield value


def _around_json(value: Value) -> Iterator[Value]:
    """Chat templates and code fences put JSON in the middle of a text."""
    text, done, at = value.text, 0, 0
    while opening := _OPENS_OBJECT.search(text, at):
        start = opening.start()
        try:
            at = DECODER.raw_decode(text, start)[1]
        except (ValueError, RecursionError) as error:
            at = max(getattr(error, "pos", len(text)), opening.end())
            continue
        yield from _around_pairs(Value(text[done:start], value.path, start=done, outer=value))
        inner = under_headings(Value(text[start:at], value.path, start=start, outer=value).leaves(), {})
        yield from _searched(inner) if len(inner) > 1 else inner
        done = at
    yield from _around_pairs(Value(text[done:], value.path, start=done, outer=value) if done else value)


class _Pair(Value):
    """A value after its key, in text that does not parse."""

    def siblings(self) -> Siblings:
        text = self.outer.text if self.outer else ""
        before = text[max(self.start - _NEAR, 0) : self.start].rpartition("{")[2]
        return dict.fromkeys(_KEY.findall(before + text[self.start : self.start + _NEAR].partition("}")[0]), "")


def _around_pairs(value: Value) -> Iterator[Value]:
    """JSON that is damaged or cut short still names its fields, and so does a dict as Python prints it."""
    text, done = value.text, 0
    for pair in _PAIR.finditer(text):
        path, group = (*value.path, pair["key"]), "json" if pair["json"] else "plain"
        if field_at(path).sort and (held := parsed(f'"{pair["json"]}"') if pair["json"] else pair["plain"]):
            yield Value(text[done : pair.start(group)], value.path, start=done, outer=value)
            yield _Pair(held, path, "text", pair.start(group), pair[group], "json" if pair["json"] else None, value)
            done = pair.end(group)
    yield Value(text[done:], value.path, start=done, outer=value) if done else value


class _Search:
    """The values are joined for one call of the finder, each after its key, as the finder's own cues expect."""

    def __init__(self, values: Iterable[Value], finder: PiiFinder) -> None:
        self.values, self._finder = list(_searched(under_headings(values, {}))), finder
        self.given: list[PiiMatch] = []
        """What the names of fields gave."""
        self._starts: list[int] = []
        self._spans: list[Span] = []
        self._cells: list[tuple[int, int, str]] = []
        parts, size, after_key = [], 0, False
        for value in self.values:
            if value.kind == "key":
                before, after = '\n"' if after_key else '"', '": '
            else:
                quote = '"' if after_key and value.kind == "text" else ""
                before, after = quote, f"{quote}\n\n"
                self._read_field(value, size + len(before))
            self._starts.append(size + len(before))
            parts.append(part := before + value.text + after)
            size, after_key = size + len(part), value.kind == "key"
        self._text = "".join(parts)

    def found(self, given: Sequence[PiiMatch] = ()) -> list[Found]:
        matches = self._finder.find_in_piece(self._text, self._cells)
        spans = [Span(each.kind, each.start, each.end, each.normalized, each.origin) for each in matches]
        spans += (*self._spans, *self._repeats(given or self.given))
        found: list[Found] = []
        last = -1
        placed = [each for span in spans for each in self._placed(span)]
        for index, match in sorted(placed, key=lambda each: (each[0], each[1].start, -each[1].end)):
            value = self.values[index]
            if index != last or match.start >= found[-1].match.end:
                found.append(Found(value, match))
            else:
                first = found[-1].match
                end, origin = max(first.end, match.end), "canary" if match.origin == "canary" else first.origin
                found[-1] = Found(value, replace(first, end=end, text=value.text[first.start : end], origin=origin))
            last = index
        return found

    def _read_field(self, value: Value, at: int) -> None:
        text, siblings = value.text.strip(), partial(self._siblings, value)
        start, field = at + value.text.find(text), field_of(value.path, siblings)
        if field.sort and (part := personal_part(field, text, siblings)):
            kind, written = part
            normalized = (" " if kind in ("name", "address") else "").join(_TOKEN.findall(written.casefold()))
            span = Span(kind, start, start + len(written), normalized)
            self._spans.append(span._replace(origin="reserved") if normalized in _FOR_EXAMPLES else span)
            self.given.append(PiiMatch(kind, 0, len(written), written, normalized, self._spans[-1].origin))
        if field.sort == "ip" or _DIGITS.search(text):
            cue = field.sort if field.sort in CUES else None if is_id(value) else kind_of_heading(field.own)
            if cue:
                self._cells.append((start, start + len(text), cue))
            if "\n" in text:  # It may be a table.
                self._cells += ((start + first, start + last, kind) for first, last, kind in Headings().read(text))
            if _MAY_WRAP.search(text):
                wrapped = (each for each in find_wrapped(text, self._finder) if _MAY_WRAP.search(each.text))
                self._spans += (Span(m.kind, start + m.start, start + m.end, m.normalized, m.origin) for m in wrapped)

    def _siblings(self, value: Value) -> Siblings:
        return value.siblings() if isinstance(value, _Pair) else self._objects[id(value.outer), value.path[:-1]]

    @cached_property
    def _objects(self) -> dict[tuple[int, object], dict[str | int, str]]:
        objects = defaultdict[tuple[int, object], dict[str | int, str]](dict)
        for value in self.values:
            if value.path:
                objects[id(value.outer), value.path[:-1]][value.path[-1]] = value.text
        return objects

    def _placed(self, span: Span) -> Iterator[tuple[int, PiiMatch]]:
        """Cut to the value that holds it. It goes on only into the next items of a list, as the lines of a key do."""
        first = max(bisect_right(self._starts, span.start) - 1, 0)
        indices = range(first, bisect_right(self._starts, span.end - 1))
        home = None
        for index in [each for each in indices if self.values[each].kind != "key"] or indices:
            value, at = self.values[index], self._starts[index]
            start, end = max(span.start - at, 0), min(span.end - at, len(value.text))
            if start >= end:
                continue
            if home is not None and not (value.path[:-1] == home != () and isinstance(value.path[-1], int)):
                return
            home = value.path[:-1]
            if _may_hold(value, span.kind, text := value.text[start:end]):
                yield index, PiiMatch(span.kind, start, end, text, span.normalized, span.origin)

    def _repeats(self, given: Sequence[PiiMatch]) -> Iterator[Span]:
        """Where what a field gave stands again, as a customer's name does in a greeting."""
        text, words, known = self._text, set[str](), {span.start for span in self._spans}
        for match in {each.text: each for each in given if each.origin == "real"}.values():
            is_name = match.kind == "name"
            words.update(_WORD.findall(_lowered(match.text)) if is_name else ())
            # Scripts without capitals mostly have no spaces between words either.
            has_no_case = is_name and match.text.lower() == match.text.upper() and len(match.text) > 1
            is_telling = len(match.text) >= _SHORTEST_REPEAT and any(map(str.isdigit, match.text))
            at = -1
            while (has_no_case or is_telling) and (at := text.find(match.text, at + 1)) >= 0:
                end = at + len(match.text)
                if at not in known and (has_no_case or not _GOES_ON.search(text[at - 1 : at] + text[end])):
                    cued = self._finder.find(f"{CUES[match.kind][0]}: {match.text}") if match.kind in CUES else []
                    best = cued[0] if cued else match
                    yield Span(match.kind, at, end, best.normalized, best.origin)
        yield from _names_in(text, {word for word in words - _TITLES if len(word) > 1})


def _names_in(text: str, words: set[str]) -> Iterator[Span]:
    """Runs of the `words`. One alone must have its capital, or a Mr Long would take every "long" along."""
    runs: list[list[re.Match[str]]] = []
    for word in sorted(_occurrences(text, words), key=re.Match.start) if words else ():
        if runs and _IN_A_NAME.fullmatch(text, runs[-1][-1].end(), word.start()):
            runs[-1].append(word)
        else:
            runs.append([word])
    for run in runs:
        own = [word for word in run if word[0].casefold() not in PARTICLES]
        if len(own) > 1 or (own and own[0][0][0].isupper() and not _AS_A_WORD.match(text, own[0].start())):
            start, end = own[0].start(), own[-1].end()
            if not (text[start - 1 : start].isdigit() or text[end].isdigit()):
                yield Span("name", start, end, " ".join(_TOKEN.findall(text[start:end].casefold())))


def _occurrences(text: str, words: set[str]) -> Iterator[re.Match[str]]:
    lowered = _lowered(text)
    for word in words:
        at = -1
        while (at := lowered.find(word, at + 1)) >= 0:
            is_inside = at > 0 and _WORD.fullmatch(text, at - 1, at + 1)
            if not is_inside and (found := _WORD.match(text, at)) and len(found[0]) == len(word):
                yield found


def _lowered(text: str) -> str:
    """With each letter in its place: the small form of a dotted I is two characters."""
    return text.replace("\u0130", "I").lower()


def _may_hold(value: Value, kind: str, text: str) -> bool:
    """Ids and signatures look as random as keys do, and a record's own keys and labels name nobody."""
    if kind not in ("key", "name"):
        return True
    field = field_at(value.path)
    if kind == "name":
        is_label = value.kind == "key" or field.own in ("role", "type") or is_id(value)
        return " " in text or not is_label
    is_opaque = value.kind != "key" and (is_id(value) or _OPAQUE.search(f"{field.above} {field.own}"))
    return not is_opaque or has_known_prefix(text)
