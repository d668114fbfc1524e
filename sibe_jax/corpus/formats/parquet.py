"""Parquet, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.files import open_bytes
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Dropped, Record, Source
from sibe_jax.errors import InputError


def read_parquet(path: Source, options: ReadOptions) -> Iterator[Record | Dropped]:
    with open_bytes(path) as stream:
        try:
            file = pq.ParquetFile(stream)
            names = tuple(file.schema_arrow.names)
            used = [names[position] for position in set(Columns(path, options).locate(names).values())]
            number = 0
            for batch in file.iter_batches(columns=used or None):
                unused = [None] * len(batch)
                columns = [_to_python(batch[name]) if name in used else unused for name in names]
                for values in zip(*columns, strict=True):
                    number += 1
                    yield Record(f"row {number}", number, names, values)
        except pa.ArrowException as error:
            raise InputError(f"{path}: damaged, or not a Parquet file; write it again.") from error


def _to_python(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):  # Python's datetime can't hold pandas' nanoseconds.
        column = column.cast(pa.timestamp("us"), safe=False)
    return column.to_pylist()
