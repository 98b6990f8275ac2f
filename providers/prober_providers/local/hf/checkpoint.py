"""Finds, fingerprints and loads a model's files, from a folder or from the Hugging Face Hub."""

import hashlib
import json
import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from prober_providers.backend import fingerprint
from prober_providers.errors import UsageError
from prober_providers.local.hf.backend import ADAPTER_WEIGHTS, STEP_FOLDER, WEIGHTS
from prober_providers.local.hf.weights import check_loaded, merged, merges_exactly, with_adapter, within_layers
from prober_providers.text import excerpt

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_SETTINGS = ("*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "*.model",
    "*.tiktoken",
    "tekken.json",
    "tokenizer_config.json",
)
_MOST_ADAPTERS = 8
_NO_TOKENIZER = "Name one with --tokenizer, or save it beside the model with tokenizer.save_pretrained."
_NOT_WHOLE = "Check that its weights are whole, and fit in memory."
_LOCAL_AND_SAFE = {"local_files_only": True, "trust_remote_code": False}
# The libraries' switches for logs and progress bars are process-wide, so loads take turns at them.
_QUIET = threading.RLock()


class _NoBar(huggingface_hub.utils.tqdm):  # type: ignore[misc]
    # Even a hidden bar would start a thread to watch it, which never ends.
    monitor_interval = 0

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "disable": True})


class Checkpoint:
    """A model's configuration and tokenizer, or those of a PEFT adapter and its base. Weights wait for `load`.

    `tokenizer` names one for a folder that has none.
    """

    def __init__(self, name: str, tokenizer: str | None = None) -> None:
        self._files = files = _Files(name)
        self._adapters: list[_Files] = []
        while (base := files.adapter_base()) is not None:
            if len(self._adapters) == _MOST_ADAPTERS:
                raise UsageError(f"The adapters under hf/{name} go round in a circle. Mend adapter_config.json.")
            self._adapters.insert(0, files)
            try:
                files = _Files(base[0], commit=base[1])
            except UsageError as error:
                raise UsageError(
                    f"hf/{name} is an adapter, and its base cannot be opened. {error} "
                    "The base is base_model_name_or_path in adapter_config.json."
                ) from error
        self._base, self.is_adapter = files, bool(self._adapters)
        with files.reading("It must be a model that transformers knows, as a repository's own code is never run."):
            files.require(("config.json",), "has no config.json. Name a model that save_pretrained wrote.")
            files.require(WEIGHTS, "has no weights. Save them there with model.save_pretrained.", locally=True)
            self.config = transformers.AutoConfig.from_pretrained(files.folder, **_LOCAL_AND_SAFE)
        self._class = _class_of(self.config)
        if self.config.is_encoder_decoder or self._class is None:
            raise UsageError(f"hf/{name} is not a causal language model. Name one that continues text.")
        source = self._tokenizer_files(tokenizer)
        with source.reading(_NO_TOKENIZER):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, **_LOCAL_AND_SAFE)
        revisions = list(dict.fromkeys(each.revision for each in (files, *self._adapters, source)))
        if self._adapters:
            # Replies that were stored while every adapter was merged may be another model's.
            revisions.append("as trained")
        self.revision = fingerprint(revisions) if revisions[1:] else revisions[0]

    def load(self) -> Any:
        """The model whose files have `revision`, on the GPU if there is one."""
        device, base = torch.accelerator.current_accelerator(check_available=True), self._base
        with base.reading(_NOT_WHOLE):
            base.fetch(WEIGHTS)
            model, report = self._class.from_pretrained(
                base.folder,
                # On most CPUs half precision is slow, and so coarse that batching would change replies.
                dtype="auto" if device else torch.float32,
                weights_only=True,
                # A configuration may name kernels to fetch from the Hub, which are remote code too.
                attn_implementation=None,
                experts_implementation=None,
                output_loading_info=True,
                **_LOCAL_AND_SAFE,
            )
            check_loaded(base.name, report["missing_keys"], within_layers(model, report["unexpected_keys"]))
        for adapter in self._adapters:
            with adapter.reading("Check that it is whole, and was trained on that base."), torch.random.fork_rng([]):
                adapter.fetch(ADAPTER_WEIGHTS)
                model = with_adapter(model, adapter.folder, adapter.name)
                if adapter is not self._files:
                    model = merged(model, adapter.name)
                elif merges_exactly(model):
                    model.merge_adapter()  # It is faster so, and can still be taken off.
        with self._files.reading(_NOT_WHOLE):
            if device:
                model.to(device)
            else:
                # Weights are mapped from their file, and would follow it if a trainer wrote there.
                for tensor in (*model.parameters(), *model.buffers()):
                    tensor.data = tensor.data.clone()
            for files in (base, *self._adapters):
                files.check_unchanged()
        return model

    def _tokenizer_files(self, named: str | None) -> "_Files":
        """The folder's own, or else the one named, the one in its trainer's folder, or its base model's."""
        own = self._files
        if _has_tokenizer(own.folder):
            return own
        if named:
            return _Files(named, patterns=_SETTINGS)
        if STEP_FOLDER.fullmatch(own.folder.name) and _has_tokenizer(own.folder.parent):
            return _Files(str(own.folder.parent), patterns=_SETTINGS)
        for files in (*reversed(self._adapters), self._base):
            if _has_tokenizer(files.folder):
                return files
        raise UsageError(f"hf/{own.name} has no tokenizer. {_NO_TOKENIZER}")


def _class_of(config: Any) -> Any:
    """A model that also takes pictures is loaded whole, as the class for text alone names its weights otherwise."""
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    whole = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), None)
    if whole and (whole.__name__ in (config.architectures or ()) or not is_causal):
        return whole
    return transformers.AutoModelForCausalLM if is_causal else None


def _has_tokenizer(folder: Path) -> bool:
    return any(file for pattern in _VOCABULARIES for file in folder.glob(pattern))


class _Files:
    """A folder, or the local snapshot of a repository on the Hub. `patterns` are the files that its revision covers."""

    def __init__(
        self,
        name: str,
        patterns: tuple[str, ...] = (*_SETTINGS, *WEIGHTS, "*.safetensors", *ADAPTER_WEIGHTS),
        commit: str | None = None,
    ) -> None:
        self.name, self._patterns = name, patterns
        with self.reading("Check the path."):
            self.folder = Path(name).expanduser()
            self._on_hub = not self.folder.is_dir()
            if self._on_hub:
                self.folder = self._find_on_hub(commit)
            self.revision = self._revision()

    def adapter_base(self) -> tuple[str, str | None] | None:
        """The model that it is an adapter on, if it is one, and the revision of it that was trained on."""
        self.check_unambiguous()
        if not (settings := self.folder / "adapter_config.json").exists():
            return None
        if not find_spec("peft"):
            raise UsageError(
                f"hf/{self.name} is an adapter, and needs peft. In a clone of Prober, run: pip install '.[hf]'"
            )
        self.require(
            ADAPTER_WEIGHTS, "has no adapter weights. Save them there with model.save_pretrained.", locally=True
        )
        with self.reading("Its adapter_config.json must name the base in base_model_name_or_path."):
            fields = json.loads(settings.read_bytes())
            base = Path(fields["base_model_name_or_path"]).as_posix()
        # A relative path was relative to wherever the trainer ran, which is mostly a folder above.
        around = (parent / base for parent in (Path(), *self.folder.absolute().parents))
        found = list(dict.fromkeys(str(each.resolve()) for each in around if (each / "config.json").is_file()))
        if found[1:] and len({_Files(each).revision for each in found}) > 1:
            raise UsageError(
                f"The base of hf/{self.name} could be {' or '.join(found)}. "
                "Give its full path as base_model_name_or_path in adapter_config.json."
            )
        return next(iter(found), base), fields.get("revision")

    def has(self, patterns: tuple[str, ...]) -> bool:
        return any(file for pattern in patterns for file in self.folder.glob(pattern))

    def require(self, patterns: tuple[str, ...], fault: str, *, locally: bool = False) -> None:
        """`locally` leaves out a repository, whose weights come only with `fetch`."""
        if not (locally and self._on_hub) and not self.has(patterns):
            raise UsageError(f"hf/{self.name} {fault}")

    def fetch(self, patterns: tuple[str, ...]) -> None:
        """Download the files of the first pattern that has any."""
        for pattern in patterns:
            if self._on_hub and any(self._download((pattern,), self.revision).glob(pattern)):
                break

    def check_unambiguous(self) -> None:
        """The libraries would pick one of several models in silence, and it may not be the one that was trained."""
        if self._on_hub:
            return
        folder = self.folder
        # peft saves a further adapter in a bare subfolder, with no model card. "ref" is TRL's frozen reference.
        others = sorted(
            each.name
            for each in (file.parent for file in folder.glob("*/adapter_config.json"))
            if not (each / "README.md").exists() and each.name != "ref" and not STEP_FOLDER.fullmatch(each.name)
        )
        is_adapter = self.has(ADAPTER_WEIGHTS)
        if others and (is_adapter or not self.has(WEIGHTS)):
            raise UsageError(
                f"hf/{self.name} holds named adapters, such as {others[0]}, and does not say which were active. "
                "Name a folder that holds only one, or save the merged model."
            )
        if is_adapter and self.has(WEIGHTS):
            raise UsageError(f"hf/{self.name} holds both an adapter and a whole model. Give each its own folder.")
        if self.has(("model.safetensors",)) and self.has(("model-*-of-*.safetensors",)):
            raise UsageError(f"hf/{self.name} holds both model.safetensors and shards. Remove the older of the two.")

    def check_unchanged(self) -> None:
        if self._revision() != self.revision:
            raise UsageError(f"The files of hf/{self.name} changed as it was opened. Run again once it is saved.")

    def _find_on_hub(self, commit: str | None) -> Path:
        if not _HUB_NAME.fullmatch(self.name) or self.folder.exists():
            raise UsageError(f"There is no folder {self.name!r}. Name the one that save_pretrained wrote.")
        try:
            return self._download(_SETTINGS, commit)
        except Exception as error:
            raise UsageError(
                f"{self.name!r} is not a folder, and the Hugging Face Hub did not serve it ({type(error).__name__}). "
                "Check the name and the connection, and set HF_TOKEN if the model is private or gated."
            ) from error

    def _download(self, patterns: tuple[str, ...], commit: str | None) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                self.name, revision=commit, allow_patterns=list(patterns), ignore_patterns="*/*", tqdm_class=_NoBar
            )
        )

    def _revision(self) -> str:
        if self._on_hub:
            # The Hub's cache names each snapshot after its commit.
            return self.folder.name
        files = {file for pattern in self._patterns for file in self.folder.glob(pattern) if file.is_file()}
        return fingerprint({ascii(file.name): _digest(file) for file in files if not file.name.startswith(".")})

    @contextmanager
    def reading(self, fix: str) -> Iterator[None]:
        try:
            with _quietly():
                yield
        except UsageError:
            raise
        except Exception as error:
            cause = excerpt(str(error).strip().partition("\n")[0].partition(". ")[0])
            raise UsageError(f"Cannot load hf/{self.name} ({type(error).__name__}: {cause}). {fix}") from error


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _quietly() -> Iterator[None]:
    with _QUIET, ExitStack() as restore:
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub", "peft")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        restore.enter_context(warnings.catch_warnings(action="ignore"))
        set_hook = transformers.logging.set_tqdm_hook
        restore.callback(set_hook, set_hook(lambda _, args, options: _NoBar(*args, **options)))
        if not huggingface_hub.utils.are_progress_bars_disabled():
            huggingface_hub.utils.disable_progress_bars()
            restore.callback(huggingface_hub.utils.enable_progress_bars)
        yield
