"""From a table of messages to its distinct cleaned texts, and the index that joins the two."""

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from sibe_jax.corpus.duplicates import index_texts
from sibe_jax.study.files import Index

BATCH_TEXTS = 50_000


def index_corpus(table: pa.Table) -> tuple[list[str], Index]:
    """Distinct cleaned texts: the readable ones, then those such as a bare link, which only get a label."""
    texts, index = index_as_bytes(table)
    return [text.decode() for text in texts], index


def index_as_bytes(table: pa.Table) -> tuple[list[bytes], Index]:
    messages = (text for batch in table.to_batches(BATCH_TEXTS) for text in batch["text"].to_pylist())
    beliefs = groups = None
    if "belief" in table.column_names:
        beliefs = table["belief"].fill_null(-1).to_numpy().astype(np.int64)
        # A message with no belief has no sign in the graph, so it is set aside as if it had nothing to read.
        messages = (text if belief >= 0 else "" for text, belief in zip(messages, beliefs, strict=True))
    texts, readable, text_of = index_texts(messages)
    if "group" in table.column_names:
        names = table["group"].to_pylist()
        numbers = {name: number for number, name in enumerate(sorted(set(names) - {None}))}
        groups = np.array([numbers.get(name, -1) for name in names], np.int64) if numbers else None
    return texts, Index(text_of, readable, beliefs, groups)


def column_beliefs(index: Index) -> Float[np.ndarray, " texts"]:
    """The share of each text's copies that the belief column marks."""
    return (np.bincount(index.text_of, index.beliefs == 1) / np.bincount(index.text_of)).astype(np.float32)
