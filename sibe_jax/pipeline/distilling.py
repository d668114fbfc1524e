"""`sibe distil`: a small classifier that learns a large one's probabilities on a sample of the corpus."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.classifier.labels import belief_probabilities, labels_of, positive_column
from sibe_jax.corpus import Labelled, ReadOptions
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.pipeline import checks, files
from sibe_jax.pipeline.commands import Paths, Recipe, check_present, opened
from sibe_jax.pipeline.plan import FINETUNED, Pipeline
from sibe_jax.runtime.workdir import key_of
from sibe_jax.settings import classifier_of

SAMPLE = 20_000
_TAUGHT, _TIMED_CHARACTERS = "stages/teacher.npz", 80_000


def distil(
    teacher: str,
    inputs: Paths,
    workdir: str | Path,
    recipe: Recipe,
    sample: int = SAMPLE,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """The student is the recipe's classifier, `small`'s unless one is named. It becomes the workdir's own."""
    column = positive_column(find_checkpoint(teacher), options.positive_label)
    check_present(inputs)
    with opened(workdir, recipe, starts=True, trains=True) as pipeline:
        _check_replaceable(pipeline, teacher)
        if recipe.name is None:
            pipeline.config = pipeline.config.override(classifier_of("small") | dict(recipe.changes))
        pipeline.check_trainable()
        pipeline.use_classifier(FINETUNED)
        pipeline.ingest(inputs, options, for_fitting=True)
        texts = files.load_node_texts(pipeline.workdir.root)
        drawn = np.random.default_rng(pipeline.config.seed).permutation(len(texts))[:sample]
        texts = [texts[i] for i in np.sort(drawn)]
        probabilities = belief_probabilities(_teach(pipeline, teacher, texts, options.positive_label), column)
        labels, name = labels_of(probabilities), teacher if not Path(teacher).is_dir() else "a teacher"
        checks.check_labelled("the teacher's labels for the sample", labels)
        pipeline.goal = "finetune"
        student = pipeline.prepare_finetune_on(Labelled(texts, labels, {}, (name,), probabilities))()
        pipeline.remember()

        def time_both(_out: Path) -> dict[str, Any]:
            timed = texts[:: -(-sum(map(len, texts)) // _TIMED_CHARACTERS)]
            models = {"teacher": teacher, "student": pipeline.locate(FINETUNED)}
            return {role: _texts_per_second(pipeline, model, timed) for role, model in models.items()}

        speed = pipeline.workdir.stage("speeds", student.digest, (), time_both).facts
        return f"{_summary(student.facts, speed)}\nWrote {pipeline.workdir.address('classifier')}"


def _check_replaceable(pipeline: Pipeline, teacher: str) -> None:
    """Only an earlier student is."""
    if Path(teacher).resolve() == (pipeline.workdir / "classifier").resolve():
        raise InputError("The student would replace its teacher: use another workdir.")
    if (trained := pipeline.workdir.finished("finetune")) and not trained.facts.get("distilled"):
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


def _teach(
    pipeline: Pipeline, teacher: str, texts: Sequence[str], positive_label: str | None
) -> Float[np.ndarray, "texts 2"]:
    config, workdir = pipeline.config, pipeline.workdir
    length = config.classifier.max_length
    key = key_of(
        texts, pipeline.identity(teacher), length, config.precision, config.long_texts, positive_label
    )

    def build(out: Path) -> dict[str, Any]:
        from sibe_jax.pipeline.encoding import write_encoded
        from sibe_jax.pipeline.estimate import announce_pass

        announce_pass(find_checkpoint(teacher), texts, config)
        partial = workdir.partial("teacher", key)
        return write_encoded(
            out / _TAUGHT, texts, teacher, length, ["logits"], config, partial, positive_label
        )

    workdir.stage("teacher", key, (_TAUGHT,), build)
    return files.load_array(workdir / _TAUGHT, "logits")


def _texts_per_second(pipeline: Pipeline, model: str, texts: Sequence[str]) -> float:
    """Of a second pass, since the first compiles."""
    from sibe_jax.pipeline.encoding import load_encoder

    encoder = load_encoder(model, pipeline.config.classifier.max_length, True, pipeline.config)
    encoder.logits(texts)
    started = time.perf_counter()
    encoder.logits(texts)
    return len(texts) / (time.perf_counter() - started)
