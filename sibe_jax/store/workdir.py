"""The folder of a study: its results, the copies of them at its top, its records and its lock."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import filelock

from sibe_jax.parallel import hosts
from sibe_jax.parallel.writer import on_writer
from sibe_jax.store import mirror
from sibe_jax.store.checker import Checker
from sibe_jax.store.disk import needing_room, read_record, write_record
from sibe_jax.store.lease import in_use
from sibe_jax.store.locks import Locks
from sibe_jax.store.outputs import Outputs
from sibe_jax.store.results import Results

_SHARER = "sharer-"


class Workdir:
    """Every host makes the same calls, and gets the writer's answers. Only the writer locks and writes."""

    def __init__(self, root: Path) -> None:
        self.root, self._records = root, root / "stages"
        self.checker, self.locks = Checker(root), Locks(self._records / "locks")
        self.results = Results(self._records, self.checker, self.locks)
        self.outputs = Outputs(root, self.checker, self.locks)

    @classmethod
    def at(cls, location: str | Path) -> Self:
        """A folder, or an address such as gs://bucket/run, whose files are in `root` while it is locked."""
        return cls(mirror.Mirror.of(str(location)).root if "://" in str(location) else Path(location))

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    @property
    def is_bucket(self) -> bool:
        return mirror.holding(self.root) is not None

    def address(self, name: str = "") -> str:
        """Where the user finds the workdir, or a file of it."""
        return mirror.address(self.root / name)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """For the one command at a time that may change which results are the current ones."""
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
                    stack.enter_context(bucket.opened())
                on_writer(self._clear_unfinished)
            yield

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        """For a command that only adds results, as any number may at once. A bucket allows only one."""
        if self.is_bucket:
            with self.locked():
                yield
        elif hosts.is_writer():
            with self.locks.holding(_SHARER + secrets.token_hex(8)):
                yield
        else:
            yield

    def check_unshared(self) -> None:
        """Before results are deleted."""
        if self.locks.any_held(_SHARER):
            raise in_use(self.address())

    def read(self, name: str) -> dict[str, Any] | None:
        path = self._records / f"{name}.json"
        return on_writer(lambda: read_record(path, "restore it from a copy, or delete it"))

    def write(self, name: str, record: dict[str, Any]) -> None:
        if hosts.is_writer():
            write_record(self._records / f"{name}.json", record)

    def record_names(self, prefix: str) -> list[str]:
        def look() -> list[str]:
            paths = self._records.glob(f"{prefix}*.json")
            return sorted(path.relative_to(self._records).as_posix().removesuffix(".json") for path in paths)

        return [name for name in on_writer(look) if mirror.UNFINISHED not in name]

    def _clear_unfinished(self) -> None:
        self.results.clear_scratch()
        self.outputs.clear_unfinished()
