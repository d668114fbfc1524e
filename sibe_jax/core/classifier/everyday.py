"""Ordinary messages for fine-tuning. Without them, a classifier flags what is unlike its labelled file."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Real

EVERYDAY_FILE = Path(__file__).with_name("everyday.txt")

# For each epoch, its batches of text indices.
Epochs = list[list[Int[np.ndarray, " batch"]]]


class Training(NamedTuple):
    texts: list[str]
    labels: Real[np.ndarray, " texts"]
    epochs: Epochs


def read_messages(path: Path) -> list[str]:
    """Returns the file's lines, without its comments."""
    return [line for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith("# ")]


def with_everyday(training: Training, share: float, seed: int, labelled: Sequence[str]) -> Training:
    """Returns `training` with everyday messages, labelled 0, added to each batch.

    A batch gains `share` of its own size, rounded up. So there are no more steps than before, and a small
    labelled file keeps the same weight as a large one. No message comes twice before all have come once.
    One that is among the `labelled` texts, which include the validation texts, is left out.
    """
    known = set(labelled)
    pool = [text for text in read_messages(EVERYDAY_FILE) if text not in known]
    if not share or not pool:
        return training
    wanted = [math.ceil(share * len(batch)) for epoch in training.epochs for batch in epoch]
    random = np.random.default_rng(seed)
    pool = [pool[i] for i in random.permutation(len(pool))[: sum(wanted)]]
    rounds = [random.permutation(len(pool)) for _ in range(math.ceil(sum(wanted) / len(pool)))]
    additions = iter(np.split(len(training.texts) + np.concatenate(rounds), np.cumsum(wanted)))
    return Training(
        training.texts + pool,
        np.concatenate([training.labels, np.zeros(len(pool), training.labels.dtype)]),
        [[np.concatenate([batch, next(additions)]) for batch in epoch] for epoch in training.epochs],
    )
