"""A model behind an HTTP API."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import orjson

from prober_providers.backend import Failure, ModelSpec, Profile, Receipt, Remedy, StatedLimits, fingerprint
from prober_providers.catalog import PROTOCOLS, Vendor, as_served
from prober_providers.dialects import adapt, build_body, checked_extra_body, sets_reasoning, settings_in, tier_asked_for
from prober_providers.endpoint import find_endpoint
from prober_providers.errors import UsageError, unknown_name
from prober_providers.exchange import Reply, Request, Usage, prompt_bytes, turn_texts
from prober_providers.feedback import (
    Complaint,
    Ruling,
    faults_a_parameter,
    limit_reset,
    maybe_billed,
    outcome,
    read_complaint,
    rejects,
    retry_after,
    rule,
    stated_limits,
)
from prober_providers.http import MAX_REPLY_BYTES, Http, Response
from prober_providers.text import excerpt
from prober_providers.wire import openai
from prober_providers.wire.anthropic import region_in
from prober_providers.wire.common import (
    AccountRestrictedError,
    Dialect,
    Json,
    NoMatchError,
    NoReplyError,
    Wire,
    as_object,
    as_objects,
    parse_json,
)
from prober_providers.wire.described import ACCEPTED, described_wire, slots_in
from prober_providers.wire.other_text import other_text

_MOST_BYTES_PER_TOKEN = 8
_SPARE_REPLY_BYTES, _REPLY_BYTES_PER_TOKEN = 2**20, 256
_SHORTEST_KEY = 8
"""A shorter one is a placeholder, such as "none", and may well be a true cell."""
_SHORTEST_WINDOW = 512
_NO_REPLY = Ruling(Remedy.RETRY, "sent no reply")
_UNSCORED = Reply(text="", usage=Usage())
_RESTRICTED = Ruling(Remedy.STOP_MODEL, "has restricted this account", "Ask the provider why.")


class RemoteBackend:
    def __init__(self, spec: ModelSpec, vendor: Vendor, *, http: Http, environ: Mapping[str, str], need_key: bool):
        """Joins the catalogue's entry and the user's settings."""
        provider, _, model = spec.name.partition("/")
        vendor, known_as = as_served(vendor, model)
        self.wire = wire = _wire(spec, vendor)
        slots = slots_in(spec) if spec.body else {"messages", "temperature"}
        self._extra_body = extra_body = checked_extra_body(spec)
        quirks = vendor.quirks(model)
        chosen_version = environ.get(vendor.version_variable, "").strip() if vendor.version_variable else None
        version = chosen_version or quirks.api_version or vendor.api_version
        self.endpoint = endpoint = find_endpoint(spec, vendor, wire, environ, version=version, need_key=need_key)
        self._url = endpoint.url(wire.path_for(model, version))
        self.dialect = Dialect(
            cap_field=vendor.cap_field if vendor.cap_field in wire.cap_fields else wire.cap_fields[0],
            sends_temperature=quirks.sends_temperature and "temperature" in slots,
            api_version=version or next(iter(wire.versions), None),
            effort=quirks.effort if quirks.effort in wire.efforts and not sets_reasoning(extra_body) else None,
            context_tokens=spec.context_tokens or vendor.context_tokens,
            marks_cache=bool(vendor.marks_cache and re.match(vendor.marks_cache, known_as)),
            defaults=wire.defaults,
        )
        at_vendor, echoes = endpoint.base_url == vendor.url, vendor.scores_text and wire.path == openai.COMPLETIONS.path
        self.profile = Profile(
            name=spec.name,
            provider=provider,
            model=model,
            mode=wire.mode,
            identity=fingerprint(
                self._url, model, extra_body, *filter(None, (str(spec.body or ""), spec.reply, spec.stream))
            ),
            takes_one_turn="messages" not in slots and wire.mode == "chat",
            url=endpoint.base_url,
            fixed_weights=bool(at_vendor and vendor.snapshots and re.match(vendor.snapshots, model)),
            price_list=vendor.price_list,
            free=vendor.free,
            scores_text=echoes,
            scores_tokens=echoes,
            scores_singly=vendor.scores_singly,
            caches_prompts=vendor.caches_prompts,
            least_cached_tokens=vendor.least_cached(known_as),
            tier=tier_asked_for(extra_body),
            region=region_in(extra_body),
            regional_surcharge=vendor.regional_surcharge,
            uncapped_tokens=0 if wire.path == openai.RESPONSES.path else quirks.uncapped_tokens,
            context_tokens=self.dialect.context_tokens,
            max_concurrency=vendor.max_concurrency,
            token_counting=vendor.token_counting,
            min_output_tokens=max(wire.min_output_tokens, vendor.min_output_tokens),
            reasoning_tokens=quirks.reasoning_tokens,
        )
        self.http = http
        self.batch_api = vendor.batch
        self._vendor = vendor
        self._own_settings = dict(settings_in(extra_body))
        self._scores: bool | None = None if self.profile.scores_text else False  # None until the server has shown.
        self._echo_cap, self._has_replied = vendor.echo_cap, False
        self._scored_so_far: dict[object, list[float]] = {}
        self._headers = {
            "content-type": "application/json",
            "user-agent": "prober",
            "accept": ACCEPTED[spec.stream],
            "accept-encoding": "gzip",
            **endpoint.headers,
        }

    async def start(self) -> None:
        await self.http.warm_up(self._url, self.endpoint.credentials)

    async def aclose(self) -> None:
        """The connections are shared, and closed by whoever opened them."""

    async def attempt(self, request: Request) -> Receipt:
        if request.continuations:
            return await (self._score_singly if self.profile.scores_singly else self._score)(request)
        sent = self.dialect
        return self.receipt_from(await self._post(self.body_for(request), request.max_tokens), request, sent)

    async def _post(self, body: Json, tokens: int) -> Response:
        """`tokens` is how many the reply may hold, which bounds the memory that an endless one can take."""
        try:
            content = orjson.dumps(body)
        except orjson.JSONEncodeError as error:
            raise Failure(Remedy.FAIL_QUERY, f"The request cannot be written as JSON: {error}.") from None
        most_bytes = min(MAX_REPLY_BYTES, _SPARE_REPLY_BYTES + _REPLY_BYTES_PER_TOKEN * tokens)
        return await self.http.send("POST", self._url, self.headers(), content, most_bytes, self.endpoint.credentials)

    async def _score(self, request: Request) -> Receipt:
        """A server that turns out unable to score gives a reply without `log_probs`, and is not asked again."""
        if self._scores is False:
            return Receipt(reply=_UNSCORED)
        cap = self._echo_cap
        body = {**self._extra_body, **openai.encode_echo(self.profile.model, request, cap)}
        response = await self._post(body, prompt_bytes(request))
        reply = self._scrubbed(self._read_scores(response, request, cap), response)
        # A tokenizer may respell a text beyond ASCII, so the loss of one says nothing of the server.
        is_plain = all(map(str.isascii, (request.prompt or "", *request.continuations)))
        if reply.finish == "stop" and (is_plain or reply is _UNSCORED or reply.log_probs is not None):
            self._scores = self._scores or reply.log_probs is not None
        return Receipt(reply=reply, limits=self._limits(response))

    async def _score_singly(self, request: Request) -> Receipt:
        """One request for each text. A retry goes on from the one that failed."""
        scores, replies = self._scored_so_far.setdefault((request.prompt, request.continuations), []), list[Reply]()
        for text in request.continuations[len(scores) :]:
            try:
                receipt = await self._score(replace(request, continuations=(text,)))
            except Failure as failure:
                failure.maybe_billed |= bool(replies)
                raise
            replies.append(receipt.reply)
            if receipt.reply.log_probs is None:
                break
            scores.extend(receipt.reply.log_probs)
        del self._scored_so_far[request.prompt, request.continuations]
        usages = [asdict(reply.usage) for reply in replies if reply.usage]
        stated = len(usages) == len(replies)
        usage = Usage(**{name: sum(each[name] for each in usages) for name in usages[0]}) if stated else None
        log_probs = tuple(scores) if len(scores) == len(request.continuations) else None
        return replace(receipt, reply=replace(receipt.reply, usage=usage, log_probs=log_probs))

    def _read_scores(self, response: Response, request: Request, cap: int) -> Reply:
        if response.ok:
            with suppress(NoReplyError):
                return openai.decode_echo(as_object(parse_json(response.body)), request, cap)
        complaint = self._complaint(response)
        if (finish := outcome(complaint)) in ("filter", "recitation"):
            return Reply(text="", finish=finish)
        ruling = rule(complaint)
        rejected = faults_a_parameter(complaint) and ruling.remedy is Remedy.FAIL_QUERY
        if rejected and not cap and re.search("max_(new_)?tokens", f"{complaint.parameter} {complaint.words}"):
            self._echo_cap = 1
            raise self._failure(Ruling(Remedy.ADAPTED, "rejects an output cap of 0"), complaint, response)
        # llama.cpp has objected to echo with a 500.
        if not self._scores and (rejected or (complaint.status in (500, 501) and "echo" in complaint.words)):
            return _UNSCORED
        raise self._failure(ruling, complaint, response)

    def body_for(self, request: Request) -> dict[str, Any]:
        """What to send for `request`, in the present dialect."""
        return build_body(self.profile.model, request, self.wire, self.dialect, self._extra_body)

    def headers(self) -> Mapping[str, str]:
        """The headers of a JSON request, in the present dialect. They hold the key."""
        if self.wire.version_header and self.dialect.api_version:
            return {**self._headers, self.wire.version_header: self.dialect.api_version}
        return self._headers

    def receipt_from(self, response: Response, request: Request, sent: Dialect) -> Receipt:
        """Read the answer to `request`, which went out in the dialect `sent`. Adapts, and raises `Failure`."""
        reply, body = self._read(response, request, sent)
        if besides := other_text(body, reply.text, [turn_texts(request), request.tools, self._extra_body]):
            reply = replace(reply, reasoning=besides)
        if self._vendor.cuts_prompts:
            self._check_prompt_was_whole(request, reply)
        return Receipt(
            reply=self._scrubbed(reply, response),
            limits=self._limits(response),
            # A cheaper tier counts only if the reply confirms it.
            tier=self.wire.tier(body) or (None if self.profile.tier == "flex" else self.profile.tier),
            usd=self.wire.charge(body),
            temperature_ignored=self._temperature_used(request, reply, sent) != request.temperature,
        )

    def _limits(self, response: Response) -> StatedLimits | None:
        return stated_limits(response.headers, daily_requests=self._vendor.requests_header_is_daily)

    def _scrubbed(self, reply: Reply, response: Response) -> Reply:
        """A gateway may echo the key anywhere, and a reply is stored and shown."""
        for secret in (*self.endpoint.secrets, *response.secrets):
            texts = {"text": reply.text, "model": reply.model or "", "reasoning": reply.reasoning}
            if len(secret) >= _SHORTEST_KEY and (found := [name for name in texts if secret in texts[name]]):
                scrubbed: dict[str, Any] = {name: texts[name].replace(secret, "[key]") for name in found}
                reply = replace(reply, **scrubbed)
        return reply

    def _read(self, response: Response, request: Request, sent: Dialect) -> tuple[Reply, Json]:
        """The reply, and the body that held it."""
        if response.ok:
            body = self.wire.gather(response.body)
            try:
                reply, self._has_replied = self.wire.decode(body), True
                return reply, body
            except NoMatchError as shape:
                said = excerpt(str(shape), (*self.endpoint.secrets, *response.secrets))
                raise Failure(
                    Remedy.FAIL_QUERY if self._has_replied else Remedy.STOP_MODEL,
                    f"The `reply` path of {self.profile.name} finds no text in an answer of this shape: {said}. "
                    "Mend `reply`, and set `stream` if the answer is one.",
                    maybe_billed=True,
                ) from None
            except AccountRestrictedError:
                raise self._failure(_RESTRICTED, read_complaint(response), response) from None
            except NoReplyError:
                if failed := [each for each in as_objects(body.get("events", [body])) if each.get("error")]:
                    response = response._replace(body=json.dumps(failed[0]).encode())  # It may be one of a stream.
        complaint = self._complaint(response)
        if finish := outcome(complaint):
            return Reply(text="", finish=finish), {}
        ruling = self._adapt(complaint, request, sent) or rule(complaint)
        raise self._failure(ruling, complaint, response)

    def _complaint(self, response: Response) -> Complaint:
        """Why `response` holds no reply. Raises `Failure` if it gives no reason."""
        complaint = read_complaint(response)
        if response.ok and complaint.status == response.status:
            raise self._failure(_NO_REPLY, complaint, response)
        return complaint

    def _temperature_used(self, request: Request, reply: Reply, sent: Dialect) -> object:
        pattern = self._vendor.ignores_temperature
        if pattern and any(re.search(pattern, name) for name in (self.profile.model, reply.model or "")):
            return None
        return self._own_settings.get("temperature", request.temperature if sent.sends_temperature else None)

    def _check_prompt_was_whole(self, request: Request, reply: Reply) -> None:
        """A model that never saw the whole prompt would pass for one that does not know the answer."""
        if reply.usage is None:
            return
        read, size = reply.usage.input_tokens, prompt_bytes(request)
        filled_window = read + 1 >= (self.profile.context_tokens or read + 2)
        if filled_window or size > _MOST_BYTES_PER_TOKEN * max(read, _SHORTEST_WINDOW):
            raise Failure(
                Remedy.FAIL_QUERY,
                f"{self.profile.name} seems to have cut the prompt: it read {read} tokens of {size} bytes. "
                "Set context_tokens to the server's context length.",
                maybe_billed=True,
            )

    def _adapt(self, complaint: Complaint, request: Request, sent: Dialect) -> Ruling | None:
        change = adapt(complaint, request, sent, self.wire)
        if change is None or change.rejected in self._own_settings:
            if own := next((field for field in self._own_settings if rejects(complaint, field)), None):
                return Ruling(Remedy.STOP_MODEL, f"rejects {own}", "Remove it from extra_body.")
            return None
        if change.dialect is None:
            fix = "Prober cannot ask without it. Check the model's name, its mode and the base URL."
            return Ruling(Remedy.STOP_MODEL, f"rejects {change.rejected}", fix)
        if self.dialect == sent:  # If not, another attempt in flight has already changed it.
            self.dialect = change.dialect
        return Ruling(Remedy.ADAPTED, f"rejects {change.rejected}")

    def _failure(self, ruling: Ruling, complaint: Complaint, response: Response) -> Failure:
        said = excerpt(complaint.message, (*self.endpoint.secrets, *response.secrets))
        detail = f"HTTP {response.status}: {said}" if said else f"HTTP {response.status}"
        fix = ruling.fix.format(key=self.endpoint.key_variable)
        waits = [retry_after(response.headers), complaint.wait]
        if ruling.remedy is Remedy.SLOW_DOWN:
            waits.append(limit_reset(response.headers))
        return Failure(
            ruling.remedy,
            f"{self.profile.name} at {self.endpoint.base_url} {ruling.problem} ({detail}). {fix}".rstrip(),
            maybe_billed=response.status < 300 or maybe_billed(response.status),
            retry_after=next((wait for wait in waits if wait is not None), None),
            symptom=ruling.symptom,
            limits=self._limits(response),
        )


def _wire(spec: ModelSpec, vendor: Vendor) -> Wire:
    if vendor.route == "described":
        return described_wire(spec)
    if spec.url or spec.body or spec.reply or spec.stream:
        raise UsageError(f"url, body, reply and stream describe an http/ model, and {spec.name} is none. Use base_url.")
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
        charge=openai.stated_cost if vendor.states_cost else wire.charge,
        defaults={**wire.defaults, **vendor.neutral, **vendor.defaults.get(protocol, {})},
        pinned=vendor.pinned,
        efforts=vendor.efforts if vendor.efforts and protocol == "openai-chat" else wire.efforts,
    )
