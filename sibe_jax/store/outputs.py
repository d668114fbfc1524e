"""Puts a stage's files in place without losing the user's, and tells whether they are still whole."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.store import mirror
from sibe_jax.store.disk import file_digest, flush, write_json, write_record

# No stage reads these, so one that the user has edited still counts.
_FOR_PEOPLE = (".csv", ".tex", ".md", ".html", ".svg", ".pdf", ".png")
# A smaller file is read faster than it is worth remembering.
_LARGE = 2**22


class Checker:
    """Compares files with their digests. A large one is read again only once it has been written to."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / "stages" / "checked.json"
        self._known: dict[str, list[Any]] | None = None

    def digest(self, name: str) -> str:
        known, stamp = self._load(), mirror.stamp(self._root / name)
        if known.get(name, [None])[0] != stamp:
            self.note({name: file_digest(self._root / name)})
        return known[name][1]

    def note(self, digests: dict[str, str]) -> None:
        fresh: dict[str, list[Any]] = {
            name: [mirror.stamp(self._root / name), digest] for name, digest in digests.items()
        }
        self._load().update(fresh)
        if any(stamp[0] >= _LARGE for stamp, _ in fresh.values()):
            # Only a shortcut, which a full or read-only disk does without.
            with contextlib.suppress(InputError, OSError):
                write_json(self._path, {name: x for name, x in self._load().items() if x[0][0] >= _LARGE})

    def forget(self) -> None:
        self._known = {}
        self._path.unlink(missing_ok=True)

    def spoiled(self, digests: dict[str, str]) -> Path | None:
        """The first file that is missing or damaged."""
        for name, digest in digests.items():
            path = self._root / name
            if not path.is_file() or (path.suffix not in _FOR_PEOPLE and self.digest(name) != digest):
                return path
        return None

    def _load(self) -> dict[str, list[Any]]:
        if self._known is None:
            self._known = {}
            with contextlib.suppress(OSError, ValueError):
                self._known = json.loads(self._path.read_bytes())
        return self._known


def move_in(
    scratch: Path, root: Path, record: Path, old: dict[str, Any], new: dict[str, str], checker: Checker
) -> None:
    """Replaces the files of the record `old` by those in `scratch`. If cut short, it can be run again.

    It goes file by file, so whatever else the user keeps in a stage's folder stays.
    """
    ours = {tuple(pair) for pair in (*old.get("ours", ()), *old.get("digests", {}).items(), *new.items())}
    # With no digest, this record claims the files but isn't finished.
    write_record(record, {"ours": sorted(ours)})
    names = sorted({name for name, _ in ours})
    for name in names:
        source, target = scratch / name, root / name
        if name in new and not source.exists():
            continue
        if target.is_file() and not name.startswith("stages/"):
            _set_aside_unless(target, (name, checker.digest(name)) in ours)
        if name in new:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
        else:
            target.unlink(missing_ok=True)
    for folder in _folders(root, new):
        flush(folder)
    mirror.push(record)


def _set_aside_unless(path: Path, is_ours: bool) -> None:
    """People add their own columns to result tables, and a rerun must not lose those."""
    if not is_ours:
        kept = path.replace(mirror.edited_name(path, file_digest(path)))
        log.warning("%s has been changed, so it is kept as %s", mirror.address(path), kept.name)


def _folders(root: Path, names: Iterable[str]) -> set[Path]:
    return {root / folder for name in names for folder in Path(name).parents}
