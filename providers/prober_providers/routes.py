"""Each vendor's way from the address that a user gives to the URL of a request."""

from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from prober_providers.wire.common import Wire


class Route(NamedTuple):
    base_url: str
    query: str


def path_of(wire: Wire, model: str, version: str | None) -> str:
    return wire.path.format(version=version or wire.path_version, model=quote(model.removeprefix("models/"), safe=""))


def _as_given(given: Route, wire: Wire, model: str, version: str | None) -> Route:
    return given


def _under_v1(given: Route, wire: Wire, model: str, version: str | None) -> Route:
    return given if urlsplit(given.base_url).path else given._replace(base_url=f"{given.base_url}/v1")


def _gemini(given: Route, wire: Wire, model: str, version: str | None) -> Route:
    if not wire.path_version:
        return given
    return given._replace(base_url=given.base_url.removesuffix("/v1").removesuffix("/v1beta"))


def _ollama(given: Route, wire: Wire, model: str, version: str | None) -> Route:
    root = given.base_url.removesuffix("/v1")
    return given._replace(base_url=root if wire.path.startswith("/api/") else f"{root}/v1")


def _azure(given: Route, wire: Wire, model: str, version: str | None) -> Route:
    """The v1 API, unless a dated version is asked for. The portal offers whole URLs, so only the root is kept."""
    url, query = given
    root = f"{url}/".rpartition("/openai/")[0] or url
    stated = "api-version" in parse_qs(query)
    if "/openai/v1/" in f"{url}/" or not (stated or (version and version[0].isdigit())):
        return Route(f"{root}/openai/v1", query)
    if not stated:
        query = "&".join(filter(None, [query, urlencode({"api-version": version})]))
    deployment = "" if wire.path == "/responses" else f"/deployments/{quote(model, safe='')}"
    return Route(f"{root}/openai{deployment}", query)


def _bedrock(given: Route, wire: Wire, model: str, version: str | None) -> Route:
    root = given.base_url.removesuffix("/anthropic").removesuffix("/openai/v1")
    return given._replace(base_url=f"{root}/anthropic" if wire.path == "/v1/messages" else f"{root}/openai/v1")


ROUTES: Mapping[str, Callable[[Route, Wire, str, str | None], Route]] = {
    "as-given": _as_given,
    "under-v1": _under_v1,
    "gemini": _gemini,
    "ollama": _ollama,
    "azure": _azure,
    "bedrock": _bedrock,
}
