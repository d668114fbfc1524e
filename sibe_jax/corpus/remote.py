"""Inputs at https:// and gs:// addresses, copied to a private cache."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import filelock
import platformdirs

from sibe_jax.corpus import layout
from sibe_jax.corpus.files import format_of
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log

MAX_DOWNLOAD_BYTES = 50 * 10**9
TIMEOUT_SECONDS = 60.0  # Of silence: a large file may take as long as it needs.
_CACHE_VERSION = 1
# What HTTP servers and Cloud Storage change with a file's content.
_STAMPS = ("ETag", "Last-Modified", "Content-MD5", "Digest", "generation", "etag")
# The second form is a password with a slash in it.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/]*@|[^/]*:(?!\d+/).*@)")


def is_remote(path: str | Path) -> bool:
    return isinstance(path, str) and re.match(r"[A-Za-z][A-Za-z0-9+]+://", path) is not None


def shown(path: str | Path) -> str:
    """An input's name for messages: of an address, neither its password nor its query."""
    return re.split(r"[?#]", _CREDENTIALS.sub("", str(path)))[0] if is_remote(path) else str(path)


def fetch(address: str) -> list[Path]:
    """Local copies of a file, or of a bucket folder's files. One is reused until the remote one changes."""
    name, scheme = shown(address), address.partition(":")[0].lower()
    if scheme not in ("https", "gs"):
        raise InputError(f"{name}: only https:// and gs:// addresses are read; download it first.")
    cache = platformdirs.user_cache_path("sibe-jax") / f"inputs-v{_CACHE_VERSION}"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = cache / hashlib.sha256(_CREDENTIALS.sub("", address).encode()).hexdigest()[:16]
    with filelock.FileLock(folder.with_suffix(".lock")), _explained(name):
        system, remotes = _on_the_web(address) if scheme == "https" else _in_a_bucket(address)
        if sum(info.get("size") or 0 for info in remotes.values()) > MAX_DOWNLOAD_BYTES:
            raise _too_large(name)
        # The stamps are written last, so a copy that was cut short never counts.
        record = folder / ".stamps.json"
        stamps = json.dumps({file: _stamp(info) for file, info in remotes.items()})
        is_known = all(map(_stamp, remotes.values())) and record.exists() and record.read_text() == stamps
        if not (is_known and all((folder / file).is_file() for file in remotes)):
            log.info("Fetching %s", name)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                for file, info in remotes.items():
                    _download(system, info, folder / file, name)
            except BaseException:
                shutil.rmtree(folder)
                raise
            record.write_text(stamps)
    return [folder / file for file in remotes]


def _timeout() -> Any:
    import aiohttp

    return aiohttp.ClientTimeout(total=None, sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)


def _on_the_web(address: str) -> tuple[Any, dict[str, dict[str, Any]]]:
    import ssl

    import fsspec

    async def stay_encrypted(request: Any, send: Any) -> Any:
        if request.url.scheme != "https":
            raise InputError(f"{shown(address)}: redirects to an unencrypted address; download it first.")
        return await send(request)

    file = PurePosixPath(PurePosixPath(unquote(urlsplit(address).path).replace("\\", "/")).name)
    layout.check_format(file, shown(address))
    system = fsspec.filesystem(
        "https",
        skip_instance_cache=True,
        client_kwargs={"timeout": _timeout(), "trust_env": True, "middlewares": (stay_encrypted,)},
        ssl=ssl.create_default_context(),
        headers={"Accept-Encoding": "identity"},
    )
    info = system.info(address)
    if info.get("mimetype") == "text/html" and format_of(file) not in (".html", ".htm"):
        raise InputError(f"{shown(address)}: this is a web page; give the address of the raw file.")
    return system, {file.name: info | {"name": address}}


def _in_a_bucket(address: str) -> tuple[Any, dict[str, dict[str, Any]]]:
    import fsspec

    try:
        system = fsspec.filesystem("gs", skip_instance_cache=True, requests_timeout=_timeout())
    except ImportError:
        raise InputError(
            f"{shown(address)}: gs:// needs gcsfs; in a checkout, pip install '.[gcs]'."
        ) from None
    info = system.info(address)
    path = info["name"].rstrip("/")
    if info["type"] != "directory":
        layout.check_format(PurePosixPath(path), shown(address))
        return system, {PurePosixPath(path).name: info}
    found = {
        re.sub("/+", "/", name.removeprefix(path)).lstrip("/"): each
        for name, each in system.find(path, detail=True).items()
    }
    return system, {str(file): found[str(file)] for file in layout.choose(found)}


def _stamp(info: dict[str, Any]) -> list[Any]:
    """Empty where the server gives no way to notice a change."""
    stamps = [str(info[key]) for key in _STAMPS if info.get(key)]
    return stamps and [*stamps, info.get("size")]


def _download(system: Any, info: dict[str, Any], path: Path, name: str) -> None:
    from fsspec.callbacks import Callback

    def watch(_size: int | None, received: int) -> None:
        if received > MAX_DOWNLOAD_BYTES:
            raise _too_large(name)

    path.parent.mkdir(parents=True, exist_ok=True)
    system.get_file(info["name"], str(path), callback=Callback(hooks={"limit": watch}))
    if path.stat().st_size < (info.get("size") or 0):
        raise InputError(f"{name}: the download was cut short; try again.")


def _too_large(name: str) -> InputError:
    return InputError(f"{name}: over {MAX_DOWNLOAD_BYTES:,} bytes; download it yourself and name the copy.")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """The libraries' own messages can quote the whole address, so none is passed on."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Those of aiohttp, gcsfs and google.auth share no other base.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(f"{name}: {_cause(cause)}.") from None


def _cause(error: BaseException) -> str:
    import aiohttp

    status = getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(error, FileNotFoundError) or status == 404:
        return "no such file; check the address"
    if status in (401, 403) or str(error).startswith("Forbidden"):
        return "access was refused; check the address and your credentials"
    if isinstance(error, TimeoutError):
        return f"no answer for {TIMEOUT_SECONDS:g} seconds; check the connection and try again"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the download was cut short; try again"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the server's certificate isn't trusted; if you trust its issuer, set SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientConnectionError):
        return "can't reach the server; check the address and the connection"
    detail = f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
    return f"can't be fetched ({detail}); check the address, or try again"
