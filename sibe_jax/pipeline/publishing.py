"""The last step of every command: the shares, the profiles, the report and metrics.json."""

from typing import Any

from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.pipeline.prevalence import prevalence
from sibe_jax.pipeline.profiles import profiles
from sibe_jax.runtime.workdir import write_json


def publish(pipeline: Pipeline) -> dict[str, Any]:
    """Brings every output up to date, and returns what metrics.json holds."""
    metrics = {
        **pipeline.metrics(),
        "prevalence": prevalence(pipeline).facts,
        "profiles": profiles(pipeline).facts,
    }
    pipeline.workdir.write("metrics", {})
    write_json(pipeline.workdir / "metrics.json", metrics)
    return metrics
