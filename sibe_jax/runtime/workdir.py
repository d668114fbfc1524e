"""A folder of stage results. Each is written atomically, and reused while its key stays the same."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from sibe_jax.errors import InputError
from sibe_jax.runtime.progress import log

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Result:
    # Of the files, so that a later stage is reused when an earlier one reruns to the same end.
    digest: str
    facts: dict[str, Any]


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes `path`'s place only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


class Workdir:
    def __init__(self, root: Path) -> None:
        self.root, self._records = root, root / "stages"
        # Refuses to run a stage, for commands that only read the results.
        self.frozen = False
        self._seen: dict[str, str] = {}

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self._records.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._records / "lock", timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.root}: wait for it, or use another workdir."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def read(self, name: str) -> dict[str, Any] | None:
        path = self._records / f"{name}.json"
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
        except ValueError:
            raise InputError(f"{path} is damaged: delete it, and the files of that stage.") from None
        if record.get("format") != FORMAT_VERSION:
            raise InputError(f"{path} is in format {record.get('format')}: upgrade sibe-jax to open it.")
        return record

    def write(self, name: str, record: dict[str, Any]) -> None:
        write_json(self._records / f"{name}.json", {"format": FORMAT_VERSION, **record})

    def finished(self, name: str, key: str | None = None) -> Result | None:
        """The stage's result, if all its files are still whole and it was made with `key` (or any)."""
        record = self.read(name)
        if record is None or "digest" not in record or key not in (None, record["key"]):
            return None
        sizes = ((self.root / file, size) for file, size in record["files"].items())
        # No stage reads a CSV file, so an edited one still counts.
        whole = all(p.is_file() and (p.suffix == ".csv" or p.stat().st_size == size) for p, size in sizes)
        return Result(record["digest"], record["facts"]) if whole else None

    def check_free(self, name: str, outputs: tuple[str, ...]) -> None:
        """Refuses to replace a file that this stage didn't write."""
        taken = [output for output in outputs if (self.root / output).exists()]
        if taken and self.read(name) is None:
            raise InputError(
                f"{self.root / taken[0]} was not written by sibe: move it, or use another workdir."
            )

    def stage(self, name: str, key: str, outputs: tuple[str, ...], build: Callable[[Path], dict]) -> Result:
        """`build` writes `outputs` (files or folders) in the folder that it is given, and returns facts."""
        result = self.finished(name, key)
        if result is None:
            if self.frozen:
                raise InputError(f"The {name} stage in {self.root} is out of date: run `sibe cluster` first.")
            self.check_free(name, outputs)
            result = self._build(name, key, outputs, build)
        elif self._seen.get(name) != key and not self.frozen:
            log.info("%s: reused", name)
        self._seen[name] = key
        return result

    def _set_edits_aside(self, name: str) -> None:
        """People add their own columns to result tables, and a rerun must not lose those."""
        for file, digest in (self.read(name) or {}).get("digests", {}).items():
            path = self.root / file
            if path.suffix == ".csv" and path.is_file() and (edited := file_digest(path)) != digest:
                kept = path.replace(path.with_suffix(f".edited-{edited[:6]}.csv"))
                log.warning("%s was edited, so it is kept as %s", path, kept.name)

    def _build(self, name: str, key: str, outputs: tuple[str, ...], build: Callable[[Path], dict]) -> Result:
        scratch, started = self._records / "scratch" / name, time.perf_counter()
        shutil.rmtree(scratch, ignore_errors=True)
        (scratch / "stages").mkdir(parents=True)
        try:
            facts = json.loads(json.dumps(build(scratch), allow_nan=False))
            files = sorted(path for path in scratch.rglob("*") if path.is_file())
            sizes = {path.relative_to(scratch).as_posix(): path.stat().st_size for path in files}
            digests = dict(zip(sizes, map(file_digest, files), strict=True))
            digest = key_of(digests)
            self._set_edits_aside(name)
            # A record with no digest claims the files but isn't finished, should the moves be cut short.
            self.write(name, {})
            for output in outputs:
                if (self.root / output).is_dir():
                    (self.root / output).rename(scratch / "replaced")
                (scratch / output).replace(self.root / output)
            seconds = round(time.perf_counter() - started, 2)
            self.write(
                name,
                {
                    "key": key,
                    "digest": digest,
                    "files": sizes,
                    "digests": digests,
                    "seconds": seconds,
                    "facts": facts,
                },
            )
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        log.info("%s: done in %.1f s", name, seconds)
        return Result(digest, facts)
