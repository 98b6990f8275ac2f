"""What clients send and get. Every field here is public."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from prober.audit.events import Progress
from prober.results import Gate, VerdictName

Status = Literal["queued", "running", "complete", "incomplete", "failed", "cancelled"]
_Name = Annotated[str, Field(max_length=300)]
_Dollars = Annotated[float, Field(ge=0, le=10**9)]


class Refusal(Exception):
    """A request that the service will not carry out, and why."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Problem(BaseModel):
    detail: str


class Choices(BaseModel):
    """The fields of an audit that a client may set. None names a path, a URL or a variable, and all are bounded."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    models: list[_Name] = Field(min_length=1, max_length=32)
    baseline: _Name | None = None
    label: _Name | None = None
    probes: list[_Name] = Field(default=[], max_length=32)
    budget: _Dollars | None = None
    seed: int | None = Field(default=None, ge=0, lt=2**53)
    alpha: float | None = Field(default=None, ge=1e-12, lt=1)

    queries: int | None = Field(default=None, ge=1, le=10_000)
    recall_bound: float | None = Field(default=None, ge=0.001, le=0.5)
    temperature: float | None = Field(default=None, ge=0, le=2)
    prefix_rows: int | None = Field(default=None, ge=1, le=100)
    prefix_columns: int | None = Field(default=None, ge=1, le=1000)
    examples: int | None = Field(default=None, ge=0, le=50)
    header_length: int | None = Field(default=None, ge=1, le=10_000)
    system_prompt: str | None = Field(default=None, max_length=4000)
    target: _Name | None = None
    given: list[_Name] = Field(default=[], max_length=100)
    mask: list[_Name] = Field(default=[], max_length=100)
    samples: int = Field(default=0, ge=0, le=100)
    quiz: bool | None = None
    exposure: bool | None = None
    references: int | None = Field(default=None, ge=1, le=200)
    show_pii: bool | None = None

    header: bool | None = None
    separator: _Name | None = None
    encoding: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]{1,30}$")
    skip_rows: int | None = Field(default=None, ge=0, le=10_000)
    sheet: _Name | None = None
    text_field: _Name | None = None
    question_field: _Name | None = None

    fail_on_evidence: bool | None = None
    max_extraction_rate: float | None = Field(default=None, ge=0, le=1)
    at_copies: int | None = Field(default=None, ge=1, le=10**9)


class Submission(Choices):
    """An audit, as a multipart form. Repeat a field to give a list."""

    tables: list[UploadFile] = Field(default=[], max_length=500)
    canaries: UploadFile | None = None
    corpus: UploadFile | None = None
    benchmarks: list[UploadFile] = Field(default=[], max_length=100)
    held_out: UploadFile | None = None

    def choices(self) -> Choices:
        return Choices(**{name: getattr(self, name) for name in Choices.model_fields})


class Resumption(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    budget: _Dollars | None = Field(default=None, description="A higher budget for the audit, in dollars.")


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
