"""Making an `Audit` of `audit.toml` and the flags, which win."""

from collections.abc import Mapping, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prober.audit.description import Audit, as_sequence
from prober.errors import UsageError
from prober.files.remote import is_url
from prober.settings import Flag, read_toml

if TYPE_CHECKING:
    from prober.probes.base import Probe

DEFAULT_OUT = "prober-run"
_FLAGS = [(key, each) for key, field in Audit.model_fields.items() for each in field.metadata if isinstance(each, Flag)]
_PATHS = {"tables", "client_cert", "client_key"} | {
    key for key, flag in _FLAGS if flag.metavar in ("FILE", "DIR", "SOURCE")
}
_PLURALS = {"table": "tables"} | {flag.name: key for key, flag in _FLAGS if key == f"{flag.name}s"}


def read_config(path: Path) -> dict[str, Any]:
    """The fields of `Audit` that the file sets, with its paths made relative to it."""
    saved = {_PLURALS.get(key, key.replace("-", "_")): value for key, value in read_toml(path).items()}
    try:
        Audit(**saved)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    for settings in (saved, *saved.get("model_settings", {}).values(), *saved.get("table_settings", {}).values()):
        settings |= {key: _all_beside(path, settings[key]) for key in settings.keys() & _PATHS}
    if "probes" in saved:
        saved["probes"] = [_probe_beside(path, name) for name in as_sequence(saved["probes"])]
    return saved


def named_probes(names: Any) -> dict[str, type["Probe"]]:
    """By their own names, which for FILE.py:CLASS only the class knows."""
    if not (names := [name for name in names if isinstance(name, str) and name != "all"]):
        return {}
    from prober.probes.registry import find_class

    return {getattr(found, "name", found.__name__): found for found in map(find_class, names)}


def build_audit(saved: dict[str, Any], given: dict[str, Any]) -> Audit:
    """`saved` is from `read_config`, and `given` holds the flags by their fields. Both are used up."""
    if isinstance(saved.get("price"), dict) and isinstance(given.get("price"), dict):
        given["price"] = {**saved["price"], **given["price"]}
    if "models" in given:
        _drop(saved, set(as_sequence(saved.get("models", ()))) - set(given["models"]), "price", "model_settings")
    if "probes" in given and "probe_settings" in saved:
        _drop(saved, named_probes(saved.get("probes", ())).keys() - named_probes(given["probes"]), "probe_settings")
    for name, options in given.pop("probe_settings", {}).items():
        saved.setdefault("probe_settings", {}).setdefault(name, {}).update(options)
    for section in ("table_settings", "model_settings"):
        for name, settings in saved.get(section, {}).items():
            for key in [key for key in settings if _overridden(key, name, given)]:
                del settings[key]
    return Audit(**{"out": DEFAULT_OUT, **saved, **given})


def _drop(saved: dict[str, Any], dropped: Set[str], *sections: str) -> None:
    """Settings for a model or a probe that the flags leave out are no mistake."""
    for section in sections:
        if isinstance(saved.get(section), dict):
            saved[section] = {name: value for name, value in saved[section].items() if name not in dropped}


def _overridden(key: str, owner: str, given: Mapping[str, Any]) -> bool:
    return key in given and (not isinstance(given[key], dict) or owner in given[key])


def _all_beside(config: Path, paths: object) -> object:
    if isinstance(paths, dict):
        return {name: _beside(config, path) for name, path in paths.items()}
    return [_beside(config, path) for path in paths] if isinstance(paths, list) else _beside(config, paths)


def _probe_beside(config: Path, name: object) -> object:
    file, _, member = str(name).rpartition(":")
    return f"{_beside(config, file)}:{member}" if file.endswith(".py") else name


def _beside(config: Path, path: object) -> Path | str:
    if not isinstance(path, str):
        raise UsageError(
            f"{config}: {path!r} is not a path. Write it in quotes; a table's own settings go under table_settings."
        )
    if is_url(path):
        return path
    return config.parent / (Path.home() / path[2:] if path.startswith("~/") else path)
