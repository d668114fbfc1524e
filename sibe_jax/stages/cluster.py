"""The archetypes as the user has edited them: their keywords, their scores and each message's place."""

import importlib.metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from jaxtyping import Bool, Float, Int

from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.parallel.memory import GIB
from sibe_jax.settings import Config
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.cut import CUT
from sibe_jax.stages.edits import edits_of
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.learned import belief_source, learned_of, load_beliefs
from sibe_jax.stages.train import TRAIN
from sibe_jax.stages.tree import TREE
from sibe_jax.store.results import Facts, Result
from sibe_jax.store.rows import columns_of, write_csv
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.study import Stage, Study

if TYPE_CHECKING:
    from sibe_jax.analysis.scoring.scores import Scorer


def load_labels(study: Study) -> Int[np.ndarray, " nodes"]:
    """Each text's archetype."""
    return files.load_array(study[CLUSTER] / files.PARTITION, "labels")


def load_scorer(study: Study) -> "Scorer":
    from sibe_jax.analysis.scoring.scores import Scorer

    corpus = corpus_of(study)
    index, beliefs = files.load_index(corpus), files.load_node_labels(corpus, study[BELIEFS])
    texts, vectors = files.load_masked_texts(corpus), files.load_vectors(study[EMBED])
    return Scorer(texts, index.counts, vectors, beliefs, index.node_groups(), study.config.seed)


def _key(study: Study) -> tuple:
    config, learned = study.config, learned_of(study)
    inputs = corpus_of(study).digest, study.digests(BELIEFS, EMBED, TRAIN, TREE, CUT)
    settings = config.cluster.keywords, config.report.show_slurs, config.seed
    return inputs, learned and learned.digest, edits_of(study).to_json(), settings


def _build(study: Study, out: Path) -> Facts:
    from sibe_jax.analysis.archetype_table import archetype_table
    from sibe_jax.analysis.findings.shares import mostly
    from sibe_jax.analysis.privacy.slurs import veil_slurs
    from sibe_jax.analysis.scoring.scores import to_json
    from sibe_jax.core.archetypes.partition import margins
    from sibe_jax.core.vectors import centroids

    corpus, count, edits = corpus_of(study), study.config.cluster.keywords, edits_of(study)
    index, z = files.load_index(corpus), files.load_arrays(study[TRAIN] / files.EMBEDDINGS)
    clusters, archetype_of = np.load(study[CUT] / files.CUT), np.array(edits.archetype_of)
    labels, centres = archetype_of[clusters], centroids(z["persona"], clusters)
    margin = margins(z["persona"], centres, labels, archetype_of).astype(np.float32)
    arrays = {"labels": labels, "margins": margin, "centres": centres, "archetype_of": archetype_of}
    files.save_arrays(out / files.PARTITION, arrays)
    for name, embedding in z.items():
        np.save(out / f"{name}.npy", index.per_message(embedding, 0))

    judged = load_beliefs(study)
    probabilities = index.message_beliefs(judged.probabilities, belief_source(study) == "column")
    scorer, readable = load_scorer(study), index.text_of < index.nodes
    keywords = scorer.keywords(labels, count)
    if not study.config.report.show_slurs:
        keywords = [list(map(veil_slurs, words)) for words in keywords]
    rows = archetype_table(
        files.load_node_texts(corpus),
        labels,
        keywords,
        index.text_of[readable],
        labels_of(probabilities[readable]),
        [archetype.name for archetype in edits.archetypes],
    )
    familiar = judged.familiar[index.text_of]
    is_measured = mostly(familiar[readable], labels[index.text_of[readable]], len(rows))
    for archetype in np.flatnonzero(~is_measured):
        rows[archetype]["conspiratorial_share"] = None
    write_csv(out / "archetypes.csv", columns_of(rows), rows)
    _write_messages(out, corpus, probabilities, familiar, labels, margin, [row["name"] for row in rows])

    own = scorer.space(z["persona"])
    scores = scorer.partition(labels, own, count) | scorer.leakage(own, "persona")
    assert scorer.common is not None
    scores |= scorer.leakage(scorer.common, "input")
    scores |= scorer.leakage(scorer.space(z["belief"]), "belief_space")
    versions = {name: importlib.metadata.version(name) for name in ("sibe-jax", "jax", "flax")}
    return {"scores": to_json(scores), "archetypes": rows, "versions": versions}


def _write_messages(
    out: Path,
    corpus: Result,
    probabilities: Float[np.ndarray, " messages"],
    familiar: Bool[np.ndarray, " messages"],
    labels: Int[np.ndarray, " nodes"],
    margin: Float[np.ndarray, " nodes"],
    names: list[str],
) -> None:
    index = files.load_index(corpus)
    archetypes = index.per_message(labels, -1)
    added = {
        "belief_prob": pa.array(probabilities, mask=np.isnan(probabilities)),
        "belief": pa.array(labels_of(probabilities), mask=np.isnan(probabilities)),
        "archetype": pa.array(archetypes),
        "margin": pa.array(index.per_message(margin, 0), mask=archetypes < 0),
        "name": pa.array(names).take(pa.array(archetypes, mask=archetypes < 0)),
        "familiar": pa.array(familiar),
    }
    table = pyarrow.parquet.ParquetFile(corpus / files.CORPUS).read(["id", "chat", "date", "text"])
    for name, column in added.items():
        table = table.append_column(name, column)
    pyarrow.parquet.write_table(table, out / files.MESSAGES)


def _cost(size: Size, _config: Config, _machine: Machine) -> Cost:
    memory = size.vector_bytes + 2 * size.text_bytes + 1500 * size.messages + 0.6 * GIB
    return Cost("cluster", 4 + size.nodes * 22e-6, memory)


CLUSTER = Stage(
    "cluster",
    _key,
    _build,
    code=("stages.cluster",),
    outputs=(files.MESSAGES, "persona.npy", "belief.npy", "archetypes.csv"),
    cost=_cost,
)
