"""`sibe compare`: the paper's Tables 3 and 5, with controls."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from sibe_jax.analysis.report.tables import TITLES, to_row, write_tables
from sibe_jax.analysis.scoring.scores import Scorer, Undefined, to_json
from sibe_jax.core.archetypes.hierarchy import Labels
from sibe_jax.core.archetypes.space import sample_of
from sibe_jax.core.features import affect
from sibe_jax.core.fit import Fit
from sibe_jax.core.gnn.losses import SimilarityReconstruction
from sibe_jax.core.vectors import renumber, unit_rows
from sibe_jax.corpus import ReadOptions, read_corpus
from sibe_jax.errors import InputError
from sibe_jax.experiments.baselines import Clustering, Points, baselines
from sibe_jax.experiments.narratives import PAPER_NARRATIVES, match_narratives
from sibe_jax.parallel.mesh import fetch
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline.commands import prepare as prepare_stages
from sibe_jax.pipeline.opening import opened
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.cluster import CLUSTER, load_labels
from sibe_jax.stages.embed import EMBED, load_plain_vectors
from sibe_jax.stages.encode import Pass, encoded, encoder_pass
from sibe_jax.stages.graph import on_graph
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.publishing import publish
from sibe_jax.stages.train import load_persona
from sibe_jax.store.outputs import files_of
from sibe_jax.store.results import Facts
from sibe_jax.study import files
from sibe_jax.study.choices import Recipe
from sibe_jax.study.encoders import load_encoder, run_encoder
from sibe_jax.study.models import locate
from sibe_jax.study.study import Study

_TITLES = TITLES | {"unassigned_share": "unassigned", "own_keywords_c_v": "c_v, own keywords"}


def compare(workdir: str | Path, recipe: Recipe, narratives: str | Path | None = None) -> str:
    """Scores the workdir's archetypes beside other methods and controls. Returns the tables, as text.

    `narratives` is a table with the columns name and description, or "paper" for the paper's nine.
    """
    references = None if narratives is None else _read_narratives(narratives)
    with opened(workdir, recipe) as study:
        prepare_stages(study, "report")
        publish(study)
        folder = study.workdir

        def build(out: Path) -> Facts:
            return {"text": _compare(study, references, out)}

        result = folder.results.get("comparison", study[CLUSTER].digest, build, again=True, quiet=True)
        # Each table is a group of its own, so that one which this command doesn't write stays.
        written = files_of(result, folder="comparison/")
        tables = {name.partition(".")[0] for name in written}
        folder.outputs.show(
            {table: {n: x for n, x in written.items() if n.startswith(table)} for table in tables}
        )
        return f"{result.facts['text']}\nTables are in {folder.address('comparison')}"


def _compare(study: Study, references: tuple[list[str], list[str]] | None, out: Path) -> str:
    config, corpus = study.config, corpus_of(study)
    index, texts = files.load_index(corpus), files.load_masked_texts(corpus)
    sample, groups = sample_of(index.nodes, config.seed), index.node_groups()
    scorer = Scorer(
        [texts[i] for i in sample],
        index.counts[sample],
        files.load_vectors(study[EMBED])[sample],
        files.load_node_labels(corpus, study[BELIEFS])[sample],
        None if groups is None else groups[sample],
        config.seed,
    )
    rows, partitions = [], {}
    for space, points, clusterings in _candidates(study, texts, sample):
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
    text = _write_methods(out / "methods", rows, len(sample), index.nodes)
    if references is not None:
        text += "\n" + _write_narratives(out / "narratives", study, references, partitions, sample)
    return text


def _candidates(
    study: Study, texts: list[str], sample: Int[np.ndarray, " sampled"]
) -> Iterator[tuple[str, Points, Iterator[Clustering] | list[Clustering]]]:
    """Each space's name and points, and the clusterings made in it."""
    config, fit, persona, labels = study.config, on_graph(study), load_persona(study), load_labels(study)
    k, random, beliefs = int(labels.max()) + 1, np.random.default_rng(config.seed), fit.beliefs

    def sampled(method: str, labels: Labels) -> list[Clustering]:
        return [Clustering(method, renumber(labels[sample]))]

    yield "SiBeGNN", persona, sampled("archetypes", labels)
    yield "SiBeGNN", persona, baselines(persona, texts, sample, k, config)
    plain = unit_rows(load_plain_vectors(study))
    yield "encoder", plain, baselines(plain, texts, sample, k, config)
    yield "SiBeGNN", persona, sampled("control: random partition", random.permutation(labels))
    yield "labels", beliefs[:, None].astype(np.float32), sampled("control: labels alone", beliefs)
    for space, control in _controls(fit, random.permutation(beliefs)):
        yield space, control.persona, sampled("control: archetypes", control.archetypes)


def _controls(fit: Fit, shuffled: Int[np.ndarray, " nodes"]) -> Iterator[tuple[str, Fit]]:
    """Stage 2 without its training, without its network, and without true beliefs."""
    config = fit.config
    yield "untrained network", fit.variant(config.override({"gnn.epochs": 0}))
    if config.gnn.recon_target == "similarity":
        smoothed = SimilarityReconstruction(config.gnn.smoothing_hops).target(fit.problem.data)
        yield "smoothed inputs, no network", fit.variant(config, fetch(smoothed))
    yield "shuffled labels", Fit(fit.vectors, shuffled, config)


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
    stem: Path,
    study: Study,
    references: tuple[list[str], list[str]],
    partitions: dict[tuple[str, str], Labels],
    sample: Int[np.ndarray, " sampled"],
) -> str:
    (names, descriptions), settings = references, study.config.embed
    # A classifier's vectors are mostly the label, so they can't match subjects.
    plain = Pass(settings.heads_encoder, affect.HEADS_MAX_LENGTH, ("vectors",))
    model, length, _, pooling, prefix = its_pass = (
        plain if settings.model == "classifier" else encoder_pass(study)
    )
    encoder = load_encoder(locate(study, model), length, False, study.config, pooling, prefix)
    described = run_encoder(encoder, descriptions, ["vectors"], study.config).vectors
    vectors = files.load_array(encoded(study, its_pass) / files.ENCODED, "vectors")[sample]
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
    return write_tables(stem, shown, exact, note)
