"""Tells whether files are still as they were written."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.store import mirror
from sibe_jax.store.disk import file_digest, write_json

# A smaller file is read faster than it is worth remembering.
_LARGE = 2**22


class Checker:
    """Gives files' digests. A large file is read again only once it has been written to."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / "stages" / "checked.json"
        # Each file's stamp and digest, by its name.
        self._known: dict[str, list[Any]] | None = None

    def digest(self, path: Path) -> str:
        name = self._name(path)
        if self._load().get(name, [None])[0] != mirror.stamp(path):
            self.note({path: file_digest(path)})
        return self._load()[name][1]

    def note(self, digests: Mapping[Path, str]) -> None:
        """For files whose digests are known already."""
        known = self._load()
        known.update({self._name(path): [mirror.stamp(path), digest] for path, digest in digests.items()})
        if self._path.parent.is_dir() and any(path.stat().st_size >= _LARGE for path in digests):
            # Only a shortcut, which a full or read-only disk does without.
            with contextlib.suppress(InputError, OSError):
                write_json(self._path, {name: x for name, x in known.items() if x[0][0] >= _LARGE})

    def forget(self) -> None:
        self._known = {}
        with contextlib.suppress(OSError):
            self._path.unlink()

    def spoiled(self, folder: Path, digests: Mapping[str, str]) -> Path | None:
        """The first of a folder's files that is missing or damaged."""
        for name, digest in digests.items():
            if not (path := folder / name).is_file() or self.digest(path) != digest:
                return path
        return None

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._root) if path.is_relative_to(self._root) else path.absolute())

    def _load(self) -> dict[str, list[Any]]:
        if self._known is None:
            self._known = {}
            with contextlib.suppress(OSError, ValueError):
                self._known = json.loads(self._path.read_bytes())
        return self._known
