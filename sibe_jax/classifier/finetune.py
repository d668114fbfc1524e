"""Stage 1: fine-tunes a belief classifier, and scores it on held-out texts after each epoch."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.classifier.labels import LABELS
from sibe_jax.classifier.trainer import Trainer
from sibe_jax.encoders.encoder import Encoder
from sibe_jax.encoders.hub import Checkpoint
from sibe_jax.encoders.weights import load_stages
from sibe_jax.errors import InputError
from sibe_jax.runtime.precision import resolve_precision
from sibe_jax.runtime.progress import log, progress_bar
from sibe_jax.settings import ClassifierSettings


@dataclasses.dataclass(frozen=True)
class FineTuned:
    encoder: Encoder
    epochs: list[dict[str, Any]]
    training_texts: int
    validation_texts: int
    truncated: int


def split(
    labels: Int[np.ndarray, " texts"], validation_share: float, seed: int
) -> tuple[Int[np.ndarray, " train"], Int[np.ndarray, " validation"]]:
    """Stratified, with both classes on both sides. The texts must be distinct."""
    random, held = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in (0, 1):
        members = random.permutation(np.flatnonzero(labels == label))
        held[members[: np.clip(round(validation_share * len(members)), 1, len(members) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def shuffled_batches(count: int, batch_size: int, seed: int, epoch: int) -> list[Int[np.ndarray, " batch"]]:
    order = np.random.default_rng([seed, epoch]).permutation(count)
    return np.split(order, range(batch_size, count, batch_size))


def scores(labels: Int[np.ndarray, " texts"], logits: Float[np.ndarray, "texts 2"]) -> dict[str, Any]:
    """For the conspiratorial class. A score whose denominator is zero is 0, as in scikit-learn."""
    true_0, false_1, false_0, true_1 = np.bincount(2 * labels + logits.argmax(1), minlength=4).tolist()
    margins = (true_1 + false_1) * (true_1 + false_0) * (true_0 + false_1) * (true_0 + false_0)
    return {
        "accuracy": (true_0 + true_1) / len(labels),
        "precision": true_1 / max(true_1 + false_1, 1),
        "recall": true_1 / max(true_1 + false_0, 1),
        "f1": 2 * true_1 / max(2 * true_1 + false_1 + false_0, 1),
        "mcc": (true_1 * true_0 - false_1 * false_0) / max(margins, 1) ** 0.5,
        "confusion": [[true_0, false_1], [false_0, true_1]],
    }


def finetune(
    checkpoint: Checkpoint,
    texts: Sequence[str],
    labels: Int[np.ndarray, " texts"],
    settings: ClassifierSettings,
    precision: str,
    seed: int,
) -> FineTuned:
    """Returns the model as it stands after the last epoch."""
    train, validation = split(labels, settings.validation_share, seed)
    max_length = checkpoint.clip_length(settings.max_length)
    dtype = resolve_precision(precision)
    encoder = Encoder(checkpoint, load_stages(checkpoint, len(LABELS), dtype, seed), LABELS, max_length)
    trainer = Trainer(
        encoder, [texts[i] for i in train], labels[train], settings.learning_rate, settings.clip_norm, seed
    )
    epochs = [
        shuffled_batches(len(train), settings.batch_size, seed, epoch) for epoch in range(settings.epochs)
    ]
    steps, history = trainer.train(list(itertools.chain(*epochs))), []
    with progress_bar("Fine-tuning", sum(map(len, epochs)), "step") as bar:
        for epoch, batches in enumerate(epochs, 1):
            total = 0.0
            for loss in itertools.islice(steps, len(batches)):
                if not np.isfinite(loss):
                    raise InputError("The fine-tuning loss is not finite: lower classifier.learning_rate.")
                total += loss
                bar.update()
            trainer.publish()
            result = scores(labels[validation], encoder.logits([texts[i] for i in validation]))
            history.append({"epoch": epoch, "loss": total / len(batches), **result})
            bar.clear()
            shown = ", ".join(f"{name} {x:.3f}" for name, x in history[-1].items() if isinstance(x, float))
            log.info("Epoch %d of %d: %s", epoch, len(epochs), shown)
    return FineTuned(encoder, history, len(train), len(validation), trainer.tokens.truncated)
