"""Finds a model by hub name or folder, and reads its small files. Needs no JAX, so checks are quick."""

import dataclasses
import json
import shlex
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from sibe_jax.core.encoders.architecture import Architecture, Family
from sibe_jax.core.encoders.families import FAMILIES, architecture_of, model_type_of
from sibe_jax.errors import InputError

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
        if not Path(self.name).is_dir():
            _download(self.name, list(_WEIGHT_FILES), _WEIGHT_FILES[:1], self.folder.name)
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
            "import sys, transformers as t; name, folder = sys.argv[1:];"
            f" model = t.{self.class_name(named)}.from_pretrained(name);"
            " model.save_pretrained(folder);"
            " t.AutoTokenizer.from_pretrained(name, config=model.config).save_pretrained(folder)"
        )
        return shlex.join(["python", "-c", code, self.name, f"{Path(self.name).name}-safetensors"])

    def tokenizer(self) -> Tokenizer:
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
    name = str(name)
    folder = Path(name)
    if not folder.is_dir():
        folder = _download(name, ["config.json", *TOKENIZER_FILES], ("config.json", "tokenizer.json"))
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"Model {name} has no readable config.json ({error}).") from None
    config["model_type"] = model_type_of(config)
    architecture = architecture_of(config, name)
    if not any((folder / file).exists() for file in _VOCABULARY_FILES):
        raise InputError(f"Model {name} has no tokenizer files: save its tokenizer in the same folder.")
    return Checkpoint(name, folder, config, architecture)


def _download(name: str, patterns: list[str], needed: tuple[str, ...], revision: str | None = None) -> Path:
    """The model's folder in Hugging Face's cache. The hub is asked only if a `needed` file isn't there."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(name, file, revision=revision) for file in needed]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        return Path(str(snapshot_download(name, revision=revision, allow_patterns=patterns)))
    except Exception as error:  # The hub client's errors share no base class.
        raise InputError(
            f"Model {name} is not a folder, and could not be fetched from the Hugging Face hub"
            f" ({type(error).__name__}): check its name, and for a gated model run `hf auth login`."
        ) from error
