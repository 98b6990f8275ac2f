"""The open batches of models that this command does not name. They are paid for, and providers delete them in time."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from prober.audit.description import Audit, ModelSettings, all_models, settings_for_model
from prober.audit.models import spec_of
from prober.audit.record import ModelRecord, RunRecord
from prober.engine.engine import OpenModel, has_open_batches
from prober.engine.prices import find_price
from prober.engine.tokens import ReasoningAllowance
from prober.errors import UsageError
from prober.results import Notice
from prober.store.store import Store
from prober_providers.http import Http
from prober_providers.registry import open_model
from prober_providers.text import public_url


async def with_open_batches(latest: RunRecord, earlier: Sequence[RunRecord], store: Store) -> list[ModelRecord]:
    models = {model.id: model for record in reversed(earlier) for model in record.models}
    others = models.keys() - {model.id for model in latest.models}
    return [models[row] for row in sorted(others) if await has_open_batches(store, row)]


def reopen(model: ModelRecord, audit: Audit, http: Http, environ: Mapping[str, str]) -> OpenModel | None:
    """None unless the command or the environment leads to its server: a folder never says where a key may go."""
    provider = model.name.partition("/")[0] + "/"
    siblings = [name for name in all_models(audit) if isinstance(name, str) and name.startswith(provider)]
    own: dict[str, object] = {"mode": model.mode, "protocol": model.parameters.get("protocol"), "extra_body": {}}
    for settings in (*(settings_for_model(audit, name) for name in siblings), ModelSettings()):
        with suppress(UsageError):
            backend = open_model(spec_of(model.name, settings.model_copy(update=own)), http=http, environ=environ)
            profile = backend.profile
            if profile.url and public_url(profile.url) == model.parameters.get("base_url"):
                price = find_price(profile, model.price, time.time)
                return OpenModel(backend=backend, allowance=ReasoningAllowance(profile, 0), price=price)
    return None


def still_open(model: ModelRecord) -> Notice:
    return Notice(
        message=f"{model.name} has paid batches that could not be collected, and their worst case stays charged. "
        "Run its command again within 29 days, after which the provider may delete the replies."
    )
