"""Files named .txt: a WhatsApp export, a table, or one message on each line."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.files import read_lines, uncompressed
from sibe_jax.corpus.formats.delimited import NO_SEPARATOR, find_dialect, read_delimited
from sibe_jax.corpus.formats.headers import MAX_HEADER_ROW
from sibe_jax.corpus.formats.json_files import read_json_lines
from sibe_jax.corpus.formats.whatsapp import is_whatsapp, read_whatsapp
from sibe_jax.corpus.layout import is_whatsapp_name
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import EMPTY_ROW, Item, Record, Source


def read_text(path: Source, options: ReadOptions) -> Iterator[Item]:
    if is_whatsapp_name(uncompressed(path).name) or is_whatsapp(path, options.encoding):
        return read_whatsapp(path, options)
    with closing(read_lines(path, options.encoding)) as lines:
        head = list(islice(lines, MAX_HEADER_ROW))
    columns, filled = Columns(path, options), [line.strip() for line in head if line.strip()]
    if filled and all(line.startswith('{"') and line.endswith("}") for line in filled):
        return read_json_lines(path, options)
    if _is_table(head, columns):
        return read_delimited(path, options)
    return _one_on_each_line(path, options)


def _is_table(head: Sequence[str], columns: Columns) -> bool:
    """Tabs in every line make a table even with no known header, so that its cells aren't run together."""
    tabs = [line.rstrip().count("\t") for line in head if line.strip()]
    if len(tabs) > 1 and min(tabs) == max(tabs) > 0:
        return True
    dialect, position = find_dialect(head, columns)
    if position is None:
        return False
    if dialect["delimiter"] == NO_SEPARATOR:
        return position == 0
    # Prose has commas too, but not as many in every line.
    header, *rows = filter(None, csv.reader(head[position:], **dialect))
    return len(header) > 1 and sum(len(row) == len(header) for row in rows) >= max(1, 0.8 * len(rows) - 1)


def _one_on_each_line(path: Source, options: ReadOptions) -> Iterator[Item]:
    names = (options.text_column or "text",)
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        yield Record(f"line {number}", number, names, (line.rstrip("\r\n"),)) if line.strip() else EMPTY_ROW
