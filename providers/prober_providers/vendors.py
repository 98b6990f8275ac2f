"""Joining the catalogue and the user's settings into a remote backend."""

from collections.abc import Mapping
from typing import Any

import orjson

from prober_providers.backend import ModelSpec, Profile
from prober_providers.catalog import PROTOCOLS, Vendor
from prober_providers.endpoint import find_endpoint
from prober_providers.errors import UsageError, unknown_name
from prober_providers.http import Http
from prober_providers.identity import fingerprint
from prober_providers.remote import RemoteBackend
from prober_providers.wire.common import Dialect, Wire

# Every name under which some server takes the model, the prompt, the amount of output, or streaming.
_RESERVED_FIELDS = frozenset(
    {"model", "models", "messages", "prompt", "system", "input", "instructions", "stream", "echo"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict"}
    | {"n", "best_of"}
)


def open_remote(
    spec: ModelSpec, vendor: Vendor, *, http: Http, environ: Mapping[str, str], need_key: bool
) -> RemoteBackend:
    provider, _, model = spec.name.partition("/")
    wire, extra_body, quirks = _wire(spec, vendor), _extra_body(spec), vendor.quirks(model)
    endpoint = find_endpoint(spec, vendor, environ, need_key=need_key)
    version = quirks.api_version or vendor.api_version
    dialect = Dialect(
        cap_field=vendor.cap_field if vendor.cap_field in wire.cap_fields else wire.cap_fields[0],
        sends_temperature=quirks.sends_temperature,
        api_version=version or next(iter(wire.versions), None),
        defaults=quirks.body if wire.mode == "chat" else {},
    )
    profile = Profile(
        name=spec.name,
        provider=provider,
        model=model,
        mode=wire.mode,
        identity=fingerprint(endpoint.url(wire.path), model, extra_body),
        url=endpoint.base_url,
        price_list=vendor.price_list,
        context_tokens=spec.context_tokens,
        max_concurrency=vendor.max_concurrency,
        token_counting=vendor.token_counting,
        reasoning_tokens=quirks.reasoning_tokens,
    )
    return RemoteBackend(
        profile=profile,
        endpoint=endpoint,
        wire=wire,
        dialect=dialect,
        extra_body=extra_body,
        http=http,
        batch_api=vendor.batch,
    )


def _wire(spec: ModelSpec, vendor: Vendor) -> Wire:
    protocol = spec.protocol or vendor.protocols.get(spec.mode or "chat")
    if protocol is None:
        raise UsageError(f"{spec.name} has no {spec.mode} mode at its provider. Use --mode chat.")
    if protocol not in PROTOCOLS:
        raise UsageError(unknown_name("protocol", protocol, PROTOCOLS))
    wire = PROTOCOLS[protocol]
    if spec.mode not in (None, wire.mode):
        raise UsageError(f"The protocol {protocol} is for {wire.mode} mode, not {spec.mode}. Change one.")
    return wire


def _extra_body(spec: ModelSpec) -> dict[str, Any]:
    if reserved := sorted(_RESERVED_FIELDS.intersection(spec.extra_body)):
        raise UsageError(
            f"extra_body of {spec.name} may not set {', '.join(reserved)}: "
            "Prober decides what is asked and how much is written, to keep to the budget. Remove it."
        )
    try:
        copy: dict[str, Any] = orjson.loads(orjson.dumps(spec.extra_body, default=dict))
    except orjson.JSONEncodeError:
        raise UsageError(f"extra_body of {spec.name} is not JSON. Use plain values and text keys.") from None
    return copy
