"""A pretrained model applied to texts."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from sibe_jax.core.encoders.attention import can_fuse
from sibe_jax.core.encoders.hub import Checkpoint, find_checkpoint
from sibe_jax.core.encoders.model import Block, apply_block, pool
from sibe_jax.core.encoders.packing import EMPTY, Batch, pack_all, pack_evenly
from sibe_jax.core.encoders.pooling import Pooling, Projection
from sibe_jax.core.encoders.reading import Reading
from sibe_jax.core.encoders.stacks import Stacking
from sibe_jax.core.encoders.tokens import Tokens, prefix_length, tokenize
from sibe_jax.core.encoders.weights import load_blocks, save_blocks
from sibe_jax.core.encoders.whole import encode_batch
from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.machine import compiled_to_fit
from sibe_jax.parallel.mesh import accelerated, fetch, join_shares, place
from sibe_jax.parallel.overlap import overlapped
from sibe_jax.parallel.precision import resolve_precision, wide
from sibe_jax.parallel.process import keep_freed_memory, start_jax
from sibe_jax.parallel.progress import progress_bar


@dataclasses.dataclass(frozen=True)
class Encoded:
    """Outputs that weren't asked for have no columns."""

    vectors: Float[np.ndarray, "texts width"]
    logits: Float[np.ndarray, "texts classes"]
    truncated: int


class Encoder:
    """A pretrained transformer with its tokenizer, and a head if it has `labels`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        blocks: list[Block],
        labels: Sequence[str],
        max_length: int | None,
        reading: Reading | None = None,
    ) -> None:
        limit = checkpoint.architecture.longest_input
        if max_length is not None and not 3 <= max_length <= limit:
            raise InputError(f"max_length must be from 3 to {limit} for {checkpoint.name}, not {max_length}.")
        self.checkpoint, self.blocks, self.labels = checkpoint, blocks, list(labels)
        self.reading = reading = reading or Reading()
        self.max_length = max_length or min(reading.max_length or limit, limit)
        self._tokenizer = checkpoint.tokenizer(reading.lowercase)
        skipped = 0 if reading.pools_prefix else prefix_length(self._tokenizer, reading.prefix)
        self._pooling = Pooling(reading.poolings, skipped)
        self._project = Projection(reading, checkpoint.folder, checkpoint.architecture.width)
        self._programs: dict[tuple, jax.stages.Compiled] = {}
        start_jax()
        keep_freed_memory()

    @property
    def blocks(self) -> list[Block]:
        """The embeddings, each layer, and the head if there is one."""
        if self._stacking.period:
            self.blocks = self._stacking.unstacked(fetch(self._blocks))
        return self._blocks

    @blocks.setter
    def blocks(self, blocks: list[Block]) -> None:
        self.use(blocks, Stacking())

    def use(self, blocks: list[Block], stacking: Stacking) -> None:
        """Takes weights that may be stacked already, as an accelerator's training has them."""
        self._blocks, self._stacking = blocks, stacking

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        precision: str = "float32",
        max_length: int | None = None,
        head: bool = False,
        pooling: Literal["declared", "mean"] = "declared",
        prefix: str = "",
    ) -> Self:
        """Loads a hub name or a folder. `head` loads its classification head too.

        A sentence-transformers model is read as it declares, unless `pooling` is "mean".
        `prefix` goes before every text, in place of any that the model declares.
        """
        dtype, checkpoint = resolve_precision(precision), find_checkpoint(name)
        labels = checkpoint.label_names if head else []
        reading = checkpoint.reading("mean" if head else pooling, prefix)
        return cls(checkpoint, load_blocks(checkpoint, len(labels), dtype), labels, max_length, reading)

    def save_pretrained(self, folder: str | Path) -> None:
        save_blocks(self.blocks, self.checkpoint, self.labels, Path(folder))
        self.checkpoint.copy_files(self.reading.files, Path(folder))

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
        """A vector for each text, not scaled to length 1.

        Unless the model declares otherwise, it is the mean of the last layer over all the text's tokens.
        """
        return self.run(texts, vectors=True, logits=False).vectors

    def logits(self, texts: Sequence[str]) -> Float[np.ndarray, "texts classes"]:
        return self.run(texts, vectors=False, logits=True).logits

    def tokenize(self, texts: Sequence[str], whole: bool = False) -> Tokens:
        architecture, prefix = self.checkpoint.architecture, self.reading.prefix
        return tokenize(self._tokenizer, texts, self.max_length, architecture, whole, prefix)

    def run(
        self,
        texts: Sequence[str],
        vectors: bool,
        logits: bool,
        whole: bool = False,
        column: int | None = None,
        bar: tqdm | None = None,
    ) -> Encoded:
        """Vectors, logits or both from one pass. Equal texts are computed once.

        With `whole`, a text that is too long is read in overlapping windows. Its vector is the mean over
        their tokens, and its logits are those of the window where class `column` is likeliest.
        `bar` advances by one for each text. Every host must pass the same texts, and gets all results.
        """
        if logits and not self.labels:
            raise InputError("This encoder was loaded without a head: pass head=True.")
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InputError("Pass a list of strings, with no missing values.")
        if whole and logits and column not in range(len(self.labels)):
            raise InputError(f"Logits of whole texts need a column: the index of one of {self.labels}.")
        distinct = sorted(set(texts))
        tokens = self.tokenize(distinct[hosts.index() :: hosts.count()], whole)
        own_bar = progress_bar("Encoding", len(texts), "text", bar is None and hosts.is_writer())
        with own_bar, hosts.alone():
            results = self._run(tokens, vectors, logits, own_bar if bar is None else bar, len(texts))
        if whole:
            results = _join_windows(tokens, results[0], results[1], column or 0)
        if vectors:
            results[0] = self._project(results[0])
        results = [join_shares(result, len(distinct)) for result in results]
        truncated = join_shares(np.array([[tokens.truncated]], np.int32), hosts.count()).sum()
        number = {text: index for index, text in enumerate(distinct)}
        order = np.array([number[text] for text in texts], np.int64)
        if not np.array_equal(order, np.arange(len(distinct))):
            results = [result[order] for result in results]
        return Encoded(results[0], results[1], int(truncated))

    def _run(self, tokens: Tokens, vectors: bool, logits: bool, bar: tqdm, ticks: int) -> list[np.ndarray]:
        """Vectors and logits for each of `tokens`' windows, over which `bar` advances by `ticks`."""
        a, count = self.checkpoint.architecture, len(tokens.lengths)
        if accelerated() and (stacking := Stacking.of(a)) != self._stacking:
            self.use(stacking.stacked(fetch(self.blocks)), stacking)
        self._blocks = place(self._blocks if accelerated() else self.blocks, "replicated")
        layer: Any = self._blocks[1]
        width, dtype = a.width, wide(layer.dtype)
        pooled_width = width * len(self._pooling.kinds)
        results = [np.zeros((count, n), dtype) for n in (pooled_width * vectors, len(self.labels) * logits)]
        # A CPU wants activations that stay in cache; an accelerator wants to be filled.
        batches = (
            pack_evenly(tokens, can_fuse(a, layer.dtype)) if accelerated() else pack_all(tokens, 1024, width)
        )
        done = shown = 0

        def compute(packed: tuple[Batch, np.ndarray]) -> tuple[tuple, np.ndarray]:
            return jax.device_get(self._apply(packed[0], vectors, logits)), packed[1]

        for outputs, members in overlapped(compute, batches, lambda packed: packed[0].shape):
            filled = members != EMPTY
            for result, output in zip(results, outputs, strict=True):
                if output is not None:
                    result[members[filled]] = output[filled]
            done += int(tokens.lengths[members[filled]].sum())
            bar.update(step := ticks * done // len(tokens.ids) - shown)
            shown += step
        bar.update(ticks - shown)
        return results

    def _apply(self, batch: Batch, vectors: bool, logits: bool) -> tuple[Array | None, Array | None]:
        if accelerated():
            return self._program(batch, vectors, logits)(self._blocks, batch)
        architecture, x = self.checkpoint.architecture, None
        for index, block in enumerate(self.blocks[: architecture.depth + 1]):
            x = apply_block(block, x, batch, pooled=index == architecture.depth and not vectors)
        pooled, read = pool(x, batch, architecture, self._pooling) if vectors else (None, x)
        return pooled, apply_block(self.blocks[-1], read, batch).rows if logits else None

    def _program(self, batch: Batch, vectors: bool, logits: bool) -> jax.stages.Compiled:
        # A training's matrices are wide, and a loaded model's are narrow.
        dtypes = tuple(leaf.dtype for leaf in jax.tree.leaves(self._blocks[1]))
        if (key := (batch.shape, vectors, logits, dtypes)) not in self._programs:
            pooling = self._pooling if vectors else None
            lowered = encode_batch.lower(self._blocks, batch, self._stacking, pooling, logits)
            self._programs[key] = compiled_to_fit(lowered, "Encoding", "use a smaller model, or bfloat16")
        return self._programs[key]


def _join_windows(
    tokens: Tokens,
    vectors: Float[np.ndarray, "windows width"],
    logits: Float[np.ndarray, "windows classes"],
    column: int,
) -> list[np.ndarray]:
    firsts = np.flatnonzero(np.diff(tokens.owners, prepend=-1))
    if len(firsts) == len(tokens.owners):
        return [vectors, logits]
    totals = np.bincount(tokens.owners, tokens.lengths)
    shares = (tokens.lengths / totals[tokens.owners]).astype(vectors.dtype)
    likeliest = firsts
    if logits.size:
        # Log-odds still tell windows apart where probabilities round to 1.
        odds = logits[:, column] - np.logaddexp.reduce(np.delete(logits, column, 1), 1)
        likeliest = np.lexsort((-odds, tokens.owners))[firsts]
    return [np.add.reduceat(vectors * shares[:, None], firsts), logits[likeliest]]
