"""A classifier's pass over texts that aren't the workdir's corpus, as a stage that resumes."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.core.classifier.labels import belief_probabilities, positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.pipeline import files
from sibe_jax.pipeline.models import Models
from sibe_jax.store.workdir import key_of


def classified(
    models: Models, stage: str, model: str, length: int, texts: Sequence[str], positive_label: str | None
) -> tuple[Float[np.ndarray, " texts"], dict[str, Any]]:
    """The probabilities, and the pass's peak memory. Unless it was interrupted, its time too."""
    config, workdir, file = models.config, models.workdir, f"stages/{stage}.npz"
    checkpoint = find_checkpoint(models.locate(model))
    column = positive_column(checkpoint, positive_label)
    key = key_of(texts, models.identity(model), length, config.precision, config.long_texts, positive_label)

    def build(out: Path) -> dict[str, Any]:
        from sibe_jax.pipeline.encoding import load_encoder, write_encoded
        from sibe_jax.pipeline.estimate import announce_pass

        announce_pass(checkpoint, texts, length, config)
        partial, encoder = workdir.partial(stage, key), load_encoder(checkpoint.name, length, True, config)
        resumed, started = workdir.has_checkpoint(stage), time.perf_counter()
        write_encoded(out / file, texts, encoder, ["logits"], config, partial, positive_label)
        return {} if resumed else {"labelling_seconds": time.perf_counter() - started}

    facts = workdir.stage(stage, key, (file,), build).facts
    probabilities = belief_probabilities(files.load_array(workdir / file, "logits"), column)
    return probabilities, facts | {"peak_bytes": (workdir.read(stage) or {})["peak_bytes"]}
