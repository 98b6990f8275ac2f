"""The SQL behind a run folder. It blocks, so `Store` calls it from a thread."""

import errno
import json
import sqlite3
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import filelock

from prober.errors import StoreError
from prober.store.schema import MIGRATIONS, TALLY_COLUMNS, Answer, Tally, format_version, migrate
from prober.store.witness import AFRESH, Stamp, Witness
from prober_providers.exchange import Reply, Token, Usage

FILE_NAME = "run.sqlite"
_STAMP = "stamp"
_LOCK_SECONDS = 0.2
"""`is_claimed` holds the lock for an instant."""
_SPARE_BYTES = 8 << 20
_T = TypeVar("_T")
_ANSWER_COLUMNS = (
    "request, finish, text, served_as, input_tokens, output_tokens, output_cap, temperature_ignored, log_probs, "
    "reasoning, stored_at"
)
_ADD_TALLY = f"UPDATE models SET {', '.join(f'{name} = {name} + ?' for name in TALLY_COLUMNS)} WHERE id = ?"
# One statement for many rows: sqlite3 gives up the GIL per statement, and a busy loop is slow to return it.
_ROWS_PER_STATEMENT = 100


@dataclass
class Changes:
    """Writes that land in one transaction."""

    answers: dict[tuple[int, bytes], Answer] = field(default_factory=dict)
    tallies: dict[int, Tally] = field(default_factory=dict)
    documents: dict[str, bytes | None] = field(default_factory=dict)
    """None deletes."""
    finished: list[tuple[int, Sequence[bytes]]] = field(default_factory=list)
    """Models, and the requests whose answers become `Answer.finished`."""
    forgotten: list[tuple[int, Sequence[bytes]]] = field(default_factory=list)
    """Likewise, those whose answers are deleted."""

    def add_tally(self, model: int, change: Tally) -> None:
        if model not in self.tallies:
            self.tallies[model] = Tally()
        self.tallies[model].add(change)

    def absorb(self, later: "Changes") -> None:
        self.answers.update(later.answers)
        self.documents.update(later.documents)
        self.finished.extend(later.finished)
        self.forgotten.extend(later.forgotten)
        for model, change in later.tallies.items():
            self.add_tally(model, change)


class Database:
    """One run's database: a folder's, or with no folder one in memory."""

    def __init__(self, folder: Path | None, *, read_only: bool = False) -> None:
        self._where = str(folder / FILE_NAME) if folder else "The store"
        self._read_only = read_only
        self._unwritten = Changes()
        self._spare = ExitStack()
        self._witness: Witness | None = None
        self._stamp = Stamp(uuid.uuid4().hex)
        with ExitStack() as resources:
            try:
                self._connection = self._connect(folder, resources)
                self._meet_witness(resources)
            except (OSError, sqlite3.Error) as error:
                raise explained(error, self._where) from error
            self._resources = resources.pop_all()

    def _connect(self, folder: Path | None, resources: ExitStack) -> sqlite3.Connection:
        path = folder / FILE_NAME if folder else None
        if path:
            if not self._read_only:
                _claim(path.parent, resources)
            self._witness = Witness(path)
            if self._witness.store_is_lost():
                raise damaged("it is empty, though a run has used it", str(path)) if path.exists() else _missing(path)
        if path is None or (self._read_only and not path.exists()):
            address = ":memory:"
        elif self._read_only:
            address = f"{path.resolve().as_uri()}?mode=ro"
        else:
            if not path.exists():
                path.touch(mode=0o600)
            resources.enter_context(self._spare).enter_context(_spare_space(path.with_name(".spare")))
            address = path.resolve().as_uri()
        connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
        resources.callback(connection.close)
        outdated = format_version(connection, self._where) < len(MIGRATIONS)
        if self._read_only and outdated:
            # A database with no name spills to a private temporary file, so a large store does not fill the memory.
            original, connection = connection, sqlite3.connect("", isolation_level=None, check_same_thread=False)
            resources.callback(connection.close)
            original.backup(connection)
        elif not self._read_only:
            # A damaged index would hide stored replies, and they would be bought again.
            if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise damaged(verdict.splitlines()[-1], self._where)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
        migrate(connection, self._where)
        return connection

    def _meet_witness(self, resources: ExitStack) -> None:
        if self._witness is None:
            return
        stamp = Stamp.read(body := self.document(_STAMP))
        if body and not stamp:
            raise damaged("a stored document cannot be read", self._where)
        self._witness.check_whole(stamp)
        if not self._read_only:
            self._stamp = (stamp or self._stamp)._replace(in_use=True)
            self._keep_stamp(self._stamp)
            # So that the main file, if it is ever found alone, says that it is not the whole store.
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._witness.note(self._stamp)
            resources.callback(self._leave)

    def _keep_stamp(self, stamp: Stamp) -> None:
        self._connection.execute("REPLACE INTO documents VALUES (?, ?)", (_STAMP, bytes(stamp)))

    def _leave(self) -> None:
        with suppress(sqlite3.Error):
            self._keep_stamp(self._stamp._replace(in_use=False))

    @classmethod
    def of_image(cls, image: bytes) -> "Database":
        database = cls(None, read_only=True)
        database._connection.deserialize(image)
        return database

    def image(self) -> bytes:
        return self._connection.serialize()

    def close(self) -> None:
        self._resources.close()

    def model_id(self, identity: str | None, name: str) -> int:
        """The row that holds a model's replies. A model with no identity gets a new one each time."""
        found = self._connection.execute("SELECT id FROM models WHERE identity = ?", (identity,)).fetchone()
        if found:
            return int(found[0])
        if self._read_only:
            return 0
        insert = "INSERT INTO models (identity, name) VALUES (?, ?)"
        return self._connection.execute(insert, (identity, name)).lastrowid or 0

    def tallies(self) -> dict[int, Tally]:
        rows = self._connection.execute(f"SELECT id, {', '.join(TALLY_COLUMNS)} FROM models")
        totals = Changes(tallies={row[0]: Tally(**dict(zip(TALLY_COLUMNS, row[1:], strict=True))) for row in rows})
        totals.absorb(self._unwritten)
        return totals.tallies

    def document(self, name: str) -> bytes | None:
        if name in self._unwritten.documents:
            return self._unwritten.documents[name]
        found = self._connection.execute("SELECT body FROM documents WHERE name = ?", (name,)).fetchone()
        return found[0] if found else None

    def answers(self, model: int, requests: Sequence[bytes]) -> dict[bytes, Answer]:
        found: dict[bytes, Answer] = {}
        for chunk in _chunks(requests):
            select = f"SELECT {_ANSWER_COLUMNS}, finished FROM answers WHERE {_among(chunk)}"
            for request, *columns in self._connection.execute(select, (model, *chunk)).fetchall():
                found[request] = _answer_from(*columns)
        if unwritten := self._unwritten.answers:
            found.update((key, unwritten[model, key]) for key in requests if (model, key) in unwritten)
        return found

    def copy_answers(self, model: int, to: int, requests: Sequence[bytes]) -> None:
        columns = f"{_ANSWER_COLUMNS}, finished"
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for chunk in _chunks(requests):
                rows = f"SELECT ?, {columns} FROM answers WHERE {_among(chunk)}"
                self._connection.execute(
                    f"INSERT OR IGNORE INTO answers (model, {columns}) {rows}", (to, model, *chunk)
                )

    def write(self, changes: Changes) -> None:
        """Commit `changes`. If that fails they can still be read, and the next write tries them again."""
        self._unwritten.absorb(changes)
        paid = bool(self._unwritten.answers or self._unwritten.tallies)
        stamp = self._stamp._replace(commits=self._stamp.commits + paid)
        try:
            self._write_unwritten(stamp)
        except sqlite3.Error:
            self._spare.close()
            raise
        self._unwritten, self._stamp = Changes(), stamp
        if paid and self._witness:
            self._witness.note(stamp)

    def _write_unwritten(self, stamp: Stamp) -> None:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            if self._witness:
                self._keep_stamp(stamp)
            for model, requests in self._unwritten.forgotten:
                for chunk in _chunks(requests):
                    self._connection.execute(f"DELETE FROM answers WHERE {_among(chunk)}", (model, *chunk))
            self._insert_answers(self._unwritten.answers)
            for model, requests in self._unwritten.finished:
                for chunk in _chunks(requests):
                    mark = f"UPDATE answers SET finished = 1 WHERE {_among(chunk)} AND NOT finished"
                    self._connection.execute(mark, (model, *chunk))
            for model, change in self._unwritten.tallies.items():
                self._connection.execute(_ADD_TALLY, (*astuple(change), model))
            for name, body in self._unwritten.documents.items():
                if body is None:
                    self._connection.execute("DELETE FROM documents WHERE name = ?", (name,))
                else:
                    self._connection.execute("REPLACE INTO documents VALUES (?, ?)", (name, body))

    def _insert_answers(self, answers: Mapping[tuple[int, bytes], Answer]) -> None:
        now = int(time.time())
        rows = [(*key, *_columns_of(answer), now) for key, answer in answers.items()]
        for chunk in _chunks(rows):
            values = ", ".join([_slots(len(chunk[0]))] * len(chunk))
            self._connection.execute(
                f"REPLACE INTO answers (model, {_ANSWER_COLUMNS}) VALUES {values}",
                [cell for row in chunk for cell in row],
            )


def damaged(cause: str, where: str = f"The run folder's {FILE_NAME}") -> StoreError:
    return StoreError(
        f"{where} is damaged ({cause}). It holds the paid replies and the spend that --budget counts, so keep it: "
        "restore a backup, or rebuild it with the sqlite3 command's .recover."
    )


def _missing(path: Path) -> StoreError:
    return StoreError(
        f"{path} is missing, though a run has used this folder. It held the paid replies and the spend that "
        f"--budget counts, so put it back. {AFRESH}"
    )


def explained(error: OSError | sqlite3.Error, where: str) -> StoreError:
    """Never advises another folder: that would reset the cap, and buy every reply again."""
    name = getattr(error, "sqlite_errorname", None) or errno.errorcode.get(getattr(error, "errno", 0), "")
    if name.startswith(("ENOSPC", "EDQUOT", "EFBIG", "SQLITE_FULL", "SQLITE_IOERR")):
        fix = "Free some disk space"
    elif name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        fix = "Close the program that has it open"
    elif isinstance(error, OSError) or name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")):
        fix = "See that --out is a folder that you may write to, or copy it whole to one"
    else:
        return damaged("a text is not UTF-8" if "UTF-8" in str(error) else str(error), where)
    return StoreError(f"Cannot use {where}: {getattr(error, 'strerror', None) or error}. {fix}, then run again.")


def is_claimed(folder: Path) -> bool:
    """Whether a run is writing to the folder."""
    with unless_claimed(folder, timeout=0) as free:
        return not free


@contextmanager
def unless_claimed(folder: Path, timeout: float = _LOCK_SECONDS) -> Iterator[bool]:
    """Whether no run is writing to the folder. If none is, none can start in here."""
    with ExitStack() as held:
        free = True
        try:
            if (lock := folder / ".lock").exists():
                held.enter_context(filelock.FileLock(lock, timeout=timeout, mode=0o600))
        except OSError as error:
            free = not isinstance(error, filelock.Timeout)
        yield free


def _claim(folder: Path, resources: ExitStack) -> None:
    """Become the folder's one writer. The lock is the kernel's, so it cannot outlive a killed process."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        resources.enter_context(filelock.FileLock(folder / ".lock", timeout=_LOCK_SECONDS, mode=0o600))
    except filelock.Timeout:
        raise StoreError(f"Another run is writing to {folder}. Wait for it to end, or stop it.") from None


@contextmanager
def _spare_space(path: Path) -> Iterator[None]:
    """Space to give back when the disk fills, so that the replies then in flight can still be kept."""
    with suppress(OSError):
        path.touch(mode=0o600)
        path.write_bytes(bytes(_SPARE_BYTES))
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def _chunks(items: Sequence[_T]) -> Iterator[Sequence[_T]]:
    return (items[at : at + _ROWS_PER_STATEMENT] for at in range(0, len(items), _ROWS_PER_STATEMENT))


def _slots(count: int) -> str:
    return f"({','.join('?' * count)})"


def _among(requests: Sequence[bytes]) -> str:
    return f"model = ? AND request IN {_slots(len(requests))}"


def _columns_of(answer: Answer) -> tuple[object, ...]:
    if (reply := answer.reply) is None:
        return "error", answer.error, None, None, None, answer.output_cap, 0, None, None
    tokens = (reply.usage.input_tokens, reply.usage.output_tokens) if reply.usage else (None, None)
    scored = {"texts": reply.log_probs, "tokens": reply.tokens} if reply.tokens else reply.log_probs
    scores = None if scored is None else json.dumps(scored, separators=(",", ":"))  # Unlike orjson, it keeps -inf.
    ignored = int(answer.temperature_ignored)
    return reply.finish, reply.text, reply.model, *tokens, answer.output_cap, ignored, scores, reply.reasoning or None


def _answer_from(
    finish: Any,
    text: str,
    served_as: str,
    tokens_in: int | None,
    tokens_out: int,
    cap: int,
    ignored: int,
    scores: str,
    reasoning: str | None,
    stored_at: int | None,
    finished: int,
) -> Answer:
    if finish == "error":
        return Answer(error=text, output_cap=cap)
    usage = None if tokens_in is None else Usage(input_tokens=tokens_in, output_tokens=tokens_out)
    scored, tokens = json.loads(scores) if scores else None, tuple[Token, ...]()
    if isinstance(scored, dict):
        scored, tokens = scored["texts"], tuple(map(Token._make, scored["tokens"]))
    reply = Reply(
        text=text,
        finish=finish,
        usage=usage,
        model=served_as,
        log_probs=None if scored is None else tuple(scored),
        tokens=tokens,
        reasoning=reasoning or "",
    )
    return Answer(
        reply=reply, output_cap=cap, temperature_ignored=bool(ignored), stored_at=stored_at, finished=bool(finished)
    )
