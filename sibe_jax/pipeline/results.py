"""Lists what a workdir keeps, goes back to an earlier study, and frees the space."""

import shutil
import time
from pathlib import Path

from sibe_jax.analysis.report.tables import markdown
from sibe_jax.errors import InputError
from sibe_jax.pipeline import opening
from sibe_jax.pipeline.commands import published
from sibe_jax.store.results import Result
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import history
from sibe_jax.study.choices import Recipe, listed
from sibe_jax.study.study import State


def results(workdir: str | Path) -> str:
    """Returns a table of the finished studies, and one of the space that each stage's results take."""
    with opening.shared(workdir) as (folder, current):
        stored = {result.id: result for result in folder.results.listed()}
        studies = [
            {
                "study": name + " (current)" * (state.results == current.results),
                **_describe(state, used, stored),
            }
            for name, (state, used) in history.finished(folder).items()
        ]
        stages: dict[str, list[Result]] = {}
        for result in stored.values():
            stages.setdefault(result.stage.partition("-")[0], []).append(result)
        sizes = [
            {
                "stage": name,
                "results": len(its),
                "seconds to make": f"{sum(result.seconds for result in its):,.0f}",
                "size": _size([result.folder for result in its]),
                "not in use": _size([x.folder for x in its if x.id not in current.results.values()]),
            }
            for name, its in stages.items()
        ]
        tables = [markdown(rows) for rows in (studies, sizes) if rows]
        advice = (
            "`sibe results --restore=STUDY` goes back to a study, and `sibe prune` frees what is not in use."
        )
        return "\n".join([*tables, f"Checkpoints take {_size([folder.results.unfinished])}.", advice])


def restore(workdir: str | Path, study: str) -> str:
    """Makes an earlier study the workdir's own again, whatever code made it. Returns its archetypes."""
    with opening.stored(workdir) as (folder, current):
        if study not in (studies := history.finished(folder)):
            raise InputError(f"{folder.address()} has no study {study!r}: `sibe results` lists them.")
        # Going back must not put message text into a report that is now made without it.
        changes = {} if current.config.report.text else {"report.text": False}
        return published(opening.as_finished(folder, studies[study][0], Recipe(changes=changes)))


def prune(workdir: str | Path, classifiers: bool = False) -> str:
    """Deletes the results and checkpoints that the current study doesn't use. Returns how much was freed.

    Other classifiers, finished or not, go only with `classifiers`. Names and coded answers always stay.
    """
    with opening.stored(workdir) as (folder, current):
        folder.check_unshared()
        unused = [x for x in folder.results.listed() if x.id not in current.results.values()]
        # The second is where format 1 kept its sweeps.
        leftovers = [*folder.results.unfinished.glob("*"), folder / "stages/sweep"]
        spared = [] if classifiers else [x.folder for x in unused if x.stage == "finetune"]
        spared += [] if classifiers else [path for path in leftovers if path.name == "finetune"]
        doomed = [path for path in (*(x.folder for x in unused), *leftovers) if path not in spared]
        freed = _size(doomed)
        _forget_studies(folder, current)
        for path in doomed:
            shutil.rmtree(path, ignore_errors=True)
        kept = f" Other classifiers take {_size(spared)}: add --classifiers to delete them too."
        return f"Freed {freed}." + kept * any(any(path.iterdir()) for path in spared)


def _forget_studies(folder: Workdir, current: State) -> None:
    for name in history.finished(folder).keys() - {history.study_id(current)}:
        history.forget(folder, name)


def _describe(state: State, used: float, stored: dict[str, Result]) -> dict[str, object]:
    corpus, archetypes = (stored.get(state.results[name]) for name in ("ingest", "cluster"))
    train = state.results["train"].partition("/")[2].partition("-")[0]
    changes = state.choices.first | state.choices.later
    return {
        "last used": time.strftime("%Y-%m-%d %H:%M", time.localtime(used)),
        "messages": corpus and corpus.facts["messages"],
        "k": archetypes and len(archetypes.facts["archetypes"]),
        "curves": "train" if train.startswith("format1") else f"train/{train}",
        "recipe": Path(state.choices.recipe).name,
        "changes": listed(changes),
    }


def _size(folders: list[Path]) -> str:
    return f"{sum(path.stat().st_size for folder in folders for path in folder.rglob('*')) / 1e6:,.1f} MB"
