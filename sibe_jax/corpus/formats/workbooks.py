"""Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO

from python_calamine import CalamineError, CalamineWorkbook

from sibe_jax.corpus.columns import Columns, normal_name
from sibe_jax.corpus.files import open_bytes
from sibe_jax.corpus.formats.headers import MAX_HEADER_ROW, find_header, records_under_header
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Item, Source
from sibe_jax.errors import InputError

MAX_WORKBOOK_BYTES = 10**9
MAX_SHEET_CELLS = 50_000_000
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def read_xlsx(path: Source, options: ReadOptions) -> Iterator[Item]:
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
    with_text = [
        name for name, rows in sheets.items() if find_header(rows[:MAX_HEADER_ROW], columns) is not None
    ]
    if len(with_text) > 1:
        raise InputError(f"{path}: the sheets {with_text} all hold messages; choose one with --sheet.")
    return records_under_header(sheets[next(iter(with_text or sheets))], columns)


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
