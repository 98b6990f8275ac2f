"""Telling the user which files were read in an encoding that was guessed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from prober.subjects.limits import check_unpacked_size
from prober_providers.local.text_file import TextFile, Unreadable

_NAMES_SHOWN = 3


def guesses_for(files: Iterable[Path]) -> dict[str, str]:
    """The encoding of each file that is not Unicode, by its path. It is for the reader to refuse an unreadable one."""
    guesses = {}
    for file in files:
        with suppress(Unreadable):
            if guess := TextFile(file, check_size=check_unpacked_size).settle().guess:
                guesses[str(file)] = guess
    return guesses


def describe_guesses(guesses: Mapping[str, str], fix: str = "name the right one with --encoding") -> list[str]:
    """One message for each encoding, however many files were read in it. `guesses` has the encodings by file name."""
    files = defaultdict(list)
    for name, encoding in guesses.items():
        files[encoding].append(name)
    messages = []
    for encoding, names in files.items():
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        messages.append(
            f"Guessed the encoding {encoding} for {', '.join(names[:_NAMES_SHOWN])}{more}. "
            f"If that is wrong, so are the letters beyond ASCII: {fix}."
        )
    return messages
