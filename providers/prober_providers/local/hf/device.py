"""What depends on the hardware: how much fits at once, and the quickest way to multiply on a CPU."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

_MOST_ON_CPU = 2 << 30
"""A container's limit may lie far below what the machine has free."""


def cache_bytes(device: torch.device) -> int:
    """What a batch's cache may take. The rest is left for a pass's own tensors, and for a trainer."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + unused) // 3
    return min(int(psutil.virtual_memory().available) // 3, _MOST_ON_CPU)


def step_tokens(device: torch.device) -> int:
    """The most that one pass reads. It bounds the logits' memory, and how long cancelled work goes on."""
    return 512 if device.type == "cpu" else 2048


def quick_products(device: torch.device) -> AbstractContextManager[object]:
    """For this thread alone."""
    return _OneDnn() if device.type == "cpu" and torch.backends.mkldnn.is_available() else nullcontext()


class _OneDnn(TorchFunctionMode):  # type: ignore[misc]
    """torch gives float32 products to MKL, which on AMD's processors has half the speed of oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs and all(map(_is_plain, args)):
            return func(args[0].contiguous().to_mkldnn(), *args[1:]).to_dense()
        return func(*args, **kwargs or {})


def _is_plain(tensor: Any) -> bool:
    return tensor is None or (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and (tensor.dtype, tensor.device.type, tensor.layout) == (torch.float32, "cpu", torch.strided)
        and not torch.is_autocast_enabled("cpu")
    )
