"""Making an `Audit` of `audit.toml` and the flags, which win."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from prober.audit.description import Audit, as_sequence
from prober.cli import flags
from prober.errors import UsageError
from prober.files.remote import is_url
from prober.settings import read_toml

DEFAULT_OUT = "prober-run"
_PATHS = ("canaries", "held_out", "limits", "out")
_PLURALS = {"table": "tables", "model": "models", "probe": "probes", "benchmark": "benchmarks"}


def build_audit(config: Path | None, values: Mapping[str, Any]) -> Audit:
    """`values` are the flags: named like the fields of `Audit`, and are None or empty where not given."""
    given = flags.given(values)
    if "price" in given:
        given["price"] = _prices(given["price"])
    saved = _read_config(config) if config else {}
    if isinstance(saved.get("price"), dict) and isinstance(given.get("price"), dict):
        given["price"] = {**saved["price"], **given["price"]}
    if "models" in given:
        _drop_models(saved, set(as_sequence(saved.get("models", ()))) - set(given["models"]))
    for section in ("table_settings", "model_settings"):
        for name, settings in saved.get(section, {}).items():
            for key in [key for key in settings if _overridden(key, name, given)]:
                del settings[key]
    return Audit(**{"out": DEFAULT_OUT, **saved, **given})


def _drop_models(saved: dict[str, Any], dropped_models: set[str]) -> None:
    """Settings for a model that the flags leave out are no mistake."""
    for section in ("price", "model_settings"):
        if isinstance(saved.get(section), dict):
            saved[section] = {name: value for name, value in saved[section].items() if name not in dropped_models}


def _overridden(key: str, owner: str, given: Mapping[str, Any]) -> bool:
    return key in given and (not isinstance(given[key], dict) or owner in given[key])


def _read_config(path: Path) -> dict[str, Any]:
    saved = {_PLURALS.get(key, key.replace("-", "_")): value for key, value in read_toml(path).items()}
    try:
        Audit(**saved)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    for key in saved.keys() & _PATHS:
        saved[key] = _beside(path, saved[key])
    for settings in saved.get("model_settings", {}).values():
        settings |= {key: _beside(path, settings[key]) for key in settings.keys() & {"client_cert", "client_key"}}
    for settings in saved.get("table_settings", {}).values():
        settings |= {key: _beside(path, settings[key]) for key in settings.keys() & {"held_out"}}
    for key in saved.keys() & {"benchmarks", "corpus"}:
        saved[key] = (
            _beside(path, saved[key]) if isinstance(saved[key], str) else [_beside(path, each) for each in saved[key]]
        )
    if isinstance(tables := saved.get("tables"), dict):
        saved["tables"] = {name: _beside(path, table) for name, table in tables.items()}
    elif tables:
        saved["tables"] = [_beside(path, table) for table in as_sequence(tables)]
    return saved


def _beside(config: Path, path: object) -> Path | str:
    if not isinstance(path, str):
        raise UsageError(
            f"{config}: {path!r} is not a path. Write it in quotes; a table's own settings go under table_settings."
        )
    if is_url(path):
        return path
    return config.parent / (Path.home() / path[2:] if path.startswith("~/") else path)


def _prices(texts: Sequence[str]) -> str | dict[str, str]:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    by_model = {model: price for model, _, price in (text.rpartition("=") for text in texts)}
    if "" in by_model or len(by_model) < len(texts):
        raise UsageError("With several models, write --price MODEL=IN,OUT once for each.")
    return by_model
