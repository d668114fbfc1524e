"""How much of each archetype is conspiratorial, and how well that is known."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.analysis.findings.shares import binomial, error_range
from sibe_jax.core.classifier.labels import VALIDATION_FILE, positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.parallel.writer import on_writer
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.cluster import CLUSTER, load_labels
from sibe_jax.stages.codebook import RECORDS, Codebook
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.disk import file_digest
from sibe_jax.store.results import Facts
from sibe_jax.store.rows import columns_of, write_csv
from sibe_jax.study import files
from sibe_jax.study.models import locate
from sibe_jax.study.study import FINETUNED, Stage, Study

Confusion = list[list[int]]
Row = dict[str, Any]
_ADVICE = " For corrected shares, have people code a sample: see `sibe sample`."
_UNCORRECTED = "The share is the classifier's: that of the messages it flags, not corrected for its errors."
_MODEL_LABELLED = (
    f"{_UNCORRECTED} It was trained on model-labelled texts, so its errors against people's judgement are"
    f" unknown, and no range can be given.{_ADVICE}"
)


def _key(study: Study) -> tuple:
    workdir = study.workdir
    coding = on_writer(
        lambda: [file_digest(workdir / f"stages/{name}.json") for name in workdir.record_names(RECORDS)]
    )
    return study[CLUSTER].digest, study[BELIEFS].facts["source"], measured_error(study), coding


def _build(study: Study, out: Path) -> Facts:
    confusion, models = measured_error(study)
    # Agreement with another model says nothing of how often either is right.
    agreement, confusion = (confusion, None) if models else (None, confusion)
    source = study[BELIEFS].facts["source"]
    facts = _uncoded(study, study[CLUSTER].facts["archetypes"], source, confusion)
    if agreement:
        facts |= {"note": _MODEL_LABELLED, "model_labelled": {"models": models, "confusion": agreement}}
    if study.workdir.record_names(RECORDS) and (book := Codebook(study)).readings:
        from sibe_jax.stages.corrected import add_coding

        add_coding(facts, book, source)
    rows = [{**row, "basis": facts["basis"]} for row in facts["rows"]]
    write_csv(out / "prevalence.csv", columns_of(rows), rows)
    return facts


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
    except (ValueError, KeyError, TypeError):
        version, confusion = 1, np.array(())
    if version != 1:
        raise InputError(f"{path} is in format {version}: upgrade sibe-jax to open it.")
    if confusion.shape != (2, 2) or confusion.dtype.kind != "i" or confusion.min() < 0:
        raise InputError(f"{path} is damaged: restore it, or delete it to go on with no measured error.")
    positive = positive_column(checkpoint, study.positive_label)
    return (confusion if positive else np.flip(confusion)).tolist(), models


def _uncoded(study: Study, archetypes: list[Row], source: str, confusion: Confusion | None) -> dict[str, Any]:
    copies, labels = files.load_index(corpus_of(study)).counts, load_labels(study)
    totals = {name: sum(row[name] for row in archetypes) for name in ("messages", "conspiratorial")}
    rows = []
    for each in [*archetypes, {"archetype": "all", "name": "All", **totals}]:
        share = each["conspiratorial"] / each["messages"]
        low = high = None
        if source == "column":
            _, low, high = binomial(each["conspiratorial"], each["messages"])
        elif confusion is not None:
            its_copies = copies if each["archetype"] == "all" else copies[labels == each["archetype"]]
            _, low, high = error_range(share, its_copies, confusion)
        row = {name: each[name] for name in ("archetype", "name", "messages")}
        row |= {"classifier_share": share, "share": share, "low": low, "high": high, "coded": 0}
        rows.append(row | dict.fromkeys(("fit_share", "fit_low", "fit_high")))
    note = _uncoded_note(source, confusion)
    return {"rows": rows, "basis": source, "note": note, "agreement": None, "validation": confusion}


def _uncoded_note(source: str, confusion: Confusion | None) -> str:
    if source == "column":
        return (
            "The share is that of the messages which the belief column marks, with a 95% binomial (Wilson)"
            " interval. The interval takes the column's labels as true and the messages as independent."
        )
    if confusion is None:
        return (
            f"{_UNCORRECTED} This classifier came with no measured error, so no range can be given.{_ADVICE}"
        )
    (true_0, false_1), (false_0, true_1) = confusion
    return (
        f"{_UNCORRECTED} In validation it flagged {false_1} of {true_0 + false_1} other texts, and missed"
        f" {false_0} of {false_0 + true_1} conspiratorial ones. The range holds the true share if the"
        " classifier errs no more often in that archetype than those counts allow (their 95% limits). It may"
        f" err more on some subjects, or on messages unlike its training texts.{_ADVICE}"
    )


PREVALENCE = Stage(
    "prevalence",
    _key,
    _build,
    code=("stages.prevalence", "stages.codebook", "stages.corrected"),
    outputs=("prevalence.csv",),
)
