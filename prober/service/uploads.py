"""Puts a client's files on disk, under names that are safe there. It blocks."""

import hashlib
import os
import re
import shutil
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path

from fastapi import UploadFile
from pydantic import BaseModel
from pydantic_core import to_json

from prober.files.folders import files_at
from prober.files.limits import Unreadable
from prober.files.text import read_bytes
from prober.service.schemas import Choices, Refusal, Submission

_LONGEST_NAME = 60
# Any other field follows these, by name.
_DIGEST_ORDER = (
    *("models", "baseline", "label", "probes", "budget", "seed", "alpha", "queries", "recall_bound", "temperature"),
    *("prefix_rows", "prefix_columns", "examples", "header_length", "system_prompt", "target", "given", "mask"),
    *("samples", "quiz", "exposure", "references", "show_pii", "header", "separator", "encoding", "skip_rows"),
    *("sheet", "text_field", "question_field", "fail_on_evidence", "max_extraction_rate", "at_copies"),
)
_UNDIGESTED = {"queries": 100, "samples": 0}


class Uploads(BaseModel):
    """Paths within an audit's folder of uploads."""

    tables: list[str] = []
    canaries: str | None = None
    corpus: str | None = None
    benchmarks: list[str] = []
    held_out: str | None = None

    @property
    def paths(self) -> list[str]:
        return [*self.tables, *self.benchmarks, *filter(None, (self.canaries, self.corpus, self.held_out))]


def safe_name(given: str | None) -> str:
    """As much of the name as is safe: probes read a table's name, and its ending tells its format."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", given or ""))[-1]
    return re.sub(r"[^\w. ()+-]", "_", last)[-_LONGEST_NAME:].strip(". ") or "upload"


def save_uploads(submission: Submission, folder: Path, most_bytes: int) -> tuple[Uploads, str]:
    """Write the files durably. Gives their paths, and a digest of the whole submission."""
    digest = hashlib.sha256(_as_digested(submission.choices()))
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o700)

    def save(kind: str, upload: UploadFile) -> str:
        path = folder / kind / safe_name(upload.filename)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            path.touch(mode=0o600, exist_ok=False)
        except FileExistsError:
            raise Refusal(422, f"Two {kind} are called {path.name!r}. Give one of them another name.") from None
        with path.open("r+b") as file:
            shutil.copyfileobj(upload.file, file)
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            digest.update(f"{kind}/{path.name}/".encode() + hashlib.file_digest(file, "sha256").digest())
        return f"{kind}/{path.name}"

    uploads = Uploads(
        tables=[save("tables", table) for table in submission.tables],
        canaries=save("canaries", submission.canaries) if submission.canaries else None,
        corpus=save("corpus", submission.corpus) if submission.corpus else None,
        benchmarks=[save("benchmarks", benchmark) for benchmark in submission.benchmarks],
        held_out=save("held_out", submission.held_out) if submission.held_out else None,
    )
    for path in uploads.paths:
        if (most_bytes := most_bytes - _unpacked_size(folder / path, most_bytes)) < 0:
            raise Refusal(413, "The files unpack to more than this service takes. Send fewer rows.")
    for each in (*folder.iterdir(), folder, folder.parent, folder.parent.parent):
        _sync_folder(each)
    return uploads, digest.hexdigest()


def _as_digested(choices: Choices) -> bytes:
    """In a form that never changes, since stored digests are compared with new ones."""
    chosen = choices.model_dump(mode="json", exclude_defaults=True)
    names = dict.fromkeys([*_DIGEST_ORDER, *sorted(chosen)])
    return to_json({name: chosen[name] for name in names if chosen.get(name) not in (None, _UNDIGESTED.get(name))})


def _unpacked_size(path: Path, enough: int) -> int:
    size = 0
    with suppress(Unreadable):  # The audit's reader says what is wrong.
        for chunk in (chunk for file in files_at(path) for chunk in read_bytes(file)):
            if (size := size + len(chunk)) > enough:
                break
    return max(size, path.stat().st_size)


def _sync_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
