"""A folder of stage results. Each is written atomically, and reused while its key stays the same."""

import contextlib
import dataclasses
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import filelock

from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.memory import GIB, peak_memory
from sibe_jax.parallel.progress import log
from sibe_jax.parallel.writer import on_writer
from sibe_jax.store import mirror
from sibe_jax.store.disk import FORMAT_VERSION as FORMAT_VERSION
from sibe_jax.store.disk import file_digest as file_digest
from sibe_jax.store.disk import flush, needing_room, read_record, seal, write_record
from sibe_jax.store.disk import key_of as key_of
from sibe_jax.store.disk import replacing as replacing
from sibe_jax.store.disk import write_json as write_json
from sibe_jax.store.lease import in_use
from sibe_jax.store.outputs import Checker, move_in

Build = Callable[[Path], dict]


@dataclasses.dataclass(frozen=True)
class Result:
    # Of the files, so that a later stage is reused when an earlier one reruns to the same end.
    digest: str
    facts: dict[str, Any]


class Workdir:
    """Every host makes the same calls, and gets the writer's answers. Only the writer locks and writes."""

    def __init__(self, root: Path) -> None:
        self.root, self._records = root, root / "stages"
        self._scratch, self._partial = self._records / "scratch", self._records / "partial"
        # Refuses to run a stage, for commands that only read the results.
        self.frozen = False
        self._checker = Checker(root)
        self._seen: dict[str, str] = {}
        # The records of the finished stages that have been asked for.
        self._used: dict[str, dict[str, Any]] = {}

    @classmethod
    def at(cls, location: str | Path) -> Self:
        """A folder, or an address such as gs://bucket/run, whose files are in `root` while it is locked."""
        return cls(mirror.Mirror.of(str(location)).root if "://" in str(location) else Path(location))

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def address(self, name: str = "") -> str:
        """Where the user finds the workdir, or a file of it."""
        return mirror.address(self.root / name)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        bucket = mirror.holding(self.root)
        with contextlib.ExitStack() as stack:
            with needing_room(self.root):
                if hosts.is_writer() or bucket is not None:
                    self._records.mkdir(parents=True, exist_ok=True)
                    try:
                        stack.enter_context(filelock.FileLock(self._records / "lock", timeout=0))
                    except filelock.Timeout:
                        raise in_use(self.address()) from None
                if bucket is not None:
                    # Another machine may have moved on since this one was killed.
                    shutil.rmtree(self._scratch, ignore_errors=True)
                    stack.enter_context(bucket.opened())
                on_writer(self._recover)
            yield

    def inner(self, name: str) -> "Workdir":
        """One inside this one, whose lock covers it."""
        inner = Workdir(self.root / name)
        on_writer(inner._recover)
        return inner

    def read(self, name: str) -> dict[str, Any] | None:
        remedy = "delete it, and the files of that stage"
        return on_writer(lambda: read_record(self._records / f"{name}.json", remedy))

    def write(self, name: str, record: dict[str, Any]) -> None:
        if hosts.is_writer():
            write_record(self._records / f"{name}.json", record)

    def finished(self, name: str, key: str | None = None) -> Result | None:
        """The stage's result, if all its files are still whole and it was made with `key` (or any)."""

        def whole_record() -> dict[str, Any] | None:
            record = self.read(name)
            if record is None or "digest" not in record or key not in (None, record["key"]):
                return None
            if spoiled := self._checker.spoiled(record["digests"]):
                log.warning("%s is missing or damaged, so its stage must run again", mirror.address(spoiled))
            return None if spoiled else record

        if (record := on_writer(whole_record)) is None:
            return None
        self._used[name] = record
        return Result(record["digest"], record["facts"])

    def check_free(self, name: str, outputs: tuple[str, ...]) -> None:
        """Refuses to replace a file that this stage didn't write."""
        taken = on_writer(lambda: [output for output in outputs if (self.root / output).exists()])
        if taken and self.read(name) is None:
            raise InputError(
                f"{self.address(taken[0])} was not written by sibe: move it, or use another workdir."
            )

    def partial(self, name: str, key: str) -> Path:
        """Where a stage keeps its unfinished work, until it is finished or is begun with another key."""
        folder = self._partial / name / key_of(key)
        if hosts.is_writer():
            for other in set(folder.parent.glob("*")) - {folder}:
                shutil.rmtree(other)
        return folder

    def has_checkpoint(self, name: str) -> bool:
        return any((self._partial / name).glob("*/latest.json"))

    def stage(
        self, name: str, key: str, outputs: tuple[str, ...], build: Build, on_all_hosts: bool = False
    ) -> Result:
        """`build` writes `outputs` (files or folders) in the folder that it is given, and returns facts.

        The writer runs it alone, unless `on_all_hosts`. Even then only the writer's files and facts count.
        """
        if (result := self.finished(name, key)) is None:
            if self.frozen:
                raise InputError(
                    f"The {name} stage in {self.address()} is out of date: run `sibe cluster` first."
                )
            self.check_free(name, outputs)
            if hosts.is_writer():
                with contextlib.nullcontext() if on_all_hosts else hosts.alone():
                    self._build(name, key, outputs, build)
            elif on_all_hosts:
                with tempfile.TemporaryDirectory() as out:
                    (Path(out) / "stages").mkdir()
                    build(Path(out))
            self._share()
            result = self.finished(name, key)
            assert result is not None
        elif self._seen.get(name) != key and not self.frozen and hosts.is_writer():
            log.info("%s: reused", name)
            shutil.rmtree(self._partial / name / key_of(key), ignore_errors=True)
        self._seen[name] = key
        return result

    def _share(self) -> None:
        """Afterwards every host can read what the writer has written."""
        hosts.barrier("a stage's end")
        if not hosts.is_writer() and (bucket := mirror.holding(self.root)):
            bucket.pull()

    def _build(self, name: str, key: str, outputs: tuple[str, ...], build: Build) -> None:
        scratch, journal = self._scratch / name, self._scratch / f"{name}.json"
        started = time.perf_counter()
        journal.unlink(missing_ok=True)
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            with self._blaming_damage(), needing_room(self.root), peak_memory() as peak:
                (scratch / "stages").mkdir(parents=True)
                facts = build(scratch)
                for output in outputs:
                    (scratch / output).stat()
                digests = seal(scratch)
            cost = {"seconds": round(time.perf_counter() - started, 2), "peak_bytes": peak.bytes}
            # From here on the stage is safe: if this run is killed, the next one puts the files in place.
            write_record(
                journal, {"key": key, "digest": key_of(digests), "digests": digests, **cost, "facts": facts}
            )
        finally:
            if not journal.exists():
                shutil.rmtree(scratch, ignore_errors=True)
        with hosts.alone(), needing_room(self.root):
            self._install(journal)
        self._checker.note(digests)
        log.info("%s: done in %.1f s, with at most %.2f GiB", name, cost["seconds"], peak.bytes / GIB)

    @contextlib.contextmanager
    def _blaming_damage(self) -> Iterator[None]:
        """A failing disk changes bytes but no dates, so a surprise is a reason to read every input again."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, InputError):
                self._checker.forget()
                for record in self._used.values():
                    if spoiled := self._checker.spoiled(record["digests"]):
                        raise InputError(
                            f"{spoiled} is damaged: run the same command to make it again."
                        ) from error
            raise

    def _install(self, journal: Path) -> None:
        name, record = journal.stem, self._records / journal.name
        digests = (read_record(journal, f"delete {self._scratch}") or {})["digests"]
        move_in(self._scratch / name, self.root, record, self.read(name) or {}, digests, self._checker)
        journal.replace(record)
        flush(self._records)
        for folder in (self._scratch / name, self._partial / name):
            shutil.rmtree(folder, ignore_errors=True)
        mirror.push(record)

    def _recover(self) -> None:
        """Finishes what a killed run had built, and clears what it hadn't."""
        for journal in self._scratch.glob("[!.]*.json"):
            self._install(journal)
            log.info("%s: recovered", journal.stem)
        shutil.rmtree(self._scratch, ignore_errors=True)
        for folder in (self.root, self._records):
            for unfinished in folder.glob(f"{mirror.UNFINISHED}*"):
                unfinished.unlink()
