"""A workdir in a bucket is worked on in a private local copy, whose changes are pushed as they are made."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.progress import log
from sibe_jax.store.lease import Lease

UNFINISHED = ".partial."
_LEASES, _LOCK = "stages/leases", "stages/lock"
_NOT_MIRRORED = (f"{_LEASES}/", "stages/scratch/", "stages/locks/", _LOCK, "stages/checked.json")
# Code that writes a file knows only its path.
_mirrors: dict[Path, "Mirror"] = {}


def stamp(path: Path) -> list[int]:
    """Changes with any write to the file, even one that puts its size and date back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def edited_name(path: Path, digest: str) -> Path:
    return path.with_suffix(f".edited-{digest[:6]}{path.suffix}")


def _is_mirrored(name: str) -> bool:
    parts = name.split("/")
    is_odd = {"", ".", ".."} & set(parts)
    return not (is_odd or name.startswith(_NOT_MIRRORED) or parts[-1].startswith(UNFINISHED))


class Mirror:
    """The bucket is the truth: opening it discards whatever the local copy has that was never pushed."""

    def __init__(self, url: str) -> None:
        import fsspec

        self.url = url.rstrip("/")
        try:
            with self._reaching():
                self._fs, self._prefix = fsspec.url_to_fs(self.url, use_listings_cache=False)
        except ImportError as error:
            is_google = url.startswith(("gs://", "gcs://"))
            remedy = "in a checkout, pip install '.[gcs]'" if is_google else error
            raise InputError(f"Can't open {url}: {remedy}.") from None
        mirrors = platformdirs.user_cache_path("sibe-jax") / "workdirs"
        mirrors.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Hosts may share a home folder.
        home = mirrors / f"{hashlib.sha256(self.url.encode()).hexdigest()[:16]}-{hosts.index()}"
        self.root, self._ledger, self._owner = home / "workdir", home / "ledger.json", home / "owner"
        # For each file, its version in the bucket and its stamp here, when the two were last the same.
        self._same: dict[str, list[Any]] = {}
        self._lease: Lease | None = None
        self.is_open = False

    @classmethod
    def of(cls, url: str) -> "Mirror":
        mirror = cls(url)
        return _mirrors.setdefault(mirror.root, mirror)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """The caller holds the local copy's lock. Only the writer takes the bucket's, and pushes."""
        try:
            if hosts.is_writer():
                self._acquire()
            hosts.barrier("the bucket's lock")
            self._same = {}
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._same = json.loads(self._ledger.read_bytes())
            self.pull()
            self.is_open = True
            hosts.barrier("the bucket's files")
            yield
            self.push()
        finally:
            self.is_open = False
            self.release()

    def release(self) -> None:
        lease, self._lease = self._lease, None
        # A lock that can't be removed lapses.
        with contextlib.suppress(Exception):
            if lease is not None:
                lease.release()

    def pull(self) -> None:
        with self._reaching():
            listing = self._fs.find(self._prefix, detail=True)
        names = {path.removeprefix(f"{self._prefix}/"): info for path, info in listing.items()}
        versions = {name: _version(info) for name, info in names.items() if _is_mirrored(name)}
        stamps = self._stamps()
        for name in stamps.keys() - versions.keys():
            (self.root / name).unlink()
        self._same = {name: self._same[name] for name in self._same.keys() & versions.keys()}
        for name, version in versions.items():
            if self._same.get(name) != [version, stamps.get(name)]:
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                with self._reaching():
                    self._fs.get_file(f"{self._prefix}/{name}", str(self.root / name))
                self._same[name] = [version, stamp(self.root / name)]
        self._prune()
        self._ledger.write_text(json.dumps(self._same), encoding="utf-8")

    def push(self, last: Path | None = None) -> None:
        """Uploads what has changed, with `last` after the rest, and only then deletes what has gone."""
        if self._lease is None:
            return
        if not (self.root / _LOCK).exists():
            raise InputError(f"The local copy of {self.url} was deleted during the run: run it again.")
        stamps = self._stamps()
        changed = [name for name in stamps if name not in self._same or self._same[name][1] != stamps[name]]
        with self._reaching():
            # New files go first: one may be the kept copy of a file that is about to be replaced.
            for name in sorted(changed, key=lambda name: (self.root / name == last, name in self._same)):
                self._lease.check()
                self._keep_if_edited(name)
                target = f"{self._prefix}/{name}"
                self._fs.put_file(str(self.root / name), target)
                self._same[name] = [_version(self._fs.info(target)), stamps[name]]
            for name in self._same.keys() - stamps.keys():
                self._lease.check()
                self._keep_if_edited(name)
                with contextlib.suppress(FileNotFoundError):
                    self._fs.rm_file(f"{self._prefix}/{name}")
                del self._same[name]
        self._ledger.write_text(json.dumps(self._same), encoding="utf-8")

    def fetch(self, path: Path) -> bytes:
        with self._reaching():
            return self._fs.cat_file(f"{self._prefix}/{path.relative_to(self.root).as_posix()}")

    def _acquire(self) -> None:
        # Machines made from one disk image have the same file, but not the same network address.
        if not self._owner.exists():
            self._owner.write_text(uuid.uuid4().hex, encoding="utf-8")
        owner = f"{self._owner.read_text(encoding='utf-8')}-{uuid.getnode()}"
        lease = Lease(self._fs, f"{self._prefix}/{_LEASES}", owner, self.url)
        with self._reaching():
            lease.acquire()
        self._lease = lease

    def _keep_if_edited(self, name: str) -> None:
        """For a result that someone has uploaded since this run began."""
        source = f"{self._prefix}/{name}"
        with contextlib.suppress(FileNotFoundError):
            if name.startswith("stages/") or self._same.get(name, [None])[0] == _version(
                self._fs.info(source)
            ):
                return
            kept = edited_name(Path(name), uuid.uuid4().hex).as_posix()
            self._fs.cp_file(source, f"{self._prefix}/{kept}")
            log.warning("%s/%s has been changed, so it is kept as %s", self.url, name, kept)

    def _stamps(self) -> dict[str, list[int]]:
        paths = {path.relative_to(self.root).as_posix(): path for path in self.root.rglob("*")}
        return {name: stamp(path) for name, path in paths.items() if _is_mirrored(name) and path.is_file()}

    def _prune(self) -> None:
        """A bucket has no empty folders, and one left here would be taken for the user's."""
        for path in sorted(self.root.rglob("*"), reverse=True):
            if path.is_dir() and not any(path.iterdir()):
                path.rmdir()

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """Each file system has its own exceptions."""
        try:
            yield
        except InputError, FileNotFoundError, ImportError:
            raise
        except Exception as error:
            raise InputError(f"Can't use {self.url}: {error}") from error


def _version(info: dict[str, Any]) -> list[str]:
    """Changes when an object does."""
    return [str(info["size"]), str(info.get("generation") or info.get("mtime"))]


def holding(path: Path) -> Mirror | None:
    return next((mirror for root, mirror in _mirrors.items() if path.is_relative_to(root)), None)


def address(path: Path) -> str:
    """Where the user looks for this file."""
    mirror = holding(path)
    return str(path) if mirror is None else mirror.url + path.as_posix().removeprefix(mirror.root.as_posix())


def read_bytes(path: Path) -> bytes:
    mirror = holding(path)
    return path.read_bytes() if mirror is None or mirror.is_open else mirror.fetch(path)


def push(path: Path) -> None:
    """If `path` is in a bucket's workdir, brings the bucket up to date, with this file last."""
    mirror = holding(path)
    if mirror is not None and not path.is_relative_to(mirror.root / "stages" / "scratch"):
        mirror.push(last=path)
