"""How gradients become new weights: the built-in Adam, or any optax optimiser."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from sibe_jax.core.adam import ADAM
from sibe_jax.core.classifier.layout import Layout, Trained
from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import mesh, paced, place, sharding
from sibe_jax.settings import ClassifierSettings

# Makes an optimiser from the learning rate's schedule, as `optax.adamw` does.
MakeOptimizer = Callable[[optax.Schedule], optax.GradientTransformation]


class Step(NamedTuple):
    """What an update needs besides the weights and their gradients."""

    loss: Float[Array, ""]
    # Clips the gradients' norm.
    scale: Float[Array, ""]
    number: Any
    rates: Float[Array | np.ndarray, " steps"]


def learning_rates(settings: ClassifierSettings, total: int) -> Float[np.ndarray, " steps"]:
    """A linear warm-up, and then a linear decay to zero."""
    steps, warmup = np.arange(total), math.ceil(settings.warmup_share * total)
    rising, falling = steps / max(warmup, 1), (total - steps) / max(total - warmup, 1)
    return settings.learning_rate * np.where(steps < warmup, rising, falling)


@dataclasses.dataclass(frozen=True)
class Adam:
    """Adam treats each number alone, so it takes the blocks one by one, however they are laid out."""

    layout: Layout
    # Each block's share of the learning rate.
    shares: tuple[float, ...]

    def start(self, weights: list[Trained]) -> list[optax.ScaleByAdamState]:
        return self._moments(0, self.layout.zeros(weights), self.layout.zeros(weights))

    def blank(self) -> list[optax.ScaleByAdamState]:
        counts = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding("replicated")) for x in self._counts(0)
        ]
        return list(map(optax.ScaleByAdamState, counts, self.layout.blank(), self.layout.blank()))

    def apply(
        self, weights: list[Trained], moments: list, gradients: list[Trained], step: Step
    ) -> tuple[list[Trained], list]:
        """Returns the new weights and moments, in the old ones' buffers."""

        def one(block: Trained, moments: optax.OptState, gradient: Trained, share: float) -> tuple:
            return paced(_adam_step(block, moments, gradient, step.scale, step.rates[step.number] * share))

        stacking = self.layout.stacking
        updated = stacking.map(one, weights, moments, gradients, stacking.stacked(self.shares))
        return [block for block, _ in updated], [moments for _, moments in updated]

    def saved(self, moments: list) -> dict[str, Any]:
        return {
            "means": self.layout.leaves([each.mu for each in moments]),
            "squares": self.layout.leaves([each.nu for each in moments]),
            "steps": moments[0].count,
        }

    def restored(self, saved: dict[str, Any]) -> list[optax.ScaleByAdamState]:
        means, squares = (self.layout.from_leaves(saved[name]) for name in ("means", "squares"))
        return self._moments(int(saved["steps"]), means, squares)

    def _moments(self, steps: int, means: list, squares: list) -> list[optax.ScaleByAdamState]:
        return list(map(optax.ScaleByAdamState, place(self._counts(steps), "replicated"), means, squares))

    def _counts(self, steps: int) -> list[np.ndarray]:
        return self.layout.stacking.stacked([np.array(steps, np.int32) for _ in self.shares])


@functools.partial(jax.jit, donate_argnums=(0, 1))
def _adam_step(
    block: Trained, moments: optax.OptState, gradient: Trained, scale: Float[Array, ""], rate: float
) -> tuple[Trained, optax.OptState]:
    direction, moments = ADAM.update(optax.tree.scale(scale, gradient), moments)
    return optax.tree.add_scale(block, -rate, direction), moments


class AnyOptimizer:
    """An optax optimiser, which sees every trained weight at once, in its own shape and by its name."""

    def __init__(
        self, layout: Layout, shares: tuple[float, ...], make: MakeOptimizer, names: list[str]
    ) -> None:
        self._layout, self._make, self._names = layout, make, names
        self._shares = [share for share, block in zip(shares, layout.shapes, strict=True) for _ in block]
        shapes = dict(zip(names, (leaf for block in layout.shapes for leaf in block), strict=True))
        try:
            state = jax.eval_shape(self._init, shapes)
            jax.eval_shape(self._optimizer(np.ones(1)).update, shapes, state, shapes, value=0.0)
        except TypeError as error:
            raise InputError(
                f"The optimiser needs more than gradients, weights and the loss: {error}"
            ) from None
        self._shardings = jax.tree.map(lambda leaf: sharding(self._kind(leaf)), state)
        self._shapes = state
        self.apply = jax.jit(
            self._apply, donate_argnums=(0, 1), out_shardings=(layout.shardings(), self._shardings)
        )

    def start(self, weights: list[Trained]) -> optax.OptState:
        return paced(jax.jit(lambda x: self._init(self._named(x)), out_shardings=self._shardings)(weights))

    def blank(self) -> optax.OptState:
        return jax.tree.map(lambda leaf, layout: leaf.update(sharding=layout), self._shapes, self._shardings)

    def saved(self, state: optax.OptState) -> dict[str, Any]:
        return {"optimizer": jax.tree.leaves(state)}

    def restored(self, saved: dict[str, Any]) -> optax.OptState:
        leaves = [place(leaf, self._kind(leaf)) for leaf in saved["optimizer"]]
        return jax.tree.unflatten(jax.tree.structure(self._shardings), leaves)

    def _apply(
        self, weights: list[Trained], state: optax.OptState, gradients: list[Trained], step: Step
    ) -> tuple[list[Trained], optax.OptState]:
        # `_named` only picks numbers out, so its transpose puts each update back where its weight lies.
        named, put_back = jax.vjp(self._named, weights)
        clipped = optax.tree.scale(step.scale, self._named(gradients))
        updates, state = self._optimizer(step.rates).update(clipped, state, named, value=step.loss)
        shares = dict(zip(self._names, self._shares, strict=True))
        (placed,) = put_back(
            {name: (shares[name] * x).astype(named[name].dtype) for name, x in updates.items()}
        )
        return optax.apply_updates(weights, placed), state

    def _named(self, weights: list[Trained]) -> dict[str, Array]:
        return dict(zip(self._names, self._layout.traced_leaves(weights), strict=True))

    def _init(self, named: dict[str, Array]) -> optax.OptState:
        # A weakly typed number in the state would cost a second compilation.
        state = self._optimizer(np.ones(1)).init(named)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    def _optimizer(self, rates: Float[Array | np.ndarray, " steps"]) -> optax.GradientTransformationExtraArgs:
        return optax.with_extra_args_support(self._make(lambda count: jnp.asarray(rates)[count]))

    def _kind(self, leaf: Any) -> str:
        is_split = self._layout.is_split and leaf.ndim and not leaf.shape[0] % mesh().size
        return "weights" if is_split else "replicated"
