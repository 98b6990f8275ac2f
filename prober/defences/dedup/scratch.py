"""Room on disk for what grows with the corpus."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from prober.errors import UsageError


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """SQLite keeps a nameless database private and unlinks it at once, so even a kill leaves nothing."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript("PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA cache_size = -4000")
            yield database
    except sqlite3.OperationalError as error:
        raise UsageError(f"Cannot keep a temporary index: {error}. Set TMPDIR to a folder with more room.") from None


def digest(*parts: object) -> bytes:
    """A key for text, numbers and bytes, and for lists of them."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
