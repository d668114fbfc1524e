"""Applies a classifier for the stages, `assign` and `classify`: belief, and whether a text is familiar."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sibe_jax.core.classifier import ready
from sibe_jax.core.classifier.familiar import Familiar
from sibe_jax.core.classifier.labels import belief_probabilities, positive_column
from sibe_jax.core.classifier.sentence_encoder import SentenceEncoder
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features.discourse import Encode
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.settings import Config
from sibe_jax.study import models
from sibe_jax.study.study import Study

# A model's name, the most tokens to read, and "vectors" or "logits".
Request = tuple[str, int, str]
# From a model's name to where it is loaded from.
Locate = Callable[[str], str]


class Judged(NamedTuple):
    probabilities: Float[np.ndarray, " texts"]
    # Whether each text is like those that the classifier was validated on.
    familiar: Bool[np.ndarray, " texts"]


@dataclasses.dataclass(frozen=True)
class ReadyJudge:
    """It was validated on nobody's corpus, so no text is familiar to it."""

    model: ready.Ready
    vectors: Request

    @property
    def requests(self) -> list[Request]:
        return [self.vectors]

    def __call__(self, texts: Sequence[str], encode: Encode) -> Judged:
        return Judged(self.model.probabilities(texts, encode(*self.vectors)), np.zeros(len(texts), bool))


@dataclasses.dataclass(frozen=True)
class TrainedJudge:
    logits: Request
    column: int
    # None for a classifier from elsewhere, or from before sibe stored this.
    familiar: Familiar | None
    # None too where the encoder of `familiar` can't be found.
    vectors: Request | None

    @property
    def requests(self) -> list[Request]:
        return [self.logits, self.vectors] if self.vectors else [self.logits]

    def __call__(self, texts: Sequence[str], encode: Encode) -> Judged:
        probabilities = belief_probabilities(encode(*self.logits), self.column)
        if self.familiar and self.vectors:
            return Judged(probabilities, self.familiar.region.holds(encode(*self.vectors)))
        if self.familiar:
            log.warning(
                "No message counts as familiar: that needs the encoder that the classifier was trained beside"
                " (%s). Give it as --config.embed.model.",
                self.familiar.encoder.name or "a local folder",
            )
        return Judged(probabilities, np.zeros(len(texts), bool))


Judge = ReadyJudge | TrainedJudge


def judge_of(study: Study) -> Judge | None:
    """The study's classifier, or the ready one. None where a belief column stands in for them."""
    if study.classifier is None and study.kept_result("ingest").facts["belief_values"] is not None:
        return None
    locate = functools.partial(models.locate, study)
    return judge_for(study.classifier, study.positive_label, study.config, locate)


def judge_for(
    classifier: str | None, positive_label: str | None, config: Config, locate: Locate = str
) -> Judge:
    """With no `classifier`, it is the ready one."""
    if classifier is None:
        return ready_judge(config, locate)
    checkpoint = find_checkpoint(locate(classifier))
    column, familiar = positive_column(checkpoint, positive_label), Familiar.load(checkpoint.folder)
    vectors = None
    if familiar is not None:
        names = config.embed.model, config.embed.heads_encoder, familiar.encoder.name
        if name := _first_copy(familiar.encoder, names, locate):
            vectors = name, familiar.encoder.max_length, "vectors"
    return TrainedJudge((classifier, config.classifier.max_length, "logits"), column, familiar, vectors)


def ready_judge(config: Config, locate: Locate = str) -> ReadyJudge:
    """The one that reads the vectors which are clustered, if there is one. Otherwise the English one."""
    english, multilingual = map(ready.Ready.load, (ready.ENGLISH_FILE, ready.MULTILINGUAL_FILE))
    for model in (english, multilingual):
        if name := _first_copy(model.encoder, [config.embed.model], locate):
            return ReadyJudge(model, (name, model.encoder.max_length, "vectors"))
    return ReadyJudge(english, (config.embed.heads_encoder, english.encoder.max_length, "vectors"))


def _first_copy(encoder: SentenceEncoder, names: Sequence[str | None], locate: Locate) -> str | None:
    """The first of the named models that can be had, and is this encoder."""
    for name in names:
        with contextlib.suppress(InputError):
            if name and name != "classifier" and encoder.matches(find_checkpoint(locate(name))):
                return name
    return None
