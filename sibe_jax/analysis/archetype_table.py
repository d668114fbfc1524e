"""The paper's Table 4, counting every message."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from sibe_jax.corpus.cleaning import word_count

_KEYWORDS_IN_NAME = 3


def default_name(archetype: int, keywords: list[str]) -> str:
    return ", ".join(keywords[:_KEYWORDS_IN_NAME]) or f"archetype {archetype}"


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
