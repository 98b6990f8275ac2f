"""Makes sure that a loaded model is the one that was trained. Any other knows none of the data, and looks clean."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from prober_providers.errors import UsageError

# Older releases of transformers saved these, which are worked out and not trained.
_DERIVED = re.compile(r"(masked_bias|inv_freq|position_ids|causal_mask|(attn|attention)\.bias)$")
# These change the base's weights, by data or by chance, in a way that loading cannot repeat.
_UNREPEATABLE_STARTS = ("pissa_niter", "corda", "astra", "lora_ga")


def check_loaded(name: str, missing: Collection[str], unused: Collection[str]) -> None:
    """The libraries fill missing weights at random, and drop those that they have no place for."""
    if missing:
        raise UsageError(f"hf/{name} lacks weights, such as {min(missing)}. Save the whole model again.")
    if unused:
        raise UsageError(
            f"hf/{name} has weights that its configuration has no place for, such as {min(unused)}. "
            "Save the whole model again, with the configuration that it was trained with."
        )


def within_layers(model: Any, keys: Collection[str]) -> list[str]:
    """The keys that belong inside a part of `model`. A whole other part, such as a value head, writes no text."""
    parts = {
        name
        for root in (model, model.base_model)
        for name, part in root.named_modules()
        if not isinstance(part, transformers.PreTrainedModel)
    }
    return [
        key
        for key in keys
        if not _DERIVED.search(key) and any(key[: dot.start()] in parts for dot in re.finditer(r"\.", key))
    ]


def with_adapter(model: Any, folder: Path, name: str) -> Any:
    """`model` with the adapter in `folder`, as peft loads it."""
    import peft

    config = peft.PeftConfig.from_pretrained(str(folder))
    _check_kind(config, name)
    renamed = getattr(model, "_checkpoint_conversion_mapping", None)
    saved = peft.load_peft_weights(str(folder), device="cpu", key_mapping=renamed)
    added = _fit_embeddings(model, saved)
    config.inference_mode = True
    adapted = peft.PeftModel(model, config)
    report = adapted.load_adapter(str(folder), "default", torch_device="cpu", key_mapping=renamed)
    # peft saves some tensors under two names, and loads only one.
    unused = [key for key in report.unexpected_keys if key not in saved or not _holds(adapted, saved[key])]
    check_loaded(name, report.missing_keys, unused)
    # Each is a text of its own, so that no context is too short for them.
    if added and not all(_logits(adapted, each[:, None]).isfinite().all() for each in torch.tensor(added).split(256)):
        raise UsageError(
            f"hf/{name} adds tokens, and lacks some of their weights. "
            "Save it with both the input and the output embeddings, or save the merged model."
        )
    return adapted


def merges_exactly(adapted: Any) -> bool:
    """Half precision would round a small change away, and tied embeddings would spread it to both ends."""
    config, head = adapted.active_peft_config, adapted.get_output_embeddings()
    return (
        config.peft_type == "LORA"
        and not config.lora_bias
        and all(weight.dtype == torch.float32 for weight in adapted.parameters())
        and all(
            type(part.base_layer) is torch.nn.Linear and part is not head and not getattr(part, "lora_variant", None)
            for part in adapted.modules()
            if hasattr(part, "base_layer")
        )
    )


def merged(adapted: Any, name: str) -> Any:
    """A plain model that does what `adapted` does. Another adapter can stand on it."""
    sample = torch.arange(8)[None]
    before = _logits(adapted, sample)
    uses = Counter(id(weight) for _, weight in adapted.named_parameters(remove_duplicate=False))
    for part in adapted.modules():
        layer = getattr(part, "base_layer", None)
        if (weight := getattr(layer, "weight", None)) is not None and uses[id(weight)] > 1:
            _untie(adapted, layer)
    model = adapted.merge_and_unload()
    rounding = max(1e-3, 8 * torch.finfo(before.dtype).eps) * before.abs().max().item()
    if not torch.allclose(_logits(model, sample), before, rtol=0, atol=rounding):
        raise UsageError(f"hf/{name} changes when it is merged into its base. Save the whole model instead.")
    return model


@contextmanager
def without_adapter(adapted: Any) -> Iterator[None]:
    """Afterwards the model is as it was. peft by itself would thaw adapters that were frozen."""
    with ExitStack() as restore:
        for weight in adapted.parameters():
            restore.callback(weight.requires_grad_, weight.requires_grad)
        if any(getattr(part, "merged", False) for part in adapted.modules()):
            adapted.unmerge_adapter()
            restore.callback(adapted.merge_adapter)
        with adapted.disable_adapter():
            yield


def _check_kind(config: Any, name: str) -> None:
    if (
        config.is_prompt_learning
        or config.task_type not in (None, "CAUSAL_LM")
        or config.peft_type in ("ADAPTION_PROMPT", "XLORA", "POLY")
        or getattr(config, "alora_invocation_tokens", None)
    ):
        raise UsageError(
            f"hf/{name} is a soft prompt, or an adapter for another task or for some prompts only. "
            "Name one such as a plain LoRA, or serve it and use compatible/."
        )
    if (start := str(getattr(config, "init_lora_weights", ""))).startswith(_UNREPEATABLE_STARTS):
        raise UsageError(
            f"hf/{name} began with {start}, which changed its base in a way that cannot be repeated. "
            "Save it with path_initial_model_for_weight_conversion, or save the merged model."
        )


def _fit_embeddings(model: Any, saved: Mapping[str, Any]) -> range:
    """Make room for the embeddings that were saved with an adapter. Gives the tokens that it adds."""
    inputs, outputs = (_saved_weight(model, part, saved) for part in _embeddings(model))
    had = len(model.get_input_embeddings().weight)
    size = next((len(each) for each in (inputs, outputs) if each is not None), had)
    if size != had:
        model.resize_token_embeddings(size, mean_resizing=False)
        # A row that the adapter does not fill then shows in the logits, where a random one would not.
        for part in _embeddings(model):
            part.weight.data[had:] = torch.nan
    # Loaded into one tensor, the second would replace the first.
    if inputs is not None and outputs is not None and not torch.equal(inputs, outputs):
        _untie(model, model.get_output_embeddings())
    return range(had, size)


def _holds(model: Any, tensor: torch.Tensor) -> bool:
    return any(each.shape == tensor.shape and torch.equal(each, tensor.to(each.dtype)) for each in model.parameters())


def _embeddings(model: Any) -> tuple[Any, Any]:
    return model.get_input_embeddings(), model.get_output_embeddings()


def _saved_weight(model: Any, part: Any, saved: Mapping[str, Any]) -> Any:
    path = next(name for name, each in model.named_modules() if each is part)
    pattern = re.compile(rf"\.{re.escape(path)}(\.token_adapter|\.base_layer)*\.weight$")
    return next((tensor for key, tensor in saved.items() if pattern.search(key)), None)


def _untie(model: Any, layer: Any) -> None:
    layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False


def _logits(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return model.eval()(input_ids=tokens).logits
