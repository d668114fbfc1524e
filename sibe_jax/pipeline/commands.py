"""The commands that run a study's stages."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from sibe_jax.analysis.report.summary import run_summary
from sibe_jax.analysis.report.tables import markdown
from sibe_jax.corpus import Labelled, ReadOptions, list_files
from sibe_jax.corpus.labelled import LabelledFiles
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline import opening
from sibe_jax.pipeline.opening import check_rerun, opened
from sibe_jax.settings import RECIPES
from sibe_jax.stages import finetune as finetuning
from sibe_jax.stages import ingest as ingesting
from sibe_jax.stages import migration, publishing
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.encode import check_models
from sibe_jax.stages.estimate import expect
from sibe_jax.stages.graph import GRAPH
from sibe_jax.stages.languages import warn_of_languages
from sibe_jax.stages.profiles import check_lexicon
from sibe_jax.stages.train import TRAIN
from sibe_jax.stages.vectors import open_vectors, use_vectors
from sibe_jax.store.results import Result
from sibe_jax.study.choices import Recipe, with_trained_classifier
from sibe_jax.study.models import use_classifier
from sibe_jax.study.study import FINETUNED, Study

Paths = Sequence[str | Path]
_DEMO = Path(__file__).parents[1] / "demo"
_SINGLE_STAGES = {stage.name: stage for stage in (EMBED, GRAPH, TRAIN)}


def run(
    inputs: Paths,
    workdir: str | Path,
    recipe: Recipe,
    labelled: LabelledFiles | None = None,
    classifier: str | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    embeddings: str | Path | None = None,
) -> str:
    """Runs every stage. Returns the archetype table and the checks on it, as text.

    Belief comes from `labelled`, `classifier` or `options.belief_column`. With none of them it comes from
    the workdir's classifier, or else the ready one.

    Args:
        inputs: Files, folders or addresses of messages.
        workdir: The folder for results. Those that are up to date are reused.
        recipe: The settings, such as `Recipe("small", {"gnn.epochs": 50})`.
        labelled: A file of texts and labels to fine-tune a classifier on.
        classifier: A fine-tuned classifier's folder or hub name.
        options: The columns to read, and the messages to keep.
        embeddings: A .npy file with a vector for each message, in place of the encoder's.
    """
    sources = sum(source is not None for source in (labelled, classifier, options.belief_column))
    if sources > 1:
        raise InputError("Give at most one of --labelled, --classifier and --belief_column.")
    check_rerun(recipe, "ingest", "report")
    check_present(inputs, embeddings)
    recipe = dataclasses.replace(recipe, name=recipe.name or "default")
    with opened(workdir, recipe, starts=True, trains=True, own_vectors=embeddings is not None) as study:
        study.kept.pop("vectors", None)
        if sources:
            use_classifier(study, classifier, options.positive_label if classifier else None)
        elif study.before is not None and study.classifier is not None:
            log.info("Belief comes from the classifier that this workdir already has.")
            if study.classifier == FINETUNED:
                study.config = with_trained_classifier(study.config, study.before.config, recipe.changes)
        training = None
        if labelled is not None:
            training = finetuning.read_for_training(study, labelled, options)
            publishing.check_free(study, "finetune")
            study.classifier = FINETUNED
        _check_ahead(study, encodes=embeddings is None, download=False)
        ingesting.ingest(study, inputs, options)
        ingesting.corpus_of(study)
        if embeddings is not None:
            use_vectors(study, embeddings)
        warn_of_languages(study)
        check_models(study, encodes=embeddings is None, download=True)
        expect(study, "report", None if training is None else training.texts)
        if training is not None:
            _train_classifier(study, training)
        # With no archetypes to stand beside, the corpus and classifier are there for other commands at once.
        if not publishing.shows_archetypes(study):
            publishing.save_unfinished(study)
        return published(study)


def demo(workdir: str | Path, recipe: Recipe) -> str:
    """`run` on the messages that come with the package."""
    log.info("The demo's messages are model-written and model-labelled; its town is invented.")
    recipe = dataclasses.replace(recipe, name=recipe.name or "small")
    return run([_DEMO / "result.json"], workdir, recipe, labelled=_DEMO / "labelled.csv")


def ingest(
    inputs: Paths,
    workdir: str | Path,
    recipe: Recipe,
    options: ReadOptions = DEFAULT_OPTIONS,
    embeddings: str | Path | None = None,
) -> str:
    """Reads the messages. Returns where they were written."""
    check_rerun(recipe, "ingest", "ingest")
    check_present(inputs, embeddings)
    with opened(workdir, recipe, starts=True, own_vectors=True if embeddings else None) as study:
        publishing.check_free(study, "ingest")
        ingesting.ingest(study, inputs, options)
        if embeddings is not None:
            use_vectors(study, embeddings)
        if options.belief_column is not None:
            use_classifier(study, None)
        publishing.save_unfinished(study)
        return f"Wrote {study.workdir.address('corpus.parquet')}"


def finetune(
    labelled: LabelledFiles, workdir: str | Path, recipe: Recipe, options: ReadOptions = DEFAULT_OPTIONS
) -> str:
    """Trains the classifier. Returns each epoch's scores, as text."""
    check_rerun(recipe, "finetune", "finetune")
    with opened(workdir, recipe, starts=True, trains=True) as study:
        training = finetuning.read_for_training(study, labelled, options)
        publishing.check_free(study, "finetune")
        expect(study, "finetune", training.texts)
        facts = _train_classifier(study, training).facts
        publishing.save_unfinished(study)
        epochs = [*facts["epochs"], facts["validation"] | {"epoch": f"saved: {facts['validation']['epoch']}"}]
        rows = [{name: score for name, score in epoch.items() if name != "confusion"} for epoch in epochs]
        return f"{markdown(rows)}\nWrote {study.workdir.address('classifier')}"


def stage(
    name: str,
    workdir: str | Path,
    recipe: Recipe,
    classifier: str | None = None,
    positive_label: str | None = None,
    embeddings: str | Path | None = None,
) -> str:
    """Runs embed, graph, train or cluster, after any stage before it that is out of date."""
    goal = "report" if name == "cluster" else name
    check_rerun(recipe, "encode", goal)
    with opened(workdir, recipe, own_vectors=True if embeddings else None) as study:
        if classifier is not None:
            use_classifier(study, classifier, positive_label)
        ingesting.corpus_of(study)
        if embeddings is not None:
            use_vectors(study, embeddings)
        prepare(study, goal)
        if name == "cluster":
            return published(study)
        study.digests(_SINGLE_STAGES[name])
        publishing.save_unfinished(study)
        return f"The {name} stage is up to date; `sibe cluster` brings the archetypes up to date with it."


def report(workdir: str | Path, recipe: Recipe) -> str:
    """Writes the report again. It is `sibe cluster` only if there are no archetypes with these settings."""
    check_rerun(recipe, "encode", "report")
    with opening.stored(workdir) as (folder, before):
        if (
            before.is_finished
            and recipe.name in (None, *RECIPES)
            and opening.keeps_archetypes(before, recipe)
        ):
            return published(opening.as_finished(folder, before, recipe))
    return stage("cluster", workdir, recipe)


def prepare(study: Study, goal: str) -> None:
    """Checks what can be checked before the stages up to `goal` run, and asks for their estimate."""
    ingesting.corpus_of(study)
    _check_ahead(study, encodes="vectors" not in study.kept, download=True)
    expect(study, goal)


def published(study: Study) -> str:
    """Brings every output up to date. Returns the archetype table and the checks on it, as text."""
    return run_summary(publishing.publish(study), study.workdir.root)


def check_present(inputs: Paths, embeddings: str | Path | None = None) -> None:
    """Before a workdir is made for them. An address is fetched only once, later."""
    if local := [path for path in inputs if "://" not in str(path)]:
        list_files(local)
    if embeddings is not None:
        open_vectors(embeddings)


def _check_ahead(study: Study, encodes: bool, download: bool) -> None:
    publishing.check_free(study, *(name for name in publishing.OUTPUTS if name != "finetune"))
    check_models(study, encodes, download)
    check_lexicon(study)
    if study.config.own_code_digests("gnn"):
        study.before_long_work.append(_try_own_code)


def _try_own_code(study: Study, first_stage: str) -> None:
    """A mistake in a user's layer or loss must not wait for hours of earlier stages."""
    if first_stage in ("finetune", "encode", EMBED.name, GRAPH.name):
        from sibe_jax.core.fit import check

        check(study.config)


def _train_classifier(study: Study, labelled: Labelled) -> Result:
    migration.adopt_classifier(study, labelled, study.workdir)
    return finetuning.finetune(study, labelled)
