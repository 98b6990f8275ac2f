"""The files on which an n-gram model is trained. Each is one document, whatever its format."""

import hashlib
from pathlib import Path

from prober.errors import UsageError
from prober.files.folders import files_at
from prober.files.limits import Unreadable, reading
from prober.files.packed import stored_size
from prober.files.text import Binary, NotText, TextFile, read_bytes


class TrainingFiles:
    def __init__(self, path: str | Path) -> None:
        self._path = root = Path(path).expanduser()
        if not str(path) or not root.exists():
            raise UsageError(f"There is no file or folder {str(path)!r} to train on. Check the path.")
        with reading(root):
            self.files = [file for file in files_at(root) if stored_size(file)]
        if not self.files:
            raise self._no_text()

    def fingerprint(self) -> str:
        """Depends on the contents alone, so that a folder can be moved."""
        return hashlib.sha256(b"".join(sorted(map(_digest, self.files)))).hexdigest()

    def texts(self) -> list[str]:
        """With `\\n` line ends. Binary files are left out."""
        texts = [text.replace("\r\n", "\n").replace("\r", "\n") for text in map(_text, self.files) if text.strip()]
        if not texts:
            raise self._no_text()
        return texts

    def _no_text(self) -> UsageError:
        return UsageError(f"{str(self._path)!r} holds no text to train on. Name a text file, or a folder of them.")


def _digest(file: Path) -> bytes:
    digest = hashlib.sha256()
    with reading(file):
        for chunk in read_bytes(file):
            digest.update(chunk)
    return digest.digest()


def _text(file: Path) -> str:
    with reading(file):
        try:
            return "".join(TextFile(file)).removeprefix("\ufeff")
        except Binary:
            return ""
        except NotText:
            raise Unreadable("its encoding is mixed or unknown. Save it as UTF-8.") from None
