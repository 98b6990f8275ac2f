"""Subjects on their way to a worker. Each file that they name travels as bytes, and keeps its name."""

import io
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cloudpickle import Pickler

from prober.audit.subjects import Subject
from prober.errors import UsageError
from prober.files.folders import check_regular, corpus_files
from prober.files.limits import MAX_FILE_BYTES, Unreadable
from prober.files.packed import open_stored, stored_size


@dataclass(frozen=True)
class PackedSubjects:
    subjects: bytes
    files: dict[str, bytes]


def pack_subjects(subjects: Sequence[Subject]) -> PackedSubjects:
    """A file that cannot be read is left out. The coordinator's planning then says what is wrong with it."""
    places: dict[Path, Path] = {}
    tables = sum(subject.kind == "table" for subject in subjects)

    class Wrapper(Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            if not isinstance(value, Path):
                return None
            name = value.resolve().name if value.is_dir() else value.name
            return places.setdefault(value, Path(str(len(places)), name)).as_posix()

    Wrapper(body := io.BytesIO()).dump(list(subjects))
    files = {}
    for path, place in places.items():
        with suppress(OSError, UsageError, Unreadable):
            for file in corpus_files(path) if path.is_dir() else [path]:
                check_regular(file)
                if tables < len(subjects) or stored_size(file) <= MAX_FILE_BYTES:
                    with open_stored(file) as stream:
                        files[(place / file.relative_to(path)).as_posix()] = stream.read()
    return PackedSubjects(body.getvalue(), files)


@contextmanager
def unpacked(packed: PackedSubjects) -> Iterator[list[Subject]]:
    with TemporaryDirectory(prefix="prober-subjects-") as folder:
        for name, content in packed.files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)

        class Unwrapper(pickle.Unpickler):
            def persistent_load(self, place: str) -> Path:
                return Path(folder, place)

        yield Unwrapper(io.BytesIO(packed.subjects)).load()
