"""The record of unfinished work: how far it got, and which files hold it."""

import math
import time
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.writer import on_writer
from sibe_jax.store import mirror
from sibe_jax.store.disk import file_digest, key_of, read_record, write_record


class Saves:
    """Files in `folder` count only once the record lists them, so a save that is cut short does no harm."""

    def __init__(self, folder: Path, every_seconds: float) -> None:
        self._folder, self._record = folder, folder / "latest.json"
        self._every_seconds, self._saved_at = every_seconds, time.monotonic()
        self._remedy = f"delete {mirror.address(folder)}, and this stage will start again"

    def due(self) -> bool:
        """The same on every host. The time that a save takes doesn't count towards the next."""
        return hosts.from_writer(time.monotonic() - self._saved_at >= self._every_seconds)

    def hold(self) -> None:
        """No save is due until the one that has begun is committed."""
        self._saved_at = math.inf

    def found(self) -> bool:
        return on_writer(self._record.exists)

    def commit(self, progress: dict[str, Any], digests: dict[str, str]) -> None:
        """For the writer, once the files are on the disk."""
        content = {"progress": progress, "digests": digests}
        write_record(self._record, {**content, "check": key_of(content)})
        self._saved_at = time.monotonic()

    def latest(self) -> tuple[dict[str, Any], dict[str, str]] | None:
        """What was last committed, once every byte of it has been checked."""
        record = on_writer(self._checked)
        return record and (record["progress"], record["digests"])

    def unusable(self, cause: str) -> InputError:
        return InputError(f"A checkpoint {cause}: {self._remedy}.")

    def _checked(self) -> Any:
        if (record := read_record(self._record, self._remedy)) is None:
            return None
        if record.get("check") != key_of({name: record.get(name) for name in ("progress", "digests")}):
            raise self.unusable(f"is damaged, in {self._record.name}")
        for name, digest in record["digests"].items():
            if not (self._folder / name).is_file() or file_digest(self._folder / name) != digest:
                raise self.unusable(f"is damaged, in {name}")
        return record
