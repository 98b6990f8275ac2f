"""Joining the catalogue and the user's settings into a remote backend."""

import re
from collections.abc import Mapping
from dataclasses import replace

from prober_providers.backend import ModelSpec, Profile, fingerprint
from prober_providers.bodies import checked_extra_body, sets_reasoning, tier_asked_for
from prober_providers.catalog import PROTOCOLS, Vendor
from prober_providers.endpoint import find_endpoint
from prober_providers.errors import UsageError, unknown_name
from prober_providers.http import Http
from prober_providers.remote import RemoteBackend
from prober_providers.routes import path_of
from prober_providers.wire import openai_completions, openai_responses
from prober_providers.wire.anthropic_messages import region_in
from prober_providers.wire.common import Dialect, Wire
from prober_providers.wire.openai_choices import stated_cost


def open_remote(
    spec: ModelSpec, vendor: Vendor, *, http: Http, environ: Mapping[str, str], need_key: bool
) -> RemoteBackend:
    provider, _, model = spec.name.partition("/")
    wire, extra_body, quirks = _wire(spec, vendor), checked_extra_body(spec), vendor.quirks(model)
    chosen_version = environ.get(vendor.version_variable, "").strip() if vendor.version_variable else None
    version = chosen_version or quirks.api_version or vendor.api_version
    endpoint = find_endpoint(spec, vendor, wire, environ, version=version, need_key=need_key)
    url = endpoint.url(path_of(wire, model, version))
    dialect = Dialect(
        cap_field=vendor.cap_field if vendor.cap_field in wire.cap_fields else wire.cap_fields[0],
        sends_temperature=quirks.sends_temperature,
        api_version=version or next(iter(wire.versions), None),
        effort=quirks.effort if quirks.effort in wire.efforts and not sets_reasoning(extra_body) else None,
        context_tokens=spec.context_tokens or vendor.context_tokens,
        marks_cache=bool(vendor.marks_cache and re.match(vendor.marks_cache, model)),
        defaults=wire.defaults,
    )
    profile = Profile(
        name=spec.name,
        provider=provider,
        model=model,
        mode=wire.mode,
        identity=fingerprint(url, model, extra_body),
        url=endpoint.base_url,
        fixed_weights=bool(endpoint.base_url == vendor.url and vendor.snapshots and re.match(vendor.snapshots, model)),
        price_list=vendor.price_list,
        free=vendor.free,
        scores_text=vendor.scores_text and wire.path == openai_completions.WIRE.path,
        scores_singly=vendor.scores_singly,
        caches_prompts=vendor.caches_prompts,
        least_cached_tokens=vendor.least_cached(model),
        tier=tier_asked_for(extra_body),
        region=region_in(extra_body),
        regional_surcharge=vendor.regional_surcharge,
        uncapped_tokens=0 if wire.path == openai_responses.WIRE.path else quirks.uncapped_tokens,
        context_tokens=dialect.context_tokens,
        max_concurrency=vendor.max_concurrency,
        token_counting=vendor.token_counting,
        min_output_tokens=max(wire.min_output_tokens, vendor.min_output_tokens),
        reasoning_tokens=quirks.reasoning_tokens,
    )
    return RemoteBackend(
        profile=profile,
        vendor=vendor,
        endpoint=endpoint,
        url=url,
        wire=wire,
        dialect=dialect,
        extra_body=extra_body,
        http=http,
    )


def _wire(spec: ModelSpec, vendor: Vendor) -> Wire:
    own = None if spec.mode == "base" else vendor.quirks(spec.name.partition("/")[2]).protocol
    protocol = spec.protocol or own or vendor.protocols.get(spec.mode or "chat")
    if protocol is None:
        raise UsageError(f"{spec.name} has no {spec.mode} mode at its provider. Use --mode chat.")
    if protocol not in PROTOCOLS:
        raise UsageError(unknown_name("protocol", protocol, PROTOCOLS))
    wire = PROTOCOLS[protocol]
    if spec.mode not in (None, wire.mode):
        raise UsageError(f"The protocol {protocol} is for {wire.mode} mode, not {spec.mode}. Change one.")
    return replace(
        wire,
        cap_fields=wire.cap_fields[:1] if vendor.cap_is_fixed else wire.cap_fields,
        charge=stated_cost if vendor.states_cost else wire.charge,
        defaults={**wire.defaults, **vendor.neutral, **vendor.defaults.get(protocol, {})},
        pinned=vendor.pinned,
        efforts=vendor.efforts if vendor.efforts and protocol == "openai-chat" else wire.efforts,
    )
