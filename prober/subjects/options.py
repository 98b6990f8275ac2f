"""The settings that settle how a table is read."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class ReadOptions(BaseModel):
    """How to read a table. What is left as None is worked out from the file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    skip_rows: int | None = Field(default=None, ge=0, le=1_000_000)
    """Lines above the table. When given, no line is taken for a title, units or a total."""
    sheet: str | None = None

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        separator = _SEPARATOR_NAMES.get(separator, separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError("give one character other than a quote or a line end, or 'tab' or 'space'")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        if encoding is not None:
            try:
                "a".encode(encoding)
            except (LookupError, ValueError):
                raise ValueError(f"unknown encoding {encoding!r}; try utf-8, cp1252 or utf-16") from None
        return encoding
