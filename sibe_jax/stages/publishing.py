"""How a command ends: its study becomes the workdir's own, and the results are copied to the top."""

import contextlib
import contextvars
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sibe_jax.parallel.progress import log
from sibe_jax.parallel.writer import on_writer
from sibe_jax.stages import finetune, ingest
from sibe_jax.stages.cluster import CLUSTER
from sibe_jax.stages.cut import CUT
from sibe_jax.stages.edits import carry_names
from sibe_jax.stages.metrics import METRICS, metrics_of
from sibe_jax.stages.prevalence import PREVALENCE
from sibe_jax.stages.profiles import PROFILES
from sibe_jax.stages.report import REPORT
from sibe_jax.stages.train import TRAIN
from sibe_jax.store.outputs import files_of
from sibe_jax.study import files, history
from sibe_jax.study.study import Study

OUTPUTS = {"ingest": ingest.OUTPUTS, "finetune": finetune.OUTPUTS} | {
    stage.name: stage.outputs for stage in (TRAIN, CLUSTER, PREVALENCE, PROFILES, METRICS, REPORT)
}
_WITH_REPORT = contextvars.ContextVar("with_report", default=True)


@contextlib.contextmanager
def without_report() -> Iterator[None]:
    """For a notebook, which draws the report only when asked."""
    token = _WITH_REPORT.set(False)
    try:
        yield
    finally:
        _WITH_REPORT.reset(token)


def check_free(study: Study, *stages: str) -> None:
    """Refuses, ahead of the long work, a user's own file in the place of one of these stages' outputs."""

    def check() -> None:
        for stage in stages:
            study.workdir.outputs.check_free(stage, OUTPUTS[stage])

    on_writer(check)


def shows_archetypes(study: Study) -> bool:
    """Whether the top of the workdir has any, up to date or not."""
    return on_writer((study.workdir / files.MESSAGES).exists)


def publish(study: Study) -> dict[str, Any]:
    """Brings every output up to date, and returns what metrics.json holds.

    Until all of them are ready, the workdir shows the study that it had.
    """
    if CUT.name not in study.kept:
        carry_names(study)
    study.digests(METRICS, *[REPORT] if _WITH_REPORT.get() else [])
    history.save(study.workdir, study.state())
    show(study)
    if not study.config.report.text:
        on_writer(lambda: _clear_of_text(study.workdir / "tables"))
    return metrics_of(study)


def save_unfinished(study: Study) -> None:
    """For a command that stops short of the archetypes. If it changed nothing, they are still up to date."""
    state, before = study.state(), study.before
    if before is not None and state.results.items() <= before.results.items():
        sources = (state.config, state.classifier, state.positive_label)
        if sources == (before.config, before.classifier, before.positive_label):
            state.results = before.results
    history.save(study.workdir, state)
    show(study)


def show(study: Study) -> None:
    """Copies the outputs of the study's results to the top of the workdir."""
    names = [name for name in OUTPUTS if name in study.kept or name in study.found]
    results = {name: study.found.get(name) or study.kept_result(name) for name in names}
    groups = {name: files_of(result, OUTPUTS[name]) for name, result in results.items()}
    on_writer(lambda: study.workdir.outputs.show(groups))


def _clear_of_text(tables: Path) -> None:
    """A user's edited examples are kept, but not in a folder that is meant to be sent on."""
    for path in tables.glob("examples.edited-*"):
        log.warning("%s holds message text, so it is moved out of %s", path.name, tables.name)
        path.replace(tables.parent / path.name)
