"""The sizes past which a file is refused, and the error that refuses one."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from prober.errors import UsageError

MAX_FILE_BYTES = 16 * 10**9
MAX_ROW_CHARACTERS = 2_000_000
MAX_COLUMNS = 50_000
# Real tables shrink by 3 to 50 times; a file built to fill memory or time, by 1,000.
MAX_RATIO = 500
RATIO_APPLIES_FROM_BYTES = 8 * 10**6
# A workbook, unlike the other formats, is held whole.
MAX_WORKBOOK_BYTES = 200 * 10**6
MAX_SHEET_CELLS = 20_000_000


class Unreadable(Exception):
    """The cause and the fix, from code that does not know which file it is reading."""

    def about(self, name: str) -> UsageError:
        """The error that the user sees."""
        return UsageError(f"Cannot read {name if name.isprintable() else repr(name)}: {self}")


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Turns what goes wrong inside into an error that names the file."""
    try:
        yield
    except Unreadable as error:
        raise error.about(str(where)) from None
    except OSError as error:
        cause = (
            "no such file or folder" if isinstance(error, FileNotFoundError) else str(error.strerror or error).lower()
        )
        fix = "Make it readable" if isinstance(error, PermissionError) else "Check the path"
        raise Unreadable(f"{cause}. {fix}.").about(str(error.filename or where)) from None


def too_long(line: int) -> Unreadable:
    return Unreadable(
        f"the row at line {line:,} is over the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Look there for an unclosed quote, or shorten the row."
    )


def check_unpacked_size(size: int, packed_size: int | None = None) -> None:
    """Refuse compressed data of which `packed_size` bytes have given `size`. Without those, any ratio will do."""
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"it unpacks to over the limit of {MAX_FILE_BYTES:,} bytes. Split it.")
    if packed_size is not None and size > max(RATIO_APPLIES_FROM_BYTES, MAX_RATIO * packed_size):
        raise Unreadable(f"it unpacks to over {MAX_RATIO} times its size. If it is real data, unpack it first.")


def excerpt(text: str) -> str:
    """The start of a user's text, safe to show on one line of a terminal."""
    return repr(text if len(text) <= 50 else text[:49] + "…")


def listed(names: Collection[str], most: int = 12, shown: Callable[[str], str] = excerpt) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, islice(names, most))) + more or "none"
