"""Every result that a workdir has made, each in a folder of its own. None is ever written over."""

import contextlib
import dataclasses
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.memory import GIB, Peak, peak_memory
from sibe_jax.parallel.progress import log
from sibe_jax.parallel.writer import on_writer
from sibe_jax.store import mirror
from sibe_jax.store.checker import Checker
from sibe_jax.store.disk import flush, key_of, needing_room, read_record, seal, write_record
from sibe_jax.store.locks import Locks

Facts = dict[str, Any]
# Writes its files in the folder that it is given.
Build = Callable[[Path], Facts]
_RECORD = "result.json"


@dataclasses.dataclass(frozen=True)
class Result:
    """`result / "name"` is one of its files."""

    folder: Path
    # Of all that went into it.
    key: str
    # Of its files and facts, so that a later stage is reused when an earlier one reruns to the same end.
    digest: str
    digests: dict[str, str]
    facts: Facts
    # When it was made, in seconds since 1970, and what that took.
    made: float = dataclasses.field(compare=False)
    seconds: float = dataclasses.field(compare=False)
    peak_bytes: int = dataclasses.field(compare=False)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    @property
    def stage(self) -> str:
        return self.folder.parent.name

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.folder.name}"


class Results:
    """Every host makes the same calls, and gets the writer's answers. Only the writer writes."""

    def __init__(self, folder: Path, checker: Checker, locks: Locks) -> None:
        self.folder, self.unfinished = folder / "results", folder / "partial"
        self._scratch, self._checker, self._locks = folder / "scratch", checker, locks
        self._used: dict[str, Result] = {}

    def with_id(self, result_id: str) -> Result | None:
        """None if it is gone, or one of its files is missing or damaged."""
        return self._first_whole(lambda: [self.folder / result_id])

    def find(self, stage: str, key: str) -> Result | None:
        """The stage's latest whole result with this key."""
        return self._first_whole(lambda: list((self.folder / stage).glob(f"{key}-*")))

    def listed(self) -> list[Result]:
        """All of them, the oldest first. Their files are not checked."""
        found = filter(None, map(_read, self.folder.glob("*/*")))
        return sorted(found, key=lambda result: result.made)

    def get(
        self,
        stage: str,
        key: str,
        build: Build,
        again: bool = False,
        on_all_hosts: bool = False,
        quiet: bool = False,
    ) -> Result:
        """The result with this key, which is built unless there is one and `again` is false.

        The writer builds it alone, unless `on_all_hosts`. Even then only the writer's files and facts count.
        A `quiet` one is neither logged nor measured.
        """
        with self._in_turn(stage, key):
            if not again and (found := self.find(stage, key)):
                if not quiet:
                    log.info("%s: reused", stage)
                return found
            if hosts.is_writer():
                with contextlib.nullcontext() if on_all_hosts else hosts.alone():
                    self._build(stage, key, build, quiet)
            elif on_all_hosts:
                with tempfile.TemporaryDirectory() as out:
                    build(Path(out))
            return self._shared(stage, key)

    def partial(self, stage: str, key: str) -> Path:
        """Where the result with this key keeps its checkpoints, until it is finished."""
        return self.unfinished / stage / key

    def set_cost(self, result: Result, seconds: float, peak_bytes: int) -> None:
        """For a result that was copied in, and so took longer to make than to store."""
        record = {name: x for name, x in vars(result).items() if name != "folder"}
        write_record(result / _RECORD, record | {"seconds": seconds, "peak_bytes": peak_bytes})

    def delete(self, result_id: str) -> None:
        (self.folder / result_id / _RECORD).unlink(missing_ok=True)
        shutil.rmtree(self.folder / result_id, ignore_errors=True)

    def clear_scratch(self) -> None:
        """Removes what killed runs were building."""
        for folder in self._scratch.glob("*"):
            if lock := self._locks.take(folder.name):
                shutil.rmtree(folder, ignore_errors=True)
                lock.release()

    @contextlib.contextmanager
    def _in_turn(self, stage: str, key: str) -> Iterator[None]:
        """Of two processes that want one result, the second waits and then finds it."""
        with self._locks.holding(f"{stage}-{key}") if hosts.is_writer() else contextlib.nullcontext():
            yield

    def _shared(self, stage: str, key: str) -> Result:
        """Afterwards every host can read what the writer has built."""
        hosts.barrier("a stage's end")
        if not hosts.is_writer() and (bucket := mirror.holding(self.folder)):
            bucket.pull()
        result = self.find(stage, key)
        assert result is not None
        return result

    def _first_whole(self, folders: Callable[[], list[Path]]) -> Result | None:
        def look() -> str | None:
            for result in sorted(filter(None, map(_read, folders())), key=lambda result: -result.made):
                if not (spoiled := self._checker.spoiled(result.folder, result.digests)):
                    return result.id
                log.warning("%s is missing or damaged", mirror.address(spoiled))
            return None

        result_id = on_writer(look)
        if result_id is None or (result := _read(self.folder / result_id)) is None:
            return None
        self._used[result.id] = result
        return result

    def _build(self, stage: str, key: str, build: Build, quiet: bool) -> None:
        scratch, started = self._scratch / f"{stage}-{key}", time.perf_counter()
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            with self._blaming_damage(), needing_room(self.folder.parents[1]):
                scratch.mkdir(parents=True)
                with contextlib.nullcontext(Peak()) if quiet else peak_memory() as peak:
                    facts = build(scratch)
                digests = seal(scratch)
                digest, seconds = key_of(digests, facts), round(time.perf_counter() - started, 2)
                record = {"key": key, "digest": digest, "digests": digests, "facts": facts}
                cost = {"made": time.time(), "seconds": seconds, "peak_bytes": peak.bytes}
                write_record(scratch / _RECORD, record | cost)
                folder = self._move_in(scratch, f"{stage}/{key}-{digest[:8]}")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        shutil.rmtree(self.partial(stage, key), ignore_errors=True)
        mirror.push(folder / _RECORD)
        self._checker.note({folder / name: digest for name, digest in digests.items()})
        if not quiet:
            log.info("%s: done in %.1f s, with at most %.2f GiB", stage, seconds, peak.bytes / GIB)

    def _move_in(self, scratch: Path, result_id: str) -> Path:
        # Anything with this id is the same result, or a damaged copy of it.
        self.delete(result_id)
        folder = self.folder / result_id
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(folder)
        for parent in folder.parents[:3]:
            flush(parent)
        return folder

    @contextlib.contextmanager
    def _blaming_damage(self) -> Iterator[None]:
        """A failing disk changes bytes but no dates, so a surprise is a reason to read every input again."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, InputError):
                self._checker.forget()
                for result in self._used.values():
                    if spoiled := self._checker.spoiled(result.folder, result.digests):
                        raise InputError(
                            f"{spoiled} is damaged: run the same command to make it again."
                        ) from error
            raise


def _read(folder: Path) -> Result | None:
    record = read_record(folder / _RECORD, "delete its folder, and that stage will run again")
    return (
        None
        if record is None
        else Result(folder, **{name: x for name, x in record.items() if name != "format"})
    )
