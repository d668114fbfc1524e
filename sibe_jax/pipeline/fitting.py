"""The stages from encoded texts to archetypes."""

import importlib.metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from jaxtyping import Float

from sibe_jax.archetypes.hierarchy import Hierarchy
from sibe_jax.archetypes.partition import find_archetypes, margins
from sibe_jax.archetypes.table import archetype_table
from sibe_jax.evaluation.scores import Scorer, to_json
from sibe_jax.features.discourse import FEATURES, discourse_features
from sibe_jax.features.enrich import enrich, join
from sibe_jax.gnn.problem import prepare
from sibe_jax.gnn.train import CURVES, train
from sibe_jax.graph.build import Graph, build_graph, empty_graph, evidence_of
from sibe_jax.pipeline import files
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.report.tables import columns_of, write_csv
from sibe_jax.runtime.progress import log
from sibe_jax.runtime.trees import filled, named_arrays
from sibe_jax.vectors import centroids, unit_rows


def node_texts(root: Path) -> list[str]:
    return files.load_texts(root)[: files.load_index(root).nodes]


def embed_nodes(pipeline: Pipeline) -> dict[str, np.ndarray]:
    texts, settings = node_texts(pipeline.workdir.root), pipeline.config.embed
    features = discourse_features(texts, settings, pipeline.load_encoded)
    encoded = pipeline.load_encoded(pipeline.encoder_name, settings.max_length, "vectors")
    vectors, mean = enrich(join(encoded[: len(texts)], features, settings))
    return {"vectors": vectors, "mean": mean, "features": features}


def load_vectors(root: Path) -> Float[np.ndarray, "nodes width"]:
    return files.load_arrays(root / files.EMBEDDED)["vectors"]


def load_encoder_vectors(pipeline: Pipeline) -> Float[np.ndarray, "nodes width"]:
    """Of length 1, without the discourse features: what other methods are usually given."""
    vectors = pipeline.load_encoded(pipeline.encoder_name, pipeline.config.embed.max_length, "vectors")
    return unit_rows(vectors[: files.load_index(pipeline.workdir.root).nodes])


def load_graph(pipeline: Pipeline) -> Graph:
    return filled(empty_graph(pipeline.config.graph), files.load_arrays(pipeline.workdir / files.GRAPH))


def load_scorer(pipeline: Pipeline) -> Scorer:
    root, config, index = pipeline.workdir.root, pipeline.config, files.load_index(pipeline.workdir.root)
    known = files.load_node_labels(root), index.node_groups()
    return Scorer(node_texts(root), index.counts, load_vectors(root), *known, config.seed)


def write_embedded(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    arrays = embed_nodes(pipeline)
    files.save_arrays(out / files.EMBEDDED, arrays)
    return {"feature_means": dict(zip(FEATURES, arrays["features"].mean(0).tolist(), strict=True))}


def _write_graph(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    root, config = pipeline.workdir.root, pipeline.config
    graph, facts = build_graph(
        load_vectors(root), files.load_node_labels(root), config.graph, config.gnn.weighted
    )
    files.save_arrays(out / files.GRAPH, named_arrays(graph))
    for sign, edges in facts["edges"].items():
        log.info("%d %s edges, and %d nodes with none", edges, sign, facts["isolated_nodes"][sign])
    return facts


def _write_model(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    root, config = pipeline.workdir.root, pipeline.config
    problem = prepare(load_graph(pipeline), load_vectors(root), files.load_node_labels(root), config.gnn)
    trained = train(problem, config.gnn, config.seed)
    files.save_arrays(out / files.MODEL, named_arrays(trained.model))
    files.save_arrays(out / files.EMBEDDINGS, {"belief": trained.belief, "persona": trained.persona})
    rows = [
        {"epoch": n, **dict(zip(CURVES, row, strict=True))} for n, row in enumerate(trained.curves.tolist())
    ]
    write_csv(out / "losses.csv", ("epoch", *CURVES), rows)
    return {"best": min(rows, key=lambda row: row["total"], default=None)}


def _write_archetypes(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    root, config = pipeline.workdir.root, pipeline.config
    index, z, scorer = (
        files.load_index(root),
        files.load_arrays(root / files.EMBEDDINGS),
        load_scorer(pipeline),
    )
    persona = z["persona"]
    hierarchy = Hierarchy(persona, config.cluster.pca_variance, config.seed)
    evidence = evidence_of(load_graph(pipeline), load_vectors(root))
    partition = find_archetypes(persona, hierarchy, config.cluster, evidence)
    labels, centres = partition.labels, centroids(persona, partition.labels)
    margin = margins(persona, centres, labels).astype(np.float32)
    arrays = {"labels": labels, "margins": margin, "centres": centres, "linkage": hierarchy.linkage}
    files.save_arrays(out / files.PARTITION, arrays)

    probabilities = np.load(root / files.BELIEFS)[index.text_of]
    if pipeline.classifier is None and index.beliefs is not None:
        probabilities = index.beliefs.astype(np.float32)
    beliefs, readable = files.labels_of(probabilities), index.text_of < index.nodes
    table = pyarrow.parquet.ParquetFile(root / "corpus.parquet").read(["id", "chat", "date", "text"])
    added = {"belief_prob": probabilities, "belief": beliefs, "archetype": index.per_message(labels, -1)}
    for name, column in added.items():
        table = table.append_column(name, pa.array(column))
    table = table.append_column("margin", pa.array(index.per_message(margin, 0), mask=~readable))
    pyarrow.parquet.write_table(table, out / "messages.parquet")
    for name, embedding in z.items():
        np.save(out / f"{name}.npy", index.per_message(embedding, 0))
    messages = index.text_of[readable], beliefs[readable]
    rows = archetype_table(
        node_texts(root), labels, scorer.keywords(labels, config.cluster.keywords), *messages
    )
    write_csv(out / "archetypes.csv", columns_of(rows), rows)

    own = scorer.space(persona)
    scores = scorer.partition(labels, own, config.cluster.keywords) | scorer.leakage(own, "persona")
    assert scorer.common is not None
    scores |= scorer.leakage(scorer.common, "input") | scorer.leakage(
        scorer.space(z["belief"]), "belief_space"
    )
    return {
        "clustering": {
            "dimensions": hierarchy.points.shape[1],
            "k_before_merging": partition.k_before_merging,
            "k_scores": partition.k_scores,
        },
        "scores": to_json(scores),
        "archetypes": rows,
        "versions": {name: importlib.metadata.version(name) for name in ("sibe-jax", "jax", "flax")},
    }


WRITERS = {"graph": _write_graph, "train": _write_model, "cluster": _write_archetypes}
