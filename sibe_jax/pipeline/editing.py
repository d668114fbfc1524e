"""Renames and merges archetypes, and brings every output up to date. Nothing is trained again."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sibe_jax.core.archetypes.edits import Edits
from sibe_jax.pipeline.commands import Recipe, opened, published


def rename(workdir: str | Path, names: Mapping[int, str]) -> str:
    def change(edits: Edits, _sizes: list[int]) -> Edits:
        for number, name in names.items():
            edits = edits.renamed(number, name)
        return edits

    return _edit(workdir, change)


def merge(workdir: str | Path, archetypes: Sequence[int], name: str | None = None) -> str:
    return _edit(workdir, lambda edits, _sizes: edits.merged(archetypes, name))


def separate(workdir: str | Path, archetypes: Sequence[int]) -> str:
    return _edit(workdir, lambda edits, sizes: edits.separated(archetypes, sizes))


def _edit(workdir: str | Path, change: Callable[[Edits, list[int]], Edits]) -> str:
    with opened(workdir, Recipe()) as pipeline:
        # The user's numbers are those of the archetypes that they saw, so these must not be found anew.
        pipeline.workdir.frozen = True
        pipeline.cluster()
        edits = change(pipeline.edits(), pipeline.cut().facts["sizes"])
        pipeline.keep_edits(edits)
        pipeline.workdir.frozen = False
        return published(pipeline)
