"""Changing how a model is asked, once for each thing that it rejects."""

from dataclasses import replace

from prober_providers.complaints import Complaint, rejects
from prober_providers.wire.common import Dialect, Wire


def rejected_part(complaint: Complaint, wire: Wire, sent: Dialect) -> str | None:
    """Which of the things that `sent` put in the request the server refuses, if any."""
    # Temperature comes early: its rejection may mention the version or the effort that rules it out.
    names = [*(["temperature"] if sent.sends_temperature else []), sent.cap_field, *sent.defaults]
    if wire.version_header:
        names.append(wire.version_header)
    return next((name for name in names if rejects(complaint, name)), None)


def adapt(current: Dialect, sent: Dialect, name: str, wire: Wire) -> Dialect | None:
    """The dialect to use after a request built from `sent` had `name` rejected. None if none is left."""
    topic = "cap" if name == sent.cap_field else name
    if topic in sent.adapted:
        return None
    if topic in current.adapted:
        return current  # Another attempt, in flight at the same time, met the rejection first.
    changed = _without(current, name, wire)
    return changed and replace(changed, adapted=current.adapted | {topic})


def _without(dialect: Dialect, name: str, wire: Wire) -> Dialect | None:
    if name == "temperature":
        return replace(dialect, sends_temperature=False)
    if name == dialect.cap_field:
        other = next((field for field in wire.cap_fields if field != name), None)
        return replace(dialect, cap_field=other) if other else None
    if name == wire.version_header:
        version = next(version for version in wire.versions if version != dialect.api_version)
        sends_temperature = dialect.sends_temperature and wire.versions[version]
        return replace(dialect, api_version=version, sends_temperature=sends_temperature)
    return replace(dialect, defaults={key: value for key, value in dialect.defaults.items() if key != name})
