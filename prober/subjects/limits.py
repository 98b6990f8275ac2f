"""The sizes past which a table is refused, and the error that refuses one."""

from prober.errors import UsageError

MAX_FILE_BYTES = 16 * 10**9
MAX_ROW_CHARACTERS = 2_000_000
MAX_COLUMNS = 50_000
# Real tables shrink by 3 to 50 times; a file built to fill memory or time, by 1,000.
MAX_GZIP_RATIO = 500
GZIP_RATIO_APPLIES_FROM_BYTES = 8 * 10**6
# A workbook, unlike the other formats, is held whole.
MAX_WORKBOOK_BYTES = 200 * 10**6
MAX_SHEET_CELLS = 20_000_000


class Unreadable(Exception):
    """The cause and the fix, from code that does not know which file it is reading."""

    def about(self, name: str) -> UsageError:
        """The error that the user sees."""
        return UsageError(f"Cannot read {name if name.isprintable() else repr(name)}: {self}")


def excerpt(text: str) -> str:
    """The start of a user's text, safe to show on one line of a terminal."""
    return repr(text if len(text) <= 50 else text[:49] + "…")
