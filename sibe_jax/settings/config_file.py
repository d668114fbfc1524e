"""A user's config file: what it defines, and digests that change when that code does."""

import ast
import contextlib
import dataclasses
import hashlib
import runpy
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_INSTALLED = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))


@dataclasses.dataclass(frozen=True)
class ConfigFile:
    path: Path
    # What the file defines, its statements, and the text of each of the user's modules that was loaded.
    names: dict[str, Any] = dataclasses.field(compare=False, repr=False)
    _statements: list[ast.stmt] = dataclasses.field(compare=False, repr=False)
    _modules: dict[str, bytes] = dataclasses.field(compare=False, repr=False)
    # The same statement can give another value, if it reads a file or the environment.
    _values: dict[str, str] = dataclasses.field(compare=False, repr=False)

    @classmethod
    def run(cls, path: Path) -> "ConfigFile":
        """Runs the file, which may import the modules beside it."""
        path = path.resolve()
        with importing_from(path.parent):
            names, statements = runpy.run_path(str(path)), ast.parse(path.read_bytes()).body
            values = {name: _as_data(value) for name, value in names.items() if not name.startswith("__")}
            return cls(path, names, statements, _users_modules(statements), values)

    def __reduce__(self) -> tuple:
        """scikit-learn copies its parameters, and functions from a file can't be pickled."""
        return ConfigFile.run, (self.path,)

    def digest(self, name: str) -> str:
        """Of `name` and all that it uses. Comments and the file's other definitions leave it as it is."""
        used, reached = {name}, set[int]()
        while more := [
            place
            for place, statement in enumerate(self._statements)
            if place not in reached and _may_shape(statement, used)
        ]:
            reached.update(more)
            used.update(*(_names_in(self._statements[place]) for place in more))
        statements = [self._statements[place] for place in sorted(reached)]
        sources = [ast.unparse(statement).encode() for statement in statements]
        sources += _imported(statements, self._modules).values()
        sources += [self._values.get(each, "").encode() for each in sorted(used)]
        return hashlib.sha256(b"\0".join(sources)).hexdigest()[:16]


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Modules from `folder` are forgotten afterwards, so that the next run sees edits to them."""
    before, writes = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = writes
        for name in set(sys.modules) - before:
            if (file := _users_file(name)) and file.is_relative_to(folder):
                del sys.modules[name]


def _as_data(value: Any) -> str:
    """Text that changes with the numbers, strings and arrays in a value. Any other object is blank."""
    if isinstance(value, dict):
        return _as_data(list(value.items()))
    if isinstance(value, list | tuple):
        return repr(list(map(_as_data, value)))
    if isinstance(value, int | float | str):
        return repr(value)
    if hasattr(type(value), "__array__"):
        with contextlib.suppress(TypeError, RuntimeError):  # Random keys and some tensors refuse.
            array = np.asarray(value)
            content = _as_data(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
            return f"{array.shape} {hashlib.sha256(content).hexdigest()}"
    return ""


def _may_shape(statement: ast.stmt, used: set[str]) -> bool:
    """A definition counts if it is used. Any other statement might change whatever it mentions."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name in used
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return any((each.asname or each.name.split(".")[0]) in {*used, "*"} for each in statement.names)
    if isinstance(statement, ast.Assign):
        return any(_names_in(target) & used for target in statement.targets)
    return bool(_names_in(statement) & used) or any(
        _may_shape(inner, used) for inner in ast.iter_child_nodes(statement) if isinstance(inner, ast.stmt)
    )


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _users_file(module: str) -> Path | None:
    """Where a loaded module is, unless it is installed or is this package's."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or not file.endswith(".py") or module.split(".")[0] == "sibe_jax":
        return None
    return None if any(map(Path(file).is_relative_to, _INSTALLED)) else Path(file)


def _packages_imported(statements: list[ast.stmt]) -> set[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.split(".")[0] for name in names}


def _users_modules(statements: list[ast.stmt]) -> dict[str, bytes]:
    return _imported(statements, {name: file.read_bytes() for name, file in _loaded_files()})


def _loaded_files() -> Iterator[tuple[str, Path]]:
    return ((name, file) for name in list(sys.modules) if (file := _users_file(name)) and file.is_file())


def _imported(statements: list[ast.stmt], modules: dict[str, bytes]) -> dict[str, bytes]:
    """Those of `modules` that the statements import, directly or not. A package counts as a whole."""
    packages, found = _packages_imported(statements), dict[str, bytes]()
    while more := sorted(name for name in modules.keys() - found.keys() if name.split(".")[0] in packages):
        for name in more:
            found[name] = modules[name]
            packages |= _packages_imported(ast.parse(modules[name]).body)
    return found
