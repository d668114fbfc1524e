"""A digest of the code that a stage runs, found by following imports in the source without running them."""

import functools
import hashlib
import re
import time
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_STARTED = time.time()
_IMPORT = re.compile(r"^\s*from sibe_jax\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Settings count by their values and models by their files. Finding and storing a result doesn't change it.
_LEFT_OUT = (
    *("settings", "departures", "store", "stages.estimate"),
    *("study.costs", "study.files", "study.history", "study.models", "study.study"),
)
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
    for name, file in sorted((file.as_posix().removeprefix(_PACKAGE.as_posix()), file) for file in found):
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
    inside = (path for name, path in _sources().items() if name.startswith(f"{module}."))
    return [_sources()[module], *inside]


@functools.cache
def _imports_of(file: Path) -> list[Path]:
    modules = []
    for module, names in _IMPORT.findall(_content(file).decode()):
        if not (file == _ASSEMBLY and module.startswith(_PARTS)):
            # An imported name may be a module of that package.
            modules += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
    found = (_sources().get(module) for module in modules if not module.startswith(_LEFT_OUT))
    return [source for source in found if source is not None and not _is_stage(source)]


@functools.cache
def _sources() -> dict[str, Path]:
    """Each module's file, by its dotted name inside the package."""
    names = {
        path: ".".join(path.relative_to(_PACKAGE).with_suffix("").parts) for path in _PACKAGE.rglob("*.py")
    }
    return {name.removesuffix(".__init__"): path for path, name in names.items()}


def _is_stage(file: Path) -> bool:
    """Another stage counts by its result. A helper beside it counts by its code."""
    return file.parent.name == "stages" and b" Stage(" in _content(file)


@functools.cache
def _data_in(folder: Path) -> list[Path]:
    """Weights, word lists and templates: its files that aren't Python, and those of plain subfolders."""
    found = []
    for path in folder.glob("[!._]*") if folder != _PACKAGE else ():
        if path.is_dir() and not (path / "__init__.py").exists():
            found += _data_in(path)
        elif path.suffix != ".py" and path.is_file():
            found.append(path)
    return found
