"""Measures each step of the classifier's recipe, on the texts that a leaderboard leaves for training.

Half of them train, and half validate. Whatever is chosen on validation texts is chosen on one half of those
and scored on the other, both ways round. An interrupted run resumes.

Example: python tools/classifier_recipe.py --labelled=en_train.jsonl --config=small --output=runs/recipe
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1]))


from sibe_jax.analysis.report.tables import write_tables
from sibe_jax.bin._command import Arguments, Command
from sibe_jax.core.classifier.calibration import calibration_error, fit_calibration, log_loss
from sibe_jax.core.classifier.finetune import best_epoch, finetune, scores
from sibe_jax.core.classifier.labels import belief_probabilities
from sibe_jax.core.classifier.splits import split
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import Labelled, read_labelled
from sibe_jax.pipeline.leaderboard import TEST_SHARE
from sibe_jax.settings import ClassifierSettings, Config
from sibe_jax.stages.finetune import stage_for
from sibe_jax.store.disk import replacing
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import files
from sibe_jax.study.choices import Choices
from sibe_jax.study.study import State, Study

Labels = Int[np.ndarray, " texts"]
Logits = Float[np.ndarray, "texts 2"]
# From the labels and each epoch's logits on one half, and the logits on the other: the logits to score.
Choice = Callable[[Labels, np.ndarray, np.ndarray], Logits]

_WARM = {"classifier.warmup_share": 0.1}
_TRAINING: dict[str, dict[str, Any]] = {
    "the paper's schedule": {},
    "warm-up": _WARM,
    "warm-up, layer-wise rates": _WARM | {"classifier.layer_decay": 0.9},
    "warm-up, class balance": _WARM | {"classifier.balance_classes": True},
    "warm-up, weight averaging": _WARM | {"classifier.average_share": 0.33},
}


def _calibrated(labels: Labels, seen: np.ndarray, unseen: np.ndarray) -> Logits:
    return fit_calibration(labels, seen[-1])(unseen[-1])


def _best(labels: Labels, seen: np.ndarray, unseen: np.ndarray) -> Logits:
    end = best_epoch(labels, seen) + 1
    return _calibrated(labels, seen[:end], unseen[:end])


def _thresholded(labels: Labels, seen: np.ndarray, unseen: np.ndarray) -> Logits:
    own = _calibrated(labels, seen, seen)
    shift = max(np.linspace(-2, 2, 41), key=lambda shift: scores(labels, np.add(own, [0, shift]))["mcc"])
    return np.add(_calibrated(labels, seen, unseen), [0, shift])


def _cross_fitted(labels: Labels, logits: Float[np.ndarray, "epochs texts 2"], choose: Choice) -> Logits:
    halves, result = split(labels, 0.5, 0), np.zeros_like(logits[0])
    for seen, unseen in (halves, halves[::-1]):
        result[unseen] = choose(labels[seen], logits[:, seen], logits[:, unseen])
    return result


def _trained(data: Labelled, config: Config, folder: Path) -> tuple[Labels, dict[str, np.ndarray]]:
    """The validation labels, and those texts' logits: cut after each epoch, and whole after the last."""
    held = data.take(split(data.labels, config.classifier.validation_share, config.seed)[1])
    key = stage_for(data).key_in(Study(Workdir(folder), State(Choices("default", {}), config)))
    if not (path := folder / f"{key}.npz").exists():
        tuned = finetune(find_checkpoint(config.classifier.model), data.texts, data.labels, config)
        whole, long = (
            tuned.validation_logits[-1:].copy(),
            np.bincount(tuned.encoder.tokenize(held.texts, True).owners) > 1,
        )
        whole[0, long] = tuned.encoder.run(held.take(np.flatnonzero(long)).texts, False, True, True, 1).logits
        with replacing(path) as partial:
            files.save_arrays(partial, {"cut": tuned.validation_logits, "whole": whole})
    return held.labels, files.load_arrays(path)


def _row(labels: Labels, logits: Logits) -> dict[str, float]:
    probabilities = belief_probabilities(logits, 1)
    return {
        "MCC": scores(labels, logits)["mcc"],
        "AUC": roc_auc_score(labels, probabilities),
        "log loss": log_loss(labels, logits),
        "ECE": calibration_error(labels, probabilities),
    }


def _mean(name: str, rows: list[dict[str, float]]) -> dict[str, Any]:
    return {"": name, **{score: float(np.mean([row[score] for row in rows])) for score in rows[0]}}


def _act(flags: Arguments) -> str:
    config, folder = flags.recipe.load(), Path(flags.output or "runs/recipe")
    data, own = read_labelled(flags.labelled, flags.options), config.classifier
    data = data.take(split(data.labels, TEST_SHARE, config.seed)[0])
    kept = own.model_dump(include={"model", "max_length", "epochs", "learning_rate", "batch_size"})
    base = Config(classifier=ClassifierSettings(**kept, validation_share=0.5), precision=config.precision)
    seeds = range(config.seed, config.seed + flags.number("seeds", 1))
    runs = {
        name: [_trained(data, base.override(changes | {"seed": seed}), folder) for seed in seeds]
        for name, changes in _TRAINING.items()
    }

    def scored(name: str, some: list, choose: Choice, reading: str = "cut") -> dict[str, Any]:
        return _mean(name, [_row(y, _cross_fitted(y, logits[reading], choose)) for y, logits in some])

    everything = [run for some in runs.values() for run in some]
    rows = [scored(name, some, _calibrated) for name, some in runs.items()]
    rows += [
        scored("all runs: uncalibrated", everything, lambda _labels, _seen, unseen: unseen[-1]),
        scored("all runs: calibrated", everything, _calibrated),
        scored("all runs: the best epoch", everything, _best),
        scored("all runs: the threshold with the best MCC", everything, _thresholded),
        scored("all runs: long texts whole", everything, _calibrated, "whole"),
    ]
    note = f"{own.model}, on {len(everything[0][0]):,} validation texts. Calibrated, but for one row."
    return write_tables(folder / "recipe", rows, rows, note)


COMMAND = Command(
    __doc__,
    _act,
    ["labelled"],
    ["config", "text_column", "label_column", "positive_label"],
    {"output": "The folder for results; runs/recipe by default.", "seeds": "For each row; 1 by default."},
)

if __name__ == "__main__":
    COMMAND.main()
