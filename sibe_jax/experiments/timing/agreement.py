"""Each stage's results on small inputs, and how far one machine's are from another's."""

from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.experiments.timing import work
from sibe_jax.experiments.timing.inputs import clumped_vectors

_TEXTS, _NODES, _EPOCHS = 48, 1500, 10
# Enough for Ward to search on an accelerator.
_POINTS = 24_000
# Of the relative error. bfloat16 keeps 8 bits, and float32 keeps 24 but loses some in long sums.
LIMITS = {"bfloat16": 2**-5, "float32": 1e-4}


def results(model: str, texts: str, precision: str, output: str) -> dict[str, Any]:
    """Saves an array for each stage. Each starts from the same inputs, so no stage inherits an error."""
    import jax
    from jax.flatten_util import ravel_pytree

    from sibe_jax.core.archetypes.ward import ward
    from sibe_jax.core.classifier.trainer import Trainer
    from sibe_jax.core.encoders.encoder import Encoder
    from sibe_jax.core.fit import Fit
    from sibe_jax.parallel.mesh import fetch
    from sibe_jax.settings import load_config

    sample, labels = work.read_texts(texts, _TEXTS)
    encoder = Encoder.from_pretrained(model, precision, work.MAX_LENGTH, head=True)
    found: dict[str, Any] = {"encode": encoder.encode(sample)}
    config = load_config("default", {"gnn.epochs": _EPOCHS})
    # Dropout is on: its masks are the same on every device.
    trainer = Trainer(encoder, sample, labels, config.classifier, dropout_seed=0)
    found["finetune"] = ravel_pytree(
        fetch(trainer.gradients(trainer.plan([np.arange(work.BATCH_SIZE)])[0])[1])
    )[0]

    x, beliefs = clumped_vectors(_NODES)
    for name, recipe in (("graph", config), ("threshold graph", load_config("paper"))):
        graph = Fit(x, beliefs, recipe).graph
        # Neighbours that nearly tie may swap, so it is their weights that are compared.
        found[name] = np.stack(fetch(graph.weights if name == "graph" else graph.strengths))  # type: ignore[union-attr]
    found["epoch"] = Fit(x, beliefs, config, show_progress=False).curves["total"]
    found["cluster"] = ward(clumped_vectors(_POINTS)[0][:, :16])[:, 2]
    np.savez(output, **jax.device_get(found))
    return {}


def relative_error(found: Float[np.ndarray, "*shape"], expected: Float[np.ndarray, "*shape"]) -> float:
    return float(np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected))
