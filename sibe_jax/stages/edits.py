"""Keeps a user's names and merges with the cut that they were made on, so that they return with it."""

from typing import Any

import numpy as np

from sibe_jax.core.archetypes.edits import Edits
from sibe_jax.parallel.progress import log
from sibe_jax.stages.cut import CUT
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.disk import key_of
from sibe_jax.store.results import Result
from sibe_jax.study import files, history
from sibe_jax.study.study import Study

RECORD = "edits"
# Two archetypes are the same one if they share this much of the texts that are in either.
_SAME_ARCHETYPE = 0.8


def edits_of(study: Study) -> Edits:
    stored = _stored(study, corpus_of(study), study[CUT])
    return Edits.none(study[CUT].facts["sizes"]) if stored is None else stored


def keep_edits(study: Study, edits: Edits) -> None:
    record = _record(study)
    record["cuts"][_identity(record, corpus_of(study), study[CUT])] = edits.to_json()
    study.workdir.write(RECORD, record)


def carry_names(study: Study) -> None:
    """A new cut takes the names of the archetypes that are still there, and the user is told of the rest."""
    earlier = list(history.finished(study.workdir).values())
    if not earlier or _stored(study, corpus_of(study), study[CUT]) is not None:
        return
    state = earlier[-1][0]
    corpus, cut = (study.workdir.results.with_id(state.results[name]) for name in ("ingest", "cut"))
    if corpus is None or cut is None or (before := _stored(study, corpus, cut)) is None:
        return
    places = {text: place for place, text in enumerate(files.load_node_texts(corpus))}
    old_places = np.array([places.get(text, -1) for text in files.load_node_texts(corpus_of(study))])
    old_labels = np.array(before.archetype_of)[np.load(cut / files.CUT)][old_places[old_places >= 0]]
    new_labels = np.load(study[CUT] / files.CUT)[old_places >= 0]
    edits, left = edits_of(study), []
    for number, archetype in enumerate(before.archetypes):
        shared = np.bincount(new_labels[old_labels == number], minlength=1)
        match = int(shared.argmax())
        in_either = max(archetype.texts + int((new_labels == match).sum()) - shared[match], 1)
        if archetype.name and shared[match] / in_either >= _SAME_ARCHETYPE:
            edits = edits.renamed(match, archetype.name)
        elif archetype.name or len(archetype.clusters) > 1:
            left.append(repr(archetype.name) if archetype.name else f"merged archetype {number}")
    if carried := [repr(each.name) for each in edits.archetypes if each.name]:
        keep_edits(study, edits)
        log.info("These names carry over to archetypes with nearly the same texts: %s", ", ".join(carried))
    if left:
        log.warning(
            "No new archetype matches these names and merges: %s. They are kept with the earlier archetypes,"
            " which `sibe results --restore=%s` brings back.",
            ", ".join(left),
            history.study_id(state),
        )


def _record(study: Study) -> dict[str, Any]:
    record = study.workdir.read(RECORD) or {}
    return {"cuts": record.get("cuts", {}), "corpora": record.get("corpora", {})}


def _stored(study: Study, corpus: Result, cut: Result) -> Edits | None:
    record = _record(study)
    stored = record["cuts"].get(_identity(record, corpus, cut))
    return None if stored is None else Edits.from_json(stored)


def _identity(record: dict[str, Any], corpus: Result, cut: Result) -> str:
    """Of the texts and their clusters alone. Stored edits are found by it, so it must never change.

    `corpora` has the names by which format 1 knew a corpus.
    """
    texts = corpus.facts["texts_digest"]
    return key_of(key_of({"stages/cut.npy": cut.digests[files.CUT]}), record["corpora"].get(texts, texts))
