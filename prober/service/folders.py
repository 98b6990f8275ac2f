"""Where the service keeps each audit's files. It blocks."""

import shutil
from collections import Counter
from collections.abc import Callable, Set
from contextlib import closing, suppress
from pathlib import Path

import orjson

from prober.service.ledger import Summary
from prober.store.database import FILE_NAME, Database
from prober.store.schema import Tally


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

    def erase(self, audit_id: str) -> None:
        """Unlike `discard`, it raises if any file is left."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / audit_id)

    def summary(self, audit_id: str, conceal: Callable[[str], str]) -> Summary:
        """Of the `results.json` that its last run wrote, if it wrote one."""
        try:
            result = orjson.loads(conceal((self.run(audit_id) / "results.json").read_text("utf-8")))
        except (OSError, ValueError):
            return Summary()
        return Summary(verdicts=Counter(each["verdict"] for each in result["verdicts"]), gates=result["gates"])

    def spend(self, audit_id: str, *, recover: bool = False) -> Tally | None:
        """What its store has spent or reserved, if it has one. One that was killed may need writing to `recover`."""
        if not (self.run(audit_id) / FILE_NAME).exists():
            return None
        total = Tally()
        with closing(Database(self.run(audit_id), read_only=not recover)) as database:
            for tally in database.tallies().values():
                total.add(tally)
        return total
