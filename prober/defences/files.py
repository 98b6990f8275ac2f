"""Writing a new file whole or not at all, and never over another."""

import os
import secrets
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
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Choose an existing, writable folder with room."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _taken(path: Path) -> UsageError:
    return UsageError(f"{path} already exists and will not be overwritten. Choose another name, or move it.")
