"""From a model's name, or a user's object, to its backend."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, cast

from prober_providers.backend import Backend, ModelSpec
from prober_providers.catalog import load_vendors
from prober_providers.errors import ProberError, UsageError, unknown_name
from prober_providers.exchange import Model
from prober_providers.http import Http
from prober_providers.local.custom import CustomBackend
from prober_providers.local.hf.model import HFModel, open_in_memory
from prober_providers.remote import RemoteBackend
from prober_providers.text import excerpt

if TYPE_CHECKING:
    from prober_providers.local.ngram import Training

_GROUP = "prober.providers"
_BUILT_IN = (
    EntryPoint("hf", "prober_providers.local.hf.backend:open_checkpoint", _GROUP),
    EntryPoint("ngram", "prober_providers.local.ngram:NgramBackend", _GROUP),
)


def provider_names() -> list[str]:
    return sorted({*load_vendors(), *_local_kinds()})


def open_model(
    model: ModelSpec | Model,
    *,
    http: Http,
    environ: Mapping[str, str],
    need_key: bool = True,
    read: "Callable[[str], Training] | None" = None,
) -> Backend:
    """The backend for `model`, or a `UsageError`. It sends no query. `read` opens an n-gram model's files."""
    if isinstance(model, HFModel):
        return open_in_memory(model)
    if not isinstance(model, ModelSpec):
        return CustomBackend(model)
    provider, _, name = model.name.partition("/")
    if not provider or not name.strip():
        raise UsageError(
            f"The model {model.name!r} must be written PROVIDER/NAME, "
            f"where the provider is one of: {', '.join(provider_names())}."
        )
    if vendor := load_vendors().get(provider):
        return RemoteBackend(model, vendor, http=http, environ=environ, need_key=need_key)
    if entry := _local_kinds().get(provider):
        return _open_local(entry, model, read)
    raise UsageError(unknown_name("provider", provider, provider_names()))


def _local_kinds() -> dict[str, EntryPoint]:
    """Built-in kinds come last, so that no package can take over their names."""
    return {entry.name: entry for entry in (*entry_points(group=_GROUP), *_BUILT_IN)}


def _open_local(entry: EntryPoint, spec: ModelSpec, read: "Callable[[str], Training] | None") -> Backend:
    if entry in _BUILT_IN:
        return cast(Backend, entry.load()(spec, read) if entry.name == "ngram" else entry.load()(spec))
    name = spec.name.partition("/")[2]
    try:
        opened = entry.load()(name)
    except ProberError:
        raise
    except Exception as error:
        raise UsageError(
            f"{entry.value} could not open {spec.name} ({type(error).__name__}: {excerpt(str(error))}). "
            "Check the model's name, and the package that provides it."
        ) from error
    backend: Backend
    if hasattr(opened, "attempt") and hasattr(opened, "profile"):
        backend = opened
    else:
        backend = CustomBackend(opened)
        backend.profile = replace(
            backend.profile,
            name=spec.name,
            provider=entry.name,
            model=name,
            identity=backend.profile.identity and f"{spec.name}:{backend.profile.identity}",
            context_tokens=spec.context_tokens,
        )
    if spec.mode not in (None, backend.profile.mode):
        raise UsageError(f"{spec.name} has no {spec.mode} mode. Use --mode {backend.profile.mode}.")
    return backend
