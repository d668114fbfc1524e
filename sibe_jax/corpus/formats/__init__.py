"""One reader for each file format."""

from collections.abc import Iterator

from sibe_jax.corpus.files import format_of
from sibe_jax.corpus.formats.arrow import read_arrow, read_parquet
from sibe_jax.corpus.formats.delimited import read_delimited
from sibe_jax.corpus.formats.json_files import read_json, read_json_lines
from sibe_jax.corpus.formats.plain_text import read_text
from sibe_jax.corpus.formats.telegram_html import read_page
from sibe_jax.corpus.formats.workbooks import read_xlsx
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Item, Source

_READERS = {
    ".arrow": read_arrow,
    ".feather": read_arrow,
    ".txt": read_text,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".html": read_page,
    ".htm": read_page,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".parquet": read_parquet,
    ".xlsx": read_xlsx,
}


def read_records(path: Source, options: ReadOptions) -> Iterator[Item]:
    return _READERS[format_of(path)](path, options)
