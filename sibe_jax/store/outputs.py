"""Copies results to where people look for them, without losing any file of theirs."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.store import mirror
from sibe_jax.store.checker import Checker
from sibe_jax.store.disk import file_digest, flush, needing_room, read_record, unfinished_name, write_record
from sibe_jax.store.locks import Locks
from sibe_jax.store.results import Result

# People edit these, so an edited one stays until there is something new to put in its place.
_FOR_PEOPLE = (".csv", ".tex", ".md", ".html", ".svg", ".pdf", ".png")


class Output(NamedTuple):
    source: Path
    digest: str


# By their names in the workdir.
Files = Mapping[str, Output]


def files_of(result: Result, names: Iterable[str] | None = None, folder: str = "") -> dict[str, Output]:
    """A result's files, or those of them that are in `names`, to be put in `folder`."""
    tops = None if names is None else set(names)
    return {
        f"{folder}{name}": Output(result / name, digest)
        for name, digest in result.digests.items()
        if tops is None or name.partition("/")[0] in tops
    }


class Outputs:
    """Files are replaced in groups, one for each stage. Only the writer calls this.

    A ledger holds each group's files and their digests, which tells ours from those that a user has changed.
    """

    def __init__(self, root: Path, checker: Checker, locks: Locks) -> None:
        self._root, self._checker, self._locks = root, checker, locks
        self._ledger = root / "stages" / "outputs.json"

    def check_free(self, group: str, names: Iterable[str]) -> None:
        """Refuses a file or folder that was there before the group's first output."""
        taken = [name for name in names if (self._root / name).exists()]
        if taken and group not in self._read()["groups"]:
            place = mirror.address(self._root / taken[0])
            raise InputError(f"{place} was not written by sibe: move it, or use another workdir.")

    def holds(self, path: Path) -> bool:
        """Whether a file is a result, or a copy of one."""
        root, path = self._root.resolve(), path.resolve()
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
        return name.startswith("stages/") or any(name in files for files in self._read()["groups"].values())

    def claim(self, groups: Mapping[str, Mapping[str, str]]) -> None:
        """Takes files that are in place already, with these digests, as ours."""
        ledger = self._read()
        write_record(self._ledger, {"groups": {**groups, **ledger["groups"]}, "moving": ledger["moving"]})

    def show(self, groups: Mapping[str, Files]) -> None:
        """Puts each group's files in place of those that it had. If cut short, it can be run again."""
        with self._locks.holding("outputs"), needing_room(self._root):
            ledger = self._read()
            before, moving = ledger["groups"], ledger["moving"]
            # Each file that we may have put there, as a name and a digest.
            ours = {(name, digest) for group in groups for name, digest in before.get(group, {}).items()}
            ours |= {(name, digest) for group in groups for name, digest in moving.get(group, [])}
            wanted = {name: output for files in groups.values() for name, output in files.items()}
            shown = {pair for group in groups for pair in before.get(group, {}).items()}
            changed = {
                name: x for name, x in wanted.items() if not self._is_shown(name, x.digest, shown, ours)
            }
            gone = {name for name, _ in ours} - wanted.keys()
            after = {group: {name: x.digest for name, x in files.items()} for group, files in groups.items()}
            if not (changed or gone) and all(before.get(group) == after[group] for group in groups):
                return
            on_the_way = {group: [*moving.get(group, []), *after[group].items()] for group in groups}
            write_record(
                self._ledger,
                {"groups": {group: {} for group in groups} | before, "moving": moving | on_the_way},
            )
            self._replace(changed, gone, ours)
            # A bucket must have lost the old files before its ledger forgets them.
            mirror.push(self._ledger)
            others = {group: pairs for group, pairs in moving.items() if group not in groups}
            write_record(self._ledger, {"groups": before | after, "moving": others})

    def clear_unfinished(self) -> None:
        """Removes the copies that a killed run had not yet moved into place."""
        with self._locks.holding("outputs"):
            for copy in self._root.glob(f"{mirror.UNFINISHED}*"):
                copy.unlink(missing_ok=True)

    def _is_shown(
        self, name: str, digest: str, shown: set[tuple[str, str]], ours: set[tuple[str, str]]
    ) -> bool:
        if (found := self._digest(name)) is None:
            return False
        is_edited = (name, digest) in shown and (name, found) not in ours and name.endswith(_FOR_PEOPLE)
        return found == digest or is_edited

    def _digest(self, name: str) -> str | None:
        """None for a file that is missing, or empty and so no one's work."""
        path = self._root / name
        return self._checker.digest(path) if path.is_file() and path.stat().st_size else None

    def _replace(self, changed: Files, gone: set[str], ours: set[tuple[str, str]]) -> None:
        """All copies are made first, so that old and new files stand together for only a moment."""
        copies = {name: unfinished_name(self._root / Path(name).name) for name in changed}
        try:
            for name, copy in copies.items():
                _copy(changed[name].source, copy)
            for name in sorted({*changed, *gone}):
                target = self._root / name
                if (found := self._digest(name)) and (name, found) not in ours:
                    kept = target.replace(mirror.edited_name(target, file_digest(target)))
                    log.warning("%s has been changed, so it is kept as %s", mirror.address(target), kept.name)
                if name in changed:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    copies[name].replace(target)
                else:
                    target.unlink(missing_ok=True)
        finally:
            for copy in copies.values():
                copy.unlink(missing_ok=True)
        for folder in {self._root / folder for name in changed for folder in Path(name).parents}:
            flush(folder)
        self._checker.note({self._root / name: output.digest for name, output in changed.items()})

    def _read(self) -> dict[str, Any]:
        remedy = "delete it, and move away the results at the top of the workdir"
        return read_record(self._ledger, remedy) or {"groups": {}, "moving": {}}


def _copy(source: Path, target: Path) -> None:
    """Weights are large and no one edits them in place, so they are linked where the file system can."""
    with contextlib.suppress(OSError):
        if source.suffix == ".safetensors":
            os.link(source, target)
            return
    shutil.copyfile(source, target)
    flush(target)
