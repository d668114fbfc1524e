"""CSV, TSV and their like."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.files import MAX_LINE_CHARACTERS, format_of, read_lines
from sibe_jax.corpus.formats.discord import with_csv_understood
from sibe_jax.corpus.formats.headers import MAX_HEADER_ROW, Row, find_header, records_under_header, width
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Item, Source
from sibe_jax.errors import InputError

Dialect = dict[str, Any]

# It never occurs in text, so it fits only a file of one column, whose commas then stay text.
NO_SEPARATOR = "\x1f"
_SEPARATORS = (NO_SEPARATOR, ",", ";", "\t", "|")


def read_delimited(path: Source, options: ReadOptions) -> Iterator[Item]:
    columns, lines = Columns(path, options), read_lines(path, options.encoding)
    head = list(islice(lines, MAX_HEADER_ROW))
    dialect, position = find_dialect(head, columns)
    # Texts rarely hold a tab or a bar, so programs often write such tables with no quoting at all.
    is_one_column = dialect["delimiter"] == NO_SEPARATOR
    may_be_unquoted = dialect["delimiter"] in "\t|" or (is_one_column and format_of(path) != ".csv")
    if may_be_unquoted and position is not None and _is_unquoted(path, options, dialect, position):
        dialect["quoting"] = csv.QUOTE_NONE
    rows = _rows(path, chain(head, lines), dialect)
    return with_csv_understood(path, records_under_header(rows, columns))


def find_dialect(head: Sequence[str], columns: Columns) -> tuple[Dialect, int | None]:
    """The separator that shows a header best in a file's first lines, and that header's position."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    trials = []
    for separator in _SEPARATORS:
        for skip_spaces in (False, True):
            dialect: Dialect = {"delimiter": separator, "skipinitialspace": skip_spaces}
            try:
                rows = list(csv.reader(head, **dialect))
            except csv.Error:
                continue
            position = find_header(rows, columns)
            header = max(rows[:5], key=width, default=[]) if position is None else rows[position]
            known = 0 if position is None else sum(map(columns.is_known, header))
            fit = known, -(position or 0), len(header), -sum(name.startswith(" ") for name in header)
            trials.append((fit, dialect, position))
    return max(trials, key=lambda trial: trial[0])[1:] if trials else ({"delimiter": ","}, None)


def _is_unquoted(path: Source, options: ReadOptions, dialect: Dialect, header_position: int) -> bool:
    """Whether every line is a whole row, and CSV's quoting would fail or would fuse some of them."""
    separator, has_quote = dialect["delimiter"], False
    with closing(read_lines(path, options.encoding)) as lines:
        header = next(islice(lines, header_position, None), "")
        separators = header.count(separator)
        for line in lines:
            if line.count(separator) != separators and line.strip():
                return False
            has_quote = has_quote or '"' in line
    if not has_quote or header.startswith('"'):
        return False
    with closing(read_lines(path, options.encoding)) as lines:
        reader = csv.reader(islice(lines, header_position, None), strict=True, **dialect)
        try:
            # With one column, any line is a whole row, so a quoted text of several lines proves nothing.
            return any(
                separators and (reader.line_num != number or (width(row) and len(row) != separators + 1))
                for number, row in enumerate(reader, 1)
            )
        except csv.Error:
            return True


def _rows(path: Source, lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    reader, line = csv.reader(lines, strict=True, **dialect), 1
    try:
        for row in reader:
            yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is out of place or never closed; "
            "put the whole cell in quotation marks and double those inside it."
        ) from error
