"""Colours that people with any common colour blindness can tell apart."""

import numpy as np
from jaxtyping import Float

# Paul Tol's "muted" scheme.
ARCHETYPES = (
    "#332288", "#44aa99", "#cc6677", "#88ccee", "#999933", "#882255", "#ddcc77", "#117733", "#aa4499",
)  # fmt: skip
# The others, then the conspiratorial: Okabe and Ito's blue and vermilion.
BELIEFS = ("#0072b2", "#d55e00")
INK, MUTED, RULE = "#1c2430", "#5b6675", "#dde2e8"


def archetype_colours(places: Float[np.ndarray, "archetypes 2"]) -> list[str]:
    """Where colours must repeat, each goes to an archetype that is far on the map from its other users."""
    distances, chosen = np.linalg.norm(places[:, None] - places, axis=2), np.zeros(len(places), np.int64)
    for archetype, row in enumerate(distances):
        nearest = np.full(len(ARCHETYPES), np.inf)
        np.minimum.at(nearest, chosen[:archetype], row[:archetype])
        chosen[archetype] = nearest.argmax()
    return [ARCHETYPES[place] for place in chosen]
