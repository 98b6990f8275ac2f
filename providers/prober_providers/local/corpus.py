"""Finds, fingerprints and reads the files on which a model is trained."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from prober_providers.errors import UsageError
from prober_providers.local.text_file import Binary, NotText, TextFile, Unreadable, read_bytes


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
        raise Unreadable(f"{error.strerror}. Check the path and its permissions.").about(str(root)) from error
    if not files:
        raise _no_text(root)
    return files


def fingerprint(files: Sequence[Path]) -> str:
    """Depends on the contents alone, so that a folder can be moved."""
    digests = sorted(map(_digest, files))
    return hashlib.sha256(b"".join(digests)).hexdigest()


def read_documents(path: str | Path) -> list[str]:
    """The text of each training file, with `\\n` line ends. Binary files are left out."""
    texts = map(_text, training_files(path))
    documents = [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts if text.strip()]
    if not documents:
        raise _no_text(path)
    return documents


def _digest(file: Path) -> bytes:
    digest = hashlib.sha256()
    try:
        for chunk in read_bytes(file):
            digest.update(chunk)
    except Unreadable as error:
        raise error.about(str(file)) from None
    return digest.digest()


def _text(file: Path) -> str:
    """Nothing if the file is binary."""
    try:
        return "".join(TextFile(file)).removeprefix("\ufeff")
    except Binary:
        return ""
    except NotText:
        raise Unreadable("its encoding is mixed or unknown. Save it as UTF-8.").about(str(file)) from None
    except Unreadable as error:
        raise error.about(str(file)) from None


def _no_text(path: str | Path) -> UsageError:
    return UsageError(f"{str(path)!r} holds no text to train on. Name a UTF-8 text file, or a folder of them.")
