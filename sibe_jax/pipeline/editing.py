"""Renames and merges archetypes, and brings every output up to date. Nothing is trained again."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sibe_jax.core.archetypes.edits import Edits
from sibe_jax.pipeline import opening
from sibe_jax.pipeline.commands import published
from sibe_jax.stages.cut import CUT
from sibe_jax.stages.edits import edits_of, keep_edits


def rename(workdir: str | Path, names: Mapping[int, str]) -> str:
    """Names archetypes, given as `{number: name}`. Returns the new archetype table, as text."""

    def change(edits: Edits, _sizes: list[int]) -> Edits:
        for number, name in names.items():
            edits = edits.renamed(number, name)
        return edits

    return _edit(workdir, change)


def merge(workdir: str | Path, archetypes: Sequence[int], name: str | None = None) -> str:
    """Joins the archetypes with these numbers. Returns the new archetype table, as text."""
    return _edit(workdir, lambda edits, _sizes: edits.merged(archetypes, name))


def separate(workdir: str | Path, archetypes: Sequence[int]) -> str:
    """Undoes the merges that made these archetypes. Returns the new archetype table, as text."""
    return _edit(workdir, lambda edits, sizes: edits.separated(archetypes, sizes))


def _edit(workdir: str | Path, change: Callable[[Edits, list[int]], Edits]) -> str:
    with opening.finished(workdir) as study:
        keep_edits(study, change(edits_of(study), study[CUT].facts["sizes"]))
        return published(study)
