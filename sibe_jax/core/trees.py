"""Pytrees to and from named arrays, for storing without pickles."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def leaf_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    return {leaf_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def filled[Tree](template: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
    """`template` with each leaf replaced by the array of its name."""
    return jax.device_put(jax.tree.map_with_path(lambda path, _: arrays[leaf_name(path)], template))
