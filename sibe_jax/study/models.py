"""Where a study's models are, and what makes one the same model."""

import contextlib
from pathlib import Path
from typing import Any

from sibe_jax.core.classifier.labels import positive_column
from sibe_jax.core.encoders.hub import TOKENIZER_FILES, Checkpoint, find_checkpoint
from sibe_jax.core.encoders.reading import Reading
from sibe_jax.errors import InputError
from sibe_jax.parallel.writer import on_writer
from sibe_jax.settings import Config
from sibe_jax.store.disk import key_of
from sibe_jax.study.study import FINETUNED, Study


def use_classifier(study: Study, name: str | None, positive_label: str | None = None) -> None:
    """`name` is a model, FINETUNED, or None for a belief column."""
    if name is not None and name != FINETUNED:
        positive_column(find_checkpoint(name), positive_label)
        name = str(Path(name).resolve()) if Path(name).is_dir() else name
    study.classifier, study.positive_label = name, positive_label


def bundled(study: Study) -> dict[str, Any]:
    """A saved model carries copies of what its settings name: each one's path and identity, by name."""
    return (study.workdir.read("bundled") or {}).get("copies", {})


def locate(study: Study, model: str) -> str:
    """The folder to load a model from, or its hub name at the revision that the study first used."""
    if model == FINETUNED:
        if "finetune" not in study.kept:
            raise InputError(f"{study.workdir.address()} has no classifier: run `sibe finetune` first.")
        return str(study.kept_result("finetune") / "classifier")
    if model in (copies := bundled(study)):
        return str(study.workdir / copies[model]["path"])
    known = study.models.get(model)
    return "@".join(known) if isinstance(known, list) and not Path(model).is_dir() else model


def located(study: Study) -> Config:
    """The settings, with each model named as `locate` finds it."""
    known = {*bundled(study), *study.models}
    named = {name: x for name, x in study.config.flat().items() if isinstance(x, str) and x in known}
    return study.config.override({name: locate(study, x) for name, x in named.items()})


def identity(study: Study, model: str) -> Any:
    """A hub model's name and revision, or a digest of a folder's files: the same wherever it is copied."""
    for name, copy in bundled(study).items():
        if model in (name, str(study.workdir / copy["path"])):
            return copy["identity"]
    checkpoint = find_checkpoint(locate(study, model))
    found: Any = [checkpoint.repository, checkpoint.folder.name]
    if Path(checkpoint.name).is_dir():
        names, digest = model_files(checkpoint), study.workdir.checker.digest
        found = on_writer(lambda: key_of({name: digest(checkpoint.folder / name) for name in names}))
    study.models[model] = found
    return found


def model_files(checkpoint: Checkpoint) -> list[str]:
    """Those that shape what a model gives, by their paths inside its folder."""
    names = [name for name in ("config.json", *TOKENIZER_FILES) if (checkpoint.folder / name).exists()]
    # A model whose modules can't be read is still of use with the plain mean.
    with contextlib.suppress(InputError):
        names += checkpoint.reading().files
    return [*names, *(path.name for path in checkpoint.weight_files())]


def reading_of(study: Study, model: str, pooling: str, prefix: str) -> Reading:
    """How a model turns a text into a vector. The workdir's classifier need not be trained yet."""
    if model == FINETUNED:
        return Reading(prefix=prefix)
    return find_checkpoint(locate(study, model)).reading(pooling, prefix)


def check_unchanged(study: Study, model: str) -> None:
    """Refuses a model whose files are no longer those that the study was made with."""
    before = study.before.models.get(model) if study.before else None
    if before is not None and model != FINETUNED and identity(study, model) != before:
        raise InputError(
            f"Model {model} has changed since these archetypes were found: restore it, or run `sibe cluster`."
        )


def encoder_name(study: Study) -> str:
    """The model whose vectors are clustered."""
    if study.config.embed.model != "classifier":
        return study.config.embed.model
    return study.classifier or study.config.classifier.model
