"""What a CPU's steps and an accelerator's have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Real, UInt32

from sibe_jax.core.classifier.batches import Part, plan_parts
from sibe_jax.core.classifier.layout import Layout, Trained
from sibe_jax.core.classifier.updates import Adam, AnyOptimizer, MakeOptimizer
from sibe_jax.core.encoders.adapters import new_adapters
from sibe_jax.core.encoders.architecture import Family
from sibe_jax.core.encoders.attention import can_fuse
from sibe_jax.core.encoders.model import Hidden
from sibe_jax.core.encoders.packing import EMPTY
from sibe_jax.core.encoders.stacks import Stacking
from sibe_jax.core.encoders.tokens import Tokens
from sibe_jax.core.encoders.weights import weight_names
from sibe_jax.parallel.mesh import accelerated, mesh
from sibe_jax.parallel.precision import wide
from sibe_jax.parallel.shards import lengths_of
from sibe_jax.settings import ClassifierSettings, DeviceSettings


class State(NamedTuple):
    """All that a step changes."""

    weights: list[Trained]
    # The optimiser's own state.
    moments: Any = None
    average: list[Trained] | None = None


class Training:
    """All that no step changes. It reads only the shapes of `blocks`."""

    def __init__(
        self,
        blocks: list,
        family: Family,
        tokens: Tokens,
        labels: Real[np.ndarray, " texts"],
        settings: ClassifierSettings,
        devices: DeviceSettings,
        dropout_seed: int | None,
        optimizer: MakeOptimizer | None = None,
    ) -> None:
        self.tokens, self.settings, self.devices, self.dropout_seed = tokens, settings, devices, dropout_seed
        self._architecture, self._dtype = blocks[1].architecture, blocks[1].dtype
        targets = np.stack([1 - labels, labels], axis=1)
        weights = 0.5 / targets.mean(0) if settings.balance_classes else 1
        self.targets = (targets * weights).astype(wide(self._dtype))

        stacking = Stacking.of(self._architecture) if accelerated() else Stacking()
        lengths, trained = (
            [lengths_of(block, devices.shard_weights) for block in blocks],
            self.trained(blocks),
        )
        self.model_layout = self.layout = Layout(blocks, lengths, stacking)
        if settings.lora_rank:
            # Adapters are too small to split.
            self.layout = Layout(trained, [None] * (len(blocks) - 1) + lengths[-1:], stacking)
        shares = tuple(settings.layer_decay**below for below in reversed(range(len(blocks))))
        self.optimizer: Adam | AnyOptimizer = Adam(self.layout, shares)
        if optimizer is not None:
            self.optimizer = AnyOptimizer(
                self.layout, shares, optimizer, weight_names(blocks, family, trained)
            )

    def trained(self, blocks: list) -> list[Trained]:
        """With LoRA, every block but the head is frozen, and new adapters are trained in its place."""
        if not (rank := self.settings.lora_rank):
            return blocks
        random = np.random.default_rng(self.dropout_seed or 0)
        return [*(new_adapters(block, rank, random) for block in blocks[:-1]), blocks[-1]]

    def blank_state(self) -> State:
        """The state as shapes and shardings alone."""
        weights = self.layout.blank()
        return State(weights, self.optimizer.blank(), weights if self.settings.average_share else None)

    def plan(self, batches: Sequence[Int[np.ndarray, " batch"]]) -> list[list[Part]]:
        """For each batch of text indices, the parts that it is taken in."""
        a, whole = self._architecture, accelerated()
        fused = whole and can_fuse(a, self._dtype)
        return plan_parts(batches, self.tokens.lengths, a, mesh().size, self.devices.accumulate, whole, fused)

    def seeds(self, step: int) -> UInt32[np.ndarray, " blocks"]:
        return np.random.SeedSequence([self.dropout_seed or 0, step]).generate_state(
            self._architecture.depth + 2
        )

    def targets_of(self, members: Int[np.ndarray, " slots"]) -> Float[np.ndarray, "slots classes"]:
        """A row sums to its text's weight, which is zero for an empty slot."""
        return self.targets[members] * (members != EMPTY)[:, None]


def summed_loss(logits: Hidden, targets: Float[Array, "slots classes"], texts: Any) -> Float[Array, ""]:
    """These slots' part of the mean cross-entropy over a batch of `texts`."""
    return optax.softmax_cross_entropy(logits.rows, targets).sum() / texts


def clip_scale(squares: list[Float[Array, ""]], clip_norm: float) -> Float[Array, ""]:
    """The factor that clips a gradient whose pieces have these squared norms. The 1e-6 is PyTorch's."""
    return jnp.minimum(1, clip_norm / (jnp.sqrt(sum(squares)) + 1e-6))
