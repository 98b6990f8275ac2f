"""A small file beside the store that says how far it had come, so that a lost or an older one resets no cap.

The store counts its commits that hold money or replies, and the witness copies that count after each. So the witness
is never ahead of a whole store, and nothing is sent that it does not know of.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from prober.errors import StoreError

FILE_NAME = "run.witness"
AFRESH = "To start afresh on purpose, with the cap reset and every reply bought again, give another --out."


class Stamp(NamedTuple):
    store: str
    """A random name, which tells one folder's store from another's."""
    commits: int = 0
    in_use: bool = True
    """If so, the latest commits may be in the write-ahead log alone."""

    def __bytes__(self) -> bytes:
        """Always of one length, so that it can be overwritten in place, even on a full disk."""
        return f"{self.store} {self.commits:015} {self.in_use:d}\n".encode()

    @classmethod
    def read(cls, text: bytes | None) -> Self | None:
        with suppress(ValueError):
            store, commits, in_use = (text or b"").decode().split()
            return cls(store, int(commits), in_use == "1")
        return None


class Witness:
    """Make it before opening the store at `path`, which a run may be adding to."""

    def __init__(self, path: Path) -> None:
        self._store, self._file = path, path.with_name(FILE_NAME)
        self._text = self._file.read_bytes() if self._file.exists() else None
        self._seen = Stamp.read(self._text)
        self._has_log = _has_bytes(path.with_name(f"{path.name}-wal"))

    def store_is_lost(self) -> bool:
        if _has_bytes(self._store):
            return False
        # Folders from before format 3 have no witness, but a run leaves its results there, or if killed its log.
        return (
            bool(self._seen and self._seen.commits) or self._has_log or self._store.with_name("results.json").exists()
        )

    def check_whole(self, stamp: Stamp | None) -> None:
        if seen := self._seen:
            behind = seen.commits and not (stamp and stamp.store == seen.store and stamp.commits >= seen.commits)
        else:
            behind = self._text is None and stamp is not None and stamp.in_use and not self._has_log
        if behind:
            raise StoreError(
                f"{self._store} lacks replies and spend that this folder had: it is an older copy, or was copied "
                f"without {self._store.name}-wal. Copy the whole folder again. {AFRESH} To go on from this copy, "
                f"with the lost spend left out of --budget, make {self._file} an empty file."
            )

    def note(self, stamp: Stamp) -> None:
        # A witness that falls behind refuses nothing, so failing to write it is no reason to stop.
        with suppress(OSError), os.fdopen(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(bytes(stamp))


def _has_bytes(path: Path) -> bool:
    try:
        return path.stat().st_size > 0
    except (FileNotFoundError, NotADirectoryError):
        return False
