"""A Flax module as plain named arrays, which optimisers, compiled programs and files can all take."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from flax import nnx

from sibe_jax.core.gnn.model import SiBeGNN
from sibe_jax.core.trees import leaf_name
from sibe_jax.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    # What the optimiser trains, by names such as "positive.weight".
    params: dict[str, Any]
    # What the layers update themselves, such as BatchNorm's averages and Dropout's random streams.
    state: dict[str, Any]
    # Flax's description of the module, and the structure and names of its arrays.
    _layout: tuple[Any, Any, tuple[str, ...]] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, model: SiBeGNN) -> Self:
        definition, *states = nnx.split(model, nnx.Param, ...)
        params, state = states
        named = [
            {leaf_name(path): x for path, x in jax.tree.leaves_with_path(part)} for part in (params, state)
        ]
        return cls(
            named[0], named[1], (definition, jax.tree.structure((params, state)), (*named[0], *named[1]))
        )

    def module(self, training: bool = False) -> SiBeGNN:
        """Returns a new module with these arrays. Only in training does Dropout drop, or BatchNorm learn."""
        (definition, structure, names), arrays = self._layout, self.params | self.state
        model = nnx.merge(definition, *jax.tree.unflatten(structure, [arrays[name] for name in names]))
        if not training:
            model.eval()
        return model

    def after(self, model: SiBeGNN) -> Self:
        """Returns a copy with the state that a call has left in `model`."""
        state = self.of(model).state
        return dataclasses.replace(self, state={name: state[name] for name in self.state})

    def weights(self) -> dict[str, np.ndarray]:
        """Returns every array but the random keys, which follow from the seed."""
        return {name: np.asarray(x) for name, x in (self.params | self.state).items() if not is_key(x)}

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> Self:
        own = self.weights()
        if {name: x.shape for name, x in own.items()} != {name: x.shape for name, x in weights.items()}:
            raise InputError(
                "The stored weights don't fit this network: its layer has changed since the fit."
            )
        params, state = (
            {k: weights.get(k, x) for k, x in part.items()} for part in (self.params, self.state)
        )
        return dataclasses.replace(self, params=params, state=state)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
