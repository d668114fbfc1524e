"""The paper's Table 4, counting every message."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from sibe_jax.analysis.privacy import for_readers, mask, mask_name
from sibe_jax.corpus.cleaning import word_count

_KEYWORDS_IN_NAME = 3
# Anything longer is a code, or words run together.
LONGEST_KEYWORD = 30


def default_name(archetype: int, keywords: list[str]) -> str:
    return ", ".join(keywords[:_KEYWORDS_IN_NAME]) or f"archetype {archetype}"


def shareable_row(
    row: dict[str, Any], show_slurs: bool, allowed: Container[str] | None = None
) -> dict[str, Any]:
    """A row of `archetype_table` as others may see it, with only the `allowed` keywords if any are given.

    The row may have been stored before a mask was known, so its keywords are checked again.
    """
    found = [word for word in row["keywords"].split(", ") if word]
    safe = [word for word in found if len(word) <= LONGEST_KEYWORD and mask(word) == word]
    kept = [for_readers(word, show_slurs) for word in safe if allowed is None or word in allowed]
    is_default = row["name"] == default_name(row["archetype"], found)
    name = default_name(row["archetype"], kept) if is_default else mask_name(row["name"], show_slurs)
    return row | {"name": name, "keywords": ", ".join(kept)}


def archetype_table(
    texts: Sequence[str] | None,
    labels: Int[np.ndarray, " texts"],
    keywords: list[list[str]],
    message_texts: Int[np.ndarray, " messages"],
    message_beliefs: Int[np.ndarray, " messages"] | None,
    names: Sequence[str | None] | None = None,
) -> list[dict[str, Any]]:
    """One row an archetype. `message_texts` is each readable message's index into `texts`."""
    lengths = np.array([(len(text), word_count(text)) for text in texts or ()])
    rows, of_message = [], labels[message_texts]
    for archetype, its_keywords in enumerate(keywords):
        members, chosen = np.flatnonzero(labels == archetype), of_message == archetype
        row = {
            "archetype": archetype,
            "name": (names and names[archetype]) or default_name(archetype, its_keywords),
            "keywords": ", ".join(its_keywords),
            "messages": int(chosen.sum()),
            "share": round(float(chosen.mean()), 4),
            "distinct_texts": len(members),
        }
        if texts is not None:
            row["mean_characters"], row["mean_words"] = (
                lengths[message_texts[chosen]].mean(0).round(2).tolist()
            )
        if message_beliefs is not None:
            row["conspiratorial"] = int(message_beliefs[chosen].sum())
            row["conspiratorial_share"] = round(float(message_beliefs[chosen].mean()), 4)
        rows.append(row)
    return rows
