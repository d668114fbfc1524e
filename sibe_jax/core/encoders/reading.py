"""How a model turns a text into one vector, as sentence-transformers' files declare it. Needs no JAX."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from sibe_jax.core.encoders.architecture import Unsupported

MODULES_FILE = "modules.json"
_TRANSFORMER_FILE = "sentence_bert_config.json"
_PROMPTS_FILE = "config_sentence_transformers.json"
# Each pooling by its older flag, in the order in which their vectors are joined.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
# From PyTorch's names to ours.
_ACTIVATIONS = {"Identity": None, "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "SiLU": "silu"}

# Gives a file of the model by its path inside the model's folder, or None if the model has none.
FindFile = Callable[[str], Path | None]


@dataclasses.dataclass(frozen=True)
class Step:
    """One module after the pooling."""

    kind: Literal["Dense", "LayerNorm", "Normalize"]
    # Inside the model's folder.
    weights_file: str | None = None
    activation: str | None = None
    residual: bool = False


@dataclasses.dataclass(frozen=True)
class Reading:
    """The defaults are the plain mean of the last layer."""

    prefix: str = ""
    lowercase: bool = False
    poolings: tuple[str, ...] = ("mean",)
    pools_prefix: bool = True
    # A last Normalize is left out: it changes no direction, and `embed.unit_length` does its work.
    steps: tuple[Step, ...] = ()
    # Only this many leading columns are kept.
    kept_columns: int | None = None

    # The rest don't enter `key`. This is the most tokens that the model was made to read.
    max_length: int | None = dataclasses.field(default=None, compare=False)
    # All that was read, by path inside the model's folder.
    files: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    @property
    def key(self) -> list[Any]:
        """What a cache of vectors must add to the model's identity: nothing for the plain mean."""
        if self == Reading():
            return []
        steps = [dataclasses.astuple(step) for step in self.steps]
        return [self.prefix, self.lowercase, self.poolings, self.pools_prefix, steps, self.kept_columns]


def declared_reading(find: FindFile) -> Reading:
    """Reads modules.json and what it names. Raises Unsupported for what would be computed wrongly."""
    files: list[str] = []

    def read(name: str, needed: bool = False) -> Any:
        if (path := find(name)) is None:
            if needed:
                raise FileNotFoundError(f"{name} is missing")
            return {}
        files.append(name)
        return json.loads(path.read_text(encoding="utf-8"))

    modules = read(MODULES_FILE)
    if not modules:
        return Reading()
    kinds, folders = [_kind(module) for module in modules], [_folder(module) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or folders[0].parts:
        raise Unsupported(f"the modules {', '.join(kinds)} in place of a top-level Transformer and a Pooling")
    transformer, model = read(_TRANSFORMER_FILE), read(_PROMPTS_FILE)
    pooling = read(f"{folders[1]}/config.json", needed=True)
    steps = []
    for kind, folder in zip(kinds[2:], folders[2:], strict=True):
        if kind == "Normalize":
            steps.append(Step("Normalize"))
        elif kind in ("Dense", "LayerNorm"):
            config, weights = read(f"{folder}/config.json", needed=True), f"{folder}/model.safetensors"
            if find(weights) is None:
                raise FileNotFoundError(
                    f"{weights} is missing; to convert a pickle, load the model with sentence-transformers"
                    " and call its save_pretrained"
                )
            files.append(weights)
            steps.append(_dense(config, weights) if kind == "Dense" else Step("LayerNorm", weights))
        elif kind != "Dropout":
            raise Unsupported(f"a {kind} module")
    while steps and steps[-1].kind == "Normalize":
        steps.pop()
    prompt_name = model.get("default_prompt_name")
    return Reading(
        prefix=(model["prompts"][prompt_name] or "") if prompt_name else "",
        lowercase=transformer.get("do_lower_case", False),
        poolings=_poolings(pooling),
        pools_prefix=pooling.get("include_prompt", True),
        steps=tuple(steps),
        kept_columns=model.get("truncate_dim"),
        # Newer folders keep the length with the tokenizer.
        max_length=transformer.get("max_seq_length") or _tokenizer_limit(find),
        files=tuple(files),
    )


def _kind(module: dict[str, Any]) -> str:
    if not module["type"].startswith("sentence_transformers."):
        raise Unsupported(f"code of its own ({module['type']})")
    return module["type"].rpartition(".")[2]


def _folder(module: dict[str, Any]) -> PurePosixPath:
    folder = PurePosixPath(module["path"].replace("\\", "/"))
    if folder.is_absolute() or ".." in folder.parts or ":" in str(folder):
        raise Unsupported(f"a module outside its folder ({folder})")
    return folder


def _poolings(config: dict[str, Any]) -> tuple[str, ...]:
    flagged = [name for name, flag in _POOLING_FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    poolings = (named,) if isinstance(named, str) else tuple(named)
    if not set(poolings) <= set(_POOLING_FLAGS):
        raise Unsupported(f"the pooling {named!r}")
    return poolings


def _dense(config: dict[str, Any], weights_file: str) -> Step:
    activation = config.get("activation_function", "torch.nn.Tanh")
    name = activation.rpartition(".")[2]
    if not activation.startswith("torch.") or name not in _ACTIVATIONS:
        raise Unsupported(f"the activation {activation!r}")
    if {config.get("module_input_name"), config.get("module_output_name")} - {None, "sentence_embedding"}:
        raise Unsupported("a dense layer on something other than the text's vector")
    return Step("Dense", weights_file, _ACTIVATIONS[name], config.get("use_residual", False))


def _tokenizer_limit(find: FindFile) -> int | None:
    path = find("tokenizer_config.json")
    limit = json.loads(path.read_text(encoding="utf-8")).get("model_max_length") if path else None
    return int(limit) if limit else None
