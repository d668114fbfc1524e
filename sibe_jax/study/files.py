"""The files that several stages read, and their readers. Each reader takes the result that holds it."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.store.results import Result

CORPUS, TEXTS, INDEX = "corpus.parquet", "texts.parquet", "index.npz"
# The texts and chat names that mention a sender, with that name masked.
MASKED, MASKED_CHATS = "masked.parquet", "masked_chats.json"
ENCODED = "encoded.npz"
BELIEFS = "beliefs.npy"
# The fingerprints of the texts that a classifier was trained on.
LABELLED = "labelled.npy"
EMBEDDED = "embedded.npz"
GRAPH = "graph.npz"
WEIGHTS, EMBEDDINGS, LOSSES = "sibegnn.npz", "embeddings.npz", "losses.csv"
TREE = "tree.npy"
CUT = "cut.npy"
# How the name of each coding sheet's record starts.
SHEET = "coding-sheet-"
PARTITION, MESSAGES = "partition.npz", "messages.parquet"


@dataclasses.dataclass(frozen=True)
class Index:
    """Joins messages to distinct cleaned texts. The readable texts come first, and are the graph's nodes."""

    text_of: Int[np.ndarray, " messages"]
    nodes: int
    # Only where the input has such a column; -1 is unknown.
    beliefs: Int[np.ndarray, " messages"] | None = None
    groups: Int[np.ndarray, " messages"] | None = None
    # Each message's place among the input's records, blank ones included.
    rows: Int[np.ndarray, " messages"] | None = None
    # A number for each sender that says nothing of who they are; -1 is unknown.
    authors: Int[np.ndarray, " messages"] | None = None

    @property
    def counts(self) -> Int[np.ndarray, " nodes"]:
        return np.bincount(self.text_of, minlength=self.nodes)[: self.nodes]

    def node_groups(self) -> Int[np.ndarray, " nodes"] | None:
        """Each node's commonest known group."""
        if self.groups is None:
            return None
        known = (self.groups >= 0) & (self.text_of < self.nodes)
        pairs, counts = np.unique(np.stack([self.text_of, self.groups])[:, known], axis=1, return_counts=True)
        nodes, groups = pairs[:, np.argsort(-counts, kind="stable")]
        found, first = np.unique(nodes, return_index=True)
        result = np.full(self.nodes, -1)
        result[found] = groups[first]
        return result

    def message_beliefs(
        self, probabilities: Float[np.ndarray, " texts"], from_column: bool
    ) -> Float[np.ndarray, " messages"]:
        """Each message's own belief if `from_column`, or else its text's. NaN where the column is blank."""
        if self.beliefs is None:
            return probabilities[self.text_of]
        known = self.beliefs if from_column else probabilities[self.text_of]
        return np.where(self.beliefs >= 0, known, np.nan).astype(np.float32)

    def per_message(self, values: np.ndarray, unreadable: float | None) -> np.ndarray:
        """Spreads one value a node over the messages."""
        padded = np.concatenate([values, np.full((1, *values.shape[1:]), unreadable, values.dtype)])
        return padded[np.minimum(self.text_of, self.nodes)]


def fingerprints(texts: Iterable[str]) -> Int[np.ndarray, " texts"]:
    """A number by which each text is known again in another corpus or file."""
    return np.frombuffer(b"".join(hashlib.blake2b(x.encode(), digest_size=8).digest() for x in texts), "<i8")


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return dict(file)


def load_array(path: Path, name: str) -> np.ndarray:
    with np.load(path) as file:
        return file[name]


def save_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    np.savez(path, allow_pickle=False, **arrays)


def load_index(corpus: Result) -> Index:
    arrays = load_arrays(corpus / INDEX)
    return Index(nodes=int(arrays.pop("nodes")), **arrays)


def load_texts(corpus: Result) -> list[str]:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(corpus / TEXTS).read()["text"].to_pylist()


def node_count(corpus: Result) -> int:
    return corpus.facts["distinct_readable_texts"]


def load_node_texts(corpus: Result) -> list[str]:
    return load_texts(corpus)[: node_count(corpus)]


def load_masked_texts(corpus: Result) -> list[str]:
    """The nodes' texts with senders' names masked: the start of all that others will see."""
    import pyarrow.parquet

    texts = load_node_texts(corpus)
    if MASKED in corpus.digests:
        masked = pyarrow.parquet.ParquetFile(corpus / MASKED).read().to_pydict()
        for node, text in zip(masked["node"], masked["text"], strict=True):
            texts[node] = text
    return texts


def masked_chat_names(corpus: Result, names: list[str]) -> list[str]:
    masked = json.loads((corpus / MASKED_CHATS).read_bytes()) if MASKED_CHATS in corpus.digests else {}
    return [masked.get(name, name) for name in names]


def load_vectors(embedded: Result) -> Float[np.ndarray, "nodes width"]:
    return load_array(embedded / EMBEDDED, "vectors")


def load_node_labels(corpus: Result, beliefs: Result) -> Int[np.ndarray, " nodes"]:
    return labels_of(np.load(beliefs / BELIEFS)[: node_count(corpus)])
