"""Where a remote model is, and how to log in to it."""

import re
import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qs, parse_qsl, quote, unquote, urlencode, urlsplit

from prober_providers.backend import Failure, ModelSpec
from prober_providers.catalog import Login, Vendor
from prober_providers.errors import UsageError
from prober_providers.http import Credentials, load_certificate
from prober_providers.text import is_http_url, public_url
from prober_providers.wire.common import Wire

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding")
_SHORTEST_SECRET = 4  # Hiding a placeholder such as "x" would garble every message.


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    base_url: str
    """Without credentials or query, so it may be shown."""
    key_variable: str
    query: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    credentials: Credentials = field(repr=False)

    def url(self, path: str) -> str:
        return self.base_url + path + (f"?{self.query}" if self.query else "")


def find_endpoint(
    spec: ModelSpec, vendor: Vendor, wire: Wire, environ: Mapping[str, str], *, version: str | None, need_key: bool
) -> Endpoint:
    url = _base_url(spec, vendor, environ)
    parts = urlsplit(url)
    way_in = _login(spec, vendor, environ)
    variable = way_in.variable
    own = _own_headers(spec, environ, required=need_key)
    logs_in_otherwise = vendor.key_optional or spec.auth or spec.client_cert or own
    required = need_key and (not logs_in_otherwise or spec.api_key_env is not None)
    key = _header_value(variable, environ)
    if required and not key:
        if not _is_variable(variable):
            raise UsageError(f"api_key_env of {spec.name} must name a variable that is set, not hold a key.")
        raise UsageError(f"{spec.name} needs an API key. Set {variable}.")

    headers = {name: _header_value(source, environ) for name, source in vendor.header_variables.items()}
    headers[way_in.header] = key and way_in.prefix + key
    password, login = unquote(parts.password or ""), ""
    if parts.username or password:
        if headers.get("authorization"):
            raise UsageError(f"{spec.name} has both a login in its URL and a key in {variable}. Remove one.")
        login = b64encode(f"{unquote(parts.username or '')}:{password}".encode()).decode()
        headers["authorization"] = f"Basic {login}"
    headers |= own
    # Of "Bearer TOKEN", a server echoes the token.
    tokens = [value.rpartition(" ")[2] for value in own.values()]
    in_query = [value for name, value in parse_qsl(parts.query) if name != "api-version"]
    secrets = {key, password, login, *tokens, *in_query}
    given, model = public_url(url).rstrip("/"), spec.name.partition("/")[2]
    if vendor.route == "azure":
        base_url, query = _azure_route(given, parts.query, wire, model, version)
    else:
        base_url, query = _route(vendor.route, given, wire, vendor.quirks(model).under), parts.query
    return Endpoint(
        base_url=base_url,
        key_variable="the model's auth" if spec.auth else variable,
        query=query,
        headers={name: value for name, value in headers.items() if value},
        secrets=tuple(sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)),
        credentials=Credentials(_certificate(spec) if need_key else None, spec.auth),
    )


def _route(route: str, given: str, wire: Wire, under: str) -> str:
    """From the address that a user gives to the one that the protocol's path is under."""
    match route:
        case "under-v1" if not urlsplit(given).path:
            return f"{given}/v1"
        case "gemini" if wire.path_version:
            return given.removesuffix("/v1").removesuffix("/v1beta")
        case "ollama":
            return given.removesuffix("/v1") + ("" if wire.path.startswith("/api/") else "/v1")
        case "by-model" if not (given.endswith("/v1") and under.endswith("/v1")):
            return re.sub("/anthropic$|(/openai)?/v1$", "", given) + under
    return given


def _azure_route(url: str, query: str, wire: Wire, model: str, version: str | None) -> tuple[str, str]:
    """The v1 API, unless a dated version is asked for. The portal offers whole URLs, so only the root is kept."""
    root = f"{url}/".rpartition("/openai/")[0] or url
    stated = "api-version" in parse_qs(query)
    if "/openai/v1/" in f"{url}/" or not (stated or (version and version[0].isdigit())):
        return f"{root}/openai/v1", query
    if not stated:
        query = "&".join(filter(None, [query, urlencode({"api-version": version})]))
    deployment = "" if wire.path == "/responses" else f"/deployments/{quote(model, safe='')}"
    return f"{root}/openai{deployment}", query


def _is_variable(name: str) -> bool:
    """Whether it may be shown. A key that was put in place of its variable may not."""
    return name.isidentifier() and (name.isupper() or len(name) < 20)


def _own_headers(spec: ModelSpec, environ: Mapping[str, str], *, required: bool) -> dict[str, str]:
    headers = {}
    for name, variable in spec.headers.items():
        if not _HEADER_NAME.fullmatch(name) or name.lower() in _FRAMING_HEADERS:
            raise UsageError(f"The headers of {spec.name} cannot set {name.partition(':')[0]!r}. Remove it.")
        if not (value := _header_value(variable, environ)) and required:
            fix = (
                f"Set {variable}." if variable.isupper() and _is_variable(variable) else "Name a variable that is set."
            )
            raise UsageError(f"The header {name} of {spec.name} takes its value from the environment. {fix}")
        headers[name.lower()] = value
    return headers


def _certificate(spec: ModelSpec) -> tuple[Path, Path | None] | None:
    if spec.client_cert is None:
        if spec.client_key:
            raise UsageError(f"{spec.name} has a client_key, but no client_cert. Add that.")
        return None
    try:
        load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), spec.client_cert, spec.client_key)
    except Failure as failure:
        raise UsageError(str(failure)) from None
    return spec.client_cert, spec.client_key


def _login(spec: ModelSpec, vendor: Vendor, environ: Mapping[str, str]) -> Login:
    usual = vendor.logins[0]
    if spec.api_key_env:
        return replace(usual, variable=spec.api_key_env)
    return next((login for login in vendor.logins if environ.get(login.variable, "").strip()), usual)


def _base_url(spec: ModelSpec, vendor: Vendor, environ: Mapping[str, str]) -> str:
    from_environment = environ.get(vendor.url_variable, "").strip()
    if vendor.bare_host_port and from_environment and "://" not in from_environment:
        port = "" if re.search(r":\d+(/|$)", from_environment) else f":{vendor.bare_host_port}"
        from_environment = f"http://{from_environment.rstrip('/')}{port}"
    url = (spec.url or spec.base_url or from_environment or vendor.url or "").strip()
    if "{region}" in url:
        if not re.fullmatch("[a-z0-9-]+", region := environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION", "")):
            raise UsageError(f"{spec.name} needs its region. Set AWS_REGION, to a name such as us-east-1.")
        url = url.replace("{region}", region)
    example = "such as " + ("https://NAME.openai.azure.com" if vendor.route == "azure" else "http://localhost:8000/v1")
    if not url:
        raise UsageError(
            f"{spec.name} needs its server's address. Give --base-url, {example}, or set {vendor.url_variable}."
        )
    if not is_http_url(url):
        # The URL is not quoted, since there is no telling which part of a broken one is the password.
        source = (
            f"The {'url' if spec.url else 'base URL'} of {spec.name}"
            if spec.url or spec.base_url
            else vendor.url_variable
        )
        raise UsageError(f"{source} is not a valid http:// or https:// address. Write it in full, {example}.")
    return url


def _header_value(variable: str, environ: Mapping[str, str]) -> str:
    value = environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"{variable} holds a line break or a character that is not ASCII. Copy it again.")
    return value
