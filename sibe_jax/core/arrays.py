"""`sibe_jax.fit`: stage 2 on a user's arrays, with no workdir."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import optax
from jaxtyping import Float, Int, Real
from numpy.typing import ArrayLike

from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.features.enrich import own_vectors
from sibe_jax.core.fit import Fit, check
from sibe_jax.core.gnn.layers import Layer
from sibe_jax.core.gnn.objective import Loss
from sibe_jax.core.vectors import first_equal_rows
from sibe_jax.errors import InputError
from sibe_jax.settings import Config, load_config

# Past this many vectors the graph takes longer than a trial of the user's code on a tiny one.
_CHECK_FIRST_ABOVE = 20_000


@dataclasses.dataclass(frozen=True)
class Result:
    """What `fit` found. Archetypes are numbered from the largest, and each space's rows have length 1."""

    archetypes: Int[np.ndarray, " vectors"]
    persona: Float[np.ndarray, "vectors persona"]
    belief: Float[np.ndarray, "vectors belief"]
    # "total", and each loss before weighting: its value at each epoch.
    curves: dict[str, Float[np.ndarray, " epochs"]]


def fit(
    vectors: ArrayLike,
    beliefs: ArrayLike,
    config: str | Path | Config = "default",
    layer: Layer | str | None = None,
    losses: Iterable[Loss] | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Result:
    """Builds the signed graph of some vectors, trains SiBeGNN on it, and clusters the personas.

    Equal vectors are one node, whose belief is their mean, just as equal texts are in a workdir.

    Args:
        vectors: A row for each text, of any width and scale.
        beliefs: For each row, 0 or 1, a bool, or a probability. Above 0.5 is a label of 1.
        config: A recipe's name, a config file, or a Config from `load_config`.
        layer: `layer(inputs, outputs, rngs)` returns an nnx.Module. Called on one sign's jraph.GraphsTuple,
            that returns the new node features. Or a built-in layer's name.
        losses: The terms to minimise, such as `[*default_losses(), Loss("mine", fn)]`.
        optimizer: Any optax.GradientTransformation. The config's rate, schedule and decay then go unused.

    Returns:
        `archetypes`, `persona` and `belief`, with a row for each vector, and the losses' `curves`.

    Example:
        result = sibe_jax.fit(vectors, beliefs, layer=sibe_jax.GAT, optimizer=optax.adamw(3e-3))
    """
    if not isinstance(config, str | Path | Config):
        raise InputError(f"config must be a recipe's name, a file or a Config, not {type(config).__name__}.")
    config = config if isinstance(config, Config) else load_config(config)
    if isinstance(layer, str):
        config, layer = config.override({"gnn.layer": layer}), None
    rows = as_vectors(vectors)
    probabilities = _as_beliefs(beliefs, len(rows))
    first, node_of = np.unique(first_equal_rows(rows), return_inverse=True)
    if len(first) <= config.cluster.k_min:
        raise InputError(
            f"{config.cluster.k_min + 1} or more distinct vectors are needed; there are {len(first)}."
        )
    labels = labels_of(np.bincount(node_of, probabilities) / np.bincount(node_of))
    x = own_vectors(rows if len(first) == len(rows) else rows[first], config.embed)[0]
    parts: dict[str, Any] = {"layer": layer, "optimizer": optimizer}
    parts["losses"] = list(losses) if isinstance(losses, Iterable) else losses
    if len(x) > _CHECK_FIRST_ABOVE:
        check(config, **parts)
    found = Fit(x, labels, config, **parts)
    return Result(found.archetypes[node_of], found.persona[node_of], found.belief[node_of], found.curves)


def as_vectors(vectors: ArrayLike) -> Real[np.ndarray, "rows width"]:
    """Returns the vectors as a NumPy matrix, or says what is wrong with them."""
    rows = _as_numbers(vectors, "vectors")
    if rows.ndim != 2 or rows.shape[1] < 2:
        raise InputError(
            f"The vectors have shape {rows.shape}: give a 2-D matrix with a row for each text, and two or"
            " more columns."
        )
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise InputError(
            f"The vectors must be finite, but {len(bad)} rows hold NaN or infinity, from row {bad[0]}."
        )
    return rows


def _as_beliefs(beliefs: ArrayLike, rows: int) -> Float[np.ndarray, " rows"]:
    values = _as_numbers(beliefs, "beliefs").astype(np.float64)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(f"The beliefs have shape {values.shape}: give one for each of the {rows} vectors.")
    values = values.ravel()
    if len(bad := np.flatnonzero(~((values >= 0) & (values <= 1)))):
        found = "NaN" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
        raise InputError(
            f"The beliefs must be 0 or 1, bools or probabilities, but row {bad[0]} holds {found}."
        )
    return values


def _as_numbers(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):
        # PyTorch's, which may be on a GPU, or in a type that NumPy lacks.
        values = values.detach().cpu()
        values = values.float() if values.element_size() < 4 else values
    if hasattr(values, "toarray"):
        values = values.toarray()
    try:
        array = np.asarray(values)
        # Objects may be numbers or a data frame's cells of vectors. NumPy knows no kind for bfloat16.
        if array.dtype.kind in "OV":
            array = np.array(list(array) if array.ndim else array, np.float64)
    except TypeError, ValueError:
        raise InputError(f"The {name} must be an array of numbers, with rows of one length.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {name} must be real numbers, not {array.dtype}.")
    return array
