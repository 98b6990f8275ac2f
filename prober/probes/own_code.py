"""What the code of a probe from outside shows: whether it has changed, and which words are its own."""

import inspect
import uuid
from collections.abc import Iterator
from itertools import chain
from numbers import Real
from pathlib import Path
from types import CodeType, FunctionType

from prober.evidence.verdicts import Traits
from prober.pii.matches import WORD


def own_state(probe: Traits) -> list[tuple[str, list[object]]]:
    """The source and the settings of each of its classes."""
    return [(_source(kind), _settings(kind)) for kind in own_classes(probe)]


def own_classes(probe: Traits) -> list[type]:
    inherited = ("prober.probes.", "prober.evidence.", "builtins")
    return [kind for kind in type(probe).__mro__ if not kind.__module__.startswith(inherited)]


def _functions(kind: type) -> list[FunctionType]:
    return [each for each in vars(kind).values() if inspect.isfunction(each)]


def _source(kind: type) -> str:
    files = {each.__code__.co_filename for each in _functions(kind)}
    try:
        return "".join(Path(file).read_text("utf-8") for file in sorted(files or [inspect.getfile(kind)]))
    except (OSError, TypeError, ValueError):
        return uuid.uuid4().hex  # It was typed into a notebook, and may have changed in any way.


def _settings(kind: type) -> list[object]:
    """What may change while the file stays the same: the class's attributes, and the values that its methods name."""
    values = [each for name, each in vars(kind).items() if not (name.startswith("__") or hasattr(each, "__get__"))]
    for named in map(inspect.getclosurevars, _functions(kind)):
        values += [*named.nonlocals.values(), *(v for v in named.globals.values() if isinstance(v, str | Real | tuple))]
    return [each for each in values if not callable(each)]


def own_words(probe: Traits) -> set[str]:
    """Those in the strings of its methods. Any other word that it says may be a subject's."""

    def strings(constant: object) -> Iterator[str]:
        members = constant.co_consts if isinstance(constant, CodeType) else constant
        if isinstance(members, tuple | frozenset):
            yield from chain.from_iterable(map(strings, members))
        elif isinstance(members, str):
            yield members

    code = tuple(each.__code__ for kind in own_classes(probe) for each in _functions(kind))
    return {"own", *WORD.findall(" ".join([str(probe.unit), *strings(code)]).casefold())}
