"""The stages from encoded texts to the two embeddings."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.core.features.discourse import discourse_features, feature_names
from sibe_jax.core.features.enrich import enrich, join
from sibe_jax.core.gnn.problem import prepare
from sibe_jax.core.gnn.train import CURVES, train
from sibe_jax.core.graph.build import Graph, build_graph, graph_from
from sibe_jax.core.trees import named_arrays
from sibe_jax.core.vectors import in_parts, unit_rows
from sibe_jax.parallel import hosts
from sibe_jax.parallel.mesh import fetch
from sibe_jax.parallel.process import release_freed_memory
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline import files
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.store.checkpoints import Checkpoints
from sibe_jax.store.rows import write_csv
from sibe_jax.store.scalars import Scalars


def embed_nodes(pipeline: Pipeline) -> dict[str, np.ndarray]:
    texts, settings = files.load_node_texts(pipeline.workdir.root), pipeline.config.embed
    load = functools.cache(pipeline.load_encoded)
    encoded, names = load(pipeline.encoder_name, settings.max_length, "vectors"), feature_names(settings)
    features = np.empty((len(texts), len(names)), np.float32)
    vectors = np.empty((len(texts), encoded.shape[1] + len(names)), np.float32)

    def outputs(rows: slice, *request: Any) -> np.ndarray:
        return load(*request)[rows]

    for rows in in_parts(len(texts)):
        features[rows] = discourse_features(texts[rows], settings, functools.partial(outputs, rows))
        vectors[rows] = join(encoded[: len(texts)][rows], features[rows], settings)
    mean = vectors.mean(0, dtype=np.float64).astype(np.float32)
    for rows in in_parts(len(texts)):
        vectors[rows] = enrich(vectors[rows], mean)[0]
    return {"vectors": vectors, "mean": mean, "features": features}


def load_encoder_vectors(pipeline: Pipeline) -> Float[np.ndarray, "nodes width"]:
    """Of length 1, without the discourse features: what other methods are usually given."""
    vectors = pipeline.load_encoded(pipeline.encoder_name, pipeline.config.embed.max_length, "vectors")
    return unit_rows(vectors[: files.load_index(pipeline.workdir.root).nodes])


def load_graph(pipeline: Pipeline) -> Graph:
    return graph_from(files.load_arrays(pipeline.workdir / files.GRAPH), pipeline.config.graph)


def write_embed(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    arrays = embed_nodes(pipeline)
    files.save_arrays(out / files.EMBEDDED, arrays)
    means = arrays["features"].mean(0, dtype=np.float64).tolist()
    return {"feature_means": dict(zip(feature_names(pipeline.config.embed), means, strict=True))}


def write_graph(out: Path, pipeline: Pipeline) -> dict[str, Any]:
    root, config = pipeline.workdir.root, pipeline.config
    graph, facts = build_graph(
        files.load_vectors(root), files.load_node_labels(root), config.graph, config.gnn.weighted
    )
    arrays = named_arrays(fetch(graph))
    if hosts.is_writer():
        files.save_arrays(out / files.GRAPH, arrays)
    for sign, edges in facts["edges"].items():
        log.info("%d %s edges, and %d nodes with none", edges, sign, facts["isolated_nodes"][sign])
    if "sampled" in facts:
        log.info(
            "Training uses an unbiased sample of %.2g%% of the pairs",
            100 * facts["sampled"]["share_of_pairs"],
        )
    if "recall" in facts.get("search", {}):
        log.info(
            "The approximate search found %.1f%% of the true neighbours", 100 * facts["search"]["recall"]
        )
    return facts


def write_train(out: Path, pipeline: Pipeline, partial: Path) -> dict[str, Any]:
    root, config = pipeline.workdir.root, pipeline.config
    problem = prepare(
        load_graph(pipeline), files.load_vectors(root), files.load_node_labels(root), config.gnn
    )
    release_freed_memory()
    checkpoints = Checkpoints(partial, config.devices.checkpoint_seconds)
    scalars = Scalars(pipeline.workdir / "tensorboard" / "train")
    trained = train(problem, config.gnn, config.seed, checkpoints=checkpoints, scalars=scalars)
    files.save_arrays(out / files.MODEL, named_arrays(trained.model))
    files.save_arrays(out / files.EMBEDDINGS, {"belief": trained.belief, "persona": trained.persona})
    rows = [
        {"epoch": n, **dict(zip(CURVES, row, strict=True))} for n, row in enumerate(trained.curves.tolist())
    ]
    write_csv(out / "losses.csv", ("epoch", *CURVES), rows)
    return {"best": min(rows, key=lambda row: row["total"], default=None)}
