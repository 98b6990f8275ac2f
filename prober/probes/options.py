"""The settings that shape probes' prompts."""

from pydantic import BaseModel, ConfigDict, Field


class ProbeOptions(BaseModel):
    """Set for a whole audit, or for one table. None leaves the choice to each probe."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    queries: int = Field(default=100, ge=1)
    """Queries per probe and table; fewer where the table is short."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    prefix_rows: int = Field(default=10, ge=1)
    """Consecutive rows shown before the one to complete."""
    examples: int | None = Field(default=None, ge=0)
    """Worked examples in each prompt."""
    header_length: int = Field(default=500, ge=1)
    """Characters that the header probe asks for."""
    system_prompt: str | None = None
    mask: tuple[str, ...] = ()
    """Columns that count in no hit, besides those that Prober masks itself."""
