"""A classifier's pass over texts that aren't the study's corpus."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from sibe_jax.core.classifier.labels import belief_probabilities, positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.stages import encode
from sibe_jax.stages.estimate import announce_pass
from sibe_jax.store.disk import key_of
from sibe_jax.store.results import Result
from sibe_jax.study import files
from sibe_jax.study.models import locate
from sibe_jax.study.study import Study


def classified(
    study: Study, model: str, length: int, texts: Sequence[str], positive_label: str | None
) -> tuple[Float[np.ndarray, " texts"], Result]:
    """The texts' probabilities, and the pass's result, which holds its time and memory."""
    checkpoint = find_checkpoint(locate(study, model))
    column = positive_column(checkpoint, positive_label)

    def announced_texts() -> Sequence[str]:
        announce_pass(checkpoint, texts, length, study.config)
        return texts

    its_pass = encode.Pass(model, length, ("logits",))
    stage = encode.stage_for(study, its_pass, positive_label, key_of(texts), announced_texts, timed=True)
    # In a copy, since this is not among the study's own results.
    result = study.with_config(study.config)[stage]
    return belief_probabilities(files.load_array(result / files.ENCODED, "logits"), column), result
