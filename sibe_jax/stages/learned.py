"""Each text's belief again, from a head that learned the coded answers. The archetypes don't depend on it."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.analysis.findings.sheets import sheet_id
from sibe_jax.core.classifier.familiar import Region
from sibe_jax.core.classifier.labels import VALIDATION_FILE
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.stages.beliefs import BELIEFS, load_familiar, ready_probabilities
from sibe_jax.stages.embed import EMBED, load_plain_vectors
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.judge import Judged
from sibe_jax.study.models import locate
from sibe_jax.study.study import FINETUNED, Stage, Study

if TYPE_CHECKING:
    from sibe_jax.core.classifier.head import Head

FEWEST_ANSWERS = 20
# The answers that `sibe learn` last took, by their texts' fingerprints, so that they outlast a new corpus.
_RECORD = "learned"
_HELD_OUT, _FAMILIAR, _HEAD, _REGION = "held_out.npy", "familiar.npy", "head.npz", "region.npz"
# A belief column says only yes or no, and the coders may know better.
_DOUBT_OF_COLUMN = 0.1


def teach(study: Study, texts: list[str], answers: Float[np.ndarray, " texts"], models: list[str]) -> None:
    """Records the answers that beliefs are learned from. With no `texts`, the first beliefs return."""
    by_text = zip(files.fingerprints(texts).tolist(), answers.tolist(), strict=True)
    study.workdir.write(_RECORD, {"answers": list(map(list, by_text)), "labelling_models": models})


def learned_of(study: Study) -> Result | None:
    """Returns the stage's result, or None before `sibe learn` or where too few coded texts are left."""
    if not (study.workdir.read(_RECORD) or {}).get("answers"):
        return None
    return result if (result := study[LEARNED]).facts["answers"] >= FEWEST_ANSWERS else None


def load_beliefs(study: Study) -> Judged:
    """Each text's probability and familiarity, as the outputs show them."""
    if learned := learned_of(study):
        return Judged(np.load(learned / files.BELIEFS), np.load(learned / _FAMILIAR))
    return Judged(np.load(study[BELIEFS] / files.BELIEFS), load_familiar(study))


def belief_source(study: Study) -> str:
    """Returns where the outputs' beliefs come from: "classifier" or "column"."""
    return "classifier" if learned_of(study) else study[BELIEFS].facts["source"]


def load_head(learned: Result) -> tuple["Head", Region]:
    """The head, and the region of the texts that it was tested on."""
    from sibe_jax.core.classifier.head import Head

    mean, axes, radius = files.load_arrays(learned / _REGION).values()
    return Head.from_arrays(files.load_arrays(learned / _HEAD)), Region(mean, axes, float(radius))


def held_out(study: Study, coded: Int[np.ndarray, " coded"]) -> Float[np.ndarray, " nodes"] | None:
    """Probabilities that owe nothing to each text's own answer. None if the classifier has seen those."""
    if learned := learned_of(study):
        return np.load(learned / _HELD_OUT)
    nodes = files.node_count(corpus_of(study))
    return None if _was_trained_on(study, coded) else np.load(study[BELIEFS] / files.BELIEFS)[:nodes]


def best_guess(study: Study, coded: Int[np.ndarray, " coded"]) -> Float[np.ndarray, " nodes"]:
    """Returns the probabilities that a sample is drawn by. None was learned from its own text's answer."""
    if learned := learned_of(study):
        return np.load(learned / _HELD_OUT)
    opinions = list(_opinions(study, coded).values())
    return np.mean(opinions, 0) if opinions else np.full(files.node_count(corpus_of(study)), 0.5)


def _opinions(study: Study, coded: Int[np.ndarray, " coded"]) -> dict[str, Float[np.ndarray, " nodes"]]:
    """The probabilities of the study's "own" source of belief and of the "ready" one, if they can serve."""
    opinions, facts = {}, study[BELIEFS].facts
    if not _was_trained_on(study, coded):
        doubt = _DOUBT_OF_COLUMN * (facts["source"] == "column")
        opinions["own"] = np.clip(np.load(study[BELIEFS] / files.BELIEFS), doubt, 1 - doubt)
    if not facts.get("ready") and (ready := ready_probabilities(study)) is not None:
        opinions["ready"] = ready
    return {name: x[: files.node_count(corpus_of(study))] for name, x in opinions.items()}


def _was_trained_on(study: Study, coded: Int[np.ndarray, " coded"]) -> bool:
    """Whether the classifier's labelled files held the coded texts."""
    if study.classifier is None or not len(coded):
        return False
    if study.classifier != FINETUNED:
        # One from another workdir keeps nothing of its texts, but names the sheets that it read.
        path = find_checkpoint(locate(study, study.classifier)).folder / VALIDATION_FILE
        record = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
        keys = (name.removeprefix(files.SHEET) for name in study.workdir.record_names(files.SHEET))
        return any(f'"{sheet_id(key)}"' in record for key in keys)
    if files.LABELLED not in (trained := study.kept_result("finetune")).digests:
        return False
    texts = files.load_node_texts(corpus_of(study))
    known = np.isin(files.fingerprints(texts), np.load(trained / files.LABELLED))
    # Any file that was labelled before the sample was drawn holds about as many of the other texts.
    return known[coded].mean() > 0.1 + np.delete(known, coded).sum() / max(len(known) - len(coded), 1)


def _build(study: Study, out: Path) -> Facts:
    from sibe_jax.core.classifier.head import Readings, learn

    record, texts = study.workdir.read(_RECORD) or {}, files.load_node_texts(corpus_of(study))
    by_text = dict(record["answers"])
    values = np.array([by_text.get(each, np.nan) for each in files.fingerprints(texts).tolist()])
    if len(coded := np.flatnonzero(~np.isnan(values))) < FEWEST_ANSWERS:
        return {"answers": len(coded)}
    vectors, opinions = load_plain_vectors(study), _opinions(study, coded)
    corpus = Readings(texts, vectors, np.reshape(list(opinions.values()), (-1, len(texts))).T)
    learned, region = learn(corpus, coded, values[coded]), Region.around(vectors[coded])
    # A text with nothing to read keeps the belief that it had. A coded one gets its answer, but for a tie.
    probabilities, familiar = np.load(study[BELIEFS] / files.BELIEFS), load_familiar(study)
    probabilities[: len(texts)] = np.where(values % 1 == 0, values, learned.probabilities)
    familiar[: len(texts)] |= region.holds(vectors)
    np.save(out / files.BELIEFS, probabilities)
    np.save(out / _FAMILIAR, familiar)
    np.save(out / _HELD_OUT, learned.held_out)
    files.save_arrays(out / _HEAD, learned.head.to_arrays())
    files.save_arrays(out / _REGION, vars(region))
    return {
        "answers": len(coded),
        "labelling_models": record["labelling_models"],
        "starts_from": list(opinions),
        "gain_from_last_half": learned.gain,
    }


LEARNED = Stage(
    "learned",
    key=lambda study: (corpus_of(study).digest, study.digests(BELIEFS, EMBED), study.workdir.read(_RECORD)),
    build=_build,
    code=("stages.learned",),
)
