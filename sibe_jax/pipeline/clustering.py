"""The stages from persona vectors to archetypes and their scores."""

import importlib.metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from jaxtyping import Float, Int

from sibe_jax.analysis.archetype_table import archetype_table
from sibe_jax.analysis.scoring.scores import Scorer, to_json
from sibe_jax.core.archetypes.hierarchy import Hierarchy
from sibe_jax.core.archetypes.partition import find_archetypes, margins
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.vectors import centroids
from sibe_jax.pipeline import files
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.store.rows import columns_of, write_csv


def load_scorer(pipeline: Pipeline) -> Scorer:
    root, config, index = pipeline.workdir.root, pipeline.config, files.load_index(pipeline.workdir.root)
    known = files.load_node_labels(root), index.node_groups()
    return Scorer(files.load_node_texts(root), index.counts, files.load_vectors(root), *known, config.seed)


def _persona(pipeline: Pipeline) -> Float[np.ndarray, "nodes persona"]:
    return files.load_array(pipeline.workdir / files.EMBEDDINGS, "persona")


def write_tree(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    hierarchy = Hierarchy(_persona(pipeline), pipeline.config.cluster.pca_variance, pipeline.config.seed)
    np.save(out / files.TREE, hierarchy.linkage)
    return {"dimensions": hierarchy.points.shape[1]}


def write_cut(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    config, persona, evidence = pipeline.config, _persona(pipeline), None
    if config.cluster.choose_k == "graph":
        from sibe_jax.core.graph.build import evidence_of
        from sibe_jax.pipeline.fitting import load_graph

        evidence = evidence_of(load_graph(pipeline), files.load_vectors(pipeline.workdir.root))
    linkage = np.load(pipeline.workdir / files.TREE)
    hierarchy = Hierarchy(persona, config.cluster.pca_variance, config.seed, linkage)
    partition = find_archetypes(persona, hierarchy, config.cluster, evidence)
    np.save(out / files.CUT, partition.labels)
    return {
        "k_before_merging": partition.k_before_merging,
        "k_scores": partition.k_scores,
        "sizes": np.bincount(partition.labels).tolist(),
    }


def write_cluster(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    root, count, edits = pipeline.workdir.root, pipeline.config.cluster.keywords, pipeline.edits()
    index, z = files.load_index(root), files.load_arrays(root / files.EMBEDDINGS)
    clusters, archetype_of = np.load(root / files.CUT), np.array(edits.archetype_of)
    labels, centres = archetype_of[clusters], centroids(z["persona"], clusters)
    margin = margins(z["persona"], centres, labels, archetype_of).astype(np.float32)
    arrays = {"labels": labels, "margins": margin, "centres": centres, "archetype_of": archetype_of}
    files.save_arrays(out / files.PARTITION, {**arrays, "linkage": np.load(root / files.TREE)})
    for name, embedding in z.items():
        np.save(out / f"{name}.npy", index.per_message(embedding, 0))

    probabilities = np.load(root / files.BELIEFS)[index.text_of]
    if pipeline.classifier is None and index.beliefs is not None:
        probabilities = index.beliefs.astype(np.float32)
    scorer, readable = load_scorer(pipeline), index.text_of < index.nodes
    rows = archetype_table(
        files.load_node_texts(root),
        labels,
        scorer.keywords(labels, count),
        index.text_of[readable],
        labels_of(probabilities[readable]),
        [archetype.name for archetype in edits.archetypes],
    )
    write_csv(out / "archetypes.csv", columns_of(rows), rows)
    _write_messages(out, root, probabilities, labels, margin, [row["name"] for row in rows])

    own = scorer.space(z["persona"])
    scores = scorer.partition(labels, own, count) | scorer.leakage(own, "persona")
    assert scorer.common is not None
    scores |= scorer.leakage(scorer.common, "input")
    scores |= scorer.leakage(scorer.space(z["belief"]), "belief_space")
    versions = {name: importlib.metadata.version(name) for name in ("sibe-jax", "jax", "flax")}
    return {"scores": to_json(scores), "archetypes": rows, "versions": versions}


def _write_messages(
    out: Path,
    root: Path,
    probabilities: Float[np.ndarray, " messages"],
    labels: Int[np.ndarray, " nodes"],
    margin: Float[np.ndarray, " nodes"],
    names: list[str],
) -> None:
    index = files.load_index(root)
    archetypes = index.per_message(labels, -1)
    added = {
        "belief_prob": pa.array(probabilities),
        "belief": pa.array(labels_of(probabilities)),
        "archetype": pa.array(archetypes),
        "margin": pa.array(index.per_message(margin, 0), mask=archetypes < 0),
        "name": pa.array(names).take(pa.array(archetypes, mask=archetypes < 0)),
    }
    table = pyarrow.parquet.ParquetFile(root / "corpus.parquet").read(["id", "chat", "date", "text"])
    for name, column in added.items():
        table = table.append_column(name, column)
    pyarrow.parquet.write_table(table, out / "messages.parquet")
