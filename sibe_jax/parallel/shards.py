"""Weights split over the mesh by their first axis, which is padded with zeros to divide evenly."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding

from sibe_jax.parallel.mesh import AXIS, mesh, paced, place, sharding

# The true length of each leaf of a tree that is split. None for a tree that every device has whole.
Lengths = tuple[int, ...] | None


def lengths_of[Tree](tree: Tree, shard: bool) -> Lengths:
    return tuple(leaf.shape[0] for leaf in jax.tree.leaves(tree)) if shard and mesh().size > 1 else None


def weights_kind(lengths: Lengths) -> str:
    return "replicated" if lengths is None else "weights"


def split[Tree](tree: Tree, lengths: Lengths) -> Tree:
    if lengths is None:
        return place(tree, "replicated")
    return place(_resized(tree, [n + -n % mesh().size for n in lengths], "replicated", "weights"), "weights")


def trimmed[Tree](tree: Tree, lengths: Lengths) -> Tree:
    """Undoes `split`'s padding. Leaves that had none stay split."""
    return tree if lengths is None else _resized(tree, lengths, "weights", "replicated")


def whole[Tree](tree: Tree, lengths: Lengths) -> Tree:
    """Undoes `split`."""
    return tree if lengths is None else paced(_replicated(trimmed(tree, lengths), sharding("replicated")))


def gathered[Tree](tree: Tree, lengths: Lengths) -> Tree:
    """Inside shard_map: the whole weights, whose gradients go back summed and split."""
    if lengths is None:
        return tree
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(
        structure,
        [lax.all_gather(leaf, AXIS, tiled=True)[:n] for leaf, n in zip(leaves, lengths, strict=True)],
    )


def zeros_like[Tree](tree: Tree) -> Tree:
    """Split as `tree` is, which XLA wouldn't do by itself."""
    leaves = jax.tree.leaves(tree)
    return _zeros(tree, tuple(leaf.sharding for leaf in leaves)) if leaves else tree


_replicated = jax.jit(lax.with_sharding_constraint, static_argnums=1)


@functools.partial(jax.jit, static_argnums=1)
def _zeros[Tree](tree: Tree, layouts: tuple[NamedSharding, ...]) -> Tree:
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.zeros_like, tree))
    return jax.tree.unflatten(structure, lax.with_sharding_constraint(leaves, list(layouts)))


def _resized[Tree](tree: Tree, lengths: Sequence[int], before: str, after: str) -> Tree:
    """Cuts or pads each leaf to its length. Those that change go from one kind of sharding to another."""
    leaves, structure = jax.tree.flatten(tree)
    uneven = {index: leaf for index, leaf in enumerate(leaves) if len(leaf) != lengths[index]}
    changed = paced(_pad(place(uneven, before), tuple(lengths), sharding(after))) if uneven else {}
    return jax.tree.unflatten(structure, [changed.get(index, leaf) for index, leaf in enumerate(leaves)])


@functools.partial(jax.jit, static_argnums=(1, 2))
def _pad(
    leaves: dict[int, jax.Array], lengths: tuple[int, ...], layout: NamedSharding
) -> dict[int, jax.Array]:
    def one(leaf: jax.Array, length: int) -> jax.Array:
        padding = [(0, length - len(leaf), 0)] + [(0, 0, 0)] * (leaf.ndim - 1)
        return lax.with_sharding_constraint(lax.pad(leaf, jnp.zeros((), leaf.dtype), padding), layout)

    return {index: one(leaf, lengths[index]) for index, leaf in leaves.items()}
