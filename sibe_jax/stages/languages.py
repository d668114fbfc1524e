"""The corpus's languages, and where they don't suit the models."""

from typing import Any

from sibe_jax.analysis import languages
from sibe_jax.parallel.progress import log
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.study import files
from sibe_jax.study.judge import judge_of
from sibe_jax.study.models import locate, located
from sibe_jax.study.study import FINETUNED, Stage, Study

LANGUAGES = Stage(
    "languages",
    key=lambda study: corpus_of(study).facts["texts_digest"],
    build=lambda study, _out: languages.survey(files.load_node_texts(corpus_of(study))),
    code=("stages.languages",),
)


def surveyed(study: Study) -> dict[str, Any]:
    """The stage's facts, with warnings for the study's models."""
    survey, classifier = study[LANGUAGES].facts, study.classifier
    if classifier == FINETUNED and "finetune" not in study.kept:
        classifier = study.config.classifier.model
    elif classifier is None and study.config.embed.model != "classifier" and (ready := judge_of(study)):
        classifier = ready.requests[0][0]
    encodes = "vectors" not in study.kept
    warnings = languages.warnings(survey, located(study), classifier and locate(study, classifier), encodes)
    return {**survey, "warnings": warnings}


def warn_of_languages(study: Study) -> None:
    for warning in surveyed(study)["warnings"]:
        log.warning("%s", warning)
