"""What both sides read, and how much arithmetic the work needs."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.store.disk import key_of

MATMUL_SHAPE = (2048, 1024, 4096)
# On an accelerator, so that the wait for the last hardly counts.
MATMULS_AT_ONCE = 8
MAX_LENGTH, BATCH_SIZE = 512, 16


def write_texts(folder: Path, texts: Sequence[str], labels: Int[np.ndarray, " texts"]) -> str:
    """Returns the path of a file for `read_texts`, which is named by its contents."""
    rows = ({"text": text, "label": label} for text, label in zip(texts, labels.tolist(), strict=True))
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    path = folder / f"texts-{key_of(lines)}.jsonl"
    path.write_text(lines, encoding="utf-8")
    return str(path)


def read_texts(path: str, count: int) -> tuple[list[str], Int[np.ndarray, " texts"]]:
    with Path(path).open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line, _ in zip(lines, range(count), strict=False)]
    return [row["text"] for row in rows], np.array([row["label"] for row in rows])


def read_vectors(path: str, count: int) -> tuple[Float[np.ndarray, "nodes width"], Int[np.ndarray, " nodes"]]:
    with np.load(path) as arrays:
        return arrays["vectors"][:count], arrays["labels"][:count]


def token_work(
    model: str, lengths: Sequence[int] | Int[np.ndarray, " texts"], passes: int
) -> dict[str, float]:
    """Real tokens, and the FLOP of their matmuls: padding is not work. Training takes three passes."""
    flop = sum(map(find_checkpoint(model).architecture.forward_flop, map(int, lengths)))
    return {"units": float(sum(lengths)), "flop": float(passes * flop)}


def typical(batches: Sequence[Int[np.ndarray, " batch"]], lengths: Sequence[int], count: int) -> list[int]:
    """Which `count` batches stand for all: the middle one of each stratum by longest text."""
    order = np.argsort([max(lengths[i] for i in batch) for batch in batches], kind="stable")
    return [int(part[len(part) // 2]) for part in np.array_split(order, min(count, len(order)))]


def random_batches(count: int) -> list[Int[np.ndarray, " batch"]]:
    """Three epochs, the same on both sides."""
    random = np.random.default_rng(0)
    return [
        b for _ in range(3) for b in np.split(random.permutation(count), range(BATCH_SIZE, count, BATCH_SIZE))
    ]


def graph_flop(nodes: int, width: int, kind: str) -> float:
    """A cosine for each pair. A neighbour search takes each from both ends."""
    return nodes**2 * width * (1.0 if kind == "threshold" else 2.0)


def threshold_epoch_flop(nodes: int) -> float:
    """Propagation there and back over 64 columns; dots and two gradients over 48, on half of the pairs."""
    return nodes**2 * (2 * 2 * 64 + 3 * 2 * 48 / 2)
