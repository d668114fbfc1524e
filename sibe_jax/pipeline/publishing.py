"""The last step of every command: the shares, the profiles, the report and metrics.json."""

import contextlib
import contextvars
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sibe_jax.parallel.progress import log
from sibe_jax.parallel.writer import on_writer
from sibe_jax.pipeline import files
from sibe_jax.pipeline.plan import FINETUNED, Pipeline
from sibe_jax.pipeline.prevalence import prevalence
from sibe_jax.pipeline.profiles import profiles
from sibe_jax.store.workdir import key_of, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sibe_jax.analysis.report.contents import Contents

_WITH_REPORT = contextvars.ContextVar("with_report", default=True)


@contextlib.contextmanager
def without_report() -> Iterator[None]:
    """For a notebook, which draws the report only when asked."""
    token = _WITH_REPORT.set(False)
    try:
        yield
    finally:
        _WITH_REPORT.reset(token)


def publish(pipeline: Pipeline) -> dict[str, Any]:
    """Brings every output up to date, and returns what metrics.json holds."""
    workdir = pipeline.workdir
    metrics = {
        **pipeline.metrics(),
        "prevalence": prevalence(pipeline).facts,
        "profiles": profiles(pipeline).facts,
    }

    def build(out: Path) -> dict[str, Any]:
        from sibe_jax.pipeline.reporting import write_report

        return write_report(out, _contents(pipeline, metrics))

    workdir.write("metrics", {})
    on_writer(lambda: write_json(workdir / "metrics.json", metrics))
    if _WITH_REPORT.get():
        key = key_of(pipeline.cluster().digest, pipeline.train().digest, _reported(pipeline, metrics))
        workdir.stage("report", key, files.OUTPUTS["report"], build)
    if not pipeline.config.report.text:
        on_writer(lambda: _clear_of_text(workdir / "tables"))
    return metrics


def _clear_of_text(tables: Path) -> None:
    """A user's edited examples are kept, but not in a folder that is meant to be sent on."""
    for path in tables.glob("examples.edited-*"):
        log.warning("%s holds message text, so it is moved out of %s", path.name, tables.name)
        path.replace(tables.parent / path.name)


def figures(pipeline: Pipeline) -> dict[str, "Figure"]:
    """The report's figures, by name."""
    from sibe_jax.pipeline.reporting import draw

    return draw(_contents(pipeline, publish(pipeline)))


def tables(pipeline: Pipeline) -> dict[str, list[dict[str, Any]]]:
    """The report's tables, by name."""
    from sibe_jax.analysis.report import exports

    return exports.tables(_contents(pipeline, publish(pipeline)))


def _contents(pipeline: Pipeline, metrics: dict[str, Any]) -> "Contents":
    from sibe_jax.pipeline.reporting import load_contents

    return load_contents(pipeline.workdir.root, _reported(pipeline, metrics))


def _reported(pipeline: Pipeline, metrics: dict[str, Any]) -> dict[str, Any]:
    """With the settings that made the results: how the work was laid out is none of them."""
    config = {name: value for name, value in metrics["config"].items() if name != "devices"}
    if pipeline.classifier != FINETUNED:
        length = config["classifier"]["max_length"]
        config["classifier"] = (
            {"model": pipeline.classifier, "max_length": length} if pipeline.classifier else {}
        )
        if config["embed"]["model"] == "classifier":
            config["embed"] = {**config["embed"], "model": pipeline.encoder_name}
    return {**metrics, "config": config}
