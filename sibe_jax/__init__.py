"""Narrative archetypes in chat, and the belief that runs through them."""

import importlib
from typing import Any

# Imported on first use, so that `sibe --help` and cached runs never load JAX.
_EXPORTS = {
    "ArchetypeModel": "sibe_jax.estimator.model",
    "Config": "sibe_jax.settings",
    "Encoder": "sibe_jax.core.encoders.encoder",
    "InputError": "sibe_jax.errors",
    "load_config": "sibe_jax.settings",
    "ward": "sibe_jax.core.archetypes.ward",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'sibe_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
