"""Which models a workdir uses, where they are, and the passes that they make over its texts."""

from pathlib import Path
from typing import Any

from sibe_jax.core.classifier.labels import positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features import affect
from sibe_jax.corpus import Labelled
from sibe_jax.errors import InputError
from sibe_jax.pipeline import files
from sibe_jax.settings import Config
from sibe_jax.store.workdir import Result, Workdir, key_of

# Stands for the classifier that `finetune` left in the workdir, wherever that has moved.
FINETUNED = "<workdir>/classifier"


class Models:
    def __init__(self, workdir: Workdir, config: Config) -> None:
        self.workdir, self.config = workdir, config
        stored = workdir.read("run") or {}
        # None where a belief column stands in for it.
        self.classifier: str | None = stored.get("classifier")
        self.positive_label: str | None = stored.get("positive_label")
        # A saved model carries copies of what its settings name: each one's path and identity, by name.
        self.bundled: dict[str, Any] = (workdir.read("bundled") or {}).get("copies", {})

    def remember(self) -> None:
        """Lets later commands go on with these settings and this classifier."""
        source = {"classifier": self.classifier, "positive_label": self.positive_label}
        self.workdir.write("run", {"config": self.config.flat(), **source})

    def use_classifier(self, name: str | None, positive_label: str | None = None) -> None:
        if name not in (None, FINETUNED):
            positive_column(find_checkpoint(str(name)), positive_label)
            name = str(Path(str(name)).resolve()) if Path(str(name)).is_dir() else name
        self.classifier, self.positive_label = name, positive_label

    def locate(self, model: str) -> str:
        if model in self.bundled:
            return str(self.workdir / self.bundled[model]["path"])
        return str(self.workdir / "classifier") if model == FINETUNED else model

    @property
    def located(self) -> Config:
        """The settings, naming a saved model's own copies."""
        named = {
            name: x for name, x in self.config.flat().items() if isinstance(x, str) and x in self.bundled
        }
        return self.config.override({name: self.locate(x) for name, x in named.items()})

    def identity(self, model: str) -> Any:
        """Changes when the model's files do."""
        if model == FINETUNED:
            return self._root("finetune", "has no classifier: run `sibe finetune` first").digest
        if model in self.bundled:
            return self.bundled[model]["identity"]
        folder = find_checkpoint(model).folder
        if not Path(model).is_dir():
            return model, folder.name
        return [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.glob("*.*"))
        ]

    def training_key(self, labelled: Labelled) -> str:
        """All that shapes a classifier trained on `labelled`."""
        config, data = self.config, (labelled.texts, labelled.targets.tolist(), *labelled.labelling_models)
        model, whole = self.identity(config.classifier.model), ["whole"] * (config.long_texts == "whole")
        return key_of((data, model, config.classifier.model_dump(), config.precision, config.seed, *whole))

    @property
    def encoder_name(self) -> str:
        if self.config.embed.model != "classifier":
            return self.config.embed.model
        return self.classifier or self.config.classifier.model

    def _embedding_passes(self) -> list[tuple[str, int, str]]:
        return [
            (self.encoder_name, self.config.embed.max_length, "vectors"),
            *affect.passes(self.config.embed),
        ]

    def embedding_models(self) -> list[Any]:
        return [self.identity(model) for model, _, _ in self._embedding_passes()]

    def _pass(self, model: str, max_length: int, output: str) -> tuple[str, int, tuple[str, ...]]:
        """The classifier gives its logits and its vectors at once, where both are needed."""
        lengths = {max_length, self.config.embed.max_length, self.config.classifier.max_length}
        both = model == self.classifier == self.encoder_name and len(lengths) == 1
        return model, max_length, ("logits", "vectors") if both else (output,)

    def passes(self) -> list[tuple[str, int, tuple[str, ...]]]:
        """Each pass over the texts: the model, the most tokens to read, and the outputs."""
        labelling = (
            [(self.classifier, self.config.classifier.max_length, "logits")] if self.classifier else []
        )
        return list(dict.fromkeys(self._pass(*each) for each in (*labelling, *self._embedding_passes())))

    def pass_name(self, model: str, max_length: int, output: str) -> str:
        outputs = self._pass(model, max_length, output)[2]
        key = [self.identity(model), max_length, outputs, self.config.precision]
        if self.config.long_texts == "whole":
            key += ["whole", self.positive_label if "logits" in outputs else None]
        return f"encode-{key_of(*key)[:8]}"

    def texts_digest(self) -> str:
        return (self.workdir.read("ingest") or {})["digests"][files.TEXTS]

    def _root(self, name: str, complaint: str) -> Result:
        if (result := self.workdir.finished(name)) is None:
            raise InputError(f"{self.workdir.address()} {complaint}.")
        return result
