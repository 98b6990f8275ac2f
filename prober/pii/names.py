"""People's names in prose, through a pretrained token-classification model."""

import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from prober.errors import UsageError

DEFAULT = "dslim/bert-base-NER"

_PERSON = re.compile(r"PER|PERSON|NAME|(?:FIRST|GIVEN|MIDDLE|LAST|FAMILY|SUR|FULL|PERSON)_?NAME\d?", re.IGNORECASE)
# An e-mail address is passed over, or a name before it would run into it.
_WORD = re.compile(r"[\w.+-]{1,64}@[\w.-]+|(?P<word>[^\W\d_]+(?:(?:-|['\u2019](?!s\b))[^\W\d_]+)*)")
_WITHIN_A_NAME = re.compile(r" ?|(?<=\b\w)\. ?")
_LONGEST_WINDOW, _BATCH = 256, 8
# A tokenizer cannot be used by two threads at once.
_LOCK = threading.Lock()


class NameModel:
    """A detector of the kind `name`. `model` is a Hugging Face name or a folder, and needs a label for people."""

    kinds = ("name",)

    def __init__(self, model: str = DEFAULT) -> None:
        self.model = model
        with _LOCK:
            _load(model)

    def __call__(self, text: str) -> list[tuple[str, int, int]]:
        """A name takes in the whole of each word that the model marks a piece of."""
        if not (words := [word.span() for word in _WORD.finditer(text) if word["word"]]):
            return []
        marked = bytearray(len(text))
        with _LOCK:
            for start, end in self._pieces_of_names(text):
                marked[start:end] = b"\1" * (end - start)
        names: list[tuple[str, int, int]] = []
        for start, end in words:
            if any(marked[start:end]):
                if names and _WITHIN_A_NAME.fullmatch(text, names[-1][2], start):
                    start = names.pop()[1]
                names.append(("name", start, end))
        return [name for name in names if name[2] - name[1] > 1]

    def _pieces_of_names(self, text: str) -> Iterator[tuple[int, int]]:
        import torch

        tokenizer, model, labels = _load(self.model)
        size = min(tokenizer.model_max_length, model.config.max_position_embeddings, _LONGEST_WINDOW)
        windows = tokenizer(
            text,
            max_length=size,
            stride=size // 4,
            truncation=True,
            padding=True,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        for at in range(0, len(windows["input_ids"]), _BATCH):
            batch = {name: windows[name][at : at + _BATCH] for name in ("input_ids", "attention_mask")}
            with torch.inference_mode():
                is_name = model(**batch).logits.softmax(-1)[..., labels].sum(-1) > 0.5
            yield from windows["offset_mapping"][at : at + _BATCH][is_name].tolist()


@cache
def _load(name: str) -> tuple[Any, Any, list[int]]:
    """The tokenizer, the model and its labels for people. Kept apart from a `NameModel`, so that one pickles small."""
    try:
        import torch  # noqa: F401
        from transformers import AutoModelForTokenClassification, AutoTokenizer
    except ImportError:
        raise UsageError("Finding names needs transformers and torch. Run: pip install 'llm-prober[names]'") from None
    try:
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForTokenClassification.from_pretrained(name)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"The model {name} could not be loaded: {cause} Name a token-classification model.") from None
    labels = [at for at, label in model.config.id2label.items() if _PERSON.fullmatch(label.rpartition("-")[2])]
    if not labels:
        raise UsageError(f"The model {name} has no label for people, such as PER. Name one that has, as {DEFAULT}.")
    return tokenizer, model.eval(), labels
