"""Fields by name, however deep they lie, and which of a benchmark's fields holds its questions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prober.files.limits import Unreadable, excerpt, listed
from prober.files.shapes import Fields, texts_in

_QUESTIONS = (
    *("question", "problem", "problem_statement", "prompt", "query", "instruction", "input"),
    *("ctx", "goal", "premise", "sentence", "text"),
)
"""In order of preference."""
_SURE = _QUESTIONS[:3]
"""These mean the question at any depth."""
_INSIDE_A_QUESTION = (*_QUESTIONS, "stem", "body", "content")
_ANSWERS = ("answer", "solution", "output", "response", "completion", "target", "label", "choice", "option", "expla")
"""How the names of fields start that are never taken for the question."""
_DEEPEST = 5
_MOSTLY = 0.8
_VARIED = 5
"""A field with fewer distinct texts, in many records, is an instruction or a category."""


def text_paths(record: Fields, above: str = "") -> Iterator[tuple[str, str]]:
    """Each field that holds text, as `name` or `outer.inner`, with that text."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from text_paths(value, f"{above}{name}.") if above.count(".") < _DEEPEST else ()
        elif text := "".join(texts_in(value)).strip():
            yield f"{above}{name}", text


class Survey:
    """What the fields of all of a file's records hold."""

    def __init__(self, records: Iterable[Mapping[str, Any]]) -> None:
        self.total = 0
        self.filled = Counter[str]()
        """The records that have text in each field."""
        self._names: set[str] = set()
        self._distinct: defaultdict[str, set[int]] = defaultdict(set)
        for record in records:
            self.total += 1
            self._names.update(map(_plain, record))
            for path, text in text_paths(record):
                self.filled[path] += 1
                if len(self._distinct[path]) < _VARIED:
                    self._distinct[path].add(hash(text))

    def question(self, named: str | None) -> str:
        """The field to audit. If `named` is an object, that is the question inside it."""
        if named is not None:
            found = _texts_at(named, list(self.filled))
            trouble = f"it has no field {excerpt(named)} with text"
        else:
            found = self._likely()
            trouble = "it has no field that is plainly the question"
            if len(found) == 1 and (filled := self.filled[found[0]]) < _MOSTLY * self.total:
                trouble = f"only {filled:,} of its {self.total:,} records have text in {excerpt(found.pop())}"
        if len(found) != 1:
            raise Unreadable(
                f"{trouble}. Name it with --question-field. The fields with text are: {listed(self.filled)}."
            )
        return found[0]

    def _likely(self) -> list[str]:
        varied = [path for path in self.filled if len(self._distinct[path]) == _VARIED]
        paths = varied if varied and self.total > 2 * _VARIED else list(self.filled)
        paths = [path for path in paths if not any(part.startswith(_ANSWERS) for part in _parts(path))]
        found: list[str] = []
        for name in _QUESTIONS:
            if outer := [top for top in _ending_in(name, paths) if "." not in top]:
                # A likelier name that lies deeper leaves both in doubt.
                return found + [each for top in outer for each in _texts_at(top, paths)]
            if name in _SURE and not found:
                found = [each for top in _ending_in(name, paths) for each in _texts_at(top, paths)]
        return found or (paths if len(self.filled) == 1 and self._names.isdisjoint(_QUESTIONS) else [])


def _ending_in(name: str, paths: Sequence[str]) -> set[str]:
    """The fields of that name, whether they hold text or an object with some."""
    return {".".join(path.split(".")[: _parts(path).index(name) + 1]) for path in paths if name in _parts(path)}


def _texts_at(field: str, paths: Sequence[str]) -> list[str]:
    inner = [path for path in paths if f"{path}.".startswith(f"{field}.")]
    return [path for path in inner if _plain(path[len(field) + 1 :]) in ("", *_INSIDE_A_QUESTION)] or inner


def _plain(name: str) -> str:
    return name.strip().lower()


def _parts(path: str) -> list[str]:
    return _plain(path).split(".")
