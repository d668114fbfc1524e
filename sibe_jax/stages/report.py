"""The page, its figures and its tables."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet

from sibe_jax.corpus.cleaning import word_count
from sibe_jax.parallel.progress import log
from sibe_jax.settings import Config
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.cluster import CLUSTER, load_labels
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.learned import load_beliefs
from sibe_jax.stages.metrics import metrics_of
from sibe_jax.stages.prevalence import PREVALENCE, evidence_of
from sibe_jax.stages.train import TRAIN, load_persona
from sibe_jax.stages.tree import TREE
from sibe_jax.store.results import Facts
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.models import encoder_name
from sibe_jax.study.study import FINETUNED, Stage, Study

if TYPE_CHECKING:
    from sibe_jax.analysis.report.contents import Contents


def contents_of(study: Study) -> "Contents":
    """All that the report shows, masked."""
    from sibe_jax.analysis.report.breakdowns import Messages
    from sibe_jax.analysis.report.contents import Sources, gather

    corpus = corpus_of(study)
    index = files.load_index(corpus)
    columns = ["chat", "date", "belief", "archetype"]
    table = pyarrow.parquet.ParquetFile(study[CLUSTER] / files.MESSAGES).read(columns)
    chats = table["chat"].combine_chunks().dictionary_encode()
    messages = Messages(
        files.masked_chat_names(corpus, chats.dictionary.to_pylist()),
        chats.indices.to_numpy(),
        table["date"].to_numpy().astype("datetime64[D]"),
        np.array(list(map(word_count, files.load_texts(corpus))))[index.text_of],
        table["belief"].to_numpy(),
        table["archetype"].to_numpy(),
        evidence_of(study).estimator,
    )
    sources = Sources(
        _reported(study),
        messages,
        files.load_masked_texts(corpus),
        index.counts,
        load_labels(study),
        load_beliefs(study).probabilities[: index.nodes],
        load_persona(study),
        files.load_array(study[EMBED] / files.EMBEDDED, "features"),
        np.load(study[TREE] / files.TREE),
        _losses(study[TRAIN] / files.LOSSES),
    )
    return gather(sources)


def _reported(study: Study) -> dict[str, Any]:
    """The metrics, with the settings that made the results: how the work was laid out is none of them."""
    metrics = metrics_of(study)
    config = {name: value for name, value in metrics["config"].items() if name != "devices"}
    if study.classifier != FINETUNED:
        given = {"model": study.classifier, "max_length": config["classifier"]["max_length"]}
        ready = {"model": "sibe's ready classifier"} if metrics["belief"].get("ready") else {}
        config["classifier"] = given if study.classifier else ready
        config["embed"]["model"] = encoder_name(study)
    if "vectors" in study.kept:
        config["embed"]["model"] = "the researchers' own vectors"
    return {**metrics, "config": config}


def _losses(path: Path) -> dict[str, list[float]]:
    """A workdir from format 1 may have lost this file, or hold a user's edit of it."""
    if not path.exists():
        return {}
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = list(csv.DictReader(file))
    try:
        return (
            {name: [float(row[name]) for row in rows] for name in ("epoch", *list(rows[0])[1:])}
            if rows
            else {}
        )
    except KeyError, TypeError, ValueError:
        log.warning("%s was edited, so the report leaves out its curves.", path)
        return {}


def _build(study: Study, out: Path) -> Facts:
    from sibe_jax.analysis.report.writing import write_report

    return write_report(out, contents_of(study))


def _cost(size: Size, _config: Config, _machine: Machine) -> Cost:
    return Cost("report", 4 + size.messages * 15e-6, 2 * size.text_bytes + 400 * size.messages)


REPORT = Stage(
    "report",
    key=lambda study: (
        study.digests(CLUSTER, BELIEFS, EMBED, TRAIN, TREE),
        study[PREVALENCE].key,
        _reported(study),
    ),
    build=_build,
    code=("stages.report",),
    outputs=("report.html", "figures", "tables"),
    cost=_cost,
)
