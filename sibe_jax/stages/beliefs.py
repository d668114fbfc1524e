"""Each text's probability of being conspiratorial, from a classifier or the input's own column."""

from pathlib import Path

import numpy as np

from sibe_jax.core.classifier.labels import belief_probabilities, labels_of, positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.stages.encode import encoded, labelling_pass
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.results import Facts
from sibe_jax.study import files
from sibe_jax.study.indexing import column_beliefs
from sibe_jax.study.models import locate
from sibe_jax.study.study import Stage, Study


def _key(study: Study) -> tuple:
    corpus = corpus_of(study)
    if study.classifier is not None:
        logits = encoded(study, labelling_pass(study, study.classifier))
        return corpus.digest, logits.digest, study.positive_label
    if corpus.facts["belief_values"] is None:
        raise InputError(
            f"{study.workdir.address()} has no belief labels: run `sibe finetune`, or give --classifier or"
            " --belief_column."
        )
    return (corpus.digest,)


def _build(study: Study, out: Path) -> Facts:
    index = files.load_index(corpus_of(study))
    if study.classifier is None:
        probabilities = column_beliefs(index)
        facts = {"source": "column", "texts_labelled_both_ways": int((probabilities % 1 > 0).sum())}
    else:
        logits = encoded(study, labelling_pass(study, study.classifier))
        column = positive_column(find_checkpoint(locate(study, study.classifier)), study.positive_label)
        probabilities = belief_probabilities(files.load_array(logits / files.ENCODED, "logits"), column)
        facts = {"source": "classifier", "truncated_texts": logits.facts["truncated"]}
    np.save(out / files.BELIEFS, probabilities)
    if not np.ptp(labels_of(probabilities[: index.nodes])):
        log.warning("Every message has the same belief label, so the graph has no negative edges.")
    return facts


BELIEFS = Stage("beliefs", _key, _build, code=("stages.beliefs", "study.indexing"))
