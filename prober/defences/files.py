"""Writing a new file or folder whole or not at all, and never over another."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from prober.errors import UsageError

OWNER_ONLY = 0o600


@contextmanager
def new_file(path: Path, *, mode: int) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only when the block ends well."""
    if os.path.lexists(path):
        raise _taken(path)
    draft = path.parent / f".prober-{secrets.token_hex(8)}.part"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        # Claims the name first, since a rename would replace a file that appeared in the meantime.
        path.touch(mode, exist_ok=False)
        draft.replace(path)
    except FileExistsError:
        raise _taken(path) from None
    except OSError as error:
        raise _not_written(path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder, open to its owner alone, that takes the name `path` only when the block ends well."""
    if os.path.lexists(path):
        raise _taken(path)
    draft = path.parent / f".prober-{secrets.token_hex(8)}.part"
    try:
        draft.mkdir(0o700)
        yield draft
        draft.chmod(0o700)
        draft.rename(path)
    except OSError as error:
        raise _not_written(path, error) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _not_written(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write {path}: {error.strerror or error}. Choose an existing, writable folder with room.")


def _taken(path: Path) -> UsageError:
    return UsageError(f"{path} already exists and will not be overwritten. Choose another name, or move it.")
