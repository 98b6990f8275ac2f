"""`hf/NAME-OR-FOLDER`: a transformers model in this process."""

import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prober_providers.backend import ModelSpec, Profile, Receipt, fingerprint
from prober_providers.errors import UsageError
from prober_providers.exchange import Mode, Request
from prober_providers.local.hf.batching import Batcher
from prober_providers.local.hf.codec import Codec

if TYPE_CHECKING:
    from prober_providers.local.hf.runner import Runner

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
"""Both in order of preference."""
STEP_FOLDER = re.compile(r"checkpoint-(\d+)")
_BATCH_ROWS = 256
_WINDOW_FIELDS = ("max_position_embeddings", "max_seq_len", "seq_length")


class HFBackend:
    """`load` gives the model. With no `revision` it is somebody else's, and may change at any time."""

    def __init__(
        self,
        spec: ModelSpec,
        *,
        config: Any,
        tokenizer: Any,
        load: Callable[[], Any],
        revision: str | None,
        is_adapter: bool,
    ) -> None:
        mode: Mode = spec.mode or "chat"
        self._codec = Codec(tokenizer, spec.name, mode)
        self._load = load
        text_config = config.get_text_config()
        # Past its original length, LongRoPE turns every position anew, which neither a cache nor a batch can follow.
        is_long = "longrope" in str(rope := getattr(text_config, "rope_parameters", None))
        original = [dict(rope or {}).get("original_max_position_embeddings")] if is_long else []
        sizes = (*original, *(getattr(text_config, field, None) for field in _WINDOW_FIELDS))
        self._window = next((size for size in sizes if isinstance(size, int) and size > 0), None)
        self._batcher: Batcher | None = None
        self._runner: Runner | None = None
        self.profile = Profile(
            name=spec.name,
            provider="hf",
            model=spec.name.removeprefix("hf/"),
            mode=mode,
            identity=revision and fingerprint("hf", revision, mode),
            run_by_prober=True,
            has_chat_template=self._codec.has_template,
            free=True,
            fills_memory=True,
            scores_text=True,
            scores_tokens=getattr(tokenizer, "is_fast", False),  # The others cannot say where a token stands.
            is_adapter=is_adapter,
            context_tokens=min(filter(None, (spec.context_tokens, self._window)), default=None),
            max_concurrency=_BATCH_ROWS,
        )

    async def start(self) -> None:
        self._batcher = self._batcher or Batcher()
        self._runner = self._runner or await self._batcher.call(self._prepare)

    async def attempt(self, request: Request) -> Receipt:
        if self._batcher is None or self._runner is None:
            raise RuntimeError("The model is not loaded. Await start() first.")
        return Receipt(reply=await self._batcher.ask(request, self._runner.serve))

    async def aclose(self) -> None:
        batcher, self._batcher, self._runner = self._batcher, None, None
        if batcher is not None:
            await batcher.aclose()

    def _prepare(self) -> "Runner":
        from prober_providers.local.hf.runner import Runner

        borrowed = self.profile.identity is None
        return Runner(self._load(), self._codec, name=self.profile.name, window=self._window, borrowed=borrowed)


def checkpoints_of(name: str) -> list[str]:
    """If `name` is a trainer's output folder: its checkpoints in step order, and last any model saved in it."""
    provider, _, path = name.partition("/")
    folder = Path(path).expanduser()
    if provider != "hf" or not path:
        return []
    steps = [(int(found[1]), each.name) for each in folder.glob("*/") if (found := STEP_FOLDER.fullmatch(each.name))]
    has_own = any(file for pattern in (*WEIGHTS, *ADAPTER_WEIGHTS) for file in folder.glob(pattern))
    return [f"{name.rstrip('/')}/{step}" for _, step in sorted(steps)] + [name] * bool(steps and has_own)


def open_checkpoint(spec: ModelSpec) -> HFBackend:
    if not (find_spec("torch") and find_spec("transformers")):
        raise UsageError(f"{spec.name} needs an extra. In a clone of Prober, run: pip install '.[hf]'")
    from prober_providers.local.hf.checkpoint import Checkpoint

    saved = Checkpoint(spec.name.partition("/")[2], spec.tokenizer)
    return HFBackend(
        spec,
        config=saved.config,
        tokenizer=saved.tokenizer,
        load=saved.load,
        revision=saved.revision,
        is_adapter=saved.is_adapter,
    )
