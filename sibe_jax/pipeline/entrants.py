"""The kinds of model that a leaderboard can hold, and how each comes to label the test texts."""

import dataclasses
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.analysis.labelling.endpoint import Endpoint
from sibe_jax.analysis.labelling.labeller import CACHE_NAME, label_texts, outcomes
from sibe_jax.analysis.labelling.prompt import choose_examples
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import Labelled
from sibe_jax.errors import InputError
from sibe_jax.experiments.classifiers import fit_floor
from sibe_jax.pipeline.classifying import classified
from sibe_jax.pipeline.commands import Recipe
from sibe_jax.pipeline.models import Models
from sibe_jax.pipeline.plan import FINETUNED, Pipeline
from sibe_jax.settings import LORA, RECIPES, Config
from sibe_jax.store.workdir import Workdir, key_of

FLOOR = "tfidf"
QUERIED = ("zero-shot", "few-shot")
_KINDS = ("lora", "trained", *QUERIED)
_MODELS, _PREDICTED = "models", "stages/predicted.npy"

# NaN where a model gave no label.
Probabilities = Float[np.ndarray, " texts"]
# Its method, times and memory.
Facts = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Contest:
    board: Workdir
    training: Labelled
    test_texts: Sequence[str]
    recipe: Recipe
    endpoint: Endpoint | None
    shots: int

    def workdir(self, name: str, *identity: Any) -> Workdir:
        """One for each model and all that shapes it, so that no change replaces a trained model."""
        slug = re.sub(r"[^\w.-]+", "-", Path(name).name)[-60:]
        return self.board.inner(f"{_MODELS}/{slug}-{key_of(identity)[:8]}")


def kind_of(entry: str) -> tuple[str, str]:
    """An entry's kind, which is empty for one to fine-tune, and the name that follows it."""
    kind, _, name = entry.partition(":")
    return (kind, name) if kind in _KINDS else ("", entry)


def enter(entry: str, contest: Contest) -> tuple[Probabilities, Facts]:
    kind, name = kind_of(entry)
    if entry == FLOOR:
        return _floor(contest)
    if kind in QUERIED:
        return _queried(name, contest.shots * (kind == "few-shot"), contest)
    if kind == "trained":
        model, _, label = (name, "", "") if Path(name).is_dir() else name.partition("=")
        pipeline = Pipeline(contest.workdir(model, "trained", name), contest.recipe.load())
        probabilities, facts = _classified(pipeline, model, contest.test_texts, label or None)
        return probabilities, {"method": "as given", **facts}
    is_recipe, changes = name in RECIPES or name.endswith(".py"), LORA if kind == "lora" else {}
    changes = {**changes, **contest.recipe.changes, **({} if is_recipe else {"classifier.model": name})}
    return _fine_tuned(Recipe(name if is_recipe else contest.recipe.name, changes).load(), contest)


def _floor(contest: Contest) -> tuple[Probabilities, Facts]:
    training = contest.training
    workdir = contest.workdir(FLOOR, training.texts, training.labels.tolist())

    def build(out: Path) -> Facts:
        started = time.perf_counter()
        model, fitted = fit_floor(training.texts, training.labels), time.perf_counter()
        np.save(out / _PREDICTED, model.predict_proba(contest.test_texts)[:, 1])
        times = {"training_seconds": fitted - started, "labelling_seconds": time.perf_counter() - fitted}
        return {"method": "logistic regression", **times}

    facts = workdir.stage("predict", key_of(contest.test_texts), (_PREDICTED,), build).facts
    peak = (workdir.read("predict") or {})["peak_bytes"]
    return np.load(workdir / _PREDICTED), facts | {"peak_bytes": peak}


def _fine_tuned(config: Config, contest: Contest) -> tuple[Probabilities, Facts]:
    key = Models(contest.board, config).training_key(contest.training)
    pipeline = Pipeline(contest.workdir(config.classifier.model, key), config)
    finetune, workdir = pipeline.prepare_finetune_on(contest.training), pipeline.workdir
    find_checkpoint(config.classifier.model).weight_files()
    if not workdir.finished("finetune"):
        workdir.write("start", {"resumed": workdir.has_checkpoint("finetune")})
    pipeline.goal = "finetune"
    finetune()
    probabilities, facts = _classified(pipeline, FINETUNED, contest.test_texts, None)
    cost, rank = workdir.read("finetune") or {}, config.classifier.lora_rank
    return probabilities, facts | {
        "method": f"LoRA, rank {rank}" if rank else "fine-tuned",
        "training_seconds": cost["seconds"],
        "peak_bytes": max(cost["peak_bytes"], facts["peak_bytes"]),
        "note": "training time is since its last checkpoint" * (workdir.read("start") or {})["resumed"],
        "classifier": workdir.address("classifier"),
    }


def _classified(
    pipeline: Pipeline, model: str, texts: Sequence[str], positive_label: str | None
) -> tuple[Probabilities, Facts]:
    try:
        return classified(
            pipeline, "label", model, pipeline.config.classifier.max_length, texts, positive_label
        )
    except InputError as error:
        raise InputError(str(error).replace("--positive_label", "trained:MODEL=LABEL")) from None


def _queried(model: str, shots: int, contest: Contest) -> tuple[Probabilities, Facts]:
    assert contest.endpoint is not None
    examples = choose_examples(contest.training, shots, contest.recipe.load().seed)
    verdicts = label_texts(
        contest.test_texts, contest.endpoint, model, examples, contest.board / _MODELS / CACHE_NAME
    )
    probabilities = np.array([verdict.label for verdict in verdicts], float)
    return probabilities, {
        "method": f"{len(examples)}-shot",
        "labelling_seconds": sum(verdict.answer.seconds for verdict in verdicts),
        "note": outcomes(verdicts) if np.isnan(probabilities).any() else "",
    }
