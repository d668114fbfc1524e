"""`sibe distil`: a small classifier that learns a large one's probabilities on a sample of the corpus."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.core.classifier.labels import labels_of, positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import Labelled, ReadOptions
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.pipeline.commands import Paths, check_present
from sibe_jax.pipeline.opening import opened
from sibe_jax.settings import ClassifierSettings, classifier_of
from sibe_jax.stages import finetune, publishing
from sibe_jax.stages.classify import classified
from sibe_jax.stages.estimate import expect
from sibe_jax.stages.ingest import corpus_of, ingest
from sibe_jax.stages.languages import warn_of_languages
from sibe_jax.study import files
from sibe_jax.study.choices import Recipe
from sibe_jax.study.models import locate
from sibe_jax.study.study import FINETUNED, Study

SAMPLE = 20_000
_TIMED_CHARACTERS = 80_000


def distil(
    teacher: str,
    inputs: Paths,
    workdir: str | Path,
    recipe: Recipe,
    sample: int = SAMPLE,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """Trains the workdir's classifier on `teacher`'s probabilities for `sample` of the messages.

    The student is the recipe's classifier, or by default `small`'s. Returns how the two compare, as text.
    """
    positive_column(find_checkpoint(teacher), options.positive_label)
    check_present(inputs)
    if recipe.name is None:
        recipe = dataclasses.replace(recipe, changes=classifier_of("small") | dict(recipe.changes))
    with opened(workdir, recipe, starts=True, trains=True) as study:
        _check_replaceable(study, teacher)
        publishing.check_free(study, "ingest", "finetune")
        finetune.check_trainable(study)
        study.classifier = FINETUNED
        ingest(study, inputs, options)
        warn_of_languages(study)
        texts = files.load_node_texts(corpus_of(study))
        drawn = np.random.default_rng(study.config.seed).permutation(len(texts))[:sample]
        texts = [texts[i] for i in np.sort(drawn)]
        # A student that is cut short for speed must not cut its teacher.
        own_length = study.config.classifier.max_length
        length = max(own_length, ClassifierSettings().max_length)
        probabilities = classified(study, teacher, length, texts, options.positive_label)[0]
        labels, name = labels_of(probabilities), teacher if not Path(teacher).is_dir() else "a teacher"
        finetune.check_classes("the teacher's labels for the sample", labels)
        expect(study, "finetune", texts)
        student = finetune.finetune(study, Labelled(texts, labels, {}, (name,), probabilities), teacher)
        publishing.save_unfinished(study)

        def time_both(_out: Path) -> dict[str, Any]:
            timed = texts[:: -(-sum(map(len, texts)) // _TIMED_CHARACTERS)]
            models = {"teacher": (teacher, length), "student": (locate(study, FINETUNED), own_length)}
            return {role: _texts_per_second(study, *model, timed) for role, model in models.items()}

        speed = study.workdir.results.get("speeds", student.digest, time_both).facts
        return f"{_summary(student.facts, speed)}\nWrote {study.workdir.address('classifier')}"


def _check_replaceable(study: Study, teacher: str) -> None:
    """Only an earlier student is."""
    if Path(teacher).resolve() == (study.workdir / "classifier").resolve():
        raise InputError("The student would replace its teacher: use another workdir.")
    if "finetune" in study.kept and not study.kept_result("finetune").facts.get("distilled"):
        raise InputError("The student would replace this workdir's classifier: use another workdir.")


def _summary(student: dict[str, Any], speed: dict[str, float]) -> str:
    scores = student["validation"]
    (_, added), (missed, _) = scores["confusion"]
    return (
        f"On {student['validation_texts']:,} texts that it was not trained on, the student agrees with its"
        f" teacher on {scores['accuracy']:.1%} (MCC {scores['mcc']:.3f}).\nIt flags {added:,} that the"
        f" teacher doesn't, and misses {missed:,}.\nIt labels {speed['student']:,.0f} texts a second against"
        f" {speed['teacher']:,.1f}: {speed['student'] / speed['teacher']:.1f} times as many."
    )


def _texts_per_second(study: Study, model: str, length: int, texts: Sequence[str]) -> float:
    """Of a second pass, since the first compiles."""

    from sibe_jax.study.encoders import load_encoder

    encoder = load_encoder(model, length, True, study.config)
    encoder.logits(texts)
    started = time.perf_counter()
    encoder.logits(texts)
    return len(texts) / (time.perf_counter() - started)
