"""The sizes past which a table is refused, and the error that refuses one."""

from collections.abc import Collection
from itertools import islice

from prober_providers.local.text_file import Unreadable as Unreadable

MAX_FILE_BYTES = 16 * 10**9
MAX_ROW_CHARACTERS = 2_000_000
MAX_COLUMNS = 50_000
# Real tables shrink by 3 to 50 times; a file built to fill memory or time, by 1,000.
MAX_RATIO = 500
RATIO_APPLIES_FROM_BYTES = 8 * 10**6
# A workbook, unlike the other formats, is held whole.
MAX_WORKBOOK_BYTES = 200 * 10**6
MAX_SHEET_CELLS = 20_000_000


def check_unpacked_size(size: int, packed_size: int) -> None:
    """Refuse compressed data of which `packed_size` bytes have given `size`."""
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"it unpacks to over the limit of {MAX_FILE_BYTES:,} bytes. Split it.")
    if size > max(RATIO_APPLIES_FROM_BYTES, MAX_RATIO * packed_size):
        raise Unreadable(f"it unpacks to over {MAX_RATIO} times its size. If it is real data, unpack it first.")


def listed(names: Collection[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(excerpt, islice(names, most))) + more or "none"


def excerpt(text: str) -> str:
    """The start of a user's text, safe to show on one line of a terminal."""
    return repr(text if len(text) <= 50 else text[:49] + "…")
