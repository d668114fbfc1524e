"""Typical messages of an archetype, from each side of the belief divide."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.analysis.privacy import for_readers
from sibe_jax.analysis.report.wording import shortened

_CANDIDATES_FOR_EACH = 8
# Texts that share more of their words than this are one message, reposted with small changes.
_MOST_OVERLAP = 0.7


class Example(NamedTuple):
    text: str
    copies: int
    probability: float


def typical_examples(
    texts: Sequence[str],
    members: Int[np.ndarray, " members"],
    distances: Float[np.ndarray, " texts"],
    probabilities: Float[np.ndarray, " texts"],
    copies: Int[np.ndarray, " texts"],
    count: int,
    length: int,
    show_slurs: bool = False,
) -> list[Example]:
    """The members nearest their archetype's centre, among the half whose label is surest.

    No two read the same once masked and shortened. Near copies are used only if nothing else is left.
    """
    if not len(members):
        return []
    sureness = np.abs(probabilities[members] - 0.5)
    ranked = members[np.lexsort((distances[members], sureness < np.median(sureness)))]
    chosen: dict[str, int] = {}
    spare: dict[str, int] = {}
    seen: list[set[str]] = []
    for tried, member in enumerate(ranked.tolist()):
        if len(chosen) == count or (tried >= _CANDIDATES_FOR_EACH * count and len(chosen | spare) >= count):
            break
        text = shortened(for_readers(texts[member], show_slurs), length)
        words = set(text.casefold().split())
        if any(len(words & other) > _MOST_OVERLAP * min(len(words), len(other)) for other in seen):
            spare.setdefault(text, member)
        else:
            chosen[text] = member
            seen.append(words)
    found = [*chosen.items(), *(each for each in spare.items() if each[0] not in chosen)][:count]
    return [Example(text, int(copies[member]), float(probabilities[member])) for text, member in found]
