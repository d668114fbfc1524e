"""The paper's Table 4, counting every message."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int


def archetype_table(
    texts: Sequence[str],
    labels: Int[np.ndarray, " texts"],
    keywords: list[list[str]],
    message_texts: Int[np.ndarray, " messages"],
    message_beliefs: Int[np.ndarray, " messages"] | None,
) -> list[dict[str, Any]]:
    """One row an archetype. `message_texts` is each readable message's index into `texts`."""
    characters = np.array([len(text) for text in texts])
    words = np.array([len(text.split()) for text in texts])
    rows = []
    for archetype, its_keywords in enumerate(keywords):
        members, chosen = np.flatnonzero(labels == archetype), labels[message_texts] == archetype
        row = {
            "archetype": archetype,
            "keywords": ", ".join(its_keywords),
            "messages": int(chosen.sum()),
            "share": round(float(chosen.mean()), 4),
            "distinct_texts": len(members),
            "mean_characters": round(float(characters[message_texts[chosen]].mean()), 2),
            "mean_words": round(float(words[message_texts[chosen]].mean()), 2),
        }
        if message_beliefs is not None:
            row["conspiratorial"] = int(message_beliefs[chosen].sum())
            row["conspiratorial_share"] = round(float(message_beliefs[chosen].mean()), 4)
        rows.append(row)
    return rows
