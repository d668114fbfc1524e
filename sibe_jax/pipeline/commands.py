"""What each command does. All are callable from Python with the same names as their flags."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sibe_jax.corpus import ReadOptions, list_files
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.report.summary import run_summary
from sibe_jax.report.tables import markdown
from sibe_jax.runtime.progress import log
from sibe_jax.runtime.workdir import Workdir
from sibe_jax.settings import Config, load_config

Paths = Sequence[str | Path]
_DEMO = Path(__file__).parents[1] / "demo"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`--config` and its dotted overrides. With no name, a command chooses where to start from."""

    name: str | None = None
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def load(self, fallback: str = "default", stored: Mapping[str, Any] | None = None) -> Config:
        if self.name is None and stored is not None:
            return Config().override({**stored, **self.changes})
        return load_config(self.name or fallback, self.changes)


@contextlib.contextmanager
def opened(workdir: str | Path, recipe: Recipe, must_exist: bool = True) -> Iterator[Pipeline]:
    """A workdir's pipeline, with the settings last used in it unless `recipe` names others."""
    folder = Workdir(Path(workdir))
    stored = folder.read("run")
    if must_exist and stored is None:
        raise InputError(f"{workdir} is not a workdir yet: run `sibe run` or `sibe ingest` first.")
    config = recipe.load(stored=stored and stored["config"])
    with folder.locked():
        yield Pipeline(folder, config)


def run(
    inputs: Paths,
    workdir: str | Path,
    recipe: Recipe,
    labelled: str | Path | None = None,
    classifier: str | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """Every stage. Returns the archetype table and the checks on it, as text."""
    if sum(source is not None for source in (labelled, classifier, options.belief_column)) != 1:
        raise InputError("Give exactly one of --labelled, --classifier and --belief_column.")
    list_files(inputs)
    with opened(workdir, Recipe(recipe.name or "default", recipe.changes), must_exist=False) as pipeline:
        pipeline.use_classifier(classifier, options.positive_label if classifier else None)
        finetune = None
        if labelled is not None:
            finetune = pipeline.prepare_finetune(labelled, dataclasses.replace(options, group_column=None))
        pipeline.check(download=False)
        pipeline.ingest(inputs, options, for_fitting=True)
        pipeline.corpus()
        pipeline.check()
        pipeline.remember()
        if finetune:
            finetune()
        return run_summary(pipeline.cluster().facts, pipeline.classifier is not None, pipeline.workdir.root)


def demo(workdir: str | Path, recipe: Recipe) -> str:
    log.info("The demo's messages are model-written and model-labelled; its town is invented.")
    recipe = Recipe(recipe.name or "small", recipe.changes)
    return run([_DEMO / "result.json"], workdir, recipe, labelled=_DEMO / "labelled.csv")


def ingest(inputs: Paths, workdir: str | Path, recipe: Recipe, options: ReadOptions = DEFAULT_OPTIONS) -> str:
    list_files(inputs)
    with opened(workdir, recipe, must_exist=False) as pipeline:
        pipeline.ingest(inputs, options, for_fitting=False)
        if options.belief_column is not None:
            pipeline.use_classifier(None)
        pipeline.remember()
        return f"Wrote {pipeline.workdir / 'corpus.parquet'}"


def finetune(
    labelled: str | Path, workdir: str | Path, recipe: Recipe, options: ReadOptions = DEFAULT_OPTIONS
) -> str:
    with opened(workdir, recipe, must_exist=False) as pipeline:
        epochs = pipeline.prepare_finetune(labelled, options)().facts["epochs"]
        pipeline.remember()
        rows = [{name: score for name, score in epoch.items() if name != "confusion"} for epoch in epochs]
        return f"{markdown(rows)}\nWrote {pipeline.workdir / 'classifier'}"


def stage(
    name: str,
    workdir: str | Path,
    recipe: Recipe,
    classifier: str | None = None,
    positive_label: str | None = None,
) -> str:
    """One of embed, graph, train and cluster, after any stage before it that is out of date."""
    with opened(workdir, recipe) as pipeline:
        if classifier is not None:
            pipeline.use_classifier(classifier, positive_label)
        pipeline.corpus()
        pipeline.check()
        result = getattr(pipeline, name)()
        pipeline.remember()
        if name == "cluster":
            return run_summary(result.facts, pipeline.classifier is not None, pipeline.workdir.root)
        return f"The {name} stage is up to date; `sibe cluster` brings the archetypes up to date with it."
