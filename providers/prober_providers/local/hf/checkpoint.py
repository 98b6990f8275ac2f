"""Finds, fingerprints and loads a model's files, from a folder or from the Hugging Face Hub."""

import hashlib
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from prober_providers.backend import fingerprint
from prober_providers.errors import UsageError
from prober_providers.text import excerpt

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_SETTINGS = ("*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
"""In order of preference."""
_LOCAL_AND_SAFE = {"local_files_only": True, "trust_remote_code": False}
# The libraries' switches for logs and progress bars are process-wide, so loads take turns at them.
_QUIET = threading.RLock()


class _NoBar(huggingface_hub.utils.tqdm):  # type: ignore[misc]
    # Even a hidden bar would start a thread to watch it, which never ends.
    monitor_interval = 0

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "disable": True})


class Checkpoint:
    """A model's configuration and tokenizer. Its weights wait for `load`."""

    def __init__(self, name: str) -> None:
        self._name = name
        with self._reading("Check the path."):
            self._folder = Path(name).expanduser()
            self._on_hub = not self._folder.is_dir()
            if self._on_hub:
                self._folder = self._find_on_hub()
            self._check_files()
            self.revision = self._revision()
        with self._reading("It must be a model that transformers knows, as a repository's own code is never run."):
            self.config = transformers.AutoConfig.from_pretrained(self._folder, **_LOCAL_AND_SAFE)
        if self.config.is_encoder_decoder or type(self.config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise UsageError(f"hf/{name} is not a causal language model. Name one that continues text.")
        with self._reading("Save its tokenizer beside it, with tokenizer.save_pretrained."):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(self._folder, **_LOCAL_AND_SAFE)

    def load(self) -> Any:
        """The model whose files have `revision`, on the GPU if there is one."""
        device = torch.accelerator.current_accelerator(check_available=True)
        with self._reading("Check that its weights are whole, and fit in memory."):
            for pattern in _WEIGHTS:
                if self._on_hub and any(self._download((pattern,), self.revision).glob(pattern)):
                    break
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                self._folder,
                # On most CPUs half precision is slow, and so coarse that batching would change replies.
                dtype="auto" if device else torch.float32,
                weights_only=True,
                # A configuration may name kernels to fetch from the Hub, which are remote code too.
                attn_implementation=None,
                experts_implementation=None,
                output_loading_info=True,
                **_LOCAL_AND_SAFE,
            )
            if device:
                model.to(device)
            else:
                # Weights are mapped from their file, and would follow it if a trainer wrote there.
                for tensor in (*model.parameters(), *model.buffers()):
                    tensor.data = tensor.data.clone()
            if self._revision() != self.revision:
                raise UsageError(f"The files of hf/{self._name} changed as it was opened. Run again once it is saved.")
        if missing := report["missing_keys"]:
            # transformers fills these at random, and a random model looks clean.
            raise UsageError(f"hf/{self._name} lacks weights, such as {min(missing)}. Save the whole model again.")
        return model

    def _find_on_hub(self) -> Path:
        if not _HUB_NAME.fullmatch(self._name) or self._folder.exists():
            raise UsageError(f"There is no folder {self._name!r}. Name the one that save_pretrained wrote.")
        try:
            return self._download(_SETTINGS, None)
        except Exception as error:
            raise UsageError(
                f"{self._name!r} is not a folder, and the Hugging Face Hub did not serve it ({type(error).__name__}). "
                "Check the name and the connection, and set HF_TOKEN if the model is private or gated."
            ) from error

    def _download(self, patterns: tuple[str, ...], commit: str | None) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                self._name, revision=commit, allow_patterns=list(patterns), ignore_patterns="*/*", tqdm_class=_NoBar
            )
        )

    def _check_files(self) -> None:
        if (self._folder / "adapter_config.json").exists():
            raise UsageError(f"hf/{self._name} is an adapter. Merge it into its base model, or use prober.HFModel.")
        if not (self._folder / "config.json").exists():
            raise UsageError(f"hf/{self._name} has no config.json. Name a model that save_pretrained wrote.")
        if not self._on_hub and not any(file for pattern in _WEIGHTS for file in self._folder.glob(pattern)):
            raise UsageError(f"hf/{self._name} has no weights. Save them there with model.save_pretrained.")

    def _revision(self) -> str:
        if self._on_hub:
            # The Hub's cache names each snapshot after its commit.
            return self._folder.name
        patterns = (*_SETTINGS, *_WEIGHTS, "*.safetensors")
        files = {file for pattern in patterns for file in self._folder.glob(pattern) if file.is_file()}
        return fingerprint({ascii(file.name): _digest(file) for file in files if not file.name.startswith(".")})

    @contextmanager
    def _reading(self, fix: str) -> Iterator[None]:
        try:
            with _quietly():
                yield
        except UsageError:
            raise
        except Exception as error:
            cause = excerpt(str(error).strip().partition("\n")[0].partition(". ")[0])
            raise UsageError(f"Cannot load hf/{self._name} ({type(error).__name__}: {cause}). {fix}") from error


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _quietly() -> Iterator[None]:
    with _QUIET, ExitStack() as restore:
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        set_hook = transformers.logging.set_tqdm_hook
        restore.callback(set_hook, set_hook(lambda _, args, options: _NoBar(*args, **options)))
        if not huggingface_hub.utils.are_progress_bars_disabled():
            huggingface_hub.utils.disable_progress_bars()
            restore.callback(huggingface_hub.utils.enable_progress_bars)
        yield
