"""`sibe compare`: the paper's Tables 3 and 5, with controls."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.analysis.report.tables import TITLES, to_row, write_tables
from sibe_jax.analysis.scoring.scores import Scorer, Undefined, to_json
from sibe_jax.core.archetypes.hierarchy import Hierarchy, Labels
from sibe_jax.core.archetypes.partition import find_archetypes
from sibe_jax.core.archetypes.space import sample_of
from sibe_jax.core.features import affect
from sibe_jax.core.gnn.problem import prepare
from sibe_jax.core.gnn.train import train
from sibe_jax.core.graph.build import Graph, build_graph, evidence_of
from sibe_jax.core.vectors import renumber
from sibe_jax.corpus import ReadOptions, read_corpus
from sibe_jax.errors import InputError
from sibe_jax.experiments.baselines import Clustering, Points, baselines
from sibe_jax.experiments.narratives import PAPER_NARRATIVES, match_narratives
from sibe_jax.parallel.mesh import fetch
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline import files
from sibe_jax.pipeline.commands import Recipe, opened
from sibe_jax.pipeline.encoding import encode
from sibe_jax.pipeline.fitting import load_encoder_vectors, load_graph
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.pipeline.publishing import publish

_TITLES = TITLES | {"unassigned_share": "unassigned", "own_keywords_c_v": "c_v, own keywords"}


def compare(workdir: str | Path, recipe: Recipe, narratives: str | Path | None = None) -> str:
    """`narratives` is a table with the columns name and description, or "paper" for the paper's nine."""
    references = None if narratives is None else _read_narratives(narratives)
    with opened(workdir, recipe) as pipeline:
        pipeline.check()
        pipeline.cluster()
        pipeline.remember()
        publish(pipeline)
        config, root = pipeline.config, pipeline.workdir.root
        index, texts = files.load_index(root), files.load_node_texts(root)
        sample, groups = sample_of(index.nodes, config.seed), index.node_groups()
        known = files.load_node_labels(root)[sample], None if groups is None else groups[sample]
        scorer = Scorer(
            [texts[i] for i in sample],
            index.counts[sample],
            files.load_vectors(root)[sample],
            *known,
            config.seed,
        )
        rows, partitions = [], {}
        for space, points, clusterings in _candidates(pipeline, texts, sample):
            own = scorer.space(points[sample])
            leakage = scorer.leakage(own, "persona")
            for each in clusterings:
                log.info("%s on %s", each.method, space)
                scores = {}
                if each.labels is not None:
                    partitions[each.method, space] = each.labels
                    scores = scorer.partition(each.labels, own, config.cluster.keywords) | leakage
                    if each.own_keywords is not None:
                        scores["own_keywords_c_v"] = scorer.topics(each.own_keywords)["c_v"]
                rows.append(({"method": each.method, "space": space}, scores, each.note))
        text = _write_methods(root / "comparison" / "methods", rows, len(sample), index.nodes)
        if references is not None:
            text += "\n" + _write_narratives(pipeline, references, partitions, sample)
        return f"{text}\nTables are in {pipeline.workdir.address('comparison')}"


def _candidates(
    pipeline: Pipeline, texts: list[str], sample: Int[np.ndarray, " sampled"]
) -> Iterator[tuple[str, Points, Iterator[Clustering] | list[Clustering]]]:
    """Each space's name and points, and the clusterings made in it."""
    config, root = pipeline.config, pipeline.workdir.root
    x, beliefs, graph = files.load_vectors(root), files.load_node_labels(root), load_graph(pipeline)
    persona = files.load_arrays(root / files.EMBEDDINGS)["persona"]
    labels = files.load_arrays(root / files.PARTITION)["labels"]
    k, random = int(labels.max()) + 1, np.random.default_rng(config.seed)

    def sampled(method: str, labels: Labels) -> list[Clustering]:
        return [Clustering(method, renumber(labels[sample]))]

    def control(points: Points, graph: Graph) -> list[Clustering]:
        hierarchy = Hierarchy(points, config.cluster.pca_variance, config.seed)
        return sampled(
            "control: archetypes",
            find_archetypes(points, hierarchy, config.cluster, evidence_of(graph, x)).labels,
        )

    yield "SiBeGNN", persona, sampled("archetypes", labels)
    yield "SiBeGNN", persona, baselines(persona, texts, sample, k, config)
    encoded = load_encoder_vectors(pipeline)
    yield "encoder", encoded, baselines(encoded, texts, sample, k, config)
    yield "SiBeGNN", persona, sampled("control: random partition", random.permutation(labels))
    yield "labels", beliefs[:, None].astype(np.float32), sampled("control: labels alone", beliefs)
    problem = prepare(graph, x, beliefs, config.gnn)
    untrained = train(problem, config.gnn.model_copy(update={"epochs": 0}), config.seed).persona
    yield "untrained network", untrained, control(untrained, graph)
    if problem.smoothed is not None:
        yield (
            "smoothed inputs, no network",
            fetch(problem.smoothed),
            control(fetch(problem.smoothed), graph),
        )
    shuffled = random.permutation(beliefs)
    graph = build_graph(x, shuffled, config.graph, config.gnn.weighted)[0]
    blind = train(prepare(graph, x, shuffled, config.gnn), config.gnn, config.seed).persona
    yield "shuffled labels", blind, control(blind, graph)


def _write_methods(stem: Path, rows: list[tuple[dict[str, str], dict, str]], sampled: int, nodes: int) -> str:
    shown, exact = [], []
    present = [name for name in _TITLES if any(name in scores for _, scores, _ in rows)]
    for names, scores, note in rows:
        cells = {_TITLES[name]: scores.get(name) for name in present}
        cells = {title: "undefined" if isinstance(x, Undefined) else x for title, x in cells.items()}
        shown.append({**names, **cells, "note": note})
        exact.append({**names, **to_row(to_json(scores)), "note": note})
    note = (
        "DBI and cDBI in a method's own space reward collapse, as `labels alone` shows; common cDBI judges"
        " every method in the input space. Outliers are left out of keywords, silhouette and DBI, which"
        " flatters them. k-means, Gaussian mixture and spectral are given the archetypes' k."
    )
    if sampled < nodes:
        note += (
            f" Every row is scored on one random sample of {sampled:,} of the {nodes:,} texts. Gaussian"
            " mixture, spectral, HDBSCAN and BERTopic are also fitted on it."
        )
    return write_tables(stem, shown, exact, note)


def _read_narratives(path: str | Path) -> tuple[list[str], list[str]]:
    options = ReadOptions(text_column="description", group_column="name")
    try:
        table = read_corpus([PAPER_NARRATIVES if path == "paper" else path], options).table
    except InputError as error:
        raise InputError(
            f"--narratives needs a table with the columns name and description. {error}"
        ) from None
    if not len(table):
        raise InputError(f"{path} has no narratives.")
    names = [name or f"narrative {row}" for row, name in enumerate(table["group"].to_pylist(), 1)]
    return names, table["text"].to_pylist()


def _write_narratives(
    pipeline: Pipeline,
    references: tuple[list[str], list[str]],
    partitions: dict[tuple[str, str], Labels],
    sample: Int[np.ndarray, " sampled"],
) -> str:
    (names, descriptions), settings = references, pipeline.config.embed
    # A classifier's vectors are mostly the label, so they can't match subjects.
    model = (settings.model, settings.max_length)
    if settings.model == "classifier":
        model = settings.heads_encoder, affect.HEADS_MAX_LENGTH
    described = encode(descriptions, *model, ["vectors"], pipeline.config).vectors
    vectors: Float[np.ndarray, "sampled width"] = pipeline.load_encoded(*model, "vectors")[sample]
    shown: list[dict[str, Any]] = []
    exact: list[dict[str, Any]] = []
    for (method, space), labels in partitions.items():
        matches, row = match_narratives(described, vectors, labels), {"method": method, "space": space}
        found = "; ".join(f"{names[match.narrative]} ({match.archetype})" for match in matches)
        shown.append({**row, "matched": f"{len(matches)}/{len(names)}", "narratives (cluster)": found})
        by_narrative = {match.narrative: match for match in matches}
        for number, name in enumerate(names):
            match = by_narrative.get(number)
            exact.append(
                {
                    **row,
                    "narrative": name,
                    "cluster": match and match.archetype,
                    "similarity": match and match.similarity,
                }
            )
    note = (
        "Automatic matches by sentence similarity, not people's judgement. More clusters match more easily."
    )
    return write_tables(pipeline.workdir / "comparison" / "narratives", shown, exact, note)
