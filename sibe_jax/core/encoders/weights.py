"""Hugging Face safetensors into and out of the model's blocks."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Array, Float

from sibe_jax.core.encoders.architecture import Family
from sibe_jax.core.encoders.hub import TOKENIZER_FILES, Checkpoint
from sibe_jax.core.encoders.model import Block, Head, Layer, build_blocks
from sibe_jax.core.trees import leaf_name
from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import accelerated
from sibe_jax.parallel.precision import wide


def _places(
    blocks: Sequence[Block], family: Family, trees: Sequence | None = None
) -> Iterator[tuple[Block, str]]:
    """For each array of the blocks, or of their adapters in `trees`, its block and its Hugging Face name."""
    for index, (block, tree) in enumerate(zip(blocks, trees or blocks, strict=True)):
        table = {module: family.body_prefix + name for module, name in family.body_names.items()}
        if isinstance(block, Layer):
            prefix = f"{family.body_prefix}{family.layer_prefix}.{index - 1}."
            table |= {module: prefix + name for module, name in family.layer_names.items()}
        elif isinstance(block, Head):
            table = family.head_names
        for path, _ in jax.tree.leaves_with_path(tree):
            module, *rest = leaf_name(path).split(".")
            yield block, ".".join([table[module], *rest])


def weight_names(blocks: Sequence[Block], family: Family, trees: Sequence | None = None) -> list[str]:
    return [name for _, name in _places(blocks, family, trees)]


def named_weights(blocks: Sequence[Block], family: Family) -> dict[str, Float[np.ndarray, "..."]]:
    return dict(zip(weight_names(blocks, family), map(np.asarray, jax.tree.leaves(blocks)), strict=True))


def load_blocks(
    checkpoint: Checkpoint,
    classes: int,
    dtype: np.dtype,
    new_head_seed: int | None = None,
    frozen: bool = False,
) -> list[Block]:
    """Loads a model whole: a missing, misshapen or unexpectedly unused weight is an error.

    With `new_head_seed` the model is for training: head weights that the checkpoint lacks are drawn as
    Hugging Face draws them, and the layers' weights stay wide unless they are `frozen`.
    """
    family, training = checkpoint.family, new_head_seed is not None
    blocks = build_blocks(checkpoint.architecture, classes, dtype)
    random = np.random.default_rng(new_head_seed)
    with contextlib.ExitStack() as files:
        stored = _open(checkpoint, files)

        def load(block: Block, name: str, shape: tuple[int, ...]) -> Array:
            file, key = stored.pop(name, (None, None))
            found = None if file is None else tuple(file.get_slice(key).get_shape())
            if file is not None and found == shape:
                array = file.get_tensor(key)
            elif training and isinstance(block, Head):
                spread = checkpoint.config.get("initializer_range", 0.02) if len(shape) == 2 else 0
                array = random.normal(name.endswith("norm.weight"), spread, shape).astype(np.float32)
            else:
                problem = "is missing" if found is None else f"has shape {found}, not {shape}"
                raise InputError(f"Model {checkpoint.name}: weight {name} {problem}.")
            is_operand = len(shape) == 2 and isinstance(block, Layer) and (frozen or not training)
            array = array.astype(dtype if is_operand else wide(dtype), copy=False)
            # An accelerator's layers are stacked on the host first.
            return array if accelerated() else jax.device_put(array)

        shapes, structure = jax.tree.flatten(blocks)
        arrays = [
            load(block, name.removeprefix(family.body_prefix), leaf.shape)
            for (block, name), leaf in zip(_places(blocks, family), shapes, strict=True)
        ]
    heads = (*(f"{name}." for name in family.head_names.values()), "classifier.", "qa_outputs.")
    unused = [n for n in stored if not n.startswith(heads) and not any(part in n for part in family.unused)]
    if unused:
        raise InputError(f"Model {checkpoint.name} has {len(unused)} unused weights, such as {min(unused)}.")
    return jax.tree.unflatten(structure, arrays)


def _open(checkpoint: Checkpoint, files: contextlib.ExitStack) -> dict[str, tuple[Any, str]]:
    """Each weight's open file and key, by its name without the body's prefix."""
    stored = {}
    for path in checkpoint.weight_files():
        try:
            # Reading, unlike mapping, keeps the file's pages out of the process's memory.
            file = files.enter_context(safetensors.safe_open(path, "numpy", backend="pread"))
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}): fetch or save it again.") from None
        for key in file.keys():  # noqa: SIM118 (not a dict)
            name = key.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
                "LayerNorm.beta", "LayerNorm.bias"
            )
            stored[name.removeprefix(checkpoint.family.body_prefix)] = file, key
    return stored


def save_blocks(blocks: Sequence[Block], source: Checkpoint, labels: Sequence[str], folder: Path) -> None:
    """Writes a folder that transformers loads, with the source's config and tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    family = source.family
    weights = {
        name if labels else name.removeprefix(family.body_prefix): array.astype(wide(array.dtype), copy=False)
        for name, array in named_weights(blocks, family).items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = {k: v for k, v in source.config.items() if k not in ("_name_or_path", "torch_dtype")}
    config["architectures"] = [source.class_name(head=bool(labels))]
    config["dtype"] = str(next(iter(weights.values())).dtype)
    if labels:
        if list(labels) != source.label_names:
            # These describe the source's head: transformers would put a multi-label one through a sigmoid.
            config = {
                k: v for k, v in config.items() if k not in ("problem_type", "num_labels", "_num_labels")
            }
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    source.copy_files(TOKENIZER_FILES, folder)
