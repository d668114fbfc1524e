"""The one mesh, and the one table of how arrays lie on it."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Shaped

from sibe_jax.parallel import hosts

AXIS = "devices"
_GATHERED_BYTES = 2**30
_as_accelerator = False
_stand_ins: Sequence[jax.Device] | None = None

SHARDINGS = {
    "replicated": PartitionSpec(),
    # Packed batches: each device has its own rows of tokens.
    "batches": PartitionSpec(AXIS),
    # Weights and their optimiser state, with `devices.shard_weights`.
    "weights": PartitionSpec(AXIS),
    # The same, for layers that are stacked along a first axis.
    "stacks": PartitionSpec(None, AXIS),
    # The graph's tiles, and the queries of a neighbour search.
    "tiles": PartitionSpec(AXIS),
    # Whatever has a row for each node.
    "nodes": PartitionSpec(AXIS),
}


def mesh() -> Mesh:
    """Every device of every host, on one axis. Inside `hosts.alone()`, this host's devices."""
    return _mesh(hosts.count() > 1) if _stand_ins is None else Mesh(np.array(_stand_ins), (AXIS,))


def platform() -> str:
    """cpu, gpu or tpu: what the mesh's programs are compiled for."""
    return mesh().devices[0].platform


def accelerated() -> bool:
    """Whether work takes the form that suits a GPU or TPU: few programs, each of them large."""
    return _as_accelerator or jax.default_backend() != "cpu"


@contextlib.contextmanager
def as_accelerator(devices: Sequence[jax.Device] | None = None) -> Iterator[None]:
    """Inside, work takes an accelerator's form: on the CPU, or for `devices` that can only compile."""
    global _as_accelerator, _stand_ins
    before, _as_accelerator, _stand_ins = (_as_accelerator, _stand_ins), True, devices
    try:
        yield
    finally:
        _as_accelerator, _stand_ins = before


@functools.cache
def _mesh(all_hosts: bool) -> Mesh:
    return Mesh(np.array(jax.devices() if all_hosts else jax.local_devices()), (AXIS,))


def sharding(kind: str) -> NamedSharding:
    return NamedSharding(mesh(), SHARDINGS[kind])


def place(tree: Any, kind: str) -> Any:
    """Puts arrays that every host has in full on the mesh. Each host sends only its own share."""
    target = sharding(kind)
    if jax.process_count() == 1:
        return jax.device_put(tree, target)

    def one(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and leaf.sharding.device_set == target.device_set:
            return jax.device_put(leaf, target)
        if isinstance(leaf, jax.Array) and leaf.is_fully_replicated and target.is_fully_addressable:
            return jax.device_put(leaf.addressable_data(0), target)
        leaf = np.asarray(leaf)
        return jax.make_array_from_callback(leaf.shape, target, leaf.__getitem__)

    return jax.tree.map(one, tree)


def fetch(tree: Any) -> Any:
    """Whole arrays on every host. All hosts must call it."""

    def one(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            if leaf.nbytes <= _GATHERED_BYTES or leaf.ndim < 2 or leaf.shape[1] < 2:
                return multihost_utils.process_allgather(leaf, tiled=True)
            # A gather puts the whole on every device, so a large array goes in halves.
            middle = leaf.shape[1] // 2
            return np.concatenate([one(leaf[:, :middle]), one(leaf[:, middle:])], axis=1)
        return np.asarray(leaf)

    return jax.tree.map(one, tree)


def paced[Tree](results: Tree) -> Tree:
    """For the results of a program with collectives, when many such programs follow one another.

    Several CPU devices share one pool of threads, and deadlock if a long queue of launches fills it.
    """
    return jax.block_until_ready(results) if mesh().size > 1 and jax.default_backend() == "cpu" else results


def join_shares(share: Shaped[np.ndarray, "share width"], rows: int) -> Shaped[np.ndarray, "rows width"]:
    """An array of `rows` rows, from each host's `[hosts.index() :: hosts.count()]` of it."""
    if hosts.count() == 1:
        return share
    if not rows * share.shape[1]:
        return np.zeros((rows, share.shape[1]), share.dtype)
    padded = np.pad(share, ((0, -(-rows // hosts.count()) - len(share)), (0, 0)))
    # Unlike a collective, a barrier waits for however long the slowest host takes.
    hosts.barrier("shares")
    # They come in JAX's order of the processes, which need not be the hosts'.
    shares, senders = multihost_utils.process_allgather((padded, np.int32(hosts.index())))
    return shares[senders.argsort()].swapaxes(0, 1).reshape(-1, share.shape[1])[:rows]
