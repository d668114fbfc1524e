"""The workdir's files, and readers for those that several stages need."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.classifier.labels import labels_of

TEXTS = "stages/texts.parquet"
INDEX = "stages/index.npz"
BELIEFS = "stages/beliefs.npy"
EMBEDDED = "stages/embedded.npz"
GRAPH = "stages/graph.npz"
MODEL = "stages/sibegnn.npz"
EMBEDDINGS = "stages/embeddings.npz"
TREE = "stages/tree.npy"
CUT = "stages/cut.npy"
PARTITION = "stages/partition.npz"

OUTPUTS = {
    "ingest": ("corpus.parquet", TEXTS, INDEX),
    "languages": (),
    "finetune": ("classifier",),
    "beliefs": (BELIEFS,),
    "embed": (EMBEDDED,),
    "graph": (GRAPH,),
    "train": (MODEL, EMBEDDINGS, "losses.csv"),
    "tree": (TREE,),
    "cut": (CUT,),
    "cluster": (PARTITION, "messages.parquet", "persona.npy", "belief.npy", "archetypes.csv"),
    "prevalence": ("prevalence.csv",),
    "profiles": ("profiles.csv",),
    "report": ("report.html", "figures", "tables"),
}


@dataclasses.dataclass(frozen=True)
class Index:
    """Joins messages to distinct cleaned texts. The readable texts come first, and are the graph's nodes."""

    text_of: Int[np.ndarray, " messages"]
    nodes: int
    # Only where the input has such a column; a group of -1 is unknown.
    beliefs: Int[np.ndarray, " messages"] | None = None
    groups: Int[np.ndarray, " messages"] | None = None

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

    def per_message(self, values: np.ndarray, unreadable: float | None) -> np.ndarray:
        """Spreads one value a node over the messages."""
        padded = np.concatenate([values, np.full((1, *values.shape[1:]), unreadable, values.dtype)])
        return padded[np.minimum(self.text_of, self.nodes)]


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return dict(file)


def load_array(path: Path, name: str) -> np.ndarray:
    with np.load(path) as file:
        return file[name]


def save_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    np.savez(path, allow_pickle=False, **arrays)


def load_index(root: Path) -> Index:
    arrays = load_arrays(root / INDEX)
    return Index(nodes=int(arrays.pop("nodes")), **arrays)


def load_texts(root: Path) -> list[str]:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(root / TEXTS).read()["text"].to_pylist()


def load_node_texts(root: Path) -> list[str]:
    return load_texts(root)[: load_index(root).nodes]


def load_vectors(root: Path) -> Float[np.ndarray, "nodes width"]:
    return load_array(root / EMBEDDED, "vectors")


def load_node_labels(root: Path) -> Int[np.ndarray, " nodes"]:
    return labels_of(np.load(root / BELIEFS)[: load_index(root).nodes])
