"""From the last layer's tokens to one vector for each text, as a `Reading` says."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Array, Float

from sibe_jax.core.encoders.layers import activate
from sibe_jax.core.encoders.packing import Batch
from sibe_jax.core.encoders.reading import Reading, Step
from sibe_jax.core.vectors import unit_rows
from sibe_jax.errors import InputError

# PyTorch's default.
_NORM_EPSILON = 1e-5


class Pooling(NamedTuple):
    # Sentence-transformers' names. Their vectors are joined end to end.
    kinds: tuple[str, ...] = ("mean",)
    # This many tokens at the start of each text are left out.
    skipped: int = 0


def pool_tokens(
    x: Float[Array, "tokens width"], batch: Batch, pooling: Pooling
) -> Float[Array, "slots pooled_width"]:
    """One vector for each slot of one device's share of a batch."""
    slots = len(batch.starts)
    # Each token's place in its text, from 1. Padding belongs to no slot, so the sums below drop it.
    places = jnp.arange(1, len(x) + 1) - batch.starts[batch.segments]
    segments = jnp.where(places > pooling.skipped, batch.segments, slots)

    def total(values: Array) -> Array:
        return jax.ops.segment_sum(values, segments, slots)

    counts = jnp.maximum(total(jnp.ones_like(places)), 1)
    firsts = batch.starts + pooling.skipped
    poolings = {
        "cls": lambda: x[firsts],
        "lasttoken": lambda: x[firsts + counts - 1],
        "max": lambda: jax.ops.segment_max(x, segments, slots),
        "mean": lambda: total(x) / counts[:, None],
        "mean_sqrt_len_tokens": lambda: total(x) / jnp.sqrt(counts.astype(x.dtype))[:, None],
        "weightedmean": lambda: total(x * places[:, None]) / jnp.maximum(total(places), 1)[:, None],
    }
    return jnp.concatenate([poolings[kind]() for kind in pooling.kinds], axis=1)


class Projection:
    """The modules after the pooling, with their weights. They are small, so they run on the host."""

    def __init__(self, reading: Reading, folder: Path, token_width: int) -> None:
        self._steps = [(step, _weights(step, folder)) for step in reading.steps]
        self._kept_columns = reading.kept_columns
        try:
            self(np.ones((1, token_width * len(reading.poolings)), np.float32))
        except (KeyError, ValueError) as error:
            raise InputError(
                f"The modules in {folder} have missing or misshapen weights ({error})."
            ) from None

    def __call__(self, x: Float[np.ndarray, "texts pooled_width"]) -> Float[np.ndarray, "texts width"]:
        for step, weights in self._steps:
            if step.kind == "Dense":
                x = _dense(x, step, weights)
            elif step.kind == "LayerNorm":
                x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + _NORM_EPSILON)
                x = x * weights["norm.weight"] + weights["norm.bias"]
            else:
                x = unit_rows(x)
        return np.ascontiguousarray(x[:, : self._kept_columns])


def _weights(step: Step, folder: Path) -> dict[str, np.ndarray]:
    if step.weights_file is None:
        return {}
    try:
        stored = safetensors.numpy.load_file(folder / step.weights_file)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{folder / step.weights_file} is damaged ({error}): fetch or save it again."
        ) from None
    return {name: array.astype(np.float32) for name, array in stored.items()}


def _dense(
    x: Float[np.ndarray, "texts inputs"], step: Step, weights: dict[str, np.ndarray]
) -> Float[np.ndarray, "texts outputs"]:
    y = x @ weights["linear.weight"].T + weights.get("linear.bias", 0)
    if step.activation:
        y = np.asarray(activate(y, step.activation, y.dtype))
    if step.residual:
        y = y + (x if x.shape == y.shape else x @ weights["residual.weight"].T)
    return y
