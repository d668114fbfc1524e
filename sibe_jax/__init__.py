"""Narrative archetypes in chat, and the belief that runs through them."""

import importlib
from typing import Any

# Imported on first use, so that `sibe --help` and cached runs never load JAX.
_EXPORTS = {
    "ArchetypeModel": "sibe_jax.estimator.model",
    "Config": "sibe_jax.settings",
    "Encoder": "sibe_jax.core.encoders.encoder",
    "GAT": "sibe_jax.core.gnn.layers",
    "GCN": "sibe_jax.core.gnn.layers",
    "GraphSAGE": "sibe_jax.core.gnn.layers",
    "InputError": "sibe_jax.errors",
    "Loss": "sibe_jax.core.gnn.objective",
    "OverEdges": "sibe_jax.core.gnn.objective",
    "SignedGCN": "sibe_jax.core.gnn.layers",
    "default_losses": "sibe_jax.core.gnn.losses",
    "fit": "sibe_jax.core.arrays",
    "load_config": "sibe_jax.settings",
    "neighbour_mean": "sibe_jax.core.gnn.aggregation",
    "neighbour_sum": "sibe_jax.core.gnn.aggregation",
    "ward": "sibe_jax.core.archetypes.ward",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'sibe_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
