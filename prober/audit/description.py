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
from prober.settings import Client, Flag, Topic, explain
from prober.subjects.reader import ReadOptions
from prober_providers.backend import Framing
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
    Tables = OneModel = Any
    Probes = Models = tuple[Any, ...]
    Settings = dict[str, dict[str, Any]]

MOST_DOLLARS = 10**9
Dollars = Annotated[float | Decimal, Field(ge=0, le=MOST_DOLLARS)]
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


_SEVERAL = BeforeValidator(as_sequence)


def as_sources(value: Any) -> Any:
    """A list becomes a tuple of sources, and a single source is not wrapped in one."""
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
    """Dollars per million tokens: input and output, then optionally cache read and cache write.

    One number alone is per request.
    """
    if value is None:
        return None
    parts = value.split(",") if isinstance(value, str) else as_sequence(value)
    dollars = tuple(_number(str(part).strip().removeprefix("$")) for part in parts)
    if not 1 <= len(dollars) <= 4 or not all(0 <= price <= _DEAREST for price in dollars):
        raise ValueError("write IN,OUT in dollars per million tokens, such as 0.15,0.60")
    return dollars


def as_prices(value: Any) -> Any:
    """One model's price, or prices by model."""
    if isinstance(value, Mapping):
        return {name: as_price(price) for name, price in value.items()}
    return as_price(value)


def prices_by_model(texts: Sequence[str]) -> str | dict[str, str]:
    """What --price was given: one price, or MODEL=PRICE for each model."""
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    by_model = {model: price for model, _, price in (text.rpartition("=") for text in texts)}
    if "" in by_model or len(by_model) < len(texts):
        raise UsageError("With several models, write --price MODEL=IN,OUT once for each.")
    return by_model


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


class TableSettings(ProbeOptions, ReadOptions):
    """What one table, benchmark or corpus may set for itself."""

    question_field: Annotated[str | None, Flag(Topic.READING, "NAME"), Client()] = None
    """The field that holds a benchmark's questions; outer.inner if nested."""
    held_out: Annotated[Source | None, Flag(Topic.SUBJECTS, "FILE", once=True)] = None
    """Like the corpus or benchmark, but never trained on.

    A random part of it serves best."""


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
    url: str | None = None
    body: dict[str, Any] | None = None
    reply: str | None = None
    stream: Framing | None = None


class Audit(TableSettings):
    """Subjects x models x probes. Each field is the command-line flag of the same name."""

    tables: Annotated[Tables, _SEVERAL] = ()
    """Files, folders, URLs and DataFrames, or a mapping that names them."""
    benchmarks: Annotated[Sequence[Source], _SEVERAL, Flag(Topic.SUBJECTS, "FILE", name="benchmark")] = ()
    """A benchmark, or a folder of them."""
    corpus: Annotated[
        Source | Sequence[Source] | None, PlainValidator(as_sources), Flag(Topic.SUBJECTS, "SOURCE", each=tuple)
    ] = None
    """Private text, for the text probes.

    A file, a folder or a URL, or several, each a subject of its own."""
    canaries: Annotated[File | None, Flag(Topic.SUBJECTS, "FILE", once=True)] = None
    """A manifest from `prober plant`."""
    text_field: Annotated[str | None, Flag(Topic.READING, "NAME"), Client()] = None
    """The field that holds a corpus's text; outer.inner if nested."""

    models: Annotated[
        Models, _SEVERAL, Flag(Topic.MODELS, "PROVIDER/NAME", name="model"), Client(min_length=1, max_length=32)
    ] = ()
    """A model to audit. Checkpoints go in order.

    Names such as "openai/gpt-6-luna", or your own `Model` objects."""
    baseline: Annotated[OneModel | None, Flag(Topic.MODELS, "PROVIDER/NAME"), Client()] = None
    """The model before fine-tuning.

    The others' findings then give their excess over it."""
    base_url: Annotated[str | None, Flag(Topic.MODELS, "URL")] = None
    """The server, in place of the provider's own."""
    mode: Annotated[Mode | None, Flag(Topic.MODELS, "chat|base")] = None
    """How the models are prompted (chat)."""
    context_tokens: Annotated[int | None, Field(gt=0), Flag(Topic.MODELS, "N")] = None
    """Shrink prompts to fit this context window."""
    tokenizer: Annotated[
        str | None, BeforeValidator(lambda value: value and os.fspath(value)), Flag(Topic.MODELS, "NAME|FOLDER")
    ] = None
    """For an hf/ folder that has none."""
    reasoning_tokens: Annotated[int, Field(ge=0), Flag(Topic.MODELS, "N")] = 8192
    """The most tokens for reasoning per query (8192)."""

    budget: Annotated[Dollars | None, Flag(Topic.COST, "USD"), Client(ge=0, le=MOST_DOLLARS)] = None
    """The most that the run folder may ever spend."""
    price: Annotated[
        Price | Mapping[str, Price] | None,
        PlainValidator(as_prices),
        Flag(Topic.COST, "[MODEL=]IN,OUT", each=prices_by_model),
    ] = None
    """Dollars per million tokens.

    Input and output; or for http/ one number, dollars per request. With several models, a mapping by name."""
    deadline: Annotated[float | str | timedelta | None, PlainValidator(as_seconds), Flag(Topic.COST, "TIME")] = None
    """Stop sending after this long, such as 8h."""
    batch: Annotated[bool, Flag(Topic.COST)] = False
    """Use half-price batch APIs."""
    limits: Annotated[File | None, Flag(Topic.COST, "FILE")] = None
    """Rate limits (./ratelimits.toml)."""
    concurrency: Annotated[int | None, Field(gt=0), Flag(Topic.COST, "N")] = None
    """Requests in flight per provider."""
    timeout: Annotated[float, Field(gt=0), Flag(Topic.COST, "SECONDS")] = 120
    """The total time for one attempt (120)."""
    retries: Annotated[int, Field(ge=0), Flag(Topic.COST, "N")] = 5
    """Further attempts after a failure (5)."""
    cluster: Annotated[str | None, Field(min_length=1), Flag(Topic.COST, "ADDRESS|local")] = None
    """Run on Dask, or on this machine's cores."""

    probes: Annotated[Probes, _SEVERAL, Flag(Topic.VERDICTS, "NAME", name="probe"), Client(max_length=32)] = ()
    """A probe to run, or `all`.

    One of your own is "FILE.py:CLASS", or a `Probe` object."""
    recall_bound: Annotated[float, Field(ge=0.001, le=0.5), Flag(Topic.VERDICTS, "R"), Client()] = 0.05
    """How tight a clean verdict must be to stop (0.05).

    With `queries` set, no probe stops early."""
    alpha: Annotated[float, Field(gt=0, lt=1), Flag(Topic.VERDICTS, "A"), Client(ge=1e-12)] = 0.05
    """The accepted chance of a wrong accusation (0.05)."""
    seed: Annotated[int, Field(ge=0, lt=2**63), Flag(Topic.VERDICTS, "N"), Client(lt=2**53)] = 0
    """Decides which rows are asked about (0)."""

    fail_on_evidence: Annotated[bool, Flag(Topic.GATES), Client()] = False
    """Trip a gate (exit 1) if evidence holds across the sweep."""
    max_extraction_rate: Annotated[float | None, Field(ge=0, le=1), Flag(Topic.GATES, "R"), Client()] = None
    """Trip a gate (exit 1) if a greater share leaks.

    The share is of a group of canaries, or of a corpus's passages or PII."""
    at_copies: Annotated[int | None, Field(ge=1), Flag(Topic.GATES, "N"), Client(le=10**9)] = None
    """Have that gate read only the group planted this often."""

    fresh: Annotated[bool, Flag(Topic.OUTPUT)] = False
    """Ask anew what the run folder has replies to."""
    label: Annotated[str | None, Flag(Topic.OUTPUT, "TEXT"), Client()] = None
    """A name for the run, shown in its report."""
    out: Annotated[File | None, Flag(Topic.OUTPUT, "DIR")] = None
    """The run folder (prober-run).

    The library has no default, and with none writes nothing."""

    table_settings: Settings = Field(default_factory=dict)
    """By the name of a table, benchmark or corpus: reading and probe options that replace the audit's."""
    model_settings: Settings = Field(default_factory=dict)
    """By model name: base_url, api_key_env, mode, protocol, price, context_tokens, tokenizer, extra_body, and for a
    gateway headers, client_cert, client_key and auth. url, body, reply and stream describe an http/ endpoint."""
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
