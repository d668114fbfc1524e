"""A model's pass over texts. Each is a stage of its own, so that a change of recipe repeats none."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features import affect
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.disk import key_of
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size, mean_flop, transformer_rate
from sibe_jax.study.judge import judge_of
from sibe_jax.study.models import encoder_name, identity, locate, located, reading_of
from sibe_jax.study.study import FINETUNED, Stage, Study

# A pass can take a day, so it outlives edits to the code. Raise this when one changes what a model gives.
VERSION = 1


class Pass(NamedTuple):
    model: str
    # The most tokens to read of each text.
    max_length: int
    # "logits", "vectors" or both.
    outputs: tuple[str, ...]
    pooling: Literal["declared", "mean"] = "mean"
    prefix: str = ""


def pass_for(study: Study, model: str, max_length: int, output: str) -> Pass:
    """The classifier gives its logits and its vectors at once, where both are needed."""
    config = study.config
    is_encoder_too = "vectors" not in study.kept and model == study.classifier == encoder_name(study)
    reads_alike = max_length == config.embed.max_length == config.classifier.max_length
    if is_encoder_too and reads_alike and not config.embed.prefix:
        return Pass(model, max_length, ("logits", "vectors"))
    return Pass(model, max_length, (output,))


def labelling_pass(study: Study, classifier: str) -> Pass:
    return pass_for(study, classifier, study.config.classifier.max_length, "logits")


def encoder_pass(study: Study) -> Pass:
    """An encoder that takes the plain mean shares its pass with whatever else needs that."""
    model, settings = encoder_name(study), study.config.embed
    if reading_of(study, model, settings.pooling, settings.prefix).key:
        return Pass(model, settings.max_length, ("vectors",), settings.pooling, settings.prefix)
    return pass_for(study, model, settings.max_length, "vectors")


def located_encoder_pass(study: Study) -> Pass:
    """Its model is named as the discourse features name theirs, which shows where the two passes are one."""
    return encoder_pass(study)._replace(model=locate(study, encoder_name(study)))


def feature_passes(study: Study) -> list[Pass]:
    return [pass_for(study, *request) for request in affect.passes(study.config.embed)]


def all_passes(study: Study) -> list[Pass]:
    if study.classifier == FINETUNED and "finetune" not in study.kept:
        passes = [labelling_pass(study, FINETUNED)]
    else:
        judge = judge_of(study)
        passes = [pass_for(study, *request) for request in judge.requests] if judge else []
    if "vectors" not in study.kept:
        passes.append(encoder_pass(study))
    return list(dict.fromkeys([*passes, *feature_passes(study)]))


def check_models(study: Study, encodes: bool, download: bool) -> None:
    """Accepts every model's config first, and only then downloads weights."""
    names = {study.classifier, encoder_name(study) if encodes else None}
    checkpoints = [
        find_checkpoint(locate(study, name)) for name in sorted(x for x in names if x and x != FINETUNED)
    ]
    settings = located(study).embed
    if encodes:
        reading = reading_of(study, encoder_name(study), settings.pooling, settings.prefix)
        if download and not reading.prefix and re.search(r"\be5-", Path(encoder_name(study)).name):
            log.warning("E5 models need a prefix that they don't declare: --config.embed.prefix='query: '")
    for name, wanted in affect.sources(settings):
        checkpoints.append(find_checkpoint(name or settings.heads_encoder))
        if name:
            affect.label_columns(checkpoints[-1], wanted)
        elif checkpoints[-1].architecture.width != affect.HEADS_WIDTH:
            raise InputError("embed.heads_encoder must be all-MiniLM-L6-v2, or a folder that holds it.")
    for checkpoint in checkpoints if download else ():
        checkpoint.weight_files()


def encoded(study: Study, its_pass: Pass) -> Result:
    """Of the corpus's texts."""
    return study[corpus_stage(study, its_pass)]


def load_encoded(
    study: Study, model: str, max_length: int, output: str
) -> Float[np.ndarray, "texts outputs"]:
    return files.load_array(
        encoded(study, pass_for(study, model, max_length, output)) / files.ENCODED, output
    )


def corpus_stage(study: Study, its_pass: Pass) -> Stage:
    corpus = corpus_of(study)

    def texts() -> list[str]:
        study.announce("encode")
        return files.load_texts(corpus)

    return stage_for(study, its_pass, study.positive_label, corpus.facts["texts_digest"], texts)


def stage_for(
    study: Study,
    its_pass: Pass,
    positive_label: str | None,
    texts_digest: str,
    load_texts: Callable[[], Sequence[str]],
    timed: bool = False,
) -> Stage:
    """With `timed`, the facts of a pass that was never interrupted hold its `labelling_seconds`."""
    config, (model, max_length, outputs, pooling, prefix) = study.config, its_pass
    # Of a long text's windows, the one with the most of this label is taken.
    windows_by = positive_label if config.long_texts == "whole" and "logits" in outputs else None
    reading = [identity(study, model), max_length, outputs, config.precision, config.long_texts, windows_by]
    reading += reading_of(study, model, pooling, prefix).key

    def build(study: Study, out: Path) -> Facts:
        from sibe_jax.study.encoders import load_encoder, write_encoded

        texts, partial = load_texts(), study.partial(stage)
        encoder = load_encoder(locate(study, model), max_length, "logits" in outputs, config, pooling, prefix)
        resumed, started = partial.exists(), time.perf_counter()
        facts = write_encoded(out / files.ENCODED, texts, encoder, outputs, config, partial, positive_label)
        return facts | ({"labelling_seconds": time.perf_counter() - started} if timed and not resumed else {})

    name = f"encode-{key_of(reading)[:8]}"
    stage = Stage(name, lambda _: (reading, texts_digest), build, code=VERSION, on_all_hosts=True)
    return stage


def cost(name: str, a: Architecture, lengths: Sequence[int], size: Size, kept: int, machine: Machine) -> Cost:
    """`lengths` are those of a sample of the texts, and `kept` numbers are stored for each."""
    seconds = 2 + mean_flop(a, lengths) * size.nodes / transformer_rate(a, machine)
    host = size.text_bytes + 8 * kept * min(size.nodes, 30_000)
    return Cost(name, seconds, host, 4 * (a.layer_weights + a.vocabulary * a.width))
