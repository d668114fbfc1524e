"""`sibe ablate`: sweeps over a workdir. Each finished run is stored, so a sweep resumes."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sibe_jax.analysis.scoring.intervals import agreement
from sibe_jax.analysis.scoring.scores import to_json
from sibe_jax.core.graph.build import build_graph
from sibe_jax.corpus import ReadOptions
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.experiments.ablation_tables import VariantScores, write_ablation
from sibe_jax.experiments.sweep import Outcome, Run, groups, sweep
from sibe_jax.experiments.variants import TABLES, Variant, grid_variants
from sibe_jax.parallel import hosts
from sibe_jax.parallel.progress import log, progress_bar
from sibe_jax.parallel.writer import on_writer
from sibe_jax.pipeline import files
from sibe_jax.pipeline.clustering import load_scorer
from sibe_jax.pipeline.commands import Recipe, opened
from sibe_jax.pipeline.fitting import embed_nodes, load_graph
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.settings import Config
from sibe_jax.store.workdir import FORMAT_VERSION, key_of, replacing


def ablate(
    workdir: str | Path,
    recipe: Recipe,
    tables: Sequence[str] = ("losses", "clustering"),
    grid: str | None = None,
    seeds: int = 5,
    labelled: str | Path | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """The workdir's own results stay as they are. `labelled` is for a grid over the classifier."""
    if unknown := set(tables) - set(TABLES):
        raise InputError(f"Unknown table {min(unknown)!r}: use {', '.join(TABLES)}.")
    with opened(workdir, Recipe()) as pipeline:
        stored_config = pipeline.config.flat()
        base = recipe.beside(recipe.load(stored=stored_config), stored_config, keep_classifier=True)
        variants = {name: TABLES[name](base) for name in tables}
        variants |= {"grid": grid_variants(base, grid)} if grid else {}

        def runs_of(variant: Variant) -> dict[int, Run]:
            return {
                seed: Run(
                    variant.config.override({"seed": seed if variant.network else base.seed}), variant.network
                )
                for seed in range(base.seed, base.seed + seeds)
            }

        runs = [run for table in variants.values() for variant in table for run in runs_of(variant).values()]
        paths = _complete(pipeline, list(dict.fromkeys(runs)), labelled, options)

        def write(name: str) -> str:
            rows = []
            for variant in variants[name]:
                stored = {seed: files.load_arrays(paths[run]) for seed, run in runs_of(variant).items()}
                scores = {seed: json.loads(str(each["scores"])) for seed, each in stored.items()}
                partitions = [
                    each["labels"] for seed, each in stored.items() if scores[seed]["k"] is not None
                ]
                rows.append(VariantScores(variant.name, scores, agreement(partitions)))
            return f"## {name}\n\n{write_ablation(pipeline.workdir / 'ablations' / name, rows)}"

        texts = on_writer(lambda: list(map(write, variants)))
        return "\n".join([*texts, f"Tables and plots are in {pipeline.workdir.address('ablations')}"])


def _complete(
    pipeline: Pipeline, runs: list[Run], labelled: str | Path | None, options: ReadOptions
) -> dict[Run, Path]:
    """Does the runs that aren't stored yet, and returns every run's file."""
    own = pipeline.config

    def retrains(config: Config) -> bool:
        return config.classifier != own.classifier

    if any(run.config.long_texts != own.long_texts for run in runs):
        raise InputError("A sweep can't change long_texts: use a workdir for each value.")
    if labelled is None and any(retrains(run.config) for run in runs):
        raise InputError("Changing classifier settings means fine-tuning again: give --labelled.")
    for alike in groups(runs, lambda run: (run.config.classifier, run.config.embed, run.config.graph.kind)):
        probe = Pipeline(pipeline.workdir, alike[0].config)
        probe.corpus()
        probe.check()
    paths: dict[Run, Path] = {}
    for alike in groups(runs, lambda run: (run.config.classifier, run.config.precision)):
        config, source = alike[0].config, pipeline
        if labelled is not None and retrains(config):
            source = _retrained(pipeline, config, labelled, options)
        paths |= _complete_on(source, alike)
    return paths


def _retrained(pipeline: Pipeline, config: Config, labelled: str | Path, options: ReadOptions) -> Pipeline:
    """A workdir inside this one, with the same corpus and another classifier."""
    config = pipeline.config.model_copy(
        update={"classifier": config.classifier, "precision": config.precision}
    )
    name = key_of(config.classifier.model_dump(), config.precision)
    inner = Pipeline(pipeline.workdir.inner(f"ablations/classifiers/{name}"), config)
    finetune = inner.prepare_finetune(labelled, options)
    has_groups = files.load_index(pipeline.workdir.root).groups is not None
    reading = ReadOptions(group_column="group" if has_groups else None)
    inner.ingest([pipeline.workdir / "corpus.parquet"], reading, for_fitting=True)
    inner.remember()
    finetune()
    return inner


def _complete_on(pipeline: Pipeline, runs: list[Run]) -> dict[Run, Path]:
    own, root = pipeline.config, pipeline.workdir.root
    upstream = [
        FORMAT_VERSION,
        own.seed,
        pipeline.corpus().digest,
        pipeline.beliefs().digest,
        pipeline.embed().digest,
    ]
    paths = {}
    for same_vectors in groups(runs, lambda run: run.config.embed):
        models = Pipeline(pipeline.workdir, same_vectors[0].config).embedding_models()
        for run in same_vectors:
            settings = run.config.model_dump(exclude_defaults=True, exclude={"report", "devices"})
            key = key_of(upstream, models, settings, run.network)
            paths[run] = root / "stages" / "sweep" / f"{key}.npz"
    done = on_writer(lambda: [paths[run].exists() for run in runs])
    waiting = [run for run, is_done in zip(runs, done, strict=True) if not is_done]
    log.info("%d runs, of which %d are done already", len(runs), len(runs) - len(waiting))
    if not waiting:
        return paths
    scorer, beliefs = load_scorer(pipeline), files.load_node_labels(root)
    with progress_bar("Ablating", len(waiting), "run") as bar:
        for same_vectors in groups(waiting, lambda run: run.config.embed):
            config = same_vectors[0].config
            stored = (config.embed, config.precision) == (own.embed, own.precision)
            x = (
                files.load_vectors(root)
                if stored
                else embed_nodes(Pipeline(pipeline.workdir, config))["vectors"]
            )
            for same_graph in groups(same_vectors, lambda run: (run.config.graph, run.config.gnn.weighted)):
                config = same_graph[0].config
                if stored and (config.graph, config.gnn.weighted) == (own.graph, own.gnn.weighted):
                    pipeline.graph()
                    graph = load_graph(pipeline)
                else:
                    graph = build_graph(x, beliefs, config.graph, config.gnn.weighted)[0]
                for outcome in sweep(same_graph, graph, x, beliefs, scorer):
                    if hosts.is_writer():
                        _store(paths[outcome.run], outcome)
                    bar.update()
    return paths


def _store(path: Path, outcome: Outcome) -> None:
    scores = np.array(json.dumps(to_json(outcome.scores)))
    with replacing(path) as partial:
        files.save_arrays(partial, {"labels": outcome.labels.astype(np.int16), "scores": scores})
