"""A pretrained model applied to texts."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sibe_jax.encoders.hub import Checkpoint, find_checkpoint
from sibe_jax.encoders.model import Stage, apply_stage
from sibe_jax.encoders.packing import Batch, pack_all
from sibe_jax.encoders.tokens import Tokens, tokenize
from sibe_jax.encoders.weights import load_stages, save_stages
from sibe_jax.errors import InputError
from sibe_jax.runtime.precision import resolve_precision
from sibe_jax.runtime.process import enable_compilation_cache, keep_freed_memory
from sibe_jax.runtime.progress import progress_bar


@dataclasses.dataclass(frozen=True)
class Encoded:
    """Outputs that weren't asked for have no columns."""

    vectors: Float[np.ndarray, "texts width"]
    logits: Float[np.ndarray, "texts classes"]
    truncated: int


class Encoder:
    """A BERT, RoBERTa or DistilBERT model with its tokenizer, and a head if it has `labels`."""

    def __init__(
        self, checkpoint: Checkpoint, stages: list[Stage], labels: Sequence[str], max_length: int | None
    ) -> None:
        limit = checkpoint.architecture.longest_input
        if max_length is not None and not 3 <= max_length <= limit:
            raise InputError(f"max_length must be from 3 to {limit} for {checkpoint.name}, not {max_length}.")
        self.checkpoint, self.stages, self.labels = checkpoint, stages, list(labels)
        self.max_length = max_length or limit
        self._tokenizer = checkpoint.tokenizer()
        enable_compilation_cache()
        keep_freed_memory()

    @classmethod
    def from_pretrained(
        cls, name: str | Path, precision: str = "float32", max_length: int | None = None, head: bool = False
    ) -> Self:
        """Loads a hub name or a folder. `head` loads its classification head too."""
        dtype, checkpoint = resolve_precision(precision), find_checkpoint(name)
        labels = checkpoint.label_names if head else []
        return cls(checkpoint, load_stages(checkpoint, len(labels), dtype), labels, max_length)

    def save_pretrained(self, folder: str | Path) -> None:
        save_stages(self.stages, self.checkpoint, self.labels, Path(folder))

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
        """The mean of the last layer over each text's tokens, special ones included."""
        return self.run(texts, vectors=True, logits=False).vectors

    def logits(self, texts: Sequence[str]) -> Float[np.ndarray, "texts classes"]:
        return self.run(texts, vectors=False, logits=True).logits

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        padding_id = self.checkpoint.architecture.position_padding_id
        return tokenize(self._tokenizer, texts, self.max_length, padding_id)

    def run(self, texts: Sequence[str], vectors: bool, logits: bool) -> Encoded:
        """Vectors, logits or both from one pass. Equal texts are computed once."""
        if logits and not self.labels:
            raise InputError("This encoder was loaded without a head: pass head=True.")
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InputError("Pass a list of strings, with no missing values.")
        place = {text: index for index, text in enumerate(sorted(set(texts)))}
        tokens = self.tokenize(list(place))
        width, on_cpu = self.checkpoint.architecture.width, jax.default_backend() == "cpu"
        dtype = jax.tree.leaves(self.stages[0])[0].dtype
        results = [np.zeros((len(place), n), dtype) for n in (width * vectors, len(self.labels) * logits)]
        running: collections.deque = collections.deque()

        def collect() -> None:
            outputs, members = running.popleft()
            for result, output in zip(results, outputs, strict=True):
                if output is not None:
                    result[members] = np.asarray(output)[: len(members)]
            bar.update(int(tokens.lengths[members].sum()))

        with progress_bar("Encoding", len(tokens.ids), "token") as bar:
            # A CPU wants activations that stay in cache; an accelerator wants to be filled.
            for batch, members in pack_all(tokens, 1024 if on_cpu else 32768, width):
                running.append((self._apply(batch, vectors, logits), members))
                if len(running) > 1:
                    collect()
            if running:
                collect()
        order = np.array([place[text] for text in texts], np.int64)
        if not np.array_equal(order, np.arange(len(place))):
            results = [result[order] for result in results]
        return Encoded(results[0], results[1], tokens.truncated)

    def _apply(self, batch: Batch, vectors: bool, logits: bool) -> tuple[Array | None, Array | None]:
        depth, x = self.checkpoint.architecture.depth, None
        for index, stage in enumerate(self.stages[: depth + 1]):
            x = apply_stage(stage, x, batch, first_tokens_only=index == depth and not vectors)
        means, firsts = _pool(x, batch) if vectors else (None, x)
        return means, apply_stage(self.stages[-1], firsts, batch) if logits else None


@jax.jit
def _pool(
    x: Float[Array, "tokens width"], batch: Batch
) -> tuple[Float[Array, "slots width"], Float[Array, "slots width"]]:
    """Each text's mean, and its first token."""
    sums, counts = (jax.ops.segment_sum(y, batch.segments, len(batch.starts)) for y in (x, x[:, :1] * 0 + 1))
    return sums / jnp.maximum(counts, 1), x[batch.starts]
