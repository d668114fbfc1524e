"""How each archetype's language differs from the whole corpus's."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sibe_jax.analysis.privacy import mask_name
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.wording import shortened

# Added to both counts of a ratio, so that a handful of words doesn't make a large one.
_PRIOR_WORDS = 3
_FEWEST_WORDS, _LEAST_RATIO = 5, 1.25


class Profile(NamedTuple):
    names: list[str]
    # The last row is the whole corpus.
    values: Float[np.ndarray, "archetypes_plus_one measures"]
    # From the whole corpus: in standard deviations for features, and doublings for categories.
    differences: Float[np.ndarray, "archetypes measures"]


def discourse_profile(contents: Contents) -> Profile | None:
    if not (rows := contents.metrics["profiles"]["discourse"]):
        return None
    names = [name for name in rows[0] if name != "archetype"]
    means = np.array([[row[name] for name in names] for row in rows])
    return Profile(names, means, (means[:-1] - means[-1]) / np.maximum(contents.feature_deviations, 1e-4))


def lexicon_profile(contents: Contents) -> tuple[Profile, list[list[int]]]:
    """Also each archetype's unusually common categories, from the one that stands out most."""
    facts = contents.metrics["profiles"]
    percents = np.array([row["percent"] for row in facts["rows"]])
    words = np.array([[row["words"]] for row in facts["rows"][:-1]])
    found, expected = percents[:-1] * words / 100, percents[-1] * words / 100
    doublings = np.log2((found + _PRIOR_WORDS) / (expected + _PRIOR_WORDS))
    marked = (found >= _FEWEST_WORDS) & (doublings >= np.log2(_LEAST_RATIO))
    weights = np.where(marked, np.sqrt(found) * doublings, 0)
    standing_out = [np.argsort(-row, kind="stable")[: np.count_nonzero(row)].tolist() for row in weights]
    names = [shortened(mask_name(name), 60) for name in facts["categories"]]
    return Profile(names, percents, doublings), standing_out
