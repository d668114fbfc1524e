"""Where a study's models are, and what makes one the same model."""

from pathlib import Path
from typing import Any

from sibe_jax.core.classifier.labels import positive_column
from sibe_jax.core.encoders.hub import TOKENIZER_FILES, find_checkpoint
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
    """The folder or hub name to load a model by."""
    if model == FINETUNED:
        if "finetune" not in study.kept:
            raise InputError(f"{study.workdir.address()} has no classifier: run `sibe finetune` first.")
        return str(study.kept_result("finetune") / "classifier")
    copies = bundled(study)
    return str(study.workdir / copies[model]["path"]) if model in copies else model


def located(study: Study) -> Config:
    """The settings, naming a saved model's own copies."""
    copies = bundled(study)
    named = {name: x for name, x in study.config.flat().items() if isinstance(x, str) and x in copies}
    return study.config.override({name: locate(study, x) for name, x in named.items()})


def identity(study: Study, model: str) -> Any:
    """A hub model's name and revision, or a digest of a folder's files: the same wherever it is copied."""
    for name, copy in bundled(study).items():
        if model in (name, str(study.workdir / copy["path"])):
            return copy["identity"]
    checkpoint = find_checkpoint(locate(study, model))
    found: Any = [model, checkpoint.folder.name]
    if Path(checkpoint.name).is_dir():
        small = (checkpoint.folder / name for name in ("config.json", *TOKENIZER_FILES))
        paths = [*filter(Path.exists, small), *checkpoint.weight_files()]
        found = on_writer(lambda: key_of({path.name: study.workdir.checker.digest(path) for path in paths}))
    study.models[model] = found
    return found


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
