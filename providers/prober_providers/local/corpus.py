"""Finds, fingerprints and reads the files on which a model is trained."""

import codecs
import gzip
import hashlib
import zlib
from collections.abc import Sequence
from pathlib import Path

from charset_normalizer import from_bytes

from prober_providers.errors import UsageError

_GZIP_MARK = b"\x1f\x8b"
# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKED_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_MOSTLY_ASCII = 0.7


def training_files(path: str | Path) -> list[Path]:
    """The file at `path`, or the files below it in order of name. Hidden and empty ones are left out."""
    root = Path(path).expanduser()
    try:
        if not str(path) or not root.exists():
            raise UsageError(f"There is no file or folder {str(path)!r} to train on. Check the path.")
        found = [root]
        if root.is_dir():
            found = [
                file
                for file in sorted(root.rglob("*"))
                if not any(part.startswith(".") for part in file.relative_to(root).parts)
            ]
        files = [file for file in found if file.is_file() and file.stat().st_size]
    except OSError as error:
        raise _unreadable(root, error) from error
    if not files:
        raise _no_text(root)
    return files


def fingerprint(files: Sequence[Path]) -> str:
    """Depends on the contents alone, so that a folder can be moved."""
    digests = sorted(hashlib.sha256(_contents(file)).digest() for file in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def read_documents(path: str | Path) -> list[str]:
    """The text of each training file, with `\\n` line ends. Binary files are left out."""
    texts = (_decode(_contents(file)) for file in training_files(path))
    documents = [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts if text.strip()]
    if not documents:
        raise _no_text(path)
    return documents


def _contents(file: Path) -> bytes:
    try:
        data = file.read_bytes()
        return gzip.decompress(data) if data.startswith(_GZIP_MARK) else data
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(file, error) from error


def _decode(data: bytes) -> str:
    """The text in `data`, or nothing if it is binary."""
    for marks, encoding in _MARKED_ENCODINGS:
        if data.startswith(marks):
            return data.decode(encoding, "replace")
    if b"\0" not in data:
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            # A few accents are too little to detect an encoding by, and most such files come from Windows.
            if len(data.decode("ascii", "ignore")) >= _MOSTLY_ASCII * len(data):
                return data.decode("cp1252", "replace")
    guess = from_bytes(data).best()
    return "" if guess is None else str(guess)


def _no_text(path: str | Path) -> UsageError:
    return UsageError(f"{str(path)!r} holds no text to train on. Name a text file, or a folder of them.")


def _unreadable(path: Path, error: Exception) -> UsageError:
    reason = getattr(error, "strerror", None) or error
    return UsageError(f"Cannot read {str(path)!r} ({reason}). Repair it, or train on something else.")
