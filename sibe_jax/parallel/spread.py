"""Loops inside a compiled program whose steps are shared among the devices that its arguments lie on.

Arrays that every step reads are passed as `shared`, and reach it after its own item. One that a step closed
over would still have the whole mesh in its type, and fail on several devices.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from sibe_jax.parallel.mesh import AXIS, SHARDINGS, accelerated


def _on_each_device(function: Callable, items: Any, shared: tuple, kind: str, result_kind: str) -> Any:
    mesh = jax.typeof(jax.tree.leaves(items)[0]).sharding.mesh
    given, result = (SHARDINGS[kind], SHARDINGS["replicated"]), SHARDINGS[result_kind]
    return jax.shard_map(function, mesh=mesh, in_specs=given, out_specs=result, check_vma=False)(
        items, shared
    )


def devices_of(tree: Any) -> int:
    return max(jax.typeof(jax.tree.leaves(tree)[0]).sharding.mesh.size, 1)


def replicated[Tree](tree: Tree, like: jax.Array) -> Tree:
    """Whole on each device that `like` lies on."""
    if devices_of(like) == 1:
        return tree
    return lax.with_sharding_constraint(tree, jax.typeof(like).sharding.update(spec=SHARDINGS["replicated"]))


def _in_pieces[Tree](rows: Tree) -> Tree | None:
    """Rows, padded with zeros, in as many pieces for each device. None if they are too few to split."""
    count, devices = len(jax.tree.leaves(rows)[0]), devices_of(rows)
    at_once = 131072 if accelerated() else 2048
    if devices == 1 and count <= 4 * at_once:
        return None
    pieces = -(-count // (devices * at_once)) * devices
    size = -(-count // pieces)

    def split(x: jax.Array) -> jax.Array:
        padding = [(0, pieces * size - count)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(pieces, size, *x.shape[1:])

    return jax.tree.map(split, rows)


def map_rows[Tree](function: Callable[..., Tree], rows: Any, *shared: Any) -> Tree:
    """`function`, which treats each row alone, over a few rows at a time.

    Its intermediates then stay in cache, and are computed again for a gradient instead of being kept.
    """
    if (pieces := _in_pieces(rows)) is None:
        return function(rows, *shared)
    results = map_items(jax.checkpoint(function), pieces, "nodes", *shared)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(jax.tree.leaves(rows)[0])], results)


def sum_rows[Tree](add: Callable[..., Tree], zeros: Tree, rows: Any, *shared: Any) -> Tree:
    """`add` over a few rows at a time. Rows of zeros must add nothing."""
    pieces = _in_pieces(rows)
    return add(zeros, rows, *shared) if pieces is None else sum_items(add, zeros, pieces, "nodes", *shared)


def map_items[Tree](function: Callable[..., Tree], items: Any, kind: str, *shared: Any) -> Tree:
    """`lax.map`, with each device taking its own items. Their number must divide evenly."""

    def loop(own: Any, shared: tuple) -> Tree:
        return lax.map(lambda item: function(item, *shared), own)

    return loop(items, shared) if devices_of(items) == 1 else _on_each_device(loop, items, shared, kind, kind)


def sum_items[Tree](add: Callable[..., Tree], zeros: Tree, items: Any, kind: str, *shared: Any) -> Tree:
    """Each device adds up its own items, and then all share the total."""

    def loop(own: Any, given: tuple) -> Tree:
        return lax.scan(lambda total, item: (add(total, item, *given[1:]), None), given[0], own)[0]

    if devices_of(items) == 1:
        return loop(items, (zeros, *shared))
    return _on_each_device(lambda *x: lax.psum(loop(*x), AXIS), items, (zeros, *shared), kind, "replicated")
