"""Stage 1: fine-tunes a belief classifier, and scores it on held-out texts after each epoch."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.classifier.labels import LABELS, confusion_scores
from sibe_jax.classifier.trainer import Trainer
from sibe_jax.encoders.encoder import Encoder
from sibe_jax.encoders.hub import Checkpoint
from sibe_jax.encoders.weights import load_stages
from sibe_jax.errors import InputError
from sibe_jax.runtime.checkpoints import Checkpoints
from sibe_jax.runtime.precision import resolve_precision
from sibe_jax.runtime.progress import log, progress_bar
from sibe_jax.runtime.scalars import Scalars
from sibe_jax.settings import ClassifierSettings, DeviceSettings

_DEFAULT_DEVICES = DeviceSettings()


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
    return confusion_scores(np.bincount(2 * labels + logits.argmax(1), minlength=4).reshape(2, 2).tolist())


def finetune(
    checkpoint: Checkpoint,
    texts: Sequence[str],
    labels: Int[np.ndarray, " texts"],
    settings: ClassifierSettings,
    precision: str,
    seed: int,
    devices: DeviceSettings = _DEFAULT_DEVICES,
    checkpoints: Checkpoints | None = None,
    scalars: Scalars | None = None,
) -> FineTuned:
    """Returns the model as it stands after the last epoch."""
    train, validation = split(labels, settings.validation_share, seed)
    max_length = checkpoint.clip_length(settings.max_length)
    dtype = resolve_precision(precision)
    encoder = Encoder(checkpoint, load_stages(checkpoint, len(LABELS), dtype, seed), LABELS, max_length)
    data = [texts[i] for i in train], labels[train]
    trainer = Trainer(encoder, *data, settings.learning_rate, settings.clip_norm, seed, devices)
    epochs = [
        shuffled_batches(len(train), settings.batch_size, seed, epoch) for epoch in range(settings.epochs)
    ]
    batches, per_epoch = list(itertools.chain(*epochs)), len(epochs[0])
    losses, logits = np.zeros((len(epochs), per_epoch)), np.zeros((len(epochs), len(validation), 2))
    done = 0
    if checkpoints and checkpoints.found():
        restored = checkpoints.restore((trainer.blank_state(), losses, logits))
        assert restored is not None
        done, (state, losses, logits) = restored
        trainer.restore(state)
        del restored, state

    def summary(epoch: int) -> dict[str, Any]:
        result = scores(labels[validation], logits[epoch])
        return {"epoch": epoch + 1, "loss": float(losses[epoch].mean()), **result}

    with progress_bar("Fine-tuning", len(batches), "step", done=done) as bar:
        for step, loss in enumerate(trainer.train(batches, done), done + 1):
            epoch, place = divmod(step - 1, per_epoch)
            losses[epoch, place] = _finite(loss)
            measured = {"loss": loss}
            bar.update()
            if place == per_epoch - 1:
                trainer.publish()
                logits[epoch] = _finite(encoder.logits([texts[i] for i in validation]))
                shown = {name: x for name, x in summary(epoch).items() if isinstance(x, float)}
                measured |= {f"validation/{name}": x for name, x in shown.items() if name != "loss"}
                bar.clear()
                line = ", ".join(f"{name} {x:.3f}" for name, x in shown.items())
                log.info("Epoch %d of %d: %s", epoch + 1, len(epochs), line)
            if scalars:
                scalars.write(step, measured)
            # The last step is followed by the classifier itself.
            if checkpoints and step < len(batches) and checkpoints.due():
                checkpoints.save(step, (trainer.state(), losses, logits))
    history = list(map(summary, range(len(epochs))))
    return FineTuned(encoder, history, len(train), len(validation), trainer.tokens.truncated)


def _finite(values: Any) -> Any:
    if not np.isfinite(values).all():
        raise InputError("The fine-tuning loss is not finite: lower classifier.learning_rate.")
    return values
