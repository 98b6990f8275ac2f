"""What the service keeps on disk: its record of the audits, and each one's folder. All of it blocks."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Set
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import filelock
import orjson
from pydantic import BaseModel

from prober.errors import StoreError
from prober.results import Gate, VerdictName
from prober.service.schemas import Choices, Status
from prober.service.uploads import Uploads
from prober.store.database import FILE_NAME, Database
from prober.store.schema import Tally, migrate

# A released step never changes: add one, with a fixture of the format that it leaves behind.
MIGRATIONS = (
    """
    CREATE TABLE audits (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        idempotency_key TEXT UNIQUE,
        digest TEXT NOT NULL,
        created_at REAL NOT NULL,
        choices TEXT NOT NULL,
        uploads TEXT NOT NULL,
        status TEXT NOT NULL,
        reason TEXT,
        nanos INTEGER NOT NULL
    );
    CREATE INDEX audits_by_status ON audits (status);
    """,
    """
    ALTER TABLE audits ADD COLUMN ended_at REAL;
    ALTER TABLE audits ADD COLUMN summary TEXT;
    CREATE TABLE deleted (id TEXT PRIMARY KEY, number INTEGER NOT NULL, nanos INTEGER NOT NULL);
    """,
)
_COLUMNS = (
    *("id", "idempotency_key", "digest", "created_at", "choices", "uploads", "status", "reason", "nanos"),
    *("ended_at", "summary"),
)


class Summary(BaseModel):
    """What a list of audits shows of one's results."""

    verdicts: dict[VerdictName, int] = {}
    gates: list[Gate] = []


@dataclass(frozen=True, kw_only=True)
class Record:
    id: str
    idempotency_key: str | None
    digest: str
    """Of the submission, as it was first sent."""
    created_at: float
    choices: Choices
    uploads: Uploads
    status: Status = "queued"
    """Stays "queued" while the audit runs, so that whatever is killed is taken up again."""
    reason: str | None = None
    nanos: int = 0
    ended_at: float | None = None
    summary: Summary | None = None


class Ledger:
    """It is called from one thread of its own."""

    def __init__(self, folder: Path) -> None:
        path = folder / "service.sqlite"
        with ExitStack() as resources:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                resources.enter_context(filelock.FileLock(folder / ".service.lock", timeout=0, mode=0o600))
                path.touch(mode=0o600)
                self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
                resources.callback(self._connection.close)
                migrate(self._connection, str(path), MIGRATIONS)
                self._connection.execute("PRAGMA journal_mode = WAL")
                self._connection.execute("PRAGMA synchronous = FULL")
                self._connection.execute("PRAGMA secure_delete = ON")
            except filelock.Timeout:
                raise StoreError(f"Another service is using {folder}. Stop it, or choose another --data.") from None
            except (OSError, sqlite3.Error) as error:
                cause = getattr(error, "strerror", None) or error
                raise StoreError(
                    f"Cannot open {path}: {cause}. It holds the spend, so mend that, and keep --data."
                ) from error
            except StoreError as error:
                raise StoreError(str(error).replace("--out", "--data")) from None
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def add(self, record: Record) -> Record:
        """Keep `record` and return it, or return the earlier one that has its idempotency key."""
        if earlier := self.with_key(record.idempotency_key):
            return earlier
        row = asdict(record) | {
            "choices": record.choices.model_dump_json(exclude_none=True),
            "uploads": record.uploads.model_dump_json(),
        }
        slots = ", ".join(f":{name}" for name in _COLUMNS)
        self._connection.execute(f"INSERT INTO audits ({', '.join(_COLUMNS)}) VALUES ({slots})", row)
        return record

    def cancel(self, audit_id: str) -> None:
        update = "UPDATE audits SET status = 'cancelled' WHERE id = ? AND status = 'queued'"
        self._connection.execute(update, (audit_id,))

    def requeue(self, audit_id: str, choices: Choices) -> None:
        update = "UPDATE audits SET status = 'queued', reason = NULL, summary = NULL, choices = ? WHERE id = ?"
        self._connection.execute(update, (choices.model_dump_json(exclude_none=True), audit_id))

    def end(self, audit_id: str, status: Status, reason: str | None, at: float, summary: Summary) -> None:
        update = "UPDATE audits SET status = ?, reason = ?, ended_at = ?, summary = ? WHERE id = ?"
        self._connection.execute(update, (status, reason, at, summary.model_dump_json(), audit_id))

    def delete(self, audit_id: str) -> None:
        """Only its spend is remembered, since that still counts against the overall cap."""
        with self._connection as connection:
            connection.execute("BEGIN")
            connection.execute("INSERT INTO deleted SELECT id, number, nanos FROM audits WHERE id = ?", (audit_id,))
            connection.execute("DELETE FROM audits WHERE id = ?", (audit_id,))
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def deleted(self) -> dict[str, int]:
        """What each has spent."""
        return dict(self._connection.execute("SELECT id, nanos FROM deleted"))

    def ended_before(self, time: float) -> list[Record]:
        return self._select("WHERE status != 'queued' AND ended_at < ?", time)

    def gate_counts(self) -> list[tuple[str, str, int]]:
        """By name and status."""
        return self._connection.execute(
            "SELECT json_extract(value, '$.name'), json_extract(value, '$.status'), count(*) "
            "FROM audits, json_each(summary, '$.gates') WHERE audits.status != 'queued' GROUP BY 1, 2"
        ).fetchall()

    def note_spend(self, audit_id: str, nanos: int) -> None:
        self._connection.execute("UPDATE audits SET nanos = ? WHERE id = ?", (nanos, audit_id))

    def get(self, audit_id: str) -> Record | None:
        return next(iter(self._select("WHERE id = ?", audit_id)), None)

    def with_key(self, key: str | None) -> Record | None:
        return next(iter(self._select("WHERE idempotency_key = ?", key)), None)

    def oldest_first(self) -> list[Record]:
        return self._select("ORDER BY number")

    def newest_first(self, after: str | None, limit: int) -> list[Record]:
        numbers = "SELECT id, number FROM audits UNION ALL SELECT id, number FROM deleted"
        older = f"WHERE ? IS NULL OR number < (SELECT number FROM ({numbers}) WHERE id = ?)"
        return self._select(f"{older} ORDER BY number DESC LIMIT ?", after, after, limit)

    def counts(self) -> dict[str, int]:
        return dict(self._connection.execute("SELECT status, count(*) FROM audits GROUP BY status"))

    def _select(self, clause: str, *values: object) -> list[Record]:
        records = []
        for cells in self._connection.execute(f"SELECT {', '.join(_COLUMNS)} FROM audits {clause}", values):
            row = dict(zip(_COLUMNS, cells, strict=True))
            row["choices"] = Choices.model_validate_json(row["choices"])
            row["uploads"] = Uploads.model_validate_json(row["uploads"])
            row["summary"] = row["summary"] and Summary.model_validate_json(row["summary"])
            records.append(Record(**row))
        return records


class Folders:
    """Where each audit's files are."""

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
