"""The stages that run a transformer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sibe_jax.classifier.finetune import finetune
from sibe_jax.corpus import Labelled
from sibe_jax.encoders.encoder import Encoded, Encoder
from sibe_jax.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.pipeline import files
from sibe_jax.runtime.progress import log
from sibe_jax.settings import Config


def write_classifier(out: Path, labelled: Labelled, config: Config) -> dict[str, Any]:
    checkpoint = find_checkpoint(config.classifier.model)
    tuned = finetune(
        checkpoint, labelled.texts, labelled.labels, config.classifier, config.precision, config.seed
    )
    if not all(map(sum, zip(*tuned.epochs[-1]["confusion"], strict=True))):
        raise InputError(
            "The classifier collapsed: it gives every validation text one label. Add labelled messages,"
            " or change classifier.learning_rate or classifier.epochs."
        )
    tuned.encoder.save_pretrained(out / "classifier")
    return {
        "settings": {**config.classifier.model_dump(), "seed": config.seed},
        "training_texts": tuned.training_texts,
        "validation_texts": tuned.validation_texts,
        "truncated_training_texts": tuned.truncated,
        "dropped": labelled.dropped,
        "validation": tuned.epochs[-1],
        "epochs": tuned.epochs,
    }


def encode(
    texts: Sequence[str], model: str, max_length: int, outputs: Sequence[str], precision: str
) -> Encoded:
    max_length = find_checkpoint(model).clip_length(max_length)
    encoder = Encoder.from_pretrained(model, precision, max_length, head="logits" in outputs)
    encoded = encoder.run(texts, "vectors" in outputs, "logits" in outputs)
    if encoded.truncated:
        log.info("%d texts were cut at %d tokens for %s", encoded.truncated, max_length, model)
    return encoded


def write_encoded(
    path: Path, texts: Sequence[str], model: str, max_length: int, outputs: Sequence[str], precision: str
) -> dict[str, Any]:
    encoded = encode(texts, model, max_length, outputs, precision)
    files.save_arrays(path, {output: getattr(encoded, output) for output in outputs})
    return {"truncated": encoded.truncated}
