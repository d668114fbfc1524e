"""Sentiment and four emotions: from the shipped heads, or from any Hugging Face classifier."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from jaxtyping import Float
from scipy.special import expit, softmax

from sibe_jax.core.encoders.hub import Checkpoint
from sibe_jax.core.vectors import unit_rows
from sibe_jax.errors import InputError
from sibe_jax.settings import EmbedSettings

HEADS_WIDTH = 384
HEADS_MAX_LENGTH = 256
HEADS_FILE = Path(__file__).with_name("affect_heads.safetensors")
POLARITIES = ("positive", "negative")
EMOTIONS = ("joy", "anger", "fear", "sadness")
HEAD_OUTPUTS = POLARITIES + EMOTIONS


def sources(settings: EmbedSettings) -> list[tuple[str, tuple[str, ...]]]:
    """The model for the polarities and the one for the emotions. An empty name is the shipped heads."""
    if not settings.feature_weight:
        return []
    return [(settings.sentiment_model, POLARITIES), (settings.emotion_model, EMOTIONS)]


def passes(settings: EmbedSettings) -> list[tuple[str, int, str]]:
    """For each source: the model to run, the most tokens to read, and the output that is needed."""
    heads = settings.heads_encoder, HEADS_MAX_LENGTH, "vectors"
    return [(name, settings.max_length, "logits") if name else heads for name, _ in sources(settings)]


def head_probabilities(
    vectors: Float[np.ndarray, "texts 384"], heads_file: Path = HEADS_FILE
) -> Float[np.ndarray, "texts 6"]:
    """The probability of each of HEAD_OUTPUTS, from SENTENCE_ENCODER's vectors."""
    heads = safetensors.numpy.load_file(heads_file)
    hidden = np.maximum(unit_rows(vectors) @ heads["hidden.weight"] + heads["hidden.bias"], 0)
    return expit(hidden @ heads["output.weight"] + heads["output.bias"])


def label_columns(checkpoint: Checkpoint, wanted: tuple[str, ...]) -> list[int]:
    """Where a classifier has each wanted label, which it may abbreviate (`NEG`, `sad`)."""
    checkpoint.require_head()
    names = [name.lower() for name in checkpoint.label_names]
    columns = []
    for label in wanted:
        matches = [index for index, name in enumerate(names) if len(name) >= 3 and label.startswith(name)]
        if len(matches) != 1:
            raise InputError(
                f"Model {checkpoint.name} has no label {label!r} (its labels: {', '.join(names)}):"
                f" use one whose id2label names {', '.join(wanted)}."
            )
        columns.append(matches[0])
    return columns


def classifier_probabilities(
    checkpoint: Checkpoint, logits: Float[np.ndarray, "texts classes"], wanted: tuple[str, ...]
) -> Float[np.ndarray, "texts wanted"]:
    independent = checkpoint.config.get("problem_type") == "multi_label_classification"
    return (expit(logits) if independent else softmax(logits, axis=1))[:, label_columns(checkpoint, wanted)]
