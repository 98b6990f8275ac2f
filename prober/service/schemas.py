"""What clients send and get. Every field here is public."""

import logging
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from prober.audit.description import MOST_DOLLARS, Audit
from prober.audit.events import Progress
from prober.errors import UsageError
from prober.probes.registry import find_class, installed
from prober.results import Gate, VerdictName
from prober.settings import Client, help_of, shape_of

Status = Literal["queued", "running", "complete", "incomplete", "failed", "cancelled"]
_LONGEST_NAME = 300
_LONGEST_TEXT = 4000
_MOST_ITEMS = 100
_BOUNDS = ("ge", "gt", "le", "lt")
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
_log = logging.getLogger(__name__)


class Refusal(Exception):
    """A request that the service will not carry out, and why."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Problem(BaseModel):
    detail: str


def _form_field(field: FieldInfo, bounds: Mapping[str, Any], longest: int) -> Any:
    """The option as a client sends it: of a plain type, bounded, and unset by default."""
    kind: Any
    kind, repeats = shape_of(field.annotation)
    kind = Annotated[str, Field(max_length=longest)] if kind in (str, object) else kind
    if repeats:
        default: Any = ... if bounds.get("min_length") else []
        return list[kind], Field(default, description=help_of(field), **{"max_length": _MOST_ITEMS, **bounds})
    own = {name: getattr(each, name) for each in field.metadata for name in _BOUNDS if hasattr(each, name)}
    return Annotated[kind, Field(**{**own, **bounds})] | None, Field(None, description=help_of(field))


if TYPE_CHECKING:

    class _Options(BaseModel):
        models: list[str]
        baseline: str | None
        probes: list[str]
        label: str | None
        budget: float | None
        show_pii: bool | None

else:
    # None of these names a path, a URL or a variable.
    _Options = create_model(
        "Options",
        __config__=_STRICT,
        **{
            name: _form_field(field, each.bounds, _LONGEST_NAME)
            for name, field in Audit.model_fields.items()
            for each in field.metadata
            if isinstance(each, Client)
        },
    )


class Choices(_Options):
    """The fields of an audit that a client has set."""

    probe_settings: dict[str, dict[str, Any]] = Field(default_factory=dict)


class Submission(_Options):
    """An audit, as a multipart form. Repeat a field to give a list."""

    tables: list[UploadFile] = Field(default=[], max_length=500)
    canaries: UploadFile | None = None
    corpus: UploadFile | None = None
    benchmarks: list[UploadFile] = Field(default=[], max_length=100)
    held_out: UploadFile | None = None

    def choices(self) -> Choices:
        settings: dict[str, dict[str, Any]] = {}
        for name, value in self:
            probe, _, option = name.rpartition(".")
            if probe and value not in (None, []):
                settings.setdefault(probe, {})[option] = value
        return Choices(**{name: getattr(self, name) for name in _Options.model_fields}, probe_settings=settings)


def submission_form() -> type[Submission]:
    """With a field PROBE.OPTION for each option of an installed probe, if it is plain. Others may name a file."""
    fields = {}
    for name in installed():
        try:
            options = find_class(name).Options
        except UsageError as error:
            _log.warning("%s", error)
            continue
        for key, field in options.model_fields.items() if options else ():
            if shape_of(field.annotation).kind in (bool, int, float, str):
                fields[f"{name}.{field.alias or key}"] = _form_field(field, {}, _LONGEST_TEXT)
    return create_model("Submission", __base__=Submission, __doc__=Submission.__doc__, **fields)


class Resumption(BaseModel):
    model_config = _STRICT

    budget: float | None = Field(None, ge=0, le=MOST_DOLLARS, description="A higher budget for the audit, in dollars.")


class AuditState(BaseModel):
    id: str
    status: Status
    reason: str | None = Field(description="Why it failed, or is incomplete.")
    created_at: datetime
    files: list[str]
    models: list[str]
    budget: float | None
    usd: float
    progress: Progress | None = Field(description="Only while it runs.")
    label: str | None
    verdicts: dict[VerdictName, int] = Field(description="How many of each. Empty until it has ended.")
    gates: list[Gate] = Field(description="Empty until it has ended. A `complete` audit may have tripped one.")


class AuditPage(BaseModel):
    audits: list[AuditState]
    next: str | None = Field(description="Pass this as `after` for the next page.")


class FindingEvent(BaseModel):
    """A finding without its reason and details, which may quote replies."""

    subject: str
    model: str
    probe: str
    verdict: VerdictName
    p_value: float | None
    rate: float | None


class NoticeEvent(BaseModel):
    message: str
    model: str | None


class ModelList(BaseModel):
    models: list[str]


class Health(BaseModel):
    status: Literal["ok"]
