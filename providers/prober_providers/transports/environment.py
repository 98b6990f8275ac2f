"""The proxy and the trusted certificates, as the environment sets them."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from prober_providers.backend import Failure, Remedy


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    """The proxy through which `url` is reached, if any."""

    def setting(name: str) -> str:
        return environ.get(name.lower(), environ.get(name, "")).strip()

    target = urlsplit(url)
    variable = next((name for name in (f"{target.scheme.upper()}_PROXY", "ALL_PROXY") if setting(name)), None)
    port = target.port or (443 if target.scheme == "https" else 80)
    exemptions = setting("NO_PROXY").lower().replace(",", " ").split()
    if variable is None or any(_exempts(entry, target.hostname or "", port) for entry in exemptions):
        return None
    proxy = setting(variable) if "://" in setting(variable) else f"http://{setting(variable)}"
    if not is_http_url(proxy):
        raise Failure(
            Remedy.STOP_MODEL,
            f"{variable} is not an http:// or https:// proxy. Change it, or add the host to NO_PROXY.",
        )
    return proxy


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        well_formed = bool(host) and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        return False
    return well_formed and parts.scheme in ("http", "https")


def _exempts(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == domain or host.endswith(f".{domain}")


def trusted_certificates(environ: Mapping[str, str]) -> ssl.SSLContext:
    """A context for TLS. It reads files, so build it off the event loop."""
    file, folder = environ.get("SSL_CERT_FILE") or None, environ.get("SSL_CERT_DIR") or None
    try:
        context = ssl.create_default_context(cafile=file, capath=folder)
    except OSError:
        raise Failure(
            Remedy.STOP_MODEL,
            f"No certificates could be read from {file or folder}. Point SSL_CERT_FILE at a PEM file, or unset it.",
        ) from None
    if not (file or folder):
        import certifi

        context.load_verify_locations(certifi.where())
    return context
