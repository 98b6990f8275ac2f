"""The settings that shape probes' prompts."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, field_validator

MOST_QUERIES = 1_000_000
"""For one probe and subject, whose plan is in memory as a whole."""


class ProbeOptions(BaseModel):
    """Set for a whole audit, or for one table. None leaves the choice to each probe."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    queries: int = Field(default=100, ge=1, le=MOST_QUERIES)
    """Queries per probe and table; fewer where the table is short."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    prefix_rows: int = Field(default=10, ge=1)
    """Consecutive rows shown before the one to complete."""
    examples: int | None = Field(default=None, ge=0)
    """Worked examples in each prompt."""
    header_length: int = Field(default=500, ge=1)
    """Characters that the header probe asks for."""
    system_prompt: str | None = None
    target: str | None = None
    """The column that feature-completion and prediction ask for."""
    given: tuple[str, ...] = ()
    """Columns whose cells, from real rows, the sample probe is conditioned on."""
    prefix_columns: int | None = Field(default=None, ge=1)
    """Column names that feature-names shows."""
    mask: tuple[str, ...] = ()
    """Columns that count in no hit, besides those that Prober masks itself."""
    samples: int = Field(default=0, ge=0, le=MOST_QUERIES)
    """Sampled attempts at each canary, besides the greedy one."""
    quiz: bool = False
    """Ask the model to pick each secret among fresh ones. This shows the secrets to the provider."""
    exposure: bool | None = None
    """Rank each secret by its log-probability. None does so only for a model that runs on your own machines."""
    references: int = Field(default=100, ge=1, le=10_000)
    """The fresh secrets among which each is ranked."""
    show_pii: bool = False
    """Leave the PII that a probe finds unmasked in the results."""
    region: str | tuple[str, ...] | None = "US"
    """The country or countries whose phone numbers need no country code. None, or "none", for no country."""
    patterns: Mapping[str, str] = Field(default_factory=dict)
    """Kinds of PII of your own, each a name and a regex."""
    names: bool | str = False
    """Find people's names in prose too: True for the usual token-classification model, or the name of another."""

    @field_validator("region")
    @classmethod
    def _check_region(cls, region: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        from prober.pii.numbers import region_codes

        first, *others = codes = ["US"] if region == "US" else region_codes(region)
        return tuple(filter(None, codes)) if others else first

    @field_validator("patterns")
    @classmethod
    def _check_patterns(cls, patterns: Mapping[str, str]) -> Mapping[str, str]:
        from prober.pii.custom import compile_pattern

        for name, regex in patterns.items():
            compile_pattern(name, regex)
        return patterns

    def columns_named(self) -> set[str]:
        return {*self.mask, *self.given, *([self.target] if self.target else ())}
