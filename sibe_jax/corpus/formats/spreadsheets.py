"""CSV, TSV and xlsx: rows of cells, with a header somewhere near the top."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook

from sibe_jax.corpus.columns import Columns, normal_name
from sibe_jax.corpus.files import MAX_LINE_CHARACTERS, open_bytes, read_lines
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Dropped, Record, Source, as_text
from sibe_jax.errors import InputError

Row = Sequence[Any]

MAX_HEADER_ROW = 50
MAX_WORKBOOK_BYTES = 10**9
MAX_SHEET_CELLS = 50_000_000
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
# The first never occurs in text, so it wins only in a file of one column, whose commas then stay text.
_SEPARATORS = "\x1f,;\t|"


def read_delimited(path: Source, options: ReadOptions) -> Iterator[Record | Dropped]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    columns, lines = Columns(path, options), read_lines(path)
    head = list(islice(lines, MAX_HEADER_ROW))

    def fit(dialect: dict[str, Any]) -> tuple[int, ...]:
        rows = list(csv.reader(head, **dialect))
        score, position = _find_header(rows, columns)
        header = rows[position]
        return score, -position, len(header), -sum(name.startswith(" ") for name in header)

    def parse(dialect: dict[str, Any]) -> Iterator[Row]:
        reader, line = csv.reader(chain(head, lines), strict=True, **dialect), 1
        try:
            for row in reader:
                yield row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: a quotation mark is out of place or never closed; "
                "put the whole cell in quotation marks and double those inside it."
            ) from error

    dialects = [{"delimiter": d, "skipinitialspace": skip} for d in _SEPARATORS for skip in (False, True)]
    return _records(parse(max(dialects, key=fit)), columns)


def read_xlsx(path: Source, options: ReadOptions) -> Iterator[Record | Dropped]:
    columns = Columns(path, options)
    with open_bytes(path) as stream:
        try:
            _check_size(path, stream)
            book = CalamineWorkbook.from_filelike(stream)
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
                if options.sheet is None or normal_name(name) == normal_name(options.sheet)
            }
        except (CalamineError, zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"{path}: damaged, locked or not a workbook; save it again as xlsx.") from error
    if not sheets:
        raise InputError(
            f"{path}: no sheet is named {options.sheet!r}; set --sheet to one of {book.sheet_names}."
        )
    with_text = [name for name, rows in sheets.items() if _find_header(rows[:MAX_HEADER_ROW], columns)[0]]
    if len(with_text) > 1:
        raise InputError(f"{path}: the sheets {with_text} all hold messages; choose one with --sheet.")
    return _records(sheets[next(iter(with_text or sheets))], columns)


def _check_size(path: Source, stream: IO[bytes]) -> None:
    """Sheets are loaded whole, with every blank up to their last row and column."""
    with zipfile.ZipFile(stream) as book:
        if sum(entry.file_size for entry in book.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: over {MAX_WORKBOOK_BYTES:,} bytes unpacked; save it as CSV.")
        for name in (name for name in book.namelist() if name.startswith("xl/worksheets/")):
            with book.open(name) as sheet:
                last = _LAST_CELL.search(sheet.read(4096))
            width = (
                sum((letter - 64) * 26**power for power, letter in enumerate(last[1][::-1])) if last else 0
            )
            if last and width * int(last[2]) > MAX_SHEET_CELLS:
                raise InputError(
                    f"{path}: a sheet reaches cell {(last[1] + last[2]).decode()}, which makes over "
                    f"{MAX_SHEET_CELLS:,} cells; delete the unused rows and columns, or save it as CSV."
                )
    stream.seek(0)


def _find_header(rows: Sequence[Row], columns: Columns) -> tuple[int, int]:
    """The score and position of the first row that looks most like the header."""
    scores = [columns.header_score(row) for row in rows] or [0]
    return max(scores), scores.index(max(scores))


def _filled(row: Row) -> int:
    """The length of a row without the empty cells that end it."""
    length = len(row)
    while length and not as_text(row[length - 1]).strip():
        length -= 1
    return length


def _records(rows: Iterable[Row], columns: Columns) -> Iterator[Record | Dropped]:
    rows = iter(rows)
    head = list(islice(rows, MAX_HEADER_ROW))
    score, position = _find_header(head, columns)
    if not score:
        raise columns.missing("text", max(head, key=_filled, default=()))
    header = head[position]
    names, named = tuple(map(as_text, header)), _filled(header)
    for number, row in enumerate(chain(head[position + 1 :], rows), 1):
        place, filled = f"row {position + 1 + number}", _filled(row)
        if not filled or row == header:  # Files joined end to end repeat their header.
            continue
        if filled > len(names) or len(row) < named:
            raise InputError(
                f"{columns.path}, {place}: {len(row)} cell(s) under a header of {named}; "
                "give each row every cell, and quote text that holds a separator or a line break."
            )
        yield Record(place, number, names, row)
