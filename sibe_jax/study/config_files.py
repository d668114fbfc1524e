"""Which config files may be run. A workdir from someone else must not be able to name a program of theirs."""

import contextlib
from pathlib import Path

import platformdirs

from sibe_jax.errors import InputError
from sibe_jax.settings import RECIPES
from sibe_jax.store.disk import key_of

# Enough for this process, where the user's folder can't be written to.
_named_here: set[str] = set()


def named_by_user(recipe: str) -> str:
    """Notes that the user gave this `--config`, and returns a name that finds it from any folder."""
    if recipe in RECIPES:
        return recipe
    if not Path(recipe).is_file():
        raise InputError(f"Unknown config {recipe}: use {', '.join(RECIPES)}, or an existing .py file.")
    _named_here.add(path := str(Path(recipe).absolute()))
    with contextlib.suppress(OSError):
        _note_of(path).parent.mkdir(parents=True, exist_ok=True)
        _note_of(path).touch()
    return path


def may_load(recipe: str) -> bool:
    """Whether a recipe that a workdir remembers is built in, or is a file that this user has given before."""
    return recipe in RECIPES or (
        Path(recipe).is_file() and (recipe in _named_here or _note_of(recipe).exists())
    )


def _note_of(path: str) -> Path:
    return platformdirs.user_state_path("sibe-jax") / "configs" / key_of(path)
