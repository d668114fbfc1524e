"""The layer, losses and optimiser of a training: those given as arguments, or else the config's."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Int

from sibe_jax.core.gnn.layers import BUILT_IN, ON_DENSE_GRAPHS, Layer
from sibe_jax.core.gnn.losses import default_losses, is_built_in
from sibe_jax.core.gnn.objective import Loss, Scalar
from sibe_jax.core.optimizers import optimizer_maker
from sibe_jax.errors import InputError
from sibe_jax.settings import Config

# Columns of the curves' table.
_RESERVED = ("total", "epoch")


@dataclasses.dataclass(frozen=True)
class Parts:
    layer: Layer
    losses: list[Loss]
    # From an epoch's number to its optimiser. As a Partial, it takes its rates into a compiled program.
    optimizer_at: Partial
    # Whether any of them is not this package's, and so may have changed since it was last compiled.
    own_code: bool

    def numbers_as(self, dtype: np.dtype) -> tuple[list[Loss], Partial]:
        """Returns the losses and the optimiser, with their weights and rates as arrays of one type."""
        return jax.tree.map(lambda number: np.asarray(number, dtype), (self.losses, self.optimizer_at))


def parts_of(
    config: Config,
    layer: Layer | None = None,
    losses: Iterable[Loss] | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Parts:
    """Returns the checked parts. An optimiser that is given runs as it is, without the config's rates."""
    settings = config.gnn
    # An argument stands in for its setting, which then needs no code behind it.
    given = {
        "gnn.layer": (layer, "gcn"),
        "gnn.losses": (losses, "recipe"),
        "gnn.optimizer": (optimizer, "adam"),
    }
    unused = {name: built_in for name, (part, built_in) in given.items() if part is not None}
    config = config.override(unused | {"classifier.optimizer": "adam"})
    config.check_code()
    if layer is None:
        layer = config.own_code("gnn.layer") or BUILT_IN[settings.layer]
    if losses is None:
        make_losses = config.own_code("gnn.losses")
        losses = make_losses() if make_losses else default_losses(settings)
    if optimizer is None:
        fall = settings.linear_decay / max(settings.epochs, 1)
        make = Partial(optimizer_maker(config, "gnn.optimizer"))
        optimizer_at = Partial(_scheduled, make, settings.learning_rate, fall, settings.weight_decay)
    else:
        optimizer_at = Partial(lambda _epoch: _checked_optimizer(optimizer))
        _checked_optimizer(optimizer)
    _check_layer(layer, config)
    losses = _checked_losses(losses)
    is_adam = optimizer is None and settings.optimizer == "adam"
    built_in = layer in BUILT_IN.values() and all(map(is_built_in, losses)) and is_adam
    return Parts(layer, losses, optimizer_at, own_code=not built_in)


def _scheduled(
    make: Callable, rate: Scalar, fall: Scalar, weight_decay: Scalar, epoch: Int[Array, ""]
) -> optax.GradientTransformation:
    """The rate loses a share `fall` at each epoch. Decay joins the gradient first, as in torch.optim.Adam."""
    optimizer = _checked_optimizer(make(rate * (1 - fall * epoch.astype(rate.dtype))))
    decay = optax.stateless(lambda gradient, params: optax.tree.add_scale(gradient, weight_decay, params))
    return optax.chain(decay, optimizer)


def _checked_optimizer(optimizer: Any) -> optax.GradientTransformation:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(
            f"The optimizer must be an optax.GradientTransformation, such as optax.adam(1e-3),"
            f" not {optimizer!r}."
        )
    return optimizer


def _check_layer(layer: Any, config: Config) -> None:
    if isinstance(layer, nnx.Module) or not callable(layer):
        raise InputError(
            "The layer must be a class or function, called as layer(inputs, outputs, rngs) to make each"
            f" module, not an instance of {type(layer).__name__}."
        )
    if config.graph.kind == "threshold" and layer not in ON_DENSE_GRAPHS:
        raise InputError(
            "This layer needs graph.kind=neighbours: the threshold graph is too dense to list its edges, so"
            " it runs only GCN, GraphSAGE and SignedGCN."
        )


def _checked_losses(losses: Any) -> list[Loss]:
    listed = list(losses) if isinstance(losses, Iterable) else []
    if not listed or not all(isinstance(loss, Loss) and callable(loss.fn) for loss in listed):
        raise InputError("The losses must be a list of one or more sibe_jax.Loss(name, fn, weight).")
    names = [loss.name for loss in listed]
    for loss in listed:
        if not isinstance(loss.name, str) or loss.name in ("", *_RESERVED):
            raise InputError(
                f"A loss can't be named {loss.name!r}: use any text but {' or '.join(_RESERVED)}."
            )
        if names.count(loss.name) > 1:
            raise InputError(f"The loss name {loss.name!r} is a duplicate: each loss needs its own.")
        weight = np.asarray(loss.weight)
        if weight.ndim or weight.dtype.kind not in "biuf" or not math.isfinite(weight):
            raise InputError(
                f"The weight of the loss {loss.name!r} must be a finite number, not {loss.weight!r}."
            )
    return listed
