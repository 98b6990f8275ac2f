"""What an n-gram model is trained on."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from prober.errors import UsageError
from prober.files.chats import chat_of
from prober.files.folders import TrainingFiles
from prober.files.formats import DataFile

_SAMPLE = 20


class TrainingText(TrainingFiles):
    """Besides each file as it is written, each of its conversations as a chat model meets it."""

    def fingerprint(self) -> str:
        return super().fingerprint() + "-chats" * any(self._chats(_SAMPLE))

    def texts(self) -> list[str]:
        return [*super().texts(), *(self._chats() if any(self._chats(_SAMPLE)) else ())]

    def _chats(self, most: int | None = None) -> Iterator[str]:
        for file in self.files:
            with suppress(UsageError):
                if (opened := DataFile(file)).format not in ("text", "arff", "csv"):
                    yield from (chat.text for chat in map(chat_of, islice(opened.records(), most)) if chat)
