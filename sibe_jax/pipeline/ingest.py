"""Messages to distinct cleaned texts, and their files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from jaxtyping import Float

from sibe_jax.corpus import Corpus, ReadOptions, list_files, read_corpus
from sibe_jax.corpus.duplicates import index_texts
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log_dropped
from sibe_jax.pipeline import files
from sibe_jax.pipeline.checks import check_output
from sibe_jax.pipeline.files import Index

_BATCH_TEXTS = 50_000


def index_corpus(table: pa.Table) -> tuple[list[str], Index]:
    """Distinct cleaned texts: the readable ones, then those such as a bare link, which only get a label."""
    texts, index = _index(table)
    return [text.decode() for text in texts], index


def _index(table: pa.Table) -> tuple[list[bytes], Index]:
    batches = table.select(["text"]).to_batches(_BATCH_TEXTS)
    texts, readable, text_of = index_texts(text for batch in batches for text in batch["text"].to_pylist())
    beliefs = groups = None
    if "belief" in table.column_names:
        beliefs = np.array(table["belief"].to_pylist(), np.int64)
    if "group" in table.column_names:
        names = table["group"].to_pylist()
        numbers = {name: number for number, name in enumerate(sorted(set(names) - {None}))}
        groups = np.array([numbers.get(name, -1) for name in names], np.int64) if numbers else None
    return texts, Index(text_of, readable, beliefs, groups)


def column_beliefs(index: Index) -> Float[np.ndarray, " texts"]:
    """The share of each text's copies that the belief column marks."""
    return (np.bincount(index.text_of, index.beliefs) / np.bincount(index.text_of)).astype(np.float32)


def describe(corpus: Corpus, index: Index) -> dict[str, Any]:
    readable = index.text_of < index.nodes
    return {
        "messages": len(readable),
        "distinct_readable_texts": index.nodes,
        "unreadable_messages": int((~readable).sum()),
        "dropped": corpus.dropped,
        "belief_values": None if index.beliefs is None else len(np.unique(index.beliefs[readable])),
    }


def write_corpus(out: Path, paths: Sequence[str | Path], options: ReadOptions) -> dict[str, Any]:
    corpus = read_corpus(paths, options)
    texts, index = _index(corpus.table)
    pyarrow.parquet.write_table(corpus.table, out / "corpus.parquet", row_group_size=_BATCH_TEXTS)
    schema = pa.schema({"text": pa.large_string()})
    with pyarrow.parquet.ParquetWriter(out / files.TEXTS, schema) as writer:
        for start in range(0, len(texts), _BATCH_TEXTS):
            writer.write(pa.record_batch([texts[start : start + _BATCH_TEXTS]], schema=schema))
    arrays = {name: np.asarray(x) for name, x in dataclasses.asdict(index).items() if x is not None}
    files.save_arrays(out / files.INDEX, arrays)
    return describe(corpus, index)


def read_for_output(inputs: Sequence[str | Path], output: Path, options: ReadOptions) -> pa.Table:
    """For a command that writes one CSV file, and has no corpus of its own."""
    check_output(output, list_files(inputs))
    corpus = read_corpus(inputs, options)
    log_dropped(corpus.dropped)
    if not len(corpus.table):
        raise InputError("The input has no messages with text.")
    return corpus.table
