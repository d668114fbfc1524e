"""Parquet and Arrow files, a batch at a time. Hugging Face's data sets are made of them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.files import open_bytes
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Item, Record, Source
from sibe_jax.errors import InputError

_BATCH_ROWS = 10_000


def read_parquet(path: Source, options: ReadOptions) -> Iterator[Item]:
    with open_bytes(path) as stream:
        try:
            file = pq.ParquetFile(stream)
            used = _used_columns(file.schema_arrow, Columns(path, options))
            yield from _records(
                file.schema_arrow, file.iter_batches(columns=used or None), used, path, options
            )
        except pa.ArrowException as error:
            raise InputError(f"{path}: damaged, or not a Parquet file; write it again.") from error


def read_arrow(path: Source, options: ReadOptions) -> Iterator[Item]:
    """`save_to_disk` writes Arrow's stream format, and Feather is its file format."""
    with open_bytes(path) as stream:
        try:
            if stream.peek(6).startswith(b"ARROW1"):
                reader = pa.ipc.open_file(stream)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(stream)
            used = _used_columns(reader.schema, Columns(path, options))
            yield from _records(reader.schema, batches, used, path, options)
        except pa.ArrowException as error:
            raise InputError(f"{path}: damaged, or not an Arrow file; write it again.") from error


def _used_columns(schema: pa.Schema, columns: Columns) -> list[str]:
    """Those with a role, and any that might be the text if the one taken for it is empty."""
    names = schema.names
    used = {*columns.locate(names).values(), *columns.sender_names(names)}
    used |= {place for place, name in enumerate(names) if columns.could_be_text(name)}
    return [names[place] for place in sorted(used) if names.count(names[place]) == 1]


def _records(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], used: list[str], path: Source, options: ReadOptions
) -> Iterator[Record]:
    names, classes, number = tuple(schema.names), _class_names(schema), 0
    group = Columns(path, options).locate(names).get("group")
    for whole in batches:
        for start in range(0, len(whole), _BATCH_ROWS):
            batch = whole.slice(start, _BATCH_ROWS)
            columns = [_to_python(batch[name]) if name in used else [None] * len(batch) for name in names]
            for place, name in enumerate(names):
                if name in classes:
                    by_name = place == group or _needs_names(classes[name], options.positive_label)
                    cells = classes[name] if by_name else range(len(classes[name]))
                    shown: dict[int | None, Any] = dict(enumerate(cells))
                    columns[place] = [shown.get(cell) for cell in columns[place]]  # -1 is no label.
            for values in zip(*columns, strict=True):
                number += 1
                yield Record(f"row {number}", number, names, values)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each of Hugging Face's ClassLabel columns, which hold the classes' numbers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except KeyError, TypeError, ValueError, AttributeError:
        return {}


def _needs_names(classes: list[str], positive_label: str | None) -> bool:
    """Class 1 is taken as positive, unless a class is named as such or class 0's name gives cause to ask."""
    names = [name.casefold() for name in classes]
    if positive_label:
        return positive_label.casefold() in names
    return bool(names) and names[0].startswith(("conspir", "yes", "true", "pos", "1"))


def _to_python(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):  # Python's datetime can't hold pandas' nanoseconds.
        column = column.cast(pa.timestamp("us"), safe=False)
    return column.to_pylist()
