"""Sources behind a URL. Each is fetched once through fsspec, and from then on is a local file or folder."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, TypeGuard
from urllib.parse import unquote, urlsplit

from prober.errors import UsageError
from prober.files import limits
from prober.files.folders import CHOSEN, digest_of
from prober.files.formats import DataFile
from prober.files.limits import Unreadable
from prober_providers.text import excerpt, public_url

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_EXTRAS = {"hf": "hub", "s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}
_SECONDS_OF_SILENCE = 120
_MOST_FILES = 100_000
_LONGEST_NAME = 100

_Listing = tuple[Any, dict[str, Path], bool]
"""The file system, a local name for each of the files, and whether a pattern chose them."""


_HTML_TYPES = ("text/html", "application/xhtml+xml")
_PROLOGUE = re.compile(r"(?:[\s\ufeff]++|<!--.*?(?:-->|\Z)|<\?.*?>)*+", re.DOTALL)
_TAG = re.compile(
    r"<(?:!doctype\s+html|/?(?:html|head|body|meta|title|link|base|script|noscript|style|iframe|frameset|form|input"
    r"|div|span|main|section|header|nav|center|table|h[1-6]|font|img|br|[abp]))[\s/>]",
    re.IGNORECASE,
)
_WHOLE_PAGE = re.compile(r"^[ \t]*<(?:!doctype\s+html|html)[\s>]", re.IGNORECASE | re.MULTILINE)
_SIGN_IN = re.compile(
    r"(?:\w+[-_])?(?:(?:service)?log[-_]?[io]n|sign[-_]?[io]n|sso|saml2?|o?auth2?|authori[sz]e|authenticate)"
    r"(?:\.(?:html?|php|aspx?|jsp|do|action))?",
    re.IGNORECASE,
)


def is_url(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and _URL.match(source) is not None


@contextmanager
def local_copy(source: str | os.PathLike[str]) -> Iterator[Path]:
    """The path itself, or a copy of what the URL holds that lasts as long as the block."""
    if not is_url(source):
        yield Path(source)
        return
    with TemporaryDirectory(prefix="prober-") as folder:
        yield fetch(source, Path(folder))


def pinned_copy(url: str, folder: Path) -> Path | None:
    """What an earlier `fetch` left in the folder, if it still has the hashes that it had then."""
    home, pins = _home(url, folder), _pins(url, folder)
    whole = pins and all((home / name).is_file() and digest_of(home / name).hex() == pin for name, pin in pins.items())
    return home / PurePosixPath(min(pins)).parts[0] if whole else None


def fetch(url: str, folder: Path, *, fresh: bool = False) -> Path:
    """A copy in `folder`, which is pinned by its hashes: unless `fresh`, no other bytes ever take its place."""
    if not fresh and (kept := pinned_copy(url, folder)):
        return kept
    home = _home(url, folder)
    draft, shown = home.with_suffix(".part"), public_url(url)
    try:
        shutil.rmtree(draft, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = _download(url, draft)
        pins = {file.relative_to(draft).as_posix(): digest_of(file).hex() for file in files}
        if not fresh and _pins(url, folder) not in ({}, pins):
            raise Unreadable("it has changed since this run folder fetched it, and that copy is lost. Add --fresh.")
        shutil.rmtree(home, ignore_errors=True)
        draft.rename(home)
        home.with_suffix(".json").write_text(json.dumps(pins, indent=2))
    except Unreadable as error:
        raise error.about(shown) from None
    except OSError as error:
        raise UsageError(f"Cannot keep a copy of {shown} in {folder}: {error.strerror}. Make room there.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return home / PurePosixPath(min(pins)).parts[0]


def _home(url: str, folder: Path) -> Path:
    """Named by a hash, since a URL may hold a credential."""
    return folder / hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]


def _pins(url: str, folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads(_home(url, folder).with_suffix(".json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _download(url: str, folder: Path) -> list[Path]:
    from fsspec.callbacks import Callback

    written = 0

    def check(size: int | None, value: int, **others: object) -> None:
        _check_size(written + max(size or 0, value))

    files, served_as = [], list[str]()
    is_web = urlsplit(url).scheme in ("http", "https")
    try:
        system, listed, by_pattern = _on_the_web(url, served_as) if is_web else _in_a_store(url)
        for remote, name in listed.items():
            files.append(file := folder / name)
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            system.get_file(remote, str(file), callback=Callback(hooks={"limit": check}))
            _check_size(written := written + file.stat().st_size)
            if by_pattern:
                (folder / name.parts[0] / CHOSEN).touch()
    except Unreadable:
        raise
    except Exception as error:  # Each file system has errors of its own.
        raise _not_fetched(url, error) from None
    if not files:
        raise Unreadable("there is no file there. Check the address.")
    # A store gives what it holds, and that may be a corpus of pages. A web server may give any page for any address.
    if is_web or (len(files) == 1 and files[0].suffix.lower() not in (".html", ".htm")):
        _check_not_a_page(files[0], served_as[-1] if served_as else "")
    return files


def _on_the_web(url: str, served_as: list[str]) -> _Listing:
    """`served_as` is told the content type of each response."""
    import aiohttp
    import fsspec
    import httpx

    async def send(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        # httpx escapes only what cannot be sent. aiohttp would also decode escapes, and so break a signature.
        request.url = type(request.url)(str(httpx.URL(str(request.url))), encoded=True)
        response = await handler(request)
        if served_as and "Location" not in response.headers and _is_sign_in(request.url.path):
            response.close()
            raise Unreadable("it leads to a sign-in page. Give a signed or public address, or download the file.")
        served_as.append(response.content_type)
        return response

    timeout = aiohttp.ClientTimeout(sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE)
    client = {"timeout": timeout, "trust_env": True, "requote_redirect_url": False, "middlewares": (send,)}
    system = fsspec.filesystem("http", encoded=True, client_kwargs=client, skip_instance_cache=True)
    return system, {str(httpx.URL(url)): _safe(unquote(PurePosixPath(urlsplit(url).path).name))}, False


def _in_a_store(url: str) -> _Listing:
    import fsspec

    system, path = fsspec.core.url_to_fs(url)
    root, found, pattern = PurePosixPath(path), {}, None
    # One object can be read by someone who may not list the bucket.
    with suppress(OSError, ValueError):
        if (info := system.info(path))["type"] == "file" and info["size"]:
            found = {path: info}
    if not found and (pattern := re.search(r"/[^/]*[*?\[]", path)):
        root, found = PurePosixPath(path[: pattern.start()]), system.glob(path, detail=True)
    elif not found:
        found = system.find(path, detail=True)
    # A console makes a folder as an empty object, whose key may end in a slash.
    folders = {parent for name in found for parent in PurePosixPath(name).parents}
    sizes = {
        name: info["size"] or 0
        for name, info in found.items()
        if info["type"] == "file" and not name.endswith("/") and PurePosixPath(name) not in folders
    }
    _check_size(sum(sizes.values()))
    if len(sizes) > _MOST_FILES:
        raise Unreadable(f"it holds over {_MOST_FILES:,} files. Name a part of it.")
    inner = {name: PurePosixPath(name).parts[len(root.parts) :] for name in sizes}
    shown = {name: parts for name, parts in inner.items() if not any(part.startswith(".") for part in parts)}
    return system, {name: _safe(root.name, *parts) for name, parts in shown.items()}, pattern is not None


def _safe(*names: str) -> Path:
    return Path(*(re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)[-_LONGEST_NAME:].strip(". ") or "data" for name in names))


def _check_size(size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise Unreadable(f"it is over the limit of {limits.MAX_FILE_BYTES:,} bytes. Name a part of it.")


def _not_fetched(url: str, error: Exception) -> Unreadable:
    parts = urlsplit(url)
    if isinstance(error, ImportError):
        install = f"'.[{_EXTRAS[parts.scheme]}]'" if parts.scheme in _EXTRAS else "the package that fsspec has for it"
        return Unreadable(f"{parts.scheme}:// needs an extra. In a clone of Prober, run: pip install {install}")
    if isinstance(error, FileNotFoundError):
        return Unreadable("there is no such file. Check the address, and your credentials if it is private.")
    if status := getattr(error, "status", None):
        cause = f"HTTP {status}"
    else:
        # The query may be a signature, and other libraries quote addresses in their own spelling.
        words = re.sub(r"\w+://\S+", "the address", str(error))
        cause = excerpt(f"{type(error).__name__}: {words}", filter(None, (parts.password, parts.query)))
    return Unreadable(f"it could not be fetched ({cause}). Check the address, the connection and your credentials.")


def _is_sign_in(path: str) -> bool:
    """Whether the path at which redirects ended is one to sign in at."""
    return _SIGN_IN.fullmatch(path.rstrip("/").rpartition("/")[2]) is not None


def _check_not_a_page(file: Path, content_type: str) -> None:
    """Servers call plain data HTML, and data may hold HTML in its cells, so neither the type nor a tag is enough."""
    try:
        opened = DataFile(file, keep_bytes=True)
    except UsageError:  # It is no text, or reading it will say what is wrong.
        return
    if opened.format not in ("json", "jsonl") and _is_page(opened.head, content_type in _HTML_TYPES):
        raise Unreadable(
            "it is a web page, not the data. Give the address of the raw file. To audit a page, save it first."
        )


def _is_page(text: str, is_declared: bool) -> bool:
    body = _PROLOGUE.sub("", text, count=1)
    if _TAG.match(body) or (text.strip() and not body):
        return True
    if is_declared:
        return body.startswith("<") or _TAG.search(body) is not None
    # A server may print a warning before its page.
    return _WHOLE_PAGE.search(body) is not None and body.rstrip().lower().endswith("</html>")
