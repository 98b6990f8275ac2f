"""Finds probes: the built-in ones, in the order in which results show them, and those of other packages and files."""

import runpy
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from prober.errors import UsageError, unknown_name
from prober.probes.base import Probe, as_json, check_probe
from prober.probes.canary import CanaryProbe
from prober.probes.cases import Absent
from prober.probes.own_code import own_words
from prober.probes.table.feature_completion import FeatureCompletion
from prober.probes.table.header import Header
from prober.probes.table.last_digits import LastDigits
from prober.probes.table.names import DatasetName, FeatureNames
from prober.probes.table.next_row import FirstToken, RowCompletion
from prober.probes.table.predictions import OrderedCompletion, Prediction
from prober.probes.table.samples import FeatureValues, Sample
from prober.probes.text.codec import Codec
from prober.probes.text.extraction import Extraction
from prober.probes.text.free_text import Divergence, Pii
from prober.probes.text.item_completion import ItemCompletion
from prober.probes.text.membership import Membership
from prober.probes.text.pii_extraction import PiiExtraction
from prober.results import SubjectKind

_KINDS = (
    *(Header, RowCompletion, FirstToken, FeatureCompletion, LastDigits),
    *(FeatureNames, DatasetName, FeatureValues, Sample, OrderedCompletion, Prediction),
    *(CanaryProbe, Extraction, Pii, PiiExtraction, Divergence, ItemCompletion, Membership, Codec),
)
PROBES: dict[str, Probe] = {kind.name: kind() for kind in _KINDS}
Named = str | Probe | type[Probe]
_STATE = {"options", "version"}


def installed() -> dict[str, EntryPoint]:
    return {each.name: each for each in entry_points(group="prober.probes") if each.name not in PROBES}


def find_class(name: str) -> type[Probe]:
    """By a built-in or installed probe's name, or as FILE.py:CLASS."""
    if name in PROBES:
        return type(PROBES[name])
    file, _, member = name.rpartition(":")
    if not (file.endswith(".py") or name in installed()):
        hint = " For a probe of your own, write FILE.py:CLASS." if ".py" in name else ""
        raise UsageError(unknown_name("probe", name, [*PROBES, *installed(), "all"]) + hint)
    try:
        found = _run_file(Path(file), Path(file).read_bytes()).get(member) if file else installed()[name].load()
    except (Exception, SystemExit) as error:
        raise UsageError(f"The probe {name} cannot be loaded: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Probe)):
        raise UsageError(f"{name} is no subclass of prober.Probe. Name the probe's class.")
    if not file and getattr(found, "name", name) != name:
        raise UsageError(f"The entry point {name} gives a probe named {found.name}. Give both one name.")
    return found


@cache
def _run_file(path: Path, content: bytes) -> dict[str, Any]:
    sys.path.append(str(path.absolute().parent))  # So that it finds the modules beside it, as a script does.
    return runpy.run_path(str(path.absolute()))


def open_probes(named: Iterable[Named], settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Probe]:
    """`settings` are their options, by the probe's name."""
    probes: dict[str, Probe] = {}
    for each in {each if isinstance(each, str) else id(each): each for each in named if each != "all"}.values():
        found = find_class(each) if isinstance(each, str) else each
        if isinstance(found, type) and issubclass(found, Probe):
            try:
                found = found(**settings.get(getattr(found, "name", ""), {}))
            except TypeError as error:
                raise UsageError(f"The probe {each} cannot be made from its options: {error}.") from error
        elif not isinstance(found, Probe):
            raise UsageError(f"A probe is a name or a subclass of prober.Probe, and not {type(found).__name__}.")
        if not found.built_in and check_probe(found).name in {*probes, *PROBES}:
            raise UsageError(f"Two probes are named {found.name}. Give yours a name of its own.")
        vars(found).pop("version", None)  # It may have been changed since an earlier audit.
        probes[found.name] = found
    for name in settings.keys() - probes:
        raise UsageError(f"probe_settings is for a probe that is not named. {unknown_name('probe', name, probes)}")
    return probes


def as_recorded(probe: Probe) -> dict[str, Any]:
    """What a run keeps of a probe from outside, so that its folder opens without it."""
    is_installed = probe.name in installed() and type(probe) is find_class(probe.name) and vars(probe).keys() <= _STATE
    test, options = probe.test, probe.options.model_dump(mode="json", exclude_unset=True) if probe.options else {}
    traits = {"unit": probe.unit, "kinds": probe.kinds, "test": type(test).__name__, "settings": asdict(test)}
    known_by = {"installed": is_installed, "version": probe.version, "words": sorted(own_words(probe))}
    return dict(as_json(probe, {**traits, **known_by, "options": options}))


def recorded_probes(recorded: Mapping[str, Mapping[str, Any]], at_hand: Mapping[str, Probe]) -> dict[str, Probe]:
    """All of a run's probes. A folder never names code to run, so one that is not installed gets a stand-in."""
    probes = PROBES | {name: at_hand.get(name) or Absent(name, traits) for name, traits in recorded.items()}
    for name, traits in recorded.items():
        if name not in at_hand and traits["installed"] and name in installed():
            with suppress(UsageError):
                probes[name] = find_class(name)(**traits["options"])
    return probes


def probes_for(
    kind: SubjectKind, named: Mapping[str, Probe], *, everything: bool = False, held_out: bool = False
) -> list[Probe]:
    """The named probes that apply to a kind of subject, or if there are none its defaults."""
    applicable = [each for each in {**PROBES, **named}.values() if kind in each.kinds]
    applicable = [each for each in applicable if held_out or not each.needs_held_out]
    chosen = [each for each in applicable if each.name in named or (everything and each.chosen != "by-name")]
    return chosen or [each for each in applicable if each.chosen == "by-default" and each.built_in]
