"""The top of Ward's tree, and how its branches divide among the final archetypes."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import dendrogram

_FEWEST_BRANCHES, _MOST_BRANCHES = 8, 60


@dataclasses.dataclass(frozen=True)
class Tree:
    # Each merge is a line through four points. Branch i is at position i.
    positions: Float[np.ndarray, "merges 4"]
    heights: Float[np.ndarray, "merges 4"]
    texts: Int[np.ndarray, "branches archetypes"]

    @property
    def agreement(self) -> float:
        """The share of texts that are in their branch's commonest archetype."""
        return float(self.texts.max(1).sum() / self.texts.sum())


def top_of_tree(linkage: Float[np.ndarray, "merges 4"], labels: Int[np.ndarray, " texts"]) -> Tree:
    count, k = len(labels), int(labels.max()) + 1
    branches = min(max(k, _FEWEST_BRANCHES), _MOST_BRANCHES, count)
    drawn = dendrogram(linkage, branches, "lastp", no_plot=True, no_labels=True)
    # Each cluster points at its parent, up to a branch. Doubling the jumps takes every text there.
    above, below = np.arange(2 * count - 1), count - branches
    above[linkage[:below, :2].astype(np.int64)] = count + np.arange(below)[:, None]
    while not np.array_equal(above, higher := above[above]):
        above = higher
    place = np.zeros(len(above), np.int64)
    place[drawn["leaves"]] = np.arange(branches)
    texts = np.bincount(place[above[:count]] * k + labels, minlength=branches * k).reshape(branches, k)
    return Tree((np.array(drawn["icoord"]) - 5) / 10, np.array(drawn["dcoord"]), texts)
