"""A digest of the code that a stage runs, found by following imports in the source without running them."""

import functools
import hashlib
import re
import time
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_STARTED = time.time()
_IMPORT = re.compile(r"^\s*from sibe_jax\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Earlier stages count by their results and settings by their values. Storing a result doesn't change it.
_LEFT_OUT = ("stages", "study", "settings", "store", "departures.py")
# This file imports all three parts of stage 2, so each stage names the part that it runs.
_ASSEMBLY, _PARTS = _PACKAGE / "core" / "fit.py", ("core.graph", "core.gnn", "core.archetypes")


@functools.cache
def code_digest(modules: tuple[str, ...]) -> str:
    """Of these modules or packages, such as "core.gnn", all that they import, and the data beside them."""
    waiting = [file for module in modules for file in _files_of(module)]
    found: set[Path] = set()
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _imports_of(file)
    found |= {data for folder in {file.parent for file in found} for data in _data_in(folder)}
    digest = hashlib.sha256()
    for name, file in sorted((file.relative_to(_PACKAGE).as_posix(), file) for file in found):
        digest.update(name.encode() + _content(file))
    return digest.hexdigest()[:16]


@functools.cache
def _content(file: Path) -> bytes:
    """Read once, since a running process goes on with the code that it imported.

    A file that was edited while this process ran may have been imported either way. It gets a mark of this
    process's own, so that no later one takes the result for the new code's.
    """
    mark = f"\n# {_STARTED}" if _STARTED < file.stat().st_mtime <= time.time() else ""
    return file.read_bytes().replace(b"\r\n", b"\n") + mark.encode()


def _files_of(module: str) -> list[Path]:
    path = _PACKAGE.joinpath(*module.split("."))
    return list(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]


def _imports_of(file: Path) -> Iterator[Path]:
    for module, names in _IMPORT.findall(_content(file).decode()):
        if file == _ASSEMBLY and module.startswith(_PARTS):
            continue
        package = _PACKAGE.joinpath(*module.split("."))
        # An imported name may be a module of that package.
        for path in (package, *(package / name for name in re.findall(r"\w+", names))):
            for source in (path.with_suffix(".py"), path / "__init__.py"):
                if source.is_file() and source.relative_to(_PACKAGE).parts[0] not in _LEFT_OUT:
                    yield source


def _data_in(folder: Path) -> Iterator[Path]:
    """Weights, word lists and templates: its files that aren't Python, and those of plain subfolders."""
    for path in folder.glob("[!._]*") if folder != _PACKAGE else ():
        if path.is_dir() and not (path / "__init__.py").exists():
            yield from _data_in(path)
        elif path.is_file() and path.suffix != ".py":
            yield path
