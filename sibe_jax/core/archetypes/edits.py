"""A user's merges and names, on top of the clusters that the method found."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from sibe_jax.errors import InputError

LONGEST_NAME = 120


@dataclasses.dataclass(frozen=True)
class Archetype:
    clusters: tuple[int, ...]
    texts: int
    name: str | None = None


@dataclasses.dataclass(frozen=True)
class Edits:
    """Archetypes in their numbered order, which is from the one with the most distinct texts."""

    archetypes: tuple[Archetype, ...]

    @classmethod
    def none(cls, sizes: Sequence[int]) -> Self:
        return cls(tuple(Archetype((cluster,), size) for cluster, size in enumerate(sizes)))

    @classmethod
    def from_json(cls, rows: Sequence[dict[str, Any]]) -> Self:
        return cls(tuple(Archetype(tuple(row["clusters"]), row["texts"], row["name"]) for row in rows))

    def to_json(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(archetype) for archetype in self.archetypes]

    @property
    def archetype_of(self) -> list[int]:
        """For each cluster."""
        numbers = {cluster: n for n, each in enumerate(self.archetypes) for cluster in each.clusters}
        return [numbers[cluster] for cluster in range(len(numbers))]

    def renamed(self, number: int, name: str) -> Self:
        """A blank name gives the archetype its keywords back."""
        archetypes = list(self.archetypes)
        archetypes[number] = dataclasses.replace(self._find(number), name=_tidy(name))
        return type(self)(tuple(archetypes))

    def merged(self, numbers: Sequence[int], name: str | None = None) -> Self:
        """Without `name`, the result keeps that of its largest named part."""
        parts = [self._find(number) for number in sorted(set(numbers))]
        if not 2 <= len(parts) < len(self.archetypes):
            raise InputError("Name at least two different archetypes to merge, and leave at least one out.")
        whole = Archetype(
            tuple(sorted(cluster for part in parts for cluster in part.clusters)),
            sum(part.texts for part in parts),
            _tidy(name or "") or next((part.name for part in parts if part.name), None),
        )
        return self._in_order([whole, *(each for each in self.archetypes if each not in parts)])

    def separated(self, numbers: Sequence[int], sizes: Sequence[int]) -> Self:
        """Undoes the merges that made these archetypes."""
        merged = [self._find(number) for number in set(numbers)]
        if any(len(each.clusters) == 1 for each in merged):
            raise InputError("Only an archetype that came from a merge can be separated again.")
        parts = [Archetype((cluster,), sizes[cluster]) for each in merged for cluster in each.clusters]
        return self._in_order([*parts, *(each for each in self.archetypes if each not in merged)])

    def _find(self, number: int) -> Archetype:
        if not 0 <= number < len(self.archetypes):
            raise InputError(f"There is no archetype {number}: they are 0 to {len(self.archetypes) - 1}.")
        return self.archetypes[number]

    def _in_order(self, archetypes: list[Archetype]) -> Self:
        return type(self)(tuple(sorted(archetypes, key=lambda each: (-each.texts, each.clusters))))


def _tidy(name: str) -> str | None:
    name = " ".join(name.split())
    if len(name) > LONGEST_NAME or any(ord(c) < 32 or 0xD800 <= ord(c) < 0xE000 for c in name):
        raise InputError(f"A name must be plain text of at most {LONGEST_NAME} characters.")
    return name or None
