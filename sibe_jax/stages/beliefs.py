"""Each text's probability of being conspiratorial, from a classifier or the input's own column."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.classifier.ready import Ready
from sibe_jax.parallel.progress import log
from sibe_jax.stages.encode import all_passes, encoded, load_encoded, pass_for
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.results import Facts
from sibe_jax.study import files
from sibe_jax.study.indexing import column_beliefs
from sibe_jax.study.judge import Judge, ReadyJudge, TrainedJudge, judge_of, ready_judge
from sibe_jax.study.models import locate
from sibe_jax.study.study import Stage, Study

_FAMILIAR, _READY = "familiar.npy", "ready.json"


def load_familiar(study: Study) -> Bool[np.ndarray, " texts"]:
    """Whether each text is like those that the classifier was validated on. A column's texts all are."""
    result = study[BELIEFS]
    if (result / _FAMILIAR).exists():
        return np.load(result / _FAMILIAR)
    # Format 1 kept nothing of what its classifiers knew.
    return np.full(len(np.load(result / files.BELIEFS)), result.facts["source"] == "column")


def fitted_judge(study: Study) -> Judge | None:
    """What gave the study its beliefs, even if a later version of sibe has another ready classifier."""
    judge, stored = judge_of(study), study[BELIEFS] / _READY
    return dataclasses.replace(judge, model=Ready.load(stored)) if isinstance(judge, ReadyJudge) else judge


def ready_probabilities(study: Study) -> Float[np.ndarray, " texts"] | None:
    """The ready classifier's, whatever the study's own is. None if they would cost a pass of their own."""
    judge = ready_judge(study.config, functools.partial(locate, study))
    if pass_for(study, *judge.vectors) not in all_passes(study):
        return None
    return judge(files.load_texts(corpus_of(study)), functools.partial(load_encoded, study)).probabilities


def _key(study: Study) -> tuple:
    corpus, judge = corpus_of(study), judge_of(study)
    if judge is None:
        return (corpus.digest,)
    outputs = [encoded(study, pass_for(study, *request)).digest for request in judge.requests]
    familiar = judge.familiar.to_record() if isinstance(judge, TrainedJudge) and judge.familiar else None
    return corpus.digest, outputs, study.positive_label, familiar


def _build(study: Study, out: Path) -> Facts:
    corpus, judge = corpus_of(study), judge_of(study)
    index = files.load_index(corpus)
    if judge is None:
        probabilities = column_beliefs(index)
        facts = {"source": "column", "texts_labelled_both_ways": int((probabilities % 1 > 0).sum())}
    else:
        probabilities, familiar = judge(files.load_texts(corpus), functools.partial(load_encoded, study))
        np.save(out / _FAMILIAR, familiar)
        facts = {
            "source": "classifier",
            "ready": isinstance(judge, ReadyJudge),
            "familiar_messages": int(familiar[index.text_of].sum()),
            "truncated_texts": encoded(study, pass_for(study, *judge.requests[0])).facts["truncated"],
        }
    if isinstance(judge, ReadyJudge):
        judge.model.save(out / _READY)
        log.info("With no labels, belief is provisional: it is the ready classifier's.")
    np.save(out / files.BELIEFS, probabilities)
    if not np.ptp(labels_of(probabilities[: index.nodes])):
        log.warning("Every message has the same belief label, so the graph has no negative edges.")
    return facts


BELIEFS = Stage("beliefs", _key, _build, code=("stages.beliefs",))
