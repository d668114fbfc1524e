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
from sibe_jax.corpus import Labelled
from sibe_jax.errors import InputError
from sibe_jax.experiments.classifiers import fit_floor
from sibe_jax.settings import LORA, RECIPES, Config
from sibe_jax.stages import finetune, migration
from sibe_jax.stages.classify import classified
from sibe_jax.stages.estimate import expect
from sibe_jax.store.disk import key_of
from sibe_jax.store.outputs import files_of
from sibe_jax.store.workdir import Workdir
from sibe_jax.study.choices import Choices, Recipe
from sibe_jax.study.study import FINETUNED, State, Study

FLOOR = "tfidf"
QUERIED = ("zero-shot", "few-shot")
_KINDS = ("lora", "trained", *QUERIED)
_MODELS, _PREDICTED = "models", "predicted.npy"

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

    def study(self, config: Config) -> Study:
        """One with no corpus, whose results are kept with the board's."""
        return Study(self.board, State(Choices("default", {}), config))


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
        study = contest.study(contest.recipe.load())
        probabilities, facts = _classified(study, model, contest.test_texts, label or None)
        return probabilities, {"method": "as given", **facts}
    is_recipe, changes = name in RECIPES or name.endswith(".py"), LORA if kind == "lora" else {}
    changes = {**changes, **contest.recipe.changes, **({} if is_recipe else {"classifier.model": name})}
    return _fine_tuned(Recipe(name if is_recipe else contest.recipe.name, changes).load(), contest)


def _floor(contest: Contest) -> tuple[Probabilities, Facts]:
    training = contest.training

    def build(out: Path) -> Facts:
        started = time.perf_counter()
        model, fitted = fit_floor(training.texts, training.labels), time.perf_counter()
        np.save(out / _PREDICTED, model.predict_proba(contest.test_texts)[:, 1])
        times = {"training_seconds": fitted - started, "labelling_seconds": time.perf_counter() - fitted}
        return {"method": "logistic regression", **times}

    key = key_of(training.texts, training.labels.tolist(), contest.test_texts)
    result = contest.board.results.get("predict", key, build)
    return np.load(result / _PREDICTED), result.facts | {"peak_bytes": result.peak_bytes}


def _fine_tuned(config: Config, contest: Contest) -> tuple[Probabilities, Facts]:
    study, board, model = contest.study(config), contest.board, config.classifier.model
    finetune.check_trainable(study)
    slug = re.sub(r"[^\w.-]+", "-", Path(model).name)[-60:]
    _adopt_from_format_1(study, contest.training, slug)
    stage = finetune.stage_for(contest.training)
    key = stage.key_in(study)
    if study.partial(stage).exists():
        board.write(f"resumed-{key}", {})
    expect(study, "finetune", contest.training.texts)
    trained, folder = finetune.finetune(study, contest.training), f"{_MODELS}/{slug}-{key[:8]}"
    board.outputs.show({folder: files_of(trained, folder=f"{folder}/")})
    probabilities, facts = _classified(study, FINETUNED, contest.test_texts, None)
    rank = config.classifier.lora_rank
    return probabilities, facts | {
        "method": f"LoRA, rank {rank}" if rank else "fine-tuned",
        "training_seconds": trained.seconds,
        "peak_bytes": max(trained.peak_bytes, facts["peak_bytes"]),
        "note": "training time is since its last checkpoint" if board.read(f"resumed-{key}") else "",
        "classifier": board.address(f"{folder}/classifier"),
    }


def _adopt_from_format_1(study: Study, training: Labelled, slug: str) -> None:
    """That format gave each model a workdir of its own."""
    key = key_of([migration.training_key(study, training)])
    if (own := Workdir(study.workdir / f"{_MODELS}/{slug}-{key[:8]}")).root.exists():
        migration.upgrade(own)
        migration.adopt_classifier(study, training, own)


def _classified(
    study: Study, model: str, texts: Sequence[str], positive_label: str | None
) -> tuple[Probabilities, Facts]:
    try:
        probabilities, result = classified(
            study, model, study.config.classifier.max_length, texts, positive_label
        )
    except InputError as error:
        raise InputError(str(error).replace("--positive_label", "trained:MODEL=LABEL")) from None
    seconds = {name: x for name, x in result.facts.items() if name == "labelling_seconds"}
    return probabilities, seconds | {"peak_bytes": result.peak_bytes}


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
