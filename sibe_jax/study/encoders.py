"""Runs a transformer over texts as the settings say. Importing this loads JAX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import jax
from tqdm import tqdm

from sibe_jax.core.classifier.labels import positive_column
from sibe_jax.core.encoders.encoder import Encoded, Encoder
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.parallel.progress import log, progress_bar
from sibe_jax.settings import Config
from sibe_jax.store.pieces import Arrays, Pieces
from sibe_jax.store.results import Facts

PIECE_TEXTS = 30_000
# Layers times width squared, of the model that a CPU takes whole pieces of: all-MiniLM-L6-v2.
_SMALL_MODEL = 6 * 384**2


def load_encoder(
    model: str,
    max_length: int,
    head: bool,
    config: Config,
    pooling: Literal["declared", "mean"] = "mean",
    prefix: str = "",
) -> Encoder:
    max_length = find_checkpoint(model).clip_length(max_length)
    return Encoder.from_pretrained(model, config.precision, max_length, head, pooling, prefix)


def run_encoder(
    encoder: Encoder,
    texts: Sequence[str],
    outputs: Sequence[str],
    config: Config,
    positive_label: str | None = None,
    bar: tqdm | None = None,
) -> Encoded:
    """`outputs` are "vectors", "logits" or both."""
    whole, logits = config.long_texts == "whole", "logits" in outputs
    column = positive_column(encoder.checkpoint, positive_label) if whole and logits else None
    return encoder.run(texts, "vectors" in outputs, logits, whole=whole, column=column, bar=bar)


def encode(
    texts: Sequence[str],
    model: str,
    max_length: int,
    outputs: Sequence[str],
    config: Config,
    positive_label: str | None = None,
) -> Encoded:
    encoder = load_encoder(model, max_length, "logits" in outputs, config)
    encoded = run_encoder(encoder, texts, outputs, config, positive_label)
    _log_cut(encoded.truncated, encoder)
    return encoded


def write_encoded(
    path: Path,
    texts: Sequence[str],
    encoder: Encoder,
    outputs: Sequence[str],
    config: Config,
    partial: Path,
    positive_label: str | None = None,
) -> Facts:
    pieces = Pieces(partial, config.devices.checkpoint_seconds, len(texts), _piece_size(encoder))
    if pieces.done:
        log.info("Resuming from the checkpoint after text %d of %d", pieces.done, len(texts))
    with progress_bar("Encoding", len(texts), "text", done=pieces.done) as bar:

        def compute(rows: slice) -> tuple[Arrays, int]:
            encoded = run_encoder(encoder, texts[rows], outputs, config, positive_label, bar)
            return {output: getattr(encoded, output) for output in outputs}, encoded.truncated

        truncated = pieces.write(path, compute)
    _log_cut(truncated, encoder)
    return {"truncated": truncated}


def _piece_size(encoder: Encoder) -> int:
    """A kill loses the piece in hand, so a CPU takes a large model's texts in smaller ones."""
    if jax.default_backend() != "cpu":
        return PIECE_TEXTS
    architecture = encoder.checkpoint.architecture
    slowness = architecture.depth * architecture.width**2 // _SMALL_MODEL
    return PIECE_TEXTS // max(1, slowness)


def _log_cut(count: int, encoder: Encoder) -> None:
    if count:
        log.info("%d texts were cut at %d tokens for %s", count, encoder.max_length, encoder.checkpoint.name)
