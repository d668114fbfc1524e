"""Loads a recipe by its name, or a user's config file."""

import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.settings.config import Config
from sibe_jax.settings.config_file import ConfigFile, importing_from

RECIPES = ("default", "paper", "small", "multilingual")


def load_config(
    name: str | Path = "default",
    changes: Mapping[str, Any] | None = None,
    own: Mapping[str, Any] | None = None,
) -> Config:
    """Returns a recipe's settings, or those that a Python file's `get_config()` returns.

    Args:
        name: "default", "paper", "small", "multilingual", or the path of a .py file.
        changes: Values to change, by dotted name, such as `{"gnn.epochs": 50}`.
        own: New settings for your own code to read, with their values, such as `{"gnn.heads": 4}`.
    """
    config = _built_in(str(name)) if name in RECIPES else _from_file(Path(name))
    return config.declare(own or {}).override(changes or {})


def _built_in(name: str) -> Config:
    # Inside the package once installed, beside it in a checkout.
    package = Path(__file__).parents[1]
    path = next(p for root in (package, package.parent) if (p := root / f"configs/{name}.py").exists())
    return runpy.run_path(str(path))["get_config"]()


def _from_file(path: Path) -> Config:
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"Unknown config {path}: use {', '.join(RECIPES)}, or an existing .py file.")
    file = ConfigFile.run(path)
    with importing_from(file.path.parent):
        config = file.names.get("get_config", lambda: None)()
    if not isinstance(config, Config):
        raise InputError(f"{path} must define get_config(), returning load_config(name, changes).")
    return config.model_copy(update={"files": (file, *config.files)})


def classifier_of(recipe: str) -> dict[str, Any]:
    """A recipe's classifier settings, by dotted name."""
    return {name: x for name, x in load_config(recipe).flat().items() if name.startswith("classifier.")}
