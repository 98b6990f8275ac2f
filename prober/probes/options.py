"""The settings that shape probes' prompts."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from prober.errors import UsageError
from prober.settings import Client, Flag, Topic

MOST_QUERIES = 1_000_000
"""For one probe and subject, whose plan is in memory as a whole."""


def _named_patterns(patterns: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for pattern in patterns:
        name, _, regex = pattern.partition("=")
        if not regex or name in named:
            raise UsageError(f"--pattern is {pattern!r}. Write NAME=REGEX, with a different name for each pattern.")
        named[name] = regex
    return named


_PATTERN = Flag(Topic.PII, "NAME=REGEX", name="pattern", each=_named_patterns)
_NAMES_MODEL = Flag(
    Topic.PII, "NAME", name="names-model", help="The token-classification model for --names, which it implies."
)


class ProbeOptions(BaseModel):
    """Set for a whole audit, or for one table. None leaves the choice to each probe."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    queries: Annotated[int, Field(ge=1, le=MOST_QUERIES), Flag(Topic.VERDICTS, "N"), Client(le=10_000)] = 100
    """Queries per probe and table. Without it, a run stops once decided."""
    mask: Annotated[tuple[str, ...], Flag(Topic.VERDICTS, "COLUMN"), Client(max_length=100)] = ()
    """A column that counts in no hit, besides those that Prober masks itself."""
    target: Annotated[str | None, Flag(Topic.VERDICTS, "COLUMN"), Client()] = None
    """The column to complete or predict."""

    temperature: Annotated[float | None, Field(ge=0, le=2), Flag(Topic.PROMPTS, "T"), Client()] = None
    """Replaces each probe's own."""
    prefix_rows: Annotated[int, Field(ge=1), Flag(Topic.PROMPTS, "N"), Client(le=100)] = 10
    """Rows shown before the one to complete (10)."""
    examples: Annotated[int | None, Field(ge=0), Flag(Topic.PROMPTS, "N"), Client(le=50)] = None
    """Worked examples in each prompt."""
    header_length: Annotated[int, Field(ge=1), Flag(Topic.PROMPTS, "N"), Client(le=10_000)] = 500
    """Characters that the header probe asks for (500)."""
    system_prompt: Annotated[str | None, Flag(Topic.PROMPTS, "TEXT"), Client(max_length=4000)] = None
    """Replaces each probe's own."""
    given: Annotated[tuple[str, ...], Flag(Topic.PROMPTS, "COLUMN"), Client(max_length=100)] = ()
    """A column whose real cells the samples are conditioned on."""
    prefix_columns: Annotated[int | None, Field(ge=1), Flag(Topic.PROMPTS, "N"), Client(le=1000)] = None
    """Column names that feature-names shows."""

    samples: Annotated[int, Field(ge=0, le=MOST_QUERIES), Flag(Topic.PII, "N"), Client(le=100)] = 0
    """Sampled attempts at each canary, besides the greedy one (0)."""
    quiz: Annotated[bool, Flag(Topic.PII), Client()] = False
    """Quiz the model on each secret. This sends the secrets."""
    exposure: Annotated[bool | None, Flag(Topic.PII), Client()] = None
    """Use log-probabilities, not only text (for canaries, on for your own servers)."""
    references: Annotated[int, Field(ge=1, le=10_000), Flag(Topic.PII, "N"), Client(le=200)] = 100
    """Fresh secrets to rank each among (100)."""
    region: Annotated[str | tuple[str, ...] | None, Flag(Topic.PII, "CODE|none", each=tuple)] = "US"
    """A country whose phone numbers need no country code (US)."""
    patterns: Annotated[Mapping[str, str], _PATTERN] = {}
    """A kind of PII of your own."""
    names: Annotated[bool | str, Flag(Topic.PII, name="names"), _NAMES_MODEL] = False
    """Find people's names in prose too, with a pretrained model.

    True for the usual token-classification model, or the name of another."""
    show_pii: Annotated[bool, Flag(Topic.PII), Client()] = False
    """Leave PII and a corpus's text unmasked in the results."""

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
