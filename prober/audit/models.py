"""The models that an audit names, checked and opened."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path

from prober.audit.description import Audit, ModelSettings, all_models, settings_for_model
from prober.engine.batch import supports_batches
from prober.engine.engine import OpenModel
from prober.engine.prices import find_price
from prober.engine.rate_limit import Limits, ProviderLimits
from prober.engine.tokens import ReasoningAllowance
from prober.errors import UsageError, unknown_name
from prober.files.text import describe_guesses, guesses_for
from prober.files.training import TrainingText
from prober.results import Notice
from prober_providers.backend import ModelSpec
from prober_providers.exchange import Model
from prober_providers.http import Http
from prober_providers.local.hf.backend import checkpoints_of
from prober_providers.registry import open_model


def open_models(
    audit: Audit,
    limits: Mapping[str, ProviderLimits],
    http: Http,
    environ: Mapping[str, str],
    *,
    need_keys: bool,
) -> list[OpenModel]:
    """Blocks while it reads prices and fingerprints files. Sends nothing."""
    _check_names(audit)
    models = [_open(audit, model, limits, http, environ, need_keys) for model in _with_checkpoints(audit)]
    if audit.base_url and len({model.profile.provider for model in models}) > 1:
        raise UsageError(
            "--base-url would send these models of different providers to one server. "
            "Give each its own base_url under model_settings in --config."
        )
    for model in models:
        if audit.batch and not supports_batches(model.backend):
            raise UsageError(f"{model.profile.name} has no batch API that Prober can use. Audit it without --batch.")
    if audit.budget is not None:
        check_priced(models)
    return models


def check_priced(models: Iterable[OpenModel], why: str = "") -> None:
    for profile in (model.profile for model in models if model.price is None):
        name, tier = profile.name, f" at the tier {profile.tier!r}" if profile.tier else ""
        price = "USD per request (0" if profile.provider == "http" else "IN,OUT in dollars per million tokens (0,0"
        raise UsageError(
            f"{why}A budget needs a price, and none is known for {name}{tier}. "
            f"Add --price {name}={price} if it is free)."
        )


def spec_of(name: str, settings: ModelSettings) -> ModelSpec:
    return ModelSpec(name=name, **{field: value for field, value in settings if field != "price"})


def _with_checkpoints(audit: Audit) -> list[str | Model]:
    """A trainer's output folder stands for its checkpoints."""
    models = all_models(audit)[: audit.baseline is not None]
    for model in audit.models:
        names = checkpoints_of(model) if isinstance(model, str) else None
        models += [name for name in names if name == model or name not in all_models(audit)] if names else [model]
    return models


def _name_of(model: str | Model) -> str:
    return model if isinstance(model, str) else str(getattr(model, "name", ""))


def _check_names(audit: Audit) -> None:
    if not audit.models or isinstance(audit.models, Mapping):
        raise UsageError("Name at least one model, as in --model openai/NAME.")
    names = Counter(map(_name_of, all_models(audit)))
    for name, count in names.items():
        if count > 1:
            raise UsageError(f"The model {name!r} is named twice. Name it once.")
    priced = audit.price if isinstance(audit.price, Mapping) else {}
    for name in (*priced, *audit.model_settings):
        if name not in names:
            raise UsageError(
                f"A price or setting is for a model that is not audited. {unknown_name('model', name, names)}"
            )
    if audit.price and not priced and len(names) > 1:
        raise UsageError("With several models, write --price MODEL=IN,OUT once for each.")


def _open(
    audit: Audit,
    model: str | Model,
    limits: Mapping[str, ProviderLimits],
    http: Http,
    environ: Mapping[str, str],
    need_key: bool,
) -> OpenModel:
    settings = settings_for_model(audit, _name_of(model))
    spec = spec_of(model, settings) if isinstance(model, str) else model
    backend = open_model(spec, http=http, environ=environ, need_key=need_key, read=TrainingText)
    profile = backend.profile
    if settings.price and len(settings.price) == 1 and profile.provider != "http":
        raise UsageError(
            f"For the price of {profile.name}, write IN,OUT in dollars per million tokens, such as 0.15,0.60."
        )
    shared = limits.get(profile.provider, ProviderLimits())
    if audit.concurrency:
        shared = shared.model_copy(update={"max_concurrency": None})
    own = shared.models.get(profile.model) or shared.models.get(profile.name)
    others = shared.models.keys() - {_name_of(each).partition("/")[2] for each in all_models(audit)}
    near_misses = [] if own else get_close_matches(profile.model, others, n=1)
    messages = [f"The limits file has no entry for it, though it has one for {name!r}." for name in near_misses]
    if profile.takes_one_turn:
        messages.append(
            'Its body has no "{messages}", so it is shown only the last turn, and may keep back what earlier ones '
            "would bring out."
        )
    if profile.provider == "ngram":
        guesses = guesses_for(TrainingText(profile.model).files)
        messages += describe_guesses({Path(file).name: guess for file, guess in guesses.items()}, "save it as UTF-8")
    return OpenModel(
        backend=backend,
        allowance=ReasoningAllowance(profile, audit.reasoning_tokens),
        price=find_price(profile, settings.price, time.time),
        shared_limits=shared,
        own_limits=own or Limits(),
        notices=[Notice(model=profile.name, message=message) for message in messages],
    )
