"""Fine-tunes the belief classifier."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from sibe_jax.analysis.findings.sheets import read_with_sheets
from sibe_jax.core.classifier.familiar import ENOUGH_TEXTS, Familiar, Region
from sibe_jax.core.classifier.labels import VALIDATION_FILE
from sibe_jax.core.classifier.sentence_encoder import SentenceEncoder
from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.core.encoders.downloads import CacheMiss
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features.affect import HEADS_MAX_LENGTH
from sibe_jax.corpus import Labelled, ReadOptions
from sibe_jax.corpus.labelled import LabelledFiles, named
from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.progress import log, log_columns, log_dropped
from sibe_jax.settings import Config
from sibe_jax.stages.encode import encoder_pass
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, mean_flop, transformer_rate
from sibe_jax.study.models import identity, locate
from sibe_jax.study.study import FINETUNED, Stage, Study

# Training takes hours, so a classifier outlives edits to the code. Raise this if one changes what it learns.
VERSION = 1
OUTPUTS = ("classifier",)
FEWEST_PER_CLASS = 5


def finetune(study: Study, labelled: Labelled, teacher: str | None = None) -> Result:
    """Makes a classifier trained on these texts the study's own. A `teacher` is what labelled them."""
    log_dropped(labelled.dropped, " labelled rows")
    result = study.replace_root(stage_for(labelled, teacher))
    study.classifier, study.positive_label = FINETUNED, None
    return result


def stage_for(labelled: Labelled, teacher: str | None = None) -> Stage:
    def key(study: Study) -> tuple:
        config = study.config
        return (
            (labelled.texts, labelled.targets.tolist(), labelled.labelling_models),
            identity(study, config.classifier.model),
            config.classifier.model_dump(exclude={"model"}),
            config.own_code_digests("classifier"),
            (config.precision, config.seed, config.long_texts),
        )

    def build(study: Study, out: Path) -> Facts:
        study.announce("finetune")
        # A student knows no more than its teacher did, whatever texts it was shown.
        familiar = Familiar.load(find_checkpoint(teacher).folder) if teacher else familiar_to(study, labelled)
        facts = _train(study, out, labelled, study.partial(stage), study.curves(stage))
        np.save(out / files.LABELLED, files.fingerprints(labelled.texts))
        if familiar and hosts.is_writer():
            familiar.save(out / "classifier")
        return facts

    stage = Stage("finetune", key, build, code=VERSION, on_all_hosts=True)
    return stage


def read_for_training(study: Study, paths: LabelledFiles, options: ReadOptions) -> Labelled:
    """Checks the labelled files and the model, ahead of any long work."""
    labelled = read_with_sheets(paths, options)
    log_columns(labelled.columns, "The labelled file's columns")
    check_classes(named(paths), labelled.labels)
    check_trainable(study)
    return labelled


def check_classes(source: str, labels: Int[np.ndarray, " texts"]) -> None:
    if (rarer := np.bincount(labels, minlength=2).min()) < FEWEST_PER_CLASS:
        raise InputError(
            f"Too few labelled messages: one class in {source} has {rarer} distinct texts,"
            f" and each needs at least {FEWEST_PER_CLASS}."
        )


def check_trainable(study: Study) -> None:
    find_checkpoint(model := locate(study, study.config.classifier.model))
    if Path(model).resolve() == (study.workdir / "classifier").resolve():
        raise InputError("classifier.model is this workdir's own classifier: use another workdir.")


def familiar_to(study: Study, labelled: Labelled) -> Familiar | None:
    """The region of the labelled texts, among the vectors that a run with these settings has anyway."""
    from sibe_jax.study.encoders import encode

    settings = study.config.embed
    model, length = settings.model, settings.max_length
    try:
        # The region is of plain means. Where the encoder gives something else, the features' pass has those.
        if model == "classifier" or (settings.feature_weight and encoder_pass(study).pooling != "mean"):
            model, length = settings.heads_encoder, HEADS_MAX_LENGTH
        encoder = SentenceEncoder.of(find_checkpoint(locate(study, model)), length)
    except CacheMiss as error:
        log.warning("No message will count as familiar to this classifier. %s", error)
        return None
    drawn = np.random.default_rng(0).permutation(len(labelled.texts))[:ENOUGH_TEXTS]
    texts = [labelled.texts[i] for i in drawn]
    vectors = encode(texts, locate(study, model), length, ["vectors"], study.config).vectors
    return Familiar(Region.around(vectors), encoder)


def _train(study: Study, out: Path, labelled: Labelled, partial: Path, curves: Path) -> Facts:
    from sibe_jax.core.classifier.finetune import finetune
    from sibe_jax.store.checkpoints import Checkpoints
    from sibe_jax.store.scalars import Scalars

    config = study.config
    tuned = finetune(
        find_checkpoint(locate(study, config.classifier.model)),
        labelled.texts,
        labelled.targets,
        config,
        Checkpoints(partial, config.devices.checkpoint_seconds),
        Scalars(curves),
    )
    confusion = tuned.validation["confusion"]
    if tuned.collapsed:
        raise InputError(
            "The classifier collapsed: it gives every validation text one label. Add labelled messages,"
            " or change classifier.learning_rate or classifier.epochs."
        )
    if hosts.is_writer():
        tuned.encoder.save_pretrained(out / "classifier")
        record = {"format": 1, "confusion": confusion, "labelling_models": labelled.labelling_models}
        validation = json.dumps(record | ({"sheets": labelled.sheets} if labelled.sheets else {}))
        (out / "classifier" / VALIDATION_FILE).write_text(validation + "\n", encoding="utf-8")
    return {
        "settings": {**config.classifier.model_dump(), "seed": config.seed},
        "training_texts": tuned.training_texts,
        "validation_texts": tuned.validation_texts,
        "truncated_training_texts": tuned.truncated,
        "dropped": labelled.dropped,
        "labelling_models": list(labelled.labelling_models),
        "distilled": labelled.probabilities is not None,
        "validation": tuned.validation,
        "epochs": tuned.epochs,
    }


def cost(a: Architecture, lengths: Sequence[int], texts: int, config: Config, machine: Machine) -> Cost:
    """`lengths` are those of a sample of the texts."""
    settings, layout = config.classifier, config.devices
    # Frozen weights need no gradient.
    passes = 2.3 if settings.lora_rank else 3
    flop = passes * mean_flop(a, lengths) * texts * (1 - settings.validation_share) * settings.epochs
    seconds = 15 + flop / (0.7 * transformer_rate(a, machine))
    # The fullest batch holds about twice the usual tokens.
    tokens = min(2 * sum(lengths) / len(lengths), max(lengths)) * settings.batch_size
    tokens = max(tokens / (layout.accumulate * machine.devices), max(lengths))
    row = sum(n * n for n in lengths) / sum(lengths)
    layer = tokens * (18 * a.width + 4 * a.inner_width + 6 * a.heads * row)
    activations = 2 * layer + a.depth * (4 * tokens * a.width if layout.rematerialise else layer)
    # A CPU's heap keeps room for each shape of batch.
    activations *= 1 if machine.accelerated else 2.5
    # The weights, their gradient, Adam's two moments and any copies; or frozen weights and merged ones.
    copies = 2 if settings.lora_rank else 4 + settings.keep_best + (settings.average_share > 0)
    weights = 4.0 * (a.layer_weights + min(a.vocabulary, 20 * texts) * a.width)
    # Loading and validation hold the weights whole, even where training splits them.
    is_split = layout.shard_weights and machine.devices > 1
    state = weights * (copies / machine.devices + 1 if is_split else copies)
    return Cost("finetune", seconds, 8 * a.vocabulary * a.width, state + activations)
