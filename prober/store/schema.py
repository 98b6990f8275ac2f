"""What the store keeps, and the format of `run.sqlite` as the ordered steps that build it."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

from prober.errors import StoreError
from prober_providers.backend import Receipt
from prober_providers.exchange import Reply

APPLICATION_ID = int.from_bytes(b"PRBR")


@dataclass(slots=True, kw_only=True)
class Tally:
    """A model's spending, or a change to it. Money is in billionths of a dollar, so sums are exact."""

    nanos: int = 0
    unconfirmed_nanos: int = 0
    """The part of `nanos` that is a reservation: in flight, or of unknown fate."""
    requests: int = 0
    retries: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_nanos: int = 0
    """What the provider's cache saved."""

    def add(self, other: "Tally") -> None:
        self.nanos += other.nanos
        self.unconfirmed_nanos += other.unconfirmed_nanos
        self.requests += other.requests
        self.retries += other.retries
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cache_nanos += other.cache_nanos


TALLY_COLUMNS = tuple(column.name for column in fields(Tally))


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """How a query ended: with a reply, or with the error that the last attempt met."""

    reply: Reply | None = None
    error: str | None = None
    output_cap: int = 0
    """The cap as sent, which includes any room for reasoning."""
    temperature_ignored: bool = False
    stored_at: int | None = field(default=None, compare=False)
    """Unix time, once it is read back from disk. Format 1 kept none."""
    finished: bool = field(default=False, compare=False)
    """Whether a command that used it has come to its end with nothing left to ask."""

    @classmethod
    def of(cls, receipt: Receipt, output_cap: int, earlier: "Answer | None" = None) -> "Answer":
        """It replaces the `earlier` answer, which was all reasoning. That is kept, as it may hold a leak."""
        reply = receipt.reply
        if earlier and (before := earlier.reply):
            reply = replace(reply, reasoning="\n".join(filter(None, (before.reasoning, before.text, reply.reasoning))))
        return cls(reply=reply, output_cap=output_cap, temperature_ignored=receipt.temperature_ignored)


# A released step never changes: add one, with a fixture of the format that it leaves behind.
MIGRATIONS = (
    """
    CREATE TABLE models (
        id INTEGER PRIMARY KEY,
        identity TEXT UNIQUE,
        name TEXT NOT NULL,
        nanos INTEGER NOT NULL DEFAULT 0,
        unconfirmed_nanos INTEGER NOT NULL DEFAULT 0,
        requests INTEGER NOT NULL DEFAULT 0,
        retries INTEGER NOT NULL DEFAULT 0,
        input_tokens INTEGER NOT NULL DEFAULT 0,
        output_tokens INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE documents (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE answers (
        model INTEGER NOT NULL REFERENCES models,
        request BLOB NOT NULL,
        finish TEXT NOT NULL,
        text TEXT NOT NULL,
        served_as TEXT,
        input_tokens INTEGER,
        output_tokens INTEGER,
        output_cap INTEGER NOT NULL,
        temperature_ignored INTEGER NOT NULL,
        log_probs TEXT,
        UNIQUE (model, request)
    );
    """,
    """
    ALTER TABLE answers ADD COLUMN stored_at INTEGER;
    ALTER TABLE answers ADD COLUMN reasoning TEXT;
    ALTER TABLE models ADD COLUMN cache_nanos INTEGER NOT NULL DEFAULT 0;
    """,
    """
    ALTER TABLE answers ADD COLUMN finished INTEGER NOT NULL DEFAULT 0;
    """,
)


def format_version(connection: sqlite3.Connection, where: str, migrations: Sequence[str] = MIGRATIONS) -> int:
    """The file's format, 0 if it is new. Refuses another program's file, and a newer format."""
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    if tables and application != APPLICATION_ID:
        raise StoreError(f"{where} is another program's database, or a damaged one. Check --out.")
    if version > len(migrations):
        known = f"this Prober reads up to {len(migrations)}"
        raise StoreError(f"{where} has format {version}, and {known}. Upgrade Prober.")
    return int(version)


def migrate(connection: sqlite3.Connection, where: str, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Bring the file up to date. Each step lands whole or not at all."""
    done = format_version(connection, where, migrations)
    for version, step in enumerate(migrations[done:], start=done + 1):
        stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version};"
        with connection:
            connection.executescript(f"BEGIN; {step} {stamp}")
            if version == 3 and done:
                from prober.store.upgrades import upgrade_documents

                upgrade_documents(connection)
