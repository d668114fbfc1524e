"""How much of each archetype is conspiratorial, and how well that is known."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from sibe_jax.analysis.findings.notes import share_note
from sibe_jax.analysis.findings.shares import ClassifierShares, Estimator, LabelShares, total
from sibe_jax.core.classifier.labels import VALIDATION_FILE, labels_of, positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.parallel.writer import on_writer
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.cluster import CLUSTER, load_labels
from sibe_jax.stages.codebook import RECORDS, Codebook
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.learned import belief_source, learned_of, load_beliefs
from sibe_jax.store.disk import file_digest
from sibe_jax.store.results import Facts
from sibe_jax.store.rows import columns_of, write_csv
from sibe_jax.study import files
from sibe_jax.study.models import locate
from sibe_jax.study.study import FINETUNED, Stage, Study

if TYPE_CHECKING:
    from sibe_jax.stages.corrected import Corrections

Confusion = list[list[int]]
Row = dict[str, Any]


class Evidence(NamedTuple):
    """What is known of the messages that have an archetype."""

    archetypes: Int[np.ndarray, " messages"]
    familiar: Bool[np.ndarray, " messages"]
    corrections: "Corrections | None"
    # The best there is, and which that is: "coded", "classifier" or "column".
    estimator: Estimator
    basis: str


def evidence_of(study: Study) -> Evidence:
    """Returns the coded sample's estimator if there are answers, and otherwise that of the labels."""
    index, judged, source = files.load_index(corpus_of(study)), load_beliefs(study), belief_source(study)
    placed = index.text_of < index.nodes
    text_of = index.text_of[placed]
    archetypes, familiar = load_labels(study).astype(np.int64)[text_of], judged.familiar[text_of]
    corrections = None
    if study.workdir.record_names(RECORDS) and (book := Codebook(study)).readings:
        from sibe_jax.stages.corrected import Corrections

        corrections = Corrections(study, book, text_of)
        if corrections.belief:
            return Evidence(archetypes, familiar, corrections, corrections.belief, "coded")
    labels = labels_of(index.message_beliefs(judged.probabilities, source == "column"))[placed]
    labelled = LabelShares(labels, text_of, None if index.authors is None else index.authors[placed])
    if source == "column":
        return Evidence(archetypes, familiar, corrections, labelled, source)
    flagged = ClassifierShares(labelled, archetypes, familiar, _validation(study)["validation"])
    return Evidence(archetypes, familiar, corrections, flagged, source)


def _key(study: Study) -> tuple:
    workdir, learned = study.workdir, learned_of(study)
    coding = on_writer(
        lambda: [file_digest(workdir / f"stages/{name}.json") for name in workdir.record_names(RECORDS)]
    )
    results = corpus_of(study).digest, study.digests(CLUSTER, BELIEFS), learned and learned.digest
    return results, _validation(study), coding


def _build(study: Study, out: Path) -> Facts:
    evidence, source, learned = evidence_of(study), belief_source(study), learned_of(study)
    rows, corrections = _rows(study[CLUSTER].facts["archetypes"], evidence), evidence.corrections
    facts = {
        "rows": rows,
        "basis": evidence.basis,
        "source": source,
        "not_measured": sum(row["share"] is None for row in rows[:-1]),
        "unfamiliar_share": float(1 - evidence.familiar.mean()),
        "learned": learned and learned.facts,
        **_validation(study),
        **(corrections.facts(source) if corrections else {"sample": None, "agreement": None}),
    }
    facts["note"] = share_note(facts) + (corrections.remarks() if corrections else "")
    table = [{**row, "basis": "not measured" if row["share"] is None else evidence.basis} for row in rows]
    write_csv(out / "prevalence.csv", columns_of(table), table)
    return facts


def _rows(archetypes: list[Row], evidence: Evidence) -> list[Row]:
    """One for each archetype, and a last for the whole corpus."""
    groupings = (evidence.archetypes, len(archetypes)), (np.zeros_like(evidence.archetypes), 1)

    def estimates(estimator: Estimator) -> list[Row]:
        return [row for grouping in groupings for row in estimator.of(*grouping).rows()]

    totals = {name: sum(row[name] for row in archetypes) for name in ("messages", "conspiratorial")}
    described = [*archetypes, {"archetype": "all", "name": "All", **totals}]
    familiar = np.concatenate([total(*grouping, evidence.familiar) for grouping in groupings]).tolist()
    fits = [{"coded": 0}] * len(described)
    if evidence.corrections and evidence.corrections.fit:
        fits = estimates(evidence.corrections.fit)
        # The whole corpus has a fit only if every archetype has.
        fits[-1]["coded"] = min(fit["coded"] for fit in fits)
    return [
        {name: each[name] for name in ("archetype", "name", "messages")}
        | {"classifier_share": each["conspiratorial"] / each["messages"], **estimate}
        | {f"fit_{name}": fit[name] if fit["coded"] else None for name in ("share", "low", "high")}
        | {"familiar_share": its_familiar / each["messages"]}
        for each, estimate, fit, its_familiar in zip(
            described, estimates(evidence.estimator), fits, familiar, strict=True
        )
    ]


def _validation(study: Study) -> dict[str, Any]:
    """The classifier's errors on its labelled file. They say nothing of a head that was learned since."""
    confusion, models = (None, []) if learned_of(study) else measured_error(study)
    # Agreement with another model says nothing of how often either is right.
    if confusion and models:
        return {"validation": None, "model_labelled": {"models": models, "confusion": confusion}}
    return {"validation": confusion}


def measured_error(study: Study) -> tuple[Confusion | None, list[str]]:
    """Of a classifier that sibe trained: [[tn, fp], [fn, tp]], and the models that gave its labels."""
    if study.classifier is None:
        return None, []
    if study.classifier == FINETUNED:
        facts = study.kept_result("finetune").facts
        return facts["validation"]["confusion"], facts.get("labelling_models", [])
    checkpoint = find_checkpoint(locate(study, study.classifier))
    if not (path := checkpoint.folder / VALIDATION_FILE).exists():
        return None, []
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        version, confusion = record["format"], np.array(record.get("confusion", ()))
        models = list(map(str, record.get("labelling_models", ())))
    except ValueError, KeyError, TypeError:
        version, confusion = 1, np.array(())
    if version != 1:
        raise InputError(f"{path} is in format {version}: upgrade sibe-jax to open it.")
    if confusion.shape != (2, 2) or confusion.dtype.kind != "i" or confusion.min() < 0:
        raise InputError(f"{path} is damaged: restore it, or delete it to go on with no measured error.")
    positive = positive_column(checkpoint, study.positive_label)
    return (confusion if positive else np.flip(confusion)).tolist(), models


PREVALENCE = Stage(
    "prevalence",
    _key,
    _build,
    code=("stages.prevalence", "stages.learned"),
    outputs=("prevalence.csv",),
)
