"""`HFModel`: a transformers model that is already in memory."""

import copy
from contextlib import aclosing
from typing import Any

import anyio

from prober_providers.backend import ModelSpec
from prober_providers.errors import UsageError
from prober_providers.exchange import Mode, Reply, Request
from prober_providers.local.hf.backend import HFBackend
from prober_providers.wire.common import as_name


class HFModel:
    """A causal transformers model and its tokenizer, to stand in `Audit(models=[...])`.

    Each audit asks the weights as they then are, and reuses no reply. Unless `mode` is given, it is "chat" if the
    tokenizer has a chat template, and otherwise "base".
    """

    scores_text = scores_tokens = True

    def __init__(self, model: Any, tokenizer: Any, *, name: str = "in-memory", mode: Mode | None = None) -> None:
        if not (hasattr(model, "config") and hasattr(model, "modules") and hasattr(tokenizer, "encode")):
            raise UsageError("HFModel takes a transformers model, unwrapped if it is distributed, then its tokenizer.")
        if as_name(name) is None:
            raise UsageError(f"The name of an HFModel cannot be {name!r}. Give it some text.")
        if mode not in (None, "chat", "base"):
            raise UsageError(f"The mode of {name} is {mode!r}. Set it to 'chat' or 'base'.")
        self.name = name
        self.mode: Mode = mode or ("chat" if getattr(tokenizer, "chat_template", None) else "base")
        self._model, self._tokenizer = model, tokenizer

    async def generate(self, request: Request, /) -> Reply:
        """Answer one request by itself. An audit does not come this way, as it batches its requests."""
        async with aclosing(await anyio.to_thread.run_sync(open_in_memory, self)) as backend:
            await backend.start()
            return (await backend.attempt(request)).reply


def open_in_memory(held: HFModel) -> HFBackend:
    return HFBackend(
        ModelSpec(name=held.name, mode=held.mode),
        config=held._model.config,
        # Encoding resets a fast tokenizer's padding and truncation, so the caller's is not used.
        tokenizer=copy.deepcopy(held._tokenizer),
        load=lambda: held._model,
        revision=None,
        is_adapter=hasattr(held._model, "disable_adapter"),
    )
