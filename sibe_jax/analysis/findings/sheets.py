"""The sheet that coders fill in: writing it, and reading it back."""

import codecs
import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sibe_jax.core.classifier.labels import DEFINITION
from sibe_jax.corpus.columns import normal_name
from sibe_jax.corpus.formats.delimited import read_delimited
from sibe_jax.corpus.formats.workbooks import read_xlsx
from sibe_jax.corpus.labelled import MODEL_MARK, SOURCE_COLUMN, Labelled, LabelledFiles, Vote, read_labelled
from sibe_jax.corpus.labels import parse_labels
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Record, as_text, quoted
from sibe_jax.errors import InputError
from sibe_jax.store.rows import write_csv

BELIEF, FIT = QUESTIONS = ("conspiratorial", "fits_archetype")
# With their widths in a workbook. The archetype comes after the belief, so as not to sway it.
_COLUMNS = {"item": 14, "text": 80, BELIEF: 16, "archetype": 24, "keywords": 36, FIT: 16, "notes": 30}
_HEADINGS = {
    BELIEF: re.compile(r"\bconspiratorial( yes no| y n)?\b"),
    FIT: re.compile(r"\bfits?( its)?( archetype)?( yes no| y n)?\b"),
}
_ITEM = re.compile(r"m[0-9a-f]{8}-\d{4,}")
_TEXT_FORMATS = (".csv", ".tsv", ".txt")
_UNSURE = ("?", "-", "na", "n/a", "unsure")
_MOST_CELL_CHARACTERS = 16_000  # Excel holds 32,767 UTF-16 units, and an emoji takes two.
INSTRUCTIONS = f"""\
How to code these messages

Work alone, and judge each message by its text only. Some messages may be offensive.
Links, contact details and senders' names are masked, and slurs may be starred out.

1. Under "conspiratorial", write yes if the message puts forward or endorses a conspiracy theory, and \
no if not.
{DEFINITION}

2. Then read the archetype's name and keywords. Under "fits_archetype", write yes if the message is about \
that subject or tells that story, whichever side it takes, and no if not.

The first question matters more, and you may leave the second blank on every row.
Write ? only where you can't tell, for example if you can't read the language.
If you can't finish, work from the top and leave the rest blank.
Don't skip hard messages: that biases the result. A blank doesn't count as no.
You may add notes and sort whole rows. Don't change the "item" column or the headings.
Save your copy under your own name, such as maria.xlsx, as a workbook or as CSV.
"""
# A place, the cell in the key column, and the other cells by heading.
Row = tuple[str, str, list[tuple[str, Any]]]


class Answer(NamedTuple):
    place: str
    item: str
    coder: str
    question: str
    value: int | None  # None where the coder can't tell.


def sheet_id(key: str) -> str:
    """What a sheet's items start with: a letter first and no spaces, so that no spreadsheet reformats it."""
    return f"m{key[:8]}"


def sheet_files(output: Path) -> list[Path]:
    """A CSV file has its instructions beside it."""
    return [output] if output.suffix.lower() == ".xlsx" else [output, output.with_suffix(".instructions.txt")]


def write_sheet(output: Path, rows: Sequence[Mapping[str, str]]) -> None:
    rows = [{name: _fitted(text) for name, text in row.items()} for row in rows]
    contents = [_workbook(rows)] if output.suffix.lower() == ".xlsx" else [_csv(rows), INSTRUCTIONS.encode()]
    for path, content in zip(sheet_files(output), contents, strict=True):
        with path.open("xb") as file:
            file.write(content)


def _fitted(text: str) -> str:
    return text if len(text) <= _MOST_CELL_CHARACTERS else text[:_MOST_CELL_CHARACTERS] + " […]"


def _csv(rows: Sequence[Mapping[str, str]]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder, "sheet.csv"), list(_COLUMNS), rows)
        # Without the mark, Excel takes the file for the local code page.
        return codecs.BOM_UTF8 + path.read_bytes().removeprefix(codecs.BOM_UTF8)


def _workbook(rows: Sequence[Mapping[str, str]]) -> bytes:
    import xlsxwriter

    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        guide, sheet = book.add_worksheet("instructions"), book.add_worksheet("messages")
        wrapped, bold = book.add_format({"text_wrap": True, "valign": "top"}), book.add_format({"bold": True})
        guide.set_column(0, 0, 120, wrapped)
        for row, line in enumerate(INSTRUCTIONS.splitlines()):
            guide.write_string(row, 0, line, wrapped if row else bold)
        sheet.freeze_panes(1, 0)
        for column, (name, width) in enumerate(_COLUMNS.items()):
            sheet.set_column(column, column, width, wrapped)
            sheet.write_string(0, column, name, bold)
            if name in QUESTIONS:
                choices = {"validate": "list", "source": ["yes", "no", "?"]}
                sheet.data_validation(1, column, len(rows), column, choices)
            for row, cells in enumerate(rows, 1):
                if name in cells:
                    sheet.write_string(row, column, cells[name])
    return content.getvalue()


def read_rows(
    path: Path,
    key: str,
    fix: str,
    sheet: str | None = None,
    copy: Path | None = None,
    encoding: str | None = None,
) -> Iterator[Row]:
    """Yields the rows of a table that has a column `key`. If it has none, the error ends with `fix`.

    A `copy` is read in the file's place.
    """
    reader = read_xlsx if path.suffix.lower() == ".xlsx" else read_delimited
    try:
        for record in reader(copy or path, ReadOptions(text_column=key, sheet=sheet, encoding=encoding)):
            if isinstance(record, Record):
                keys, others = [], []
                for name, cell in zip(record.names, record.values, strict=False):
                    if normal_name(name) == key.casefold():
                        keys.append(as_text(cell).strip())
                    elif name.strip():
                        others.append((name.strip(), cell))
                if len(keys) > 1:
                    raise InputError(f"{path}: two columns are named {key!r}; keep one.")
                yield f"{path}, {record.place}", keys[0], others
    except InputError as error:
        # These files' columns have fixed names, so the readers' advice doesn't apply.
        message = str(error).replace("name the right one with --text_column", fix)
        raise InputError(message.replace(str(copy or path), str(path))) from None


def _coded_rows(path: Path, sheet: str | None) -> list[Row]:
    """Items and answers are ASCII, so they survive Excel's plain CSV, which is in the local code page."""
    if path.suffix.lower() in (".xls", ".xlsm", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: save this sheet as .xlsx or CSV.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name) if path.suffix.lower() in _TEXT_FORMATS else None
        if copy:
            content = path.read_bytes()
            # Excel's Unicode Text.
            is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            copy.write_bytes(content.decode("utf-16" if is_utf_16 else "utf-8", "replace").encode())
        return list(
            read_rows(path, "item", "give a sheet from `sibe sample`, with its headings", sheet, copy)
        )


def read_answers(path: Path, coder: str, sheet: str | None = None) -> list[Answer]:
    """The coder is named in the question's heading, in a column "coder" or "labelled_by", or is `coder`."""
    answers = [answer for row in _coded_rows(path, sheet) for answer in _answers_in(path, row, coder)]
    if not answers:
        raise InputError(f"{path}: nothing is filled in under {BELIEF!r} or {FIT!r}; give the coded copy.")
    return answers


def read_with_sheets(paths: LabelledFiles, options: ReadOptions) -> Labelled:
    """Labelled files, any of which may be a coded sheet."""
    sheet, encoding = options.labelled_sheet or options.sheet, options.labelled_encoding or options.encoding
    return read_labelled(paths, options, lambda path: _votes_in(path, sheet, encoding))


def _votes_in(path: Path, sheet: str | None, encoding: str | None) -> list[Vote] | None:
    """A coded sheet's answers on belief, with their texts. None for any other kind of file."""
    try:
        is_table = path.suffix.lower() in (*_TEXT_FORMATS, ".xlsx") and path.is_file()
        rows = _coded_rows(path, sheet) if is_table else []
    except InputError:
        return None
    if not any(_ITEM.fullmatch(item.casefold()) for _, item, _ in rows):
        return None
    votes = []
    for row in read_rows(path, "item", "put the headings back", sheet, encoding=encoding):
        texts = [as_text(cell) for name, cell in row[2] if normal_name(name) == "text"]
        if not texts:
            raise InputError(f"{path}: this coded sheet has no column named 'text'; put it back.")
        votes += [
            Vote(texts[0], answer.value, answer.coder, answer.item.partition("-")[0])
            for answer in _answers_in(path, row, "")
            if answer.question == BELIEF and answer.value is not None
        ]
    if not votes:
        raise InputError(f"{path}: nothing is filled in under {BELIEF!r}; give the coded copy.")
    return votes


def _answers_in(path: Path, row: Row, coder: str) -> Iterator[Answer]:
    place, item, cells = row
    names = [as_text(cell).strip() for name, cell in cells if normal_name(name) in ("coder", SOURCE_COLUMN)]
    model = next((name[len(MODEL_MARK) :] for name in names if name.casefold().startswith(MODEL_MARK)), None)
    named = next(filter(None, map(normal_name, names)), coder)
    seen: Counter[tuple[str, str]] = Counter()
    for heading, cell in cells:
        words = " ".join(re.findall(r"[^\W_]+", heading.casefold()))
        if question := next((name for name, pattern in _HEADINGS.items() if pattern.search(words)), None):
            name = normal_name(_HEADINGS[question].sub("", words)) or named
            name = name if model is None else MODEL_MARK + model.strip()
            seen[question, name] += 1
            # Columns pasted side by side share a heading.
            name += f"_{seen[question, name]}" * (seen[question, name] > 1)
            if as_text(cell).strip():
                yield Answer(place, item.casefold(), name, question, _value(cell, place, heading))
    if not seen:
        raise InputError(f"{path}: no column is named {BELIEF!r} or {FIT!r}; put the headings back.")


def _value(cell: Any, place: str, heading: str) -> int | None:
    text = as_text(cell).strip().casefold()
    if text in _UNSURE:
        return None
    try:
        return parse_labels([(Path(), place, {"y": "yes", "n": "no"}.get(text, text))], None)[0]
    except InputError:
        raise InputError(
            f"{place}: {quoted(cell)} under {quoted(heading)} is not yes, no or ?; correct it, or rename"
            " the column if it isn't one of answers."
        ) from None
