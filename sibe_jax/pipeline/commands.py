"""What each command does. All are callable from Python with the same names as their flags."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sibe_jax.analysis.report.summary import run_summary
from sibe_jax.analysis.report.tables import markdown
from sibe_jax.corpus import ReadOptions, list_files
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline.plan import FINETUNED, Pipeline
from sibe_jax.pipeline.profiles import check_lexicon
from sibe_jax.pipeline.publishing import publish
from sibe_jax.settings import Config, load_config
from sibe_jax.store.workdir import Workdir

Paths = Sequence[str | Path]
_DEMO = Path(__file__).parents[1] / "demo"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`--config` and its dotted overrides. With no name, a command chooses where to start from."""

    name: str | None = None
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def load(self, stored: Mapping[str, Any] | None = None) -> Config:
        if self.name is None and stored is not None:
            return Config().override({**stored, **self.changes})
        return load_config(self.name or "default", self.changes)

    def beside(self, config: Config, stored: Mapping[str, Any], keep_classifier: bool) -> Config:
        """In a workdir, a recipe's name chooses stage 2: the other settings stay."""
        kept = ("seed", "precision", *["classifier."] * keep_classifier)
        # An older workdir lacks the newer settings, and was made as their plain values say.
        stored = Config().override(stored).flat()
        config = self.keeping(config, stored, ("long_texts", "devices."))
        return config.override(
            {name: x for name, x in stored.items() if name.startswith(kept)} | dict(self.changes)
        )

    def keeping(self, config: Config, stored: Mapping[str, Any], names: tuple[str, ...]) -> Config:
        """With the earlier choices among `names`, wherever this recipe makes none."""
        usual, own = Config().flat(), config.flat()
        unset = [name for name in stored if name.startswith(names) and own[name] == usual[name]]
        return config.override({name: stored[name] for name in unset} | dict(self.changes))


@contextlib.contextmanager
def opened(
    workdir: str | Path, recipe: Recipe, starts: bool = False, trains: bool = False
) -> Iterator[Pipeline]:
    """A workdir's pipeline, with the settings last used in it unless `recipe` names others.

    A command that `starts` may create the workdir. Only one that `trains` may change the classifier.
    """
    folder = Workdir.at(workdir)
    missing = InputError(f"{workdir} is not a workdir yet: run `sibe run` or `sibe ingest` first.")
    # Bad settings and a wrong path leave no folder behind. A bucket can be read only once it is locked.
    if "://" not in str(workdir) and folder.read("run") is None:
        if not starts:
            raise missing
        recipe.load()
    with folder.locked():
        stored = folder.read("run")
        if stored is None and not starts:
            raise missing
        config = recipe.load(stored=stored and stored["config"])
        if stored is not None:
            # Repeating a command must not put message text back into a report that was made without it.
            config = recipe.keeping(config, stored["config"], ("report.",))
        if stored is not None and not trains:
            trained = stored["classifier"] == FINETUNED
            config = recipe.beside(config, stored["config"], keep_classifier=trained)
            if trained and config.classifier != Config().override(stored["config"]).classifier:
                raise InputError(
                    "This command doesn't train the classifier: change its settings with `sibe finetune`."
                )
        if config.report.lexicon:
            # A later command may start from another folder.
            config = config.override({"report.lexicon": str(Path(config.report.lexicon).absolute())})
        yield Pipeline(folder, config)


def check_present(inputs: Paths) -> None:
    """Before a workdir is made for them. An address is fetched only once, later."""
    if local := [path for path in inputs if "://" not in str(path)]:
        list_files(local)


def published(pipeline: Pipeline) -> str:
    """Brings every output up to date. Returns the archetype table and the checks on it, as text."""
    return run_summary(publish(pipeline), pipeline.workdir.root)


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
    check_present(inputs)
    with opened(
        workdir, Recipe(recipe.name or "default", recipe.changes), starts=True, trains=True
    ) as pipeline:
        pipeline.use_classifier(classifier, options.positive_label if classifier else None)
        finetune = None
        if labelled is not None:
            finetune = pipeline.prepare_finetune(labelled, options)
        pipeline.check(download=False)
        check_lexicon(pipeline)
        pipeline.ingest(inputs, options, for_fitting=True)
        pipeline.warn_of_languages()
        pipeline.check()
        pipeline.goal = "report"
        if finetune:
            finetune()
        pipeline.remember()
        return published(pipeline)


def demo(workdir: str | Path, recipe: Recipe) -> str:
    log.info("The demo's messages are model-written and model-labelled; its town is invented.")
    recipe = Recipe(recipe.name or "small", recipe.changes)
    return run([_DEMO / "result.json"], workdir, recipe, labelled=_DEMO / "labelled.csv")


def ingest(inputs: Paths, workdir: str | Path, recipe: Recipe, options: ReadOptions = DEFAULT_OPTIONS) -> str:
    check_present(inputs)
    with opened(workdir, recipe, starts=True) as pipeline:
        pipeline.ingest(inputs, options, for_fitting=False)
        if options.belief_column is not None:
            pipeline.use_classifier(None)
        pipeline.remember()
        return f"Wrote {pipeline.workdir.address('corpus.parquet')}"


def finetune(
    labelled: str | Path, workdir: str | Path, recipe: Recipe, options: ReadOptions = DEFAULT_OPTIONS
) -> str:
    with opened(workdir, recipe, starts=True, trains=True) as pipeline:
        pipeline.goal = "finetune"
        facts = pipeline.prepare_finetune(labelled, options)().facts
        pipeline.remember()
        epochs = [*facts["epochs"], facts["validation"] | {"epoch": f"saved: {facts['validation']['epoch']}"}]
        rows = [{name: score for name, score in epoch.items() if name != "confusion"} for epoch in epochs]
        return f"{markdown(rows)}\nWrote {pipeline.workdir.address('classifier')}"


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
        check_lexicon(pipeline)
        pipeline.goal = "report" if name == "cluster" else name
        getattr(pipeline, name)()
        pipeline.remember()
        if name == "cluster":
            return published(pipeline)
        return f"The {name} stage is up to date; `sibe cluster` brings the archetypes up to date with it."
