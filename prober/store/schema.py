"""The format of `run.sqlite`, as the ordered steps that build it."""

import sqlite3
from collections.abc import Sequence

from prober.errors import StoreError

APPLICATION_ID = int.from_bytes(b"PRBR")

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
