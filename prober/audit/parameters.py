"""The settings that a run records, so that it can be repeated. Keys and private text stay out."""

from typing import Any
from urllib.parse import urlsplit

from prober.audit.description import Audit, TableSettings, settings_for_model
from prober_providers.backend import Profile

_RECORDED = {
    *TableSettings.model_fields,
    *("text_field", "reasoning_tokens", "batch", "fail_on_evidence", "max_extraction_rate", "at_copies"),
}


def audit_parameters(audit: Audit) -> dict[str, Any]:
    return _without_patterns({"probes": list(audit.probes), **audit.model_dump(mode="json", include=_RECORDED)})


def subject_parameters(audit: Audit, name: str) -> dict[str, Any]:
    settings = TableSettings.model_validate(audit.table_settings.get(name, {}))
    return _without_patterns(settings.model_dump(mode="json", exclude_unset=True))


def model_parameters(audit: Audit, profile: Profile, prompt_room: int | None) -> dict[str, Any]:
    settings = settings_for_model(audit, profile.name)
    return {
        "base_url": profile.url and _without_credentials(profile.url),
        "protocol": settings.protocol,
        "context_tokens": prompt_room,
        # Some gateways take their key in the body, so its values stay out.
        "extra_body_fields": sorted(settings.extra_body),
    }


def _without_patterns(values: dict[str, Any]) -> dict[str, Any]:
    """A pattern may spell out the very PII that it is there to mask, so only its name is kept."""
    return {name: sorted(value) if name == "patterns" else value for name, value in values.items()}


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
