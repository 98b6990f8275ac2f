"""Between operator and client: which audits may run, and what of the server a client may read."""

import html
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urlsplit

from prober.audit.description import Audit, recall_bound_for, settings_for_model
from prober.audit.models import open_models
from prober.audit.subjects import Subject, find_subjects
from prober.engine.engine import OpenModel
from prober.engine.rate_limit import read_limits
from prober.errors import UsageError, unknown_name
from prober.probes.prompts import Context
from prober.probes.registry import PROBES, installed
from prober.service.schemas import Choices
from prober.service.settings import ServiceSettings
from prober.service.uploads import Uploads
from prober.subjects.canaries import Manifest, entropy_bits
from prober.workers import Worker
from prober_providers.http import Http
from prober_providers.registry import provider_names

_MOST_CANARIES = 5000
_LONGEST_PATTERN = 200
_MOST_SECRET_BITS = 1024


class Policy:
    def __init__(self, settings: ServiceSettings, models: Sequence[OpenModel]) -> None:
        self._settings = settings
        everyone = settings.as_audit()
        self._model_settings = {name: dict(settings_for_model(everyone, name)) for name in settings.models}
        self._hidden = _hidden_details(settings, models)

    def describe(self, choices: Choices, uploads: Uploads, folder: Path, out: Path | None) -> Audit:
        """The audit that a client asks for, if the operator allows it. Blocks while it reads a manifest."""
        names = [*choices.models, *([] if choices.baseline is None else [choices.baseline])]
        for name in names:
            if name not in self._model_settings:
                raise UsageError(unknown_name("model", name, self._model_settings))
        # A client never names a file of code.
        for name in set(choices.probes) - (allowed := {*PROBES, *installed(), "all"}):
            raise UsageError(unknown_name("probe", name, allowed))
        if len(set(names)) < len(names):
            raise UsageError("A model is named twice. Name it once.")
        if choices.show_pii and not self._settings.allow_show_pii:
            raise UsageError("This service keeps PII masked. Leave out show_pii.")
        audit = Audit(
            **choices.model_dump(exclude_none=True),
            tables=[folder / table for table in uploads.tables],
            canaries=folder / uploads.canaries if uploads.canaries else None,
            corpus=folder / uploads.corpus if uploads.corpus else None,
            benchmarks=[folder / benchmark for benchmark in uploads.benchmarks],
            held_out=folder / uploads.held_out if uploads.held_out else None,
            model_settings={name: self._model_settings[name] for name in names},
            out=out,
        )
        most = len(names) * sum(
            _canary_queries(subject.read(), audit) if subject.kind == "canaries" else _most_queries(subject, audit)
            for subject in find_subjects(audit)
        )
        if most > self._settings.max_queries:
            raise UsageError(
                f"This audit may take {most:,} queries, and the service allows {self._settings.max_queries:,}. "
                "Ask for fewer, or split it."
            )
        return audit

    def conceal(self, text: str) -> str:
        """Plain text, JSON or HTML without the server's paths, its models' addresses and its keys' variables."""
        for pattern, stand_in in self._hidden.items():
            text = re.sub(pattern, stand_in, text)
        return text


async def check_policy(settings: ServiceSettings, environ: Mapping[str, str], worker: Worker) -> Policy:
    """Open each model once, so that a missing key or price stops the service from starting."""
    limits = await worker.run(lambda: read_limits(settings.limits, [*provider_names(), "custom"]))
    async with aclosing(Http(None, environ)) as http:
        models = await worker.run(open_models, settings.as_audit(), limits, http, environ, need_keys=True)
        for model in models:
            await model.backend.aclose()
    return Policy(settings, models)


def _most_queries(subject: Subject, audit: Audit) -> int:
    context = Context(options=subject.options, recall_bound=recall_bound_for(audit, subject.name))
    counts = (max(context.queries, probe.usual_most if context.recall_bound else 0) for probe in subject.probes)
    return sum(counts) * (2 if audit.held_out and subject.kind != "table" else 1)


def _canary_queries(manifest: Manifest, audit: Audit) -> int:
    if len(manifest.canaries) > _MOST_CANARIES:
        raise UsageError(f"The manifest has over {_MOST_CANARIES:,} canaries. Split it.")
    for kind in manifest.kinds.values():
        if len(kind.secret_pattern) > _LONGEST_PATTERN or entropy_bits(kind.secret_pattern) > _MOST_SECRET_BITS:
            raise UsageError("The manifest's secrets are too long for this service. Audit it with `prober run`.")
    return len(manifest.canaries) * (1 + audit.samples + audit.quiz + (audit.exposure is not False))


def _hidden_details(settings: ServiceSettings, models: Sequence[OpenModel]) -> dict[str, str]:
    """Stand-ins by pattern, in the order in which to apply them."""
    data = _spellings(f"{settings.data.resolve()}{os.sep}")
    hidden = {rf"{data}(\w+[/\\]+\w+[/\\]+(uploads[/\\]+\w+|run)[/\\]+)?": ""}
    if settings.limits:
        hidden[_spellings(str(settings.limits.resolve()))] = "[limits file]"
    urls = sorted({model.profile.url for model in models if model.profile.url}, key=len, reverse=True)
    hidden |= {_spellings(url): "[address]" for url in urls}
    hidden |= {rf"\b{re.escape(urlsplit(url).hostname or url)}:\d+": "[address]" for url in urls}
    for model in models:
        if variable := getattr(getattr(model.backend, "endpoint", None), "key_variable", None):
            hidden[rf"\b{re.escape(variable)}\b"] = "[key variable]"
    return hidden


def _spellings(text: str) -> str:
    """A pattern for `text` as it is, in HTML and in JSON."""
    forms = dict.fromkeys((text, html.escape(text), text.replace("\\", "\\\\").replace('"', '\\"')))
    return f"(?:{'|'.join(map(re.escape, forms))})"
