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
    """Besides each file as it is written, its records as a model meets them: in turns, and with escapes undone."""

    def fingerprint(self) -> str:
        return super().fingerprint() + "-read" * any(self._as_read(_SAMPLE))

    def texts(self) -> list[str]:
        return [*super().texts(), *(self._as_read() if any(self._as_read(_SAMPLE)) else ())]

    def _as_read(self, most: int | None = None) -> Iterator[str]:
        for file in self.files:
            with suppress(UsageError):
                if (opened := DataFile(file)).format not in ("text", "arff", "csv"):
                    for record in islice(opened.records(), most):
                        escaped = (each.text for each in record.values() if each.text not in record.raw)
                        yield from [chat.text] if (chat := chat_of(record)) else escaped
