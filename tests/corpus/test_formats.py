import bz2
import gzip
import lzma
import subprocess
import sys
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from sibe_jax.corpus import ReadOptions, list_files, read_corpus
from sibe_jax.corpus.files import zstd
from sibe_jax.errors import InputError

WHEN = datetime(2024, 1, 31, 18, 5, tzinfo=UTC)
ROWS = [
    {"id": "7", "chat": "Town", "date": WHEN, "text": 'Café, "yes";\nno'},
    {"id": "8", "chat": "Town", "date": None, "text": "NA"},
]
RECORDS = [row | {"date": row["date"] and row["date"].isoformat()} for row in ROWS]
CSV = 'id|chat|date|text\n7|Town|2024-01-31 18:05|"Café, ""yes"";\nno"\n8|Town||NA\n'
COMMAS = CSV.replace("|", ",")


def rows_of(*paths, **options):
    return read_corpus(paths, ReadOptions(**options)).table.to_pylist()


def save_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd", "remove_timezone": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", COMMAS),
        ("a.CSV", "\ufeff" + COMMAS.replace("id,chat,date,text", "ID,Chat ,Date,TEXT")),
        ("a.csv", "sep=;\n" + CSV.replace("|", ";")),
        ("a.csv", CSV.replace("|", ", ")),
        ("a.csv", "Text,,,\nCoded in May\n\n" + COMMAS.replace("\n8", "\n \n,,,\nid,chat,date,text\n8")),
        ("a.csv", COMMAS.replace("7,Town", "7.0, Town\u00a0")),
        ("a.tsv", CSV.replace("|", "\t")),
        ("a.csv.gz", gzip.compress(COMMAS.encode(), mtime=0)),
        ("a.csv.bz2", bz2.compress(COMMAS.encode())),
        ("a.csv.xz", lzma.compress(COMMAS.encode())),
        ("a.json", RECORDS),
        ("a.jsonl", RECORDS),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_every_way_of_saving_gives_the_same_table(write, name, content):
    assert rows_of(write(name, content)) == ROWS


def test_parquet_with_nanoseconds(tmp_path):
    dates = pa.array([int(WHEN.timestamp()) * 10**9 + 1, None], pa.timestamp("ns", "Asia/Tokyo"))
    table = pa.Table.from_pylist(ROWS).set_column(2, "date", dates).append_column("author", [["A", "B"]])
    pq.write_table(table, tmp_path / "a.parquet")
    assert rows_of(tmp_path / "a.parquet") == ROWS


def test_xlsx_finds_the_sheet_and_the_header(tmp_path):
    rows = [["Round one"], [], list(ROWS[0]), *([int(row["id"]), *list(row.values())[1:]] for row in ROWS)]
    assert rows_of(save_workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Data=rows)) == ROWS
    two = save_workbook(tmp_path / "b.xlsx", May=[["text"], ["a"]], June=rows)
    assert rows_of(two, sheet="june") == ROWS
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        rows_of(two)


def test_a_stray_cell_in_a_far_corner_is_refused_before_loading(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "text")
        sheet.write("BA1000000", "x")
    with pytest.raises(InputError, match="reaches cell BA1000000"):
        rows_of(tmp_path / "a.xlsx")


def test_rows_without_ids_join_back_by_number(write):
    corpus = read_corpus([write("notes.csv", 'text\nOne, two; three\n\n"Four\nfive"\n')])
    assert corpus.table.select(["id", "chat", "text"]).to_pydict() == {
        "id": ["1", "3"],
        "chat": ["notes", "notes"],
        "text": ["One, two; three", "Four\nfive"],
    }


def test_folders_are_searched_and_namesakes_kept_apart(write, tmp_path):
    files = [write("a/log.csv", "text\nx"), write("b/log.csv", "text\ny")]
    write("a/~$log.xlsx", "lock")
    write("a/readme.txt", "notes")
    assert list_files([tmp_path, files[0]]) == files
    assert [row["chat"] for row in rows_of(tmp_path)] == ["log (a/log.csv)", "log (b/log.csv)"]


def test_telethon(write):
    peer = {"_": "PeerChannel", "channel_id": 42}
    records = [
        {"_": "MessageService", "id": 1, "peer_id": peer},
        {"id": 2**53 + 1, "to_id": peer, "date": "2024-01-31T18:05:00+00:00", "message": "half \ud83d"},
    ]
    corpus = read_corpus([write("a.jsonl", records)])
    assert corpus.table.to_pylist() == [{"id": str(2**53 + 1), "chat": "42", "date": WHEN, "text": "half ?"}]
    assert corpus.dropped == {"messages with no text": 1}


def test_pushshift_reddit_with_its_long_window(write):
    lines = b"""{"id": "a", "subreddit": "town", "created_utc": "1706724300", "body": "Hi"}
    {"body": "[deleted]"}
    {"title": "Title", "selftext": "More"}
    {"title": "Alone", "selftext": "[removed]"}"""
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    corpus = read_corpus([write("RC_2024-01.zst", compressor.compress(lines) + compressor.flush())])
    assert corpus.table.to_pylist()[0] == {"id": "a", "chat": "town", "date": WHEN, "text": "Hi"}
    assert corpus.table["text"].to_pylist() == ["Hi", "Title\n\nMore", "Alone"]
    assert corpus.dropped == {"deleted or removed posts": 1}


@pytest.mark.parametrize(
    "content",
    [
        "id,chat,author,body,timestamp,unix_timestamp\n7,Town,A,Hi,2024-01-31 19:05:00,1706724300",
        ";To;Message ID;Display_name;ID;Message_text;Timestamp\n0;Town;7;A;99;Hi;2024-01-31 18:05:00+00:00",
    ],
    ids=["4CAT", "Telepathy"],
)
def test_research_tools(write, content):
    assert rows_of(write("a.csv", content)) == [{"id": "7", "chat": "Town", "date": WHEN, "text": "Hi"}]


def test_named_columns(write):
    path = write("a.csv", "Post Text,text,Topic,Stance\na,x,tax,-1\nb,y,,1.0")
    table = read_corpus([path], ReadOptions("post text", belief_column="stance", group_column="topic")).table
    assert table.select(["text", "belief", "group"]).to_pydict() == {
        "text": ["a", "b"],
        "belief": [0, 1],
        "group": ["tax", None],
    }
    assert table["belief"].type == pa.int8()


@pytest.mark.parametrize(
    "date",
    [
        "1706724300000",
        "45322.753472222",
        "31.01.2024 18:05",
        "1/31/2024 6:05 PM",
        "2024/01/31 18:05",
        "31 Jan 2024 18:05 GMT",
        "31.01.2024 20:05:00 UTC+02:00",
    ],
)
def test_date_spellings(write, date):
    assert rows_of(write("a.csv", f"text,date\na,{date}"))[0]["date"] == WHEN


def test_day_and_month_order_comes_from_the_file_or_the_user(write):
    assert rows_of(write("a.csv", "text,date\na,01/02/2024\nb,01/13/2024"))[0]["date"].month == 1
    assert rows_of(write("b.csv", "text,date\na,01/02/24"), date_order="dmy")[0]["date"].month == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "id,post\n1,a", "no column is named 'text' .found: 'id', 'post'.*--text_column"),
        ("a.csv", "message,body\na,b", "both be the text"),
        ("a.csv", "text,Text\na,b", "two columns"),
        ("a.csv", "id,text\n1,a\n2,b, c", "row 3: 3 cell"),
        ("a.csv", "id,text\n1,a\nb", "row 3: 1 cell"),
        ("a.csv", 'id,text\n1,"a\n2,b', "line 2: a quotation mark"),
        ("a.csv", "text\ncafé!".encode("cp1252"), "not UTF-8"),
        ("a.csv", "text,date\na,01/02/2024", "row 2.*--date_order"),
        ("a.csv", "text,date\na,10:30 01/02/2024", "can't read the date"),
        ("a.csv", "text,date\na,31/01/2024\nb,01/31/2024", "row 3: can't read the date"),
        ("a.csv", "text,date\na,March 2024", "row 2: can't read the date"),
        ("a.csv", "text,date\na,2024-01-31 18:05 CST", "can't read the date"),
        ("a.csv", "text\n" + "a" * 1_000_001, "row 2.*1,000,000"),
        ("a.csv.gz", gzip.compress(b"text\na")[:-9], "can't be read"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2: not valid JSON"),
        ("a.jsonl", '{"post": "a"}', "--text_column"),
        ("a.json", '{"text": [NaN]}', "NaN is not JSON"),
        ("a.json", "[7]", "item 1.*not an object"),
        ("a.json", "[" * 100_000, "levels deep"),
        ("a.parquet", "text\na", "not a Parquet file"),
        ("a.xlsx", "text\na", "not a workbook"),
        ("a.jsonl", '{"text": "a", "x": ' + "[" * 201 + "]" * 201 + "}", "line 1: nested over 200"),
        ("messages.html", "<html>", "cut short"),
        ("a.html", "<html><p>Hi</p></html>", "not a page of messages"),
        ("a.html", "<html>" + "<div>" * 3000 + "</html>", "too deeply nested"),
        ("a.zip", "text\na", "not a zip archive"),
        ("a.docx", "x", "unknown file extension"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_files_get_one_line_that_names_them(write, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_corpus([write(name, content)])
    assert name in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("limit", "name", "content", "message"),
    [
        ("table.MAX_MESSAGES", "a.csv", "text" + "\na" * 101, "row 102: the input is over 100 messages"),
        ("table.MAX_TEXT_BYTES", "a.csv", "text\n" + "a" * 101, "row 2.*100 bytes of text"),
        ("files.MAX_LINE_CHARACTERS", "a.jsonl", "a" * 101, "line 1: over 100 characters"),
        ("formats.json_stream.MAX_LINE_CHARACTERS", "a.json", '["' + "a" * 200_000, "bytes with no message"),
    ],
    ids=["messages", "text", "line", "value"],
)
def test_limits(write, monkeypatch, limit, name, content, message):
    monkeypatch.setattr(f"sibe_jax.corpus.{limit}", 100)
    with pytest.raises(InputError, match=message):
        read_corpus([write(name, content)])


def test_a_late_date_settles_the_order_of_all_before_it(write):
    dates = [
        row["date"] for row in rows_of(write("a.csv", "text,date" + "\na,01/02/2024" * 600 + "\nb,1/13/2024"))
    ]
    assert [(date.month, date.day) for date in dates] == [(1, 2)] * 600 + [(1, 13)]


def test_zip_archives_are_read_in_place(tmp_path):
    workbook = save_workbook(tmp_path / "b.xlsx", Data=[["text"], ["cell"]])
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tables/a.csv.gz", gzip.compress(COMMAS.encode()))
        archive.write(workbook, "tables/b.xlsx")
        archive.writestr("__MACOSX/tables/._b.xlsx", "fork")
    rows = rows_of(tmp_path / "all.zip")
    assert rows == [*ROWS, {"id": "1", "chat": "b", "date": None, "text": "cell"}]
    assert list_files([tmp_path / "all.zip"]) == [tmp_path / "all.zip"]
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as archive:
        archive.write(tmp_path / "all.zip", "all.zip")
    with pytest.raises(InputError, match=r"outer\.zip/all\.zip: an archive inside"):
        rows_of(tmp_path / "outer.zip")


def test_a_damaged_member_of_an_archive_is_named(tmp_path):
    path = tmp_path / "all.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", "text\nhello")
    path.write_bytes(path.read_bytes().replace(b"hello", b"jello"))
    with pytest.raises(InputError, match=r"all\.zip/a\.csv: can't be read"):
        rows_of(path)


def test_missing_input(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        list_files([tmp_path / "a.csv"])
    with pytest.raises(InputError, match="holds no"):
        list_files([tmp_path])


def test_reading_needs_no_heavy_library():
    code = "import sys, sibe_jax.corpus; assert not {'jax', 'torch', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
