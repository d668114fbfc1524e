"""`sibe ablate`: sweeps over a workdir, and their tables."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sibe_jax.analysis.scoring.intervals import agreement
from sibe_jax.corpus import Labelled, ReadOptions
from sibe_jax.corpus.labelled import LabelledFiles
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.experiments import sweep_store
from sibe_jax.experiments.ablation_tables import VariantScores, write_ablation
from sibe_jax.experiments.sweep import Run, groups
from sibe_jax.experiments.variants import TABLES, Variant, grid_variants
from sibe_jax.parallel.writer import on_writer
from sibe_jax.pipeline import opening
from sibe_jax.stages import finetune
from sibe_jax.stages.encode import check_models
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.disk import key_of
from sibe_jax.store.outputs import files_of
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.choices import Recipe
from sibe_jax.study.study import FINETUNED, Study

# Each row's name, and its run with each seed.
Table = list[tuple[str, dict[int, Run]]]


def ablate(
    workdir: str | Path,
    recipe: Recipe,
    tables: Sequence[str] = ("losses", "clustering"),
    grid: str | None = None,
    seeds: int = 5,
    labelled: LabelledFiles | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """Runs the `tables` and the `grid`, and returns them as text. The workdir's own results stay as they are.

    `labelled` is the file to train on, for a sweep over the classifier's settings.
    """
    if unknown := set(tables) - set(TABLES):
        raise InputError(f"Unknown table {min(unknown)!r}: use {', '.join(TABLES)}.")
    opening.check_rerun(recipe, "finetune", "cluster")
    of_classifier = {name: x for name, x in recipe.changes.items() if name.startswith("classifier.")}
    others = {name: x for name, x in recipe.changes.items() if name not in of_classifier}
    with opening.shared(workdir) as (folder, before):
        study = opening.going_on(folder, before, dataclasses.replace(recipe, changes=others))
        base = study.config.with_section_of(before.config, "classifier").override(of_classifier)
        # The workdir's own vectors are the space in which all rows are scored, whatever they change.
        kept = {name: getattr(before.config, name) for name in ("seed", "precision", "classifier", "embed")}
        study.config = study.config.model_copy(update=kept)
        variants = {name: TABLES[name](base) for name in tables}
        variants |= {"grid": grid_variants(base, grid)} if grid else {}
        if "vectors" in study.kept and len({x.config.embed.model for x in variants.get("grid", ())}) > 1:
            raise InputError("This workdir has your own vectors, so --grid can't compare encoders in it.")
        rows = {name: [_row(each, base.seed, seeds) for each in table] for name, table in variants.items()}
        runs = list(dict.fromkeys(run for table in rows.values() for _, its in table for run in its.values()))
        if any(run.config.long_texts != before.config.long_texts for run in runs):
            raise InputError("A sweep can't change long_texts: use a workdir for each value.")
        _check(study, runs)
        training = None
        if "classifier." in (grid or "") or base.classifier != before.config.classifier:
            if labelled is None:
                raise InputError("Changing classifier settings means fine-tuning again: give --labelled.")
            training = finetune.read_for_training(study.with_config(base), labelled, options)
        results = _complete(study, runs, training)
        texts = on_writer(lambda: [_write(study, name, table, results) for name, table in rows.items()])
        return "\n".join(texts)


def _row(variant: Variant, first_seed: int, seeds: int) -> tuple[str, dict[int, Run]]:
    def run(seed: int) -> Run:
        return Run(
            variant.config.override({"seed": seed if variant.network else first_seed}), variant.network
        )

    return variant.name, {seed: run(seed) for seed in range(first_seed, first_seed + seeds)}


def _check(study: Study, runs: list[Run]) -> None:
    for first, *_ in groups(
        runs, lambda run: (run.config.classifier, run.config.embed, run.config.cluster.k_min)
    ):
        probe = study.with_config(first.config)
        corpus_of(probe)
        check_models(probe, encodes="vectors" not in study.kept, download=True)


def _complete(study: Study, runs: list[Run], training: Labelled | None) -> dict[Run, Result]:
    """With `training`, every row's beliefs come from a classifier trained on it, to be comparable."""
    if training is None:
        return sweep_store.complete(study, runs)
    # The seed that the workdir's own classifier had, so that it serves for its row.
    own = study.kept_result("finetune").facts["settings"] if study.classifier == FINETUNED else {}
    seed = own.get("seed", study.config.seed)
    results: dict[Run, Result] = {}
    for alike in groups(runs, lambda run: (run.config.classifier, run.config.precision)):
        its = {"classifier": alike[0].config.classifier, "precision": alike[0].config.precision, "seed": seed}
        retrained = study.with_config(study.config.model_copy(update=its))
        finetune.finetune(retrained, training)
        results |= sweep_store.complete(retrained, alike)
    return results


def _write(study: Study, name: str, table: Table, results: dict[Run, Result]) -> str:
    """Each sweep's files get a folder of their own, and the latest also stand in ablations/ itself."""
    index, workdir = files.load_index(corpus_of(study)), study.workdir
    first_copies = np.unique(index.text_of, return_index=True)[1][: index.nodes]

    def scored(variant: str, runs: dict[int, Run]) -> VariantScores:
        its = {seed: results[run] for seed, run in runs.items()}
        scores = {seed: result.facts["scores"] for seed, result in its.items()}
        partitions = [
            np.load(result / sweep_store.ARCHETYPES)[first_copies]
            for seed, result in its.items()
            if scores[seed]["k"] is not None
        ]
        return VariantScores(variant, scores, agreement(partitions), {s: _places(x) for s, x in its.items()})

    def build(out: Path) -> Facts:
        return {"text": write_ablation(out / name, [scored(*row) for row in table])}

    content = [(variant, {seed: results[run].id for seed, run in runs.items()}) for variant, runs in table]
    key = key_of(name, content)
    written, own_folder = (
        workdir.results.get("sweep-table", key, build, True, quiet=True),
        f"{name}-{key[:8]}",
    )
    workdir.outputs.show(
        {
            f"ablations/{name}": files_of(written, folder="ablations/"),
            f"ablations/{own_folder}": files_of(written, folder=f"ablations/{own_folder}/"),
        }
    )
    place = workdir.address(f"ablations/{own_folder}")
    return f"## {name}\n\n{written.facts['text']}\nIts tables and plot are in {place}\n"


def _places(run: Result) -> dict[str, str]:
    """Where a run's files are in the workdir."""
    training = run.facts["training"] and f"stages/results/{run.facts['training']}"
    in_training = {"losses_file": files.LOSSES, "persona_file": "persona.npy", "belief_file": "belief.npy"}
    places = {column: f"{training}/{file}" for column, file in in_training.items() if training}
    return {"archetypes_file": f"stages/results/{run.id}/{sweep_store.ARCHETYPES}", **places}
