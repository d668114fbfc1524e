"""Stage 1: fine-tunes a belief classifier, and scores it on held-out texts after each epoch."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import Float, Int, Real

from sibe_jax.core.classifier.batches import evened
from sibe_jax.core.classifier.calibration import Calibration, fit_calibration, log_loss
from sibe_jax.core.classifier.everyday import Training, with_everyday
from sibe_jax.core.classifier.labels import LABELS, labels_of
from sibe_jax.core.classifier.scores import confusion_of, confusion_scores
from sibe_jax.core.classifier.splits import split
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.classifier.updates import MakeOptimizer
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.hub import Checkpoint
from sibe_jax.core.encoders.model import Head
from sibe_jax.core.encoders.weights import load_blocks
from sibe_jax.core.optimizers import named_optimizer
from sibe_jax.core.recording import Checkpoints, Scalars
from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import accelerated, fetch
from sibe_jax.parallel.precision import resolve_precision
from sibe_jax.parallel.progress import log, progress_bar
from sibe_jax.settings import Config

_UNCHANGED = Calibration()
# Reading a loss waits for the device, and asking whether a checkpoint is due waits for every host.
_STEPS_BETWEEN_LOGS = 32


@dataclasses.dataclass(frozen=True)
class FineTuned:
    encoder: Encoder
    epochs: list[dict[str, Any]]
    # Of the encoder as it stands, calibration included.
    validation: dict[str, Any]
    validation_logits: Float[np.ndarray, "epochs texts 2"]
    training_texts: int
    validation_texts: int
    truncated: int

    @property
    def collapsed(self) -> bool:
        """Calibration can centre a model that gives one label, so that noise alone gives both."""
        saved, raw = self.validation, self.epochs[self.validation["epoch"] - 1]
        one_label = [not np.sum(each["confusion"], axis=0).all() for each in (saved, raw)]
        # By chance, an MCC has a standard deviation of 1 / √texts.
        return one_label[0] or (one_label[1] and saved["mcc"] < 3 / self.validation_texts**0.5)


def shuffled_batches(count: int, batch_size: int, seed: int, epoch: int) -> list[Int[np.ndarray, " batch"]]:
    order = np.random.default_rng([seed, epoch]).permutation(count)
    return np.split(order, range(batch_size, count, batch_size))


def scores(labels: Int[np.ndarray, " texts"], logits: Float[np.ndarray, "texts 2"]) -> dict[str, Any]:
    return confusion_scores(confusion_of(labels, logits.argmax(1)))


def finetune(
    checkpoint: Checkpoint,
    texts: Sequence[str],
    labels: Real[np.ndarray, " texts"],
    config: Config,
    checkpoints: Checkpoints | None = None,
    scalars: Scalars | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> FineTuned:
    """Fine-tunes `checkpoint` on `texts`, whose labels are 0 or 1, or a teacher's probabilities.

    `optimizer` takes the place of `classifier.optimizer` and of the learning rate's settings. It gets a dict
    of all trained weights by their Hugging Face names. `classifier.clip_norm` is applied before it, and
    `classifier.layer_decay` after it.
    """
    settings, seed, classes = config.classifier, config.seed, labels_of(labels)
    train, validation = split(classes, settings.validation_share, seed)
    dtype, frozen = resolve_precision(config.precision), settings.lora_rank > 0
    length = checkpoint.clip_length(settings.max_length)
    encoder = Encoder(checkpoint, load_blocks(checkpoint, len(LABELS), dtype, seed, frozen), LABELS, length)
    epochs = [
        shuffled_batches(len(train), settings.batch_size, seed, epoch) for epoch in range(settings.epochs)
    ]
    training = Training([texts[i] for i in train], labels[train], epochs)
    training = with_everyday(training, settings.everyday_share, seed, texts)
    make = _optimizer_maker(config, optimizer)
    trainer = Trainer(encoder, training.texts, training.labels, settings, seed, config.devices, make)
    epochs = training.epochs
    if settings.even_batches:
        epochs = [evened(epoch, trainer.tokens.lengths) for epoch in epochs]
    batches, per_epoch = list(itertools.chain(*epochs)), len(epochs[0])
    losses, logits = np.zeros((len(epochs), per_epoch)), np.zeros((len(epochs), len(validation), 2))
    done, shifted = 0, checkpoint.architecture.head_activation is not None
    if checkpoints and checkpoints.found():
        restored = checkpoints.restore((trainer.blank_state(), losses, logits))
        assert restored is not None
        done, (state, losses, logits) = restored
        trainer.restore(state)
        del restored, state

    def summary(epoch: int, calibration: Calibration = _UNCHANGED) -> dict[str, Any]:
        result = scores(classes[validation], calibration(logits[epoch]))
        return {"epoch": epoch + 1, "loss": float(losses[epoch].mean()), **result}

    def validate(epoch: int) -> dict[str, float]:
        trainer.publish()
        held, whole = [texts[i] for i in validation], config.long_texts == "whole"
        logits[epoch] = _finite(encoder.run(held, False, True, whole, column=1).logits)
        if settings.keep_best and best_epoch(labels[validation], logits[: epoch + 1], shifted) == epoch:
            trainer.keep()
        return {name: x for name, x in summary(epoch).items() if isinstance(x, float)}

    def record(step: int, loss: float) -> None:
        epoch, place = divmod(step - 1, per_epoch)
        losses[epoch, place] = _finite(loss)
        measured = {"loss": loss}
        if place == per_epoch - 1:
            shown = validate(epoch)
            measured |= {f"validation/{name}": x for name, x in shown.items() if name != "loss"}
            bar.clear()
            line = ", ".join(f"{name} {x:.3f}" for name, x in shown.items())
            log.info("Epoch %d of %d: %s", epoch + 1, len(epochs), line)
        if scalars:
            scalars.write(step, measured)

    unread, at_once = [], _STEPS_BETWEEN_LOGS if accelerated() else 1
    with (
        progress_bar("Fine-tuning", len(batches), "step", done=done) as bar,
        contextlib.ExitStack() as ending,
    ):
        if checkpoints:
            ending.callback(checkpoints.wait)
        for step, loss in enumerate(trainer.train(batches, done), done + 1):
            unread.append(loss)
            bar.update()
            if len(unread) < at_once and step % per_epoch:
                continue
            for earlier, value in enumerate(jax.device_get(unread), step + 1 - len(unread)):
                record(earlier, float(value))
            unread = []
            # The last step is followed by the classifier itself.
            if checkpoints and step < len(batches) and checkpoints.due():
                # On a CPU, a write in the background would take the training's own cores and memory.
                checkpoints.save(step, (trainer.state(), losses, logits), background=accelerated())
    kept = best_epoch(labels[validation], logits, shifted) if settings.keep_best else len(epochs) - 1
    if kept < len(epochs) - 1:
        log.info("Keeping epoch %d, whose validation loss is the lowest", kept + 1)
        trainer.revert()
        trainer.publish()
    calibration = _UNCHANGED
    if settings.calibrate:
        _fold_in(calibration := fit_calibration(labels[validation], logits[kept], shifted), encoder)
    history, final = list(map(summary, range(len(epochs)))), summary(kept, calibration)
    return FineTuned(encoder, history, final, logits, len(train), len(validation), trainer.tokens.truncated)


def _optimizer_maker(config: Config, given: optax.GradientTransformation | None) -> MakeOptimizer | None:
    """None stands for the built-in Adam."""
    if given is not None:
        return lambda _: given
    if config.classifier.optimizer == "adam":
        return None
    return functools.partial(named_optimizer, config, "classifier.optimizer")


def best_epoch(
    labels: Real[np.ndarray, " texts"], logits: Float[np.ndarray, "epochs texts 2"], shifted: bool = True
) -> int:
    """By calibrated loss. Raw loss would punish mere confidence, and a count of errors is noisier."""
    return int(np.argmin([log_loss(labels, fit_calibration(labels, each, shifted)(each)) for each in logits]))


def _fold_in(calibration: Calibration, encoder: Encoder) -> None:
    """Into the head's own weights, so that every program that loads the model gets the same probabilities."""
    head = encoder.blocks[-1] = fetch(encoder.blocks[-1])
    assert isinstance(head, Head)
    weight, bias = head.output.weight[...], head.output.bias
    head.output.weight = nnx.Param((calibration.slope * weight).astype(weight.dtype))
    if bias is not None:
        head.output.bias = nnx.Param(calibration(bias[...]).astype(weight.dtype))


def _finite(values: Any) -> Any:
    if not np.isfinite(values).all():
        raise InputError("The fine-tuning loss is not finite: lower classifier.learning_rate.")
    return values
