"""What must hold before any long work starts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features import affect
from sibe_jax.errors import InputError
from sibe_jax.settings import Config

FEWEST_TEXTS = 20
FEWEST_PER_CLASS = 5


def check_corpus(facts: dict[str, Any], config: Config) -> None:
    nodes = facts["distinct_readable_texts"]
    if nodes < (fewest := max(FEWEST_TEXTS, config.cluster.k_min + 1)):
        dropped = "".join(f"; dropped: {count} {reason}" for reason, count in facts["dropped"].items())
        raise InputError(
            f"Too few messages: the input has {nodes} distinct readable texts,"
            f" and at least {fewest} are needed{dropped}."
        )
    if facts["belief_values"] == 1:
        raise InputError("The belief column has only one class: both classes are needed.")


def check_labelled(path: str | Path, labels: Int[np.ndarray, " texts"]) -> None:
    if (rarer := np.bincount(labels, minlength=2).min()) < FEWEST_PER_CLASS:
        raise InputError(
            f"Too few labelled messages: one class in {path} has {rarer} distinct texts,"
            f" and each needs at least {FEWEST_PER_CLASS}."
        )


def check_models(names: Sequence[str], config: Config, download: bool) -> None:
    """Accepts every model's config first, and only then downloads weights."""
    checkpoints = [find_checkpoint(name) for name in names]
    for name, wanted in affect.sources(config.embed):
        checkpoints.append(find_checkpoint(name or config.embed.heads_encoder))
        if name:
            affect.label_columns(checkpoints[-1], wanted)
        elif checkpoints[-1].architecture.width != affect.HEADS_WIDTH:
            raise InputError("embed.heads_encoder must be all-MiniLM-L6-v2, or a folder that holds it.")
    for checkpoint in checkpoints if download else ():
        checkpoint.weight_files()


def check_output(output: Path, inputs: Sequence[Path]) -> None:
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"--output must be a .csv file, not {output}.")
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise InputError(f"--output {output} is also an input: choose another name.")
    output.parent.mkdir(parents=True, exist_ok=True)
