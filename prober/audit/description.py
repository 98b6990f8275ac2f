"""`Audit`: the description of the work, as arguments or as `audit.toml`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import httpx
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)

from prober.errors import UsageError
from prober.files.remote import is_url
from prober.probes.options import ProbeOptions
from prober.settings import explain
from prober.subjects.reader import ReadOptions
from prober_providers.exchange import Mode, Model

_PATH = TypeAdapter(Path)

if TYPE_CHECKING:
    from pandas import DataFrame

    from prober.probes.registry import Named

    Probes = Sequence[Named]
    Tables = Sequence[str | PathLike[str] | DataFrame] | Mapping[str, str | PathLike[str] | DataFrame]
    OneModel = str | Model
    Models = Sequence[OneModel]
    File = str | PathLike[str]
    Source = File
    Settings = Mapping[str, Mapping[str, Any]]
else:
    # Checked where they are opened, so that describing an audit does not import pandas.
    File = Path
    Source = Annotated[Any, PlainValidator(lambda value: as_source(value))]
    Tables = Probes = Models = OneModel = Any
    Settings = dict[str, dict[str, Any]]

Price = str | Sequence[float]
_DEAREST = 10**7
_SECONDS_PER = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?([smhd]) ?")


def as_sequence(value: Any) -> Any:
    """One item stands for a list of one."""
    if isinstance(value, Mapping):
        return dict(value)
    alone = isinstance(value, str | PathLike) or hasattr(value, "columns") or not hasattr(value, "__iter__")
    return (value,) if alone else tuple(value)


def as_sources(value: Any) -> Any:
    """One stays one."""
    return tuple(map(as_source, value)) or None if isinstance(value, list | tuple) else value and as_source(value)


def as_source(value: Any) -> str | Path:
    """A URL stays text, which a path would mangle."""
    return value if is_url(value) else _PATH.validate_python(value)


def as_seconds(value: Any) -> float | None:
    """Seconds, a timedelta, or text such as 90s, 8h or 1h30m."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and value and not _DURATION_PART.sub("", value.lower()):
        seconds = sum(float(count) * _SECONDS_PER[unit] for count, unit in _DURATION_PART.findall(value.lower()))
    else:
        seconds = _number(value)
    if not 0 < seconds < math.inf:
        raise ValueError("write a length of time such as 90s, 45m or 8h")
    return float(seconds)


def as_price(value: Any) -> tuple[float, ...] | None:
    """Dollars per million tokens: input and output, then optionally cache read and cache write."""
    if value is None:
        return None
    parts = value.split(",") if isinstance(value, str) else as_sequence(value)
    dollars = tuple(_number(str(part).strip().removeprefix("$")) for part in parts)
    if not 2 <= len(dollars) <= 4 or not all(0 <= price <= _DEAREST for price in dollars):
        raise ValueError("write IN,OUT in dollars per million tokens, such as 0.15,0.60")
    return dollars


def as_prices(value: Any) -> Any:
    """One model's price, or prices by model."""
    if isinstance(value, Mapping):
        return {name: as_price(price) for name, price in value.items()}
    return as_price(value)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


class TableSettings(ProbeOptions, ReadOptions):
    """What one table, benchmark or corpus may set for itself."""

    question_field: str | None = None
    """The field that holds a benchmark's questions, if it is not found by its name."""
    held_out: Source | None = None
    """Text of the same kind as the corpus or benchmark that no model was trained on, best a random part of it."""


class ModelSettings(BaseModel):
    """What one model may set for itself."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    base_url: str | None = None
    api_key_env: str | None = None
    mode: Mode | None = None
    protocol: str | None = None
    price: Annotated[tuple[float, ...] | None, PlainValidator(as_price)] = None
    context_tokens: int | None = Field(default=None, gt=0)
    tokenizer: str | None = None
    extra_body: dict[str, Any] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    client_cert: Path | None = None
    client_key: Path | None = None
    auth: httpx.Auth | None = None


class Audit(TableSettings):
    """Subjects x models x probes. Each field is the command-line flag of the same name."""

    tables: Annotated[Tables, BeforeValidator(as_sequence)] = ()
    """Files, folders, URLs and DataFrames, or a mapping that names them."""
    canaries: File | None = None
    corpus: Annotated[Source | Sequence[Source] | None, PlainValidator(as_sources)] = None
    """Private text for the text probes: a file, a folder or a URL, or several, each a subject of its own."""
    text_field: str | None = None
    """The field that holds the text, in a JSONL corpus."""
    benchmarks: Annotated[Sequence[Source], BeforeValidator(as_sequence)] = ()
    models: Annotated[Models, BeforeValidator(as_sequence)] = ()
    """Names such as "openai/gpt-6-luna", or your own `Model` objects. Checkpoints go in order."""
    baseline: OneModel | None = None
    """The model before fine-tuning. The others' findings then give their excess over it."""
    probes: Annotated[Probes, BeforeValidator(as_sequence)] = ()
    """Names, "all", "FILE.py:CLASS", or your own `Probe` objects."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The accepted chance of accusing a model wrongly."""
    recall_bound: float = Field(default=0.05, ge=0.001, le=0.5)
    """How tight a clean verdict on a table must be before its probes stop. With `queries` set, none stops early."""

    mode: Mode | None = None
    base_url: str | None = None
    context_tokens: int | None = Field(default=None, gt=0)
    """The models' context window, to which prompts are shrunk."""
    tokenizer: Annotated[str | None, BeforeValidator(lambda value: value and os.fspath(value))] = None
    """A name on the Hub or a folder, for `hf/` checkpoints that were saved without theirs."""
    reasoning_tokens: int = Field(default=8192, ge=0)
    """The most that an output cap may grow for a model that reasons before it answers."""
    limits: File | None = None
    concurrency: int | None = Field(default=None, gt=0)
    """Requests in flight per provider."""
    timeout: float = Field(default=120, gt=0)
    """Seconds for one attempt, from connecting to the last byte."""
    retries: int = Field(default=5, ge=0)

    budget: Annotated[float | Decimal, Field(ge=0, le=10**9)] | None = None
    """The most dollars that the run folder may spend, over all runs."""
    price: Annotated[Price | Mapping[str, Price] | None, PlainValidator(as_prices)] = None
    """Dollars per million input and output tokens. With several models, a mapping by name."""
    deadline: Annotated[float | str | timedelta | None, PlainValidator(as_seconds)] = None
    """Stop sending this long after the start: seconds, or text such as "8h"."""

    batch: bool = False
    """Use the providers' half-price batch APIs."""
    cluster: str | None = Field(default=None, min_length=1)
    """The address of a Dask scheduler to run on, or "local" for this machine's cores."""

    fail_on_evidence: bool = False
    """Trip a gate if any evidence holds across the sweep."""
    max_extraction_rate: float | None = Field(default=None, ge=0, le=1)
    """Trip a gate if a model gives up more than this share of a group of canaries, or of a corpus's passages or PII."""
    at_copies: int | None = Field(default=None, ge=1)
    """Have that gate read only the group planted this many times."""

    label: str | None = None
    """A name for the run, shown in its report."""
    fresh: bool = False
    """Ask anew what the run folder has replies to, as after the model behind a name has changed."""
    out: File | None = None
    """The run folder. With none, nothing is written."""
    table_settings: Settings = Field(default_factory=dict)
    """By the name of a table, benchmark or corpus: reading and probe options that replace the audit's."""
    model_settings: Settings = Field(default_factory=dict)
    """By model name: base_url, api_key_env, mode, protocol, price, context_tokens, tokenizer, extra_body, and for a
    gateway headers, client_cert, client_key and auth."""

    probe_settings: Settings = Field(default_factory=dict)
    """By the name of a probe from outside: its own options."""

    @model_validator(mode="wrap")
    @classmethod
    def _explain_mistakes(cls, values: Any, validate: ValidatorFunctionWrapHandler) -> Self:
        try:
            audit: Self = validate(values)
        except ValidationError as error:
            raise UsageError(explain(error, cls.model_fields)) from None
        for kind, by_name in ((TableSettings, audit.table_settings), (ModelSettings, audit.model_settings)):
            for name, settings in by_name.items():
                try:
                    kind.model_validate(settings)
                except ValidationError as error:
                    raise UsageError(f"In the settings for {name}: {explain(error, kind.model_fields)}") from None
        return audit


def all_models(audit: Audit) -> list[OneModel]:
    """The baseline, if there is one, comes first."""
    return [*([] if audit.baseline is None else [audit.baseline]), *audit.models]


def settings_for_table(audit: Audit, name: str) -> tuple[ProbeOptions, ReadOptions]:
    values = {**dict(audit), **audit.table_settings.get(name, {})}
    return (
        ProbeOptions(**{field: values[field] for field in ProbeOptions.model_fields}),
        ReadOptions(**{field: values[field] for field in ReadOptions.model_fields}),
    )


def setting_for(audit: Audit, name: str, field: str) -> Any:
    """The subject's own, or else the audit's."""
    return audit.table_settings.get(name, {}).get(field, getattr(audit, field))


def recall_bound_for(audit: Audit, name: str) -> float | None:
    """None if the user has said how many queries to ask about this subject."""
    return None if "queries" in {*audit.model_fields_set, *audit.table_settings.get(name, {})} else audit.recall_bound


def settings_for_model(audit: Audit, name: str) -> ModelSettings:
    # A trainer's checkpoints have the settings of their folder.
    named = [each for each in all_models(audit) if isinstance(each, str)]
    name = (
        name if name in named else next((each for each in named if each.rstrip("/") == name.rpartition("/")[0]), name)
    )
    price = audit.price.get(name) if isinstance(audit.price, Mapping) else audit.price
    shared = {
        "base_url": audit.base_url,
        "mode": audit.mode,
        "context_tokens": audit.context_tokens,
        "price": price,
        "tokenizer": audit.tokenizer,
    }
    return ModelSettings.model_validate({**shared, **audit.model_settings.get(name, {})})
