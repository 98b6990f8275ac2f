"""Where the service keeps each audit's files. It blocks."""

import shutil
from collections.abc import Set
from contextlib import closing
from pathlib import Path

from prober.store.database import FILE_NAME, Database
from prober.store.records import Tally


class Folders:
    def __init__(self, data: Path) -> None:
        self._root = data.resolve() / "audits"

    def uploads(self, audit_id: str) -> Path:
        return self._root / audit_id / "uploads"

    def run(self, audit_id: str) -> Path:
        return self._root / audit_id / "run"

    def prepare(self, recorded: Set[str]) -> None:
        """Clear away the uploads of submits and estimates that a kill cut short."""
        self._root.mkdir(mode=0o700, exist_ok=True)
        for uploads in list(self._root.glob("*/uploads")):
            if (name := uploads.parent.name) not in recorded and not self.run(name).exists():
                self.discard(name)

    def discard(self, audit_id: str) -> None:
        shutil.rmtree(self._root / audit_id, ignore_errors=True)

    def spend(self, audit_id: str, *, recover: bool = False) -> Tally | None:
        """What its store has spent or reserved, if it has one. One that was killed may need writing to `recover`."""
        if not (self.run(audit_id) / FILE_NAME).exists():
            return None
        total = Tally()
        with closing(Database(self.run(audit_id), read_only=not recover)) as database:
            for tally in database.tallies().values():
                total.add(tally)
        return total
