"""Compressed files and zip archives. A file in an archive has the path `archive.zip/name`, as if that were a folder."""

import errno
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BufferedIOBase, BufferedReader
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO, cast

from prober.files.limits import Unreadable

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zstd": "zstd"}
"""fsspec's names for them, by suffix."""
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
}
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def plain_suffix(path: Path) -> str:
    """Such as ".csv" for `a.CSV.gz`."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix


def is_archive(path: Path) -> bool:
    """By its content, since a download may have any name. A workbook is a zip archive too, but not one of files."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def members(archive: Path) -> list[zipfile.ZipInfo]:
    """Its files in order of name, without hidden ones and those whose name leads out of it."""
    return [
        info
        for info in sorted(_archive(archive).infolist(), key=lambda info: info.filename)
        if not info.is_dir() and PurePosixPath(info.filename).as_posix() == info.filename
        if not any(part.startswith((".", "/", "__MACOSX")) for part in PurePosixPath(info.filename).parts)
    ]


def stored_size(path: Path) -> int:
    """Out of any archive, but otherwise as compressed as it is."""
    return inside[1].file_size if (inside := _member(path)) else path.stat().st_size


@contextmanager
def open_stored(path: Path) -> Iterator[BufferedReader]:
    """The bytes that `stored_size` counts."""
    if not (inside := _member(path)):
        with path.open("rb") as file:
            yield file
        return
    try:
        member = inside[0].open(inside[1])
    except (RuntimeError, zipfile.BadZipFile):
        raise Unreadable("it is encrypted, damaged or packed by a rare method. Unpack the archive first.") from None
    with member:
        yield BufferedReader(_Checked(member, "zip"))


def unpacked(raw: BufferedReader) -> BufferedIOBase:
    """`raw` itself, unless it is compressed."""
    start = raw.peek(16)
    name = next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), None)
    if name is None:
        return raw
    from fsspec.compression import compr

    return BufferedReader(_Checked(compr[name](raw, mode="rb"), name))


@contextmanager
def packing(file: BinaryIO, path: Path) -> Iterator[BinaryIO]:
    """Writes to `file`, compressed as the suffix of `path` says."""
    if (name := COMPRESSIONS.get(path.suffix.lower())) is None:
        yield file
        return
    from fsspec.compression import compr

    # With no name and no time in it, the same content gives the same bytes.
    options = {"filename": "", "compresslevel": 6, "mtime": 0} if name == "gzip" else {}
    with compr[name](file, mode="wb", **options) as stream:
        yield cast(BinaryIO, stream)


class _Checked(BufferedIOBase):
    """Each decompressor has errors of its own, and they all mean the same."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = cast(BufferedIOBase, stream), name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, offset: int, whence: int = 0) -> int:
        with self._explained():
            return self._stream.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        with self._explained():
            return self._stream.read(size) if size is None or size < 0 else self._stream.read1(size)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, Unreadable) or getattr(error, "errno", None):
                raise
            raise Unreadable(f"its {self._name} data is damaged or cut short. Copy or download it again.") from None


def _member(path: Path) -> tuple[zipfile.ZipFile, zipfile.ZipInfo] | None:
    outer = None if path.exists() else next((parent for parent in path.parents if parent.is_file()), None)
    if outer is None or not is_archive(outer):
        return None
    archive = _archive(outer)
    try:
        return archive, archive.getinfo(path.relative_to(outer).as_posix())
    except KeyError:
        raise FileNotFoundError(errno.ENOENT, "The archive holds no such file", str(path)) from None


def _archive(path: Path) -> zipfile.ZipFile:
    status = path.stat()
    try:
        return _opened_archive(path.absolute(), status.st_ino, status.st_mtime_ns, status.st_size)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise Unreadable("its zip data is damaged or cut short. Copy or download it again.") from None


@lru_cache(maxsize=2)
def _opened_archive(path: Path, *version: int) -> zipfile.ZipFile:
    """Reading the directory anew for each of many members would take quadratic time."""
    return zipfile.ZipFile(path)
