"""Seeded draws of labelled texts, by class."""

import numpy as np
from jaxtyping import Int


def balanced_rows(labels: Int[np.ndarray, " texts"], count: int, seed: int) -> Int[np.ndarray, " drawn"]:
    """Half from each class, or all of one that has fewer, in a random order."""
    random = np.random.default_rng(seed)
    halves = [random.permutation(np.flatnonzero(labels == label))[: (count + label) // 2] for label in (0, 1)]
    return random.permutation(np.concatenate(halves))


def split(
    labels: Int[np.ndarray, " texts"], validation_share: float, seed: int
) -> tuple[Int[np.ndarray, " train"], Int[np.ndarray, " validation"]]:
    """Stratified, with both classes on both sides. The texts must be distinct."""
    random, held = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in (0, 1):
        members = random.permutation(np.flatnonzero(labels == label))
        held[members[: np.clip(round(validation_share * len(members)), 1, len(members) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
