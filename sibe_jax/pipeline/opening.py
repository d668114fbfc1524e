"""The ways in which a command opens a workdir's study."""

import contextlib
import dataclasses
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sibe_jax.errors import InputError
from sibe_jax.parallel.writer import on_writer
from sibe_jax.settings import RECIPES, load_config
from sibe_jax.stages import migration
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import history
from sibe_jax.study.choices import Choices, Recipe, with_trained_classifier
from sibe_jax.study.study import FINETUNED, State, Study

# What `--rerun` takes, in the order that they run.
STAGES = (
    *("ingest", "languages", "finetune", "encode", "beliefs", "embed", "graph", "train", "tree", "cut"),
    *("learned", "cluster", "prevalence", "words", "profiles", "report"),
)
_NO_CHANGES = Recipe()


@contextlib.contextmanager
def opened(
    workdir: str | Path,
    recipe: Recipe = _NO_CHANGES,
    starts: bool = False,
    trains: bool = False,
    own_vectors: bool | None = None,
) -> Iterator[Study]:
    """The study to work on, with the settings last used in the workdir unless `recipe` names others.

    A command that `starts` may create the workdir. Only one that `trains` may change the classifier.
    `own_vectors` says whether the study will have a user's vectors; by default, as the last one did.
    """
    with _locked(workdir, recipe if starts else None) as folder:
        before = history.current(folder) if starts else _current(folder)
        yield going_on(folder, before, recipe, trains, own_vectors)


@contextlib.contextmanager
def finished(workdir: str | Path, recipe: Recipe = _NO_CHANGES) -> Iterator[Study]:
    """The study whose archetypes the user has seen. No edit or upgrade since then finds them anew."""
    with _locked(workdir) as folder:
        yield as_finished(folder, _current(folder), recipe)


@contextlib.contextmanager
def stored(workdir: str | Path) -> Iterator[tuple[Workdir, State]]:
    """The locked workdir, and what it remembers."""
    with _locked(workdir) as folder:
        yield folder, _current(folder)


@contextlib.contextmanager
def shared(workdir: str | Path) -> Iterator[tuple[Workdir, State]]:
    """As `stored`, for a command that leaves the study as it is, and so can run beside others."""
    folder = Workdir.at(workdir)
    if not folder.is_bucket:
        _upgrade_unlocked(folder)
    with folder.shared():
        if folder.is_bucket:
            migration.upgrade(folder)
        yield folder, _current(folder)


@contextlib.contextmanager
def read_only(workdir: str | Path, recipe: Recipe = _NO_CHANGES) -> Iterator[Study]:
    """The finished study with all its results as they are. It needs no right to write."""
    folder = Workdir.at(workdir)
    with contextlib.ExitStack() as stack:
        if folder.is_bucket or is_writable(folder):
            folder, before = stack.enter_context(shared(workdir))
        else:
            if migration.is_needed(folder):
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sibe-")))
                copy_files(folder.root, copy)
                migration.upgrade(folder := Workdir(copy))
            before = _current(folder)
        study = as_finished(folder, before, recipe)
        study.keep(but=())
        yield study


def going_on(
    folder: Workdir,
    before: State | None,
    recipe: Recipe,
    trains: bool = False,
    own_vectors: bool | None = None,
) -> Study:
    """A study whose stages run again wherever their settings or code have changed."""
    earlier = None if before is None else before.config
    if before is None or (trains and recipe.name):
        choices = Choices.beginning(recipe, earlier)
    else:
        choices = before.choices.followed_by(recipe, before.config)
    if own_vectors is None:
        own_vectors = before is not None and "vectors" in before.results
    config = choices.config(recipe.changes, earlier, own_vectors)
    if before is not None and before.classifier == FINETUNED and not trains:
        config = with_trained_classifier(config, before.config, recipe.changes)
    config.check_code()
    state = (
        State(choices, config)
        if before is None
        else dataclasses.replace(before, choices=choices, config=config)
    )
    return _rerunning(Study(folder, state, before), recipe)


def as_finished(folder: Workdir, before: State, recipe: Recipe) -> Study:
    """`recipe` may change only how the archetypes are shown, and name the file that has their layer."""
    if not keeps_archetypes(before, recipe):
        raise InputError("Those settings would change the archetypes: run `sibe cluster` with them first.")
    choices = before.choices.followed_by(Recipe(changes=recipe.changes), before.config)
    config = before.config.override({name: choices.later[name] for name in recipe.changes})
    if recipe.name is not None and recipe.name not in RECIPES:
        config = config.model_copy(update={"files": load_config(recipe.name).files})
    study = Study(folder, dataclasses.replace(before, choices=choices, config=config), before)
    study.keep(but=history.DERIVED)
    return _rerunning(study, recipe)


def keeps_archetypes(before: State, recipe: Recipe) -> bool:
    """Whether a command with these flags leaves the archetypes that are there as they are."""
    asked, now = before.config.override(recipe.changes).flat(), before.config.flat()
    changed = [name for name in asked if asked[name] != now[name]]
    return (
        (recipe.name not in RECIPES or recipe.name == before.choices.recipe)
        and not recipe.reset
        and all(name.startswith(("report.", "devices.", "cluster.keywords")) for name in changed)
        and set(recipe.rerun) <= set(history.DERIVED)
    )


def check_rerun(recipe: Recipe, first: str, last: str) -> None:
    """Refuses a stage that a command which runs from `first` to `last` would never reach."""
    possible = STAGES[STAGES.index(first) : STAGES.index(last) + 1]
    if unknown := [name for name in recipe.rerun if name not in possible]:
        raise InputError(f"--rerun is {unknown[0]!r}, and this command's stages are {', '.join(possible)}.")


def is_writable(folder: Workdir) -> bool:
    records = folder / "stages"
    return os.access(records, os.W_OK) and bool(records.stat().st_mode & stat.S_IWUSR)


def copy_files(source: Path, target: Path) -> None:
    """Without their permissions, which may be read-only."""
    for path in filter(Path.is_file, source.rglob("*")):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


@contextlib.contextmanager
def _locked(workdir: str | Path, starting_with: Recipe | None = None) -> Iterator[Workdir]:
    folder = Workdir.at(workdir)
    # Bad settings and a wrong path leave no folder behind. A bucket can be read only once it is locked.
    if not folder.is_bucket and folder.read("run") is None:
        if starting_with is None:
            raise _not_a_workdir(folder)
        starting_with.load()
    with folder.locked():
        migration.upgrade(folder)
        yield folder


def _upgrade_unlocked(folder: Workdir) -> None:
    if folder.read("run") is None:
        raise _not_a_workdir(folder)

    def upgrade() -> None:
        # The tasks of an array start together.
        with folder.locks.holding("upgrade"):
            if migration.is_needed(folder):
                with folder.locked():
                    migration.upgrade(folder)

    on_writer(upgrade)


def _current(folder: Workdir) -> State:
    if (state := history.current(folder)) is None:
        raise _not_a_workdir(folder)
    return state


def _rerunning(study: Study, recipe: Recipe) -> Study:
    study.rerun = set(recipe.rerun)
    return study


def _not_a_workdir(folder: Workdir) -> InputError:
    return InputError(f"{folder.address()} is not a workdir yet: run `sibe run` or `sibe ingest` first.")
