"""Finds a model by hub name or folder, and reads its small files. Needs no JAX, so checks are quick."""

import dataclasses
import json
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, normalizers

from sibe_jax.core.encoders import downloads
from sibe_jax.core.encoders.architecture import Architecture, Family, Unsupported
from sibe_jax.core.encoders.families import FAMILIES, architecture_of, model_type_of
from sibe_jax.core.encoders.reading import Reading, declared_reading
from sibe_jax.errors import InputError
from sibe_jax.settings import SENTENCE_ENCODER

_VOCABULARY_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
    "spm.model",
    "tokenizer.model",
)
TOKENIZER_FILES = (
    *_VOCABULARY_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
_WEIGHT_FILES = ("model.safetensors", "model-*.safetensors")
_CLASSIFIER = "ForSequenceClassification"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: dict[str, Any]
    architecture: Architecture
    # Its name on the hub, without a revision. None for a folder.
    repository: str | None = None

    @property
    def pinned_name(self) -> str:
        """A name that finds these same files after the hub's main branch has moved on."""
        return f"{self.repository}@{self.folder.name}" if self.repository else self.name

    @property
    def family(self) -> Family:
        return FAMILIES[self.config["model_type"]]

    @property
    def label_names(self) -> list[str]:
        names = self.config.get("id2label", {"0": "LABEL_0", "1": "LABEL_1"})
        return [str(names[key]) for key in sorted(names, key=int)]

    def clip_length(self, max_length: int) -> int:
        return min(max_length, self.architecture.longest_input)

    @property
    def has_head(self) -> bool:
        classes = self.config.get("architectures") or [_CLASSIFIER]
        return any(name.endswith(_CLASSIFIER) for name in classes)

    def class_name(self, head: bool) -> str:
        """In transformers."""
        return self.family.class_prefix + (_CLASSIFIER if head else "Model")

    def require_head(self) -> None:
        if not self.has_head:
            raise InputError(f"Model {self.name} has no classification head: fine-tune it first.")

    def weight_files(self) -> list[Path]:
        """Downloads the weights if need be: they come last, once the config has been accepted."""
        if self.repository:
            downloads.snapshot(self.repository, self.folder.name, list(_WEIGHT_FILES), _WEIGHT_FILES[:1])
        for pattern in _WEIGHT_FILES:
            if files := sorted(self.folder.glob(pattern)):
                return files
        raise InputError(
            f"Model {self.name} has no model.safetensors. A pytorch_model.bin is a pickle, which is never"
            f" opened here. With PyTorch installed, this converts it safely: {self._conversion()}"
        )

    def _conversion(self) -> str:
        """A shell command. transformers reads the pickle with `weights_only`, which runs none of it."""
        # A head that the config doesn't name would be saved with random weights, and pass for trained.
        named = self.has_head and bool(self.config.get("architectures"))
        code = (
            "import sys, transformers as t; name, revision, folder = sys.argv[1:];"
            f" model = t.{self.class_name(named)}.from_pretrained(name, revision=revision);"
            " model.save_pretrained(folder);"
            " t.AutoTokenizer.from_pretrained(name, revision=revision, config=model.config)"
            ".save_pretrained(folder)"
        )
        name, revision = (self.repository, self.folder.name) if self.repository else (self.name, "main")
        return shlex.join(["python", "-c", code, name, revision, f"{Path(name).name}-safetensors"])

    def reading(self, pooling: str = "declared", prefix: str = "") -> Reading:
        """How texts become vectors: as "declared", or by the plain "mean". A `prefix` replaces its own."""
        if pooling not in ("declared", "mean"):
            raise InputError(f'pooling must be "declared" or "mean", not {pooling!r}.')
        is_classifier = self.has_head and self.config.get("architectures")
        reading = Reading() if pooling == "mean" or is_classifier else self._declared_reading()
        return dataclasses.replace(reading, prefix=prefix or reading.prefix)

    def _declared_reading(self) -> Reading:
        try:
            return declared_reading(self._find_file)
        except downloads.CacheMiss:
            # The recipes' own encoder is known, so that a machine with no connection needs only its weights.
            if self.repository == SENTENCE_ENCODER:
                return Reading(max_length=256)
            raise
        except InputError:
            raise
        except Unsupported as feature:
            raise InputError(f"Model {self.name} uses {feature}, which is not supported.") from None
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"Model {self.name} has unreadable sentence-transformers files ({error})."
            ) from None

    def _find_file(self, name: str) -> Path | None:
        if (self.folder / name).is_file():
            return self.folder / name
        return downloads.optional_file(self.repository, self.folder.name, name) if self.repository else None

    def copy_files(self, names: Iterable[str], target: Path) -> None:
        """Copies those of `names` that the model's folder holds, each to the same path under `target`."""
        for name in names:
            if (self.folder / name).exists() and not target.samefile(self.folder):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / name, target / name)

    def tokenizer(self, lowercase: bool = False) -> Tokenizer:
        tokenizer = self._stored_tokenizer()
        if lowercase:
            own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        return tokenizer

    def _stored_tokenizer(self) -> Tokenizer:
        try:
            if (self.folder / "tokenizer.json").exists():
                return Tokenizer.from_file(str(self.folder / "tokenizer.json"))
            # Importing transformers takes seconds, so only older checkpoints pay for it.
            from transformers import AutoConfig, AutoTokenizer

            config = AutoConfig.for_model(self.config["model_type"])
            config.tokenizer_class = self.config.get("tokenizer_class")
            tokenizer = AutoTokenizer.from_pretrained(self.folder, config=config, trust_remote_code=False)
            return tokenizer.backend_tokenizer
        except Exception as error:  # The tokenizers library raises nothing more specific.
            raise InputError(f"Model {self.name} has no readable tokenizer.json ({error}).") from error


def find_checkpoint(name: str | Path) -> Checkpoint:
    """Finds a folder, a hub name, or `name@revision` for one branch, tag or commit of a hub model."""
    name, folder, repository = str(name), Path(name), None
    if not folder.is_dir():
        repository, _, revision = name.partition("@")
        small_files, needed = ["config.json", *TOKENIZER_FILES], ("config.json", "tokenizer.json")
        folder = downloads.snapshot(repository, revision or None, small_files, needed)
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"Model {name} has no readable config.json ({error}).") from None
    config["model_type"] = model_type_of(config)
    architecture = architecture_of(config, name)
    if not any((folder / file).exists() for file in _VOCABULARY_FILES):
        raise InputError(f"Model {name} has no tokenizer files: save its tokenizer in the same folder.")
    return Checkpoint(name, folder, config, architecture, repository)
