"""Headers, the roles of columns, dates, encodings and senders."""

import json
from datetime import UTC, datetime

import pytest

from sibe_jax.corpus import ReadOptions, read_corpus, read_labelled
from sibe_jax.errors import InputError

WHEN = datetime(2023, 6, 30, 22, 30, tzinfo=UTC)


def texts(corpus):
    return corpus.table["text"].to_pylist()


@pytest.mark.parametrize(
    "content",
    [
        "n,sort,said\n1,message,Low tide\n2,photo,Mind the gap",
        "sort,origin,said\nphoto,group,Low tide\ntext,channel,Mind the gap",
        ",sort,said\n0,photo,Low tide\n1,text,Mind the gap",
        "Harbour survey\n\nsort,said\nphoto,Low tide\nbody,Mind the gap",
        "said\nLow tide\nMind the gap\nmessage\nNo",
        "1,text,Low tide\n2,photo,Mind the gap",
        "text,Low tide\ntext,Mind the gap\ntext,No",
    ],
)
def test_a_data_row_is_never_the_header(read, content):
    with pytest.raises(InputError, match="--text_column"):
        read("a.csv", content)
    if "said" in content:
        assert texts(read("a.csv", content, text_column="said"))[:2] == ["Low tide", "Mind the gap"]


@pytest.mark.parametrize(
    "content",
    [
        "sort,origin,content\ntext,channel,Low tide",
        "Exported by,Ines\nid,text\n1,Low tide",
        "# Exported: May\n# Rows: 1\ntext\nLow tide",
        "text,1,2\nLow tide,yes,no",
    ],
)
def test_the_header_is_found_among_rows_like_it(read, content):
    assert texts(read("a.csv", content)) == ["Low tide"]


@pytest.mark.parametrize(
    ("chat", "date"), [("Channel Name", "createdAt"), ("chat_title", "sent_at"), ("room", "time")]
)
def test_usual_names_are_taken_and_reported(read, chat, date):
    corpus = read("a.csv", f"{chat},{date},message\nQuay,2023-06-30 22:30,Low tide")
    assert corpus.table.to_pylist() == [{"id": "1", "chat": "Quay", "date": WHEN, "text": "Low tide"}]
    assert corpus.columns == {
        "text": ["'message'"],
        "id": ["the row's number"],
        "chat": [repr(chat)],
        "date": [repr(date)],
        "author": ["none"],
    }


def test_named_columns_must_exist_in_tables_but_not_in_exports(write):
    options = ReadOptions("words", chat_column="place", date_column="at", id_column="no", author_column="who")
    table = write("a.csv", "no,place,at,who,words,chat\n4,Quay,2023-06-30 22:30,Ines,Low tide,x")
    export = write(
        "b.json", {"name": "Mill", "type": "public_channel", "messages": [{"id": 1, "text": "Hi"}]}
    )
    corpus = read_corpus([table, export], options)
    assert corpus.table.to_pylist() == [
        {"id": "4", "chat": "Quay", "date": WHEN, "text": "Low tide"},
        {"id": "1", "chat": "Mill", "date": None, "text": "Hi"},
    ]
    assert (corpus.authors.tolist(), corpus.sender_names) == ([0, -1], {"Ines"})
    with pytest.raises(InputError, match=r"no column is named 'place'.*--chat_column"):
        read_corpus([write("c.csv", "words,no,at,who\na,1,,")], options)


@pytest.mark.parametrize("filled", ["", "ok"])
def test_an_empty_text_column_points_to_the_full_one(read, filled):
    with pytest.raises(InputError, match=r"'message' is empty in .*every row, while 'said' is not"):
        read("a.csv", f"message,said\n{filled},So it goes\n" + ",The tide is out\n" * 20)


@pytest.mark.parametrize(
    "content",
    [
        "message,content\ntext,Low tide\nphoto,The pier",
        "Ines,text,The tide is out\nOmar,photo,Pier\nLena,gif,Ha",
    ],
)
def test_a_column_of_kinds_is_not_taken_for_the_text(read, content):
    with pytest.raises(InputError, match="only single words"):
        read("a.csv", content)


def test_people_whom_an_export_only_mentions_are_among_the_names(read):
    joined = {"type": "service", "actor": "Ines", "members": ["Omar", None]}
    greeting = {"type": "message", "text": ["hi ", {"type": "mention_name", "text": "Lena", "user_id": 5}]}
    assert read("a.json", {"messages": [joined, greeting]}).sender_names == {"Ines", "Omar", "Lena"}
    line = "31/01/2024, 18:05 - Ines: hi @\u2068Omar Nur\u2069"
    assert read("a.txt", line).sender_names == {"Ines", "Omar Nur"}


def test_a_series_and_the_chat_beside_a_list(read):
    assert texts(read("a.json", {"0": "Low tide", "1": None, "2": "Pier"})) == ["Low tide", "Pier"]
    table = read("a.json", {"comments": [{"body": "Low tide"}], "subreddit": "quay"}).table
    assert table["chat"].to_pylist() == ["quay"]


def test_the_input_needs_no_label_column(read):
    assert texts(read("a.csv", "text\nLow tide", label_column="code")) == ["Low tide"]


def test_the_labelled_file_has_its_own_text_column_and_encoding(write):
    path = write("a.csv", "text,claim,label\na,é,1\nb,ö,0".encode("cp1252"))
    for options, expected in [
        (ReadOptions(text_column="words", chat_column="place", encoding="cp1252"), ["a", "b"]),
        (ReadOptions(text_column="claim", encoding="utf-16", labelled_encoding="cp1252"), ["é", "ö"]),
        (ReadOptions(text_column="text", labelled_text_column="claim", encoding="cp1252"), ["é", "ö"]),
    ]:
        assert read_labelled(path, options).texts == expected
    with pytest.raises(InputError, match=r"'claim', 'label'.*--labelled_text_column"):
        read_labelled(path, ReadOptions(labelled_text_column="words", encoding="cp1252"))
    with pytest.raises(InputError, match="--labelled_encoding"):
        read_labelled(path)


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16", "utf-16-le", "shift_jis"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id;text\n1;Да"),
        ("a.txt", "Да\n"),
        ("a.json", '[{"text": "Да"}]'),
        ("a.jsonl", '{"text": "Да"}'),
    ],
)
def test_an_encoding_is_given_and_never_guessed(read, name, content, encoding):
    assert texts(read(name, content.encode(encoding), encoding=encoding)) == ["Да"]
    if (name, encoding) != ("a.txt", "utf-16-le"):  # Those few bytes are valid UTF-8 as well.
        with pytest.raises(InputError, match="--encoding"):
            read(name, content.encode(encoding))


def test_a_code_page_leaves_telegrams_export_alone_and_must_exist(read):
    assert texts(read("result.json", '{"messages": [{"text": "é"}]}', encoding="cp1252")) == ["é"]
    with pytest.raises(InputError, match="--encoding is 'rot13'"):
        ReadOptions(encoding="rot13")


@pytest.mark.parametrize("stray", ["NA", "soon", "2023-02-30", "99/99/9999", "06/30/2023", "0001-01-01", "0"])
def test_a_stray_date_is_left_blank_and_counted(read, stray):
    corpus = read("a.csv", f"text,date\na,{stray}" + "\nb,30/06/2023 22:30" * 5)
    assert corpus.table["date"].to_pylist() == [None] + [WHEN] * 5
    assert list(corpus.left_blank.values()) == [1]


def test_pythons_nan_is_a_blank_outside_strings(read):
    corpus = read("a.json", json.dumps([{"date": float("nan"), "text": 'a": NaN, b'}, {"text": ": NaN}"}]))
    assert texts(corpus) == ['a": NaN, b', ": NaN}"]


def test_many_failures_mean_a_misread_column(read):
    content = "text,date" + "\na,week 7" * 3 + "\nb,2023-06-30" * 7
    with pytest.raises(InputError, match=r"row 2: can't read the date 'week 7'; 3 of 10 fail.*--date_column"):
        read("a.csv", content)
    assert read("a.csv", content, date_column="").table["date"].null_count == 10
    assert read("a.csv", "text,time\na,10:30").table["date"].null_count == 1
    with pytest.raises(InputError, match="one order of day and month"):
        read("a.csv", "text,date" + "\na,30/06/2023" * 30 + "\nb,06/30/2023" * 2)


@pytest.mark.parametrize(
    "date",
    [
        "2023-07-01 00:30:00 CEST",
        "Fri Jun 30 18:30:00 EDT 2023",
        "2023-07-01 01:30 Europe/Kyiv",
        "2023-07-01T00:30+02:00[Europe/Paris]",
        "Sat Jul 01 2023 00:30:00 GMT+0200 (Central European Summer Time)",
        "30-Jun-23 10:30 PM",
    ],
)
def test_named_zones(read, date):
    assert read("a.csv", f"text,date\na,{date}").table["date"].to_pylist() == [WHEN]


def test_rows_count_every_record_through_the_files(write):
    first = write("a.csv", "text,chat\na,Quay\n,Quay\n\n,\nb,Mill\nc,Quay")
    export = {"name": "Quay", "messages": [{"type": "service"}, {"type": "message", "text": "d"}]}
    corpus = read_corpus([first, write("b.json", export)], ReadOptions(chats="Quay"))
    assert (texts(corpus), corpus.rows.tolist(), corpus.records) == (["a", "c", "d"], [0, 4, 6], 7)


def test_senders_are_people_and_the_same_in_every_format(write):
    posts = [
        ("user5", "Ines"),
        ("user5", "Ines R"),
        ("channel9", "Daily Tide"),
        ("user6", "Quay"),
        (None, None),
    ]
    messages = [{"text": "a", "from_id": key, "from": name} for key, name in posts]
    messages += [{"type": "service", "actor": "Omar", "actor_id": "user7"}]
    files = [
        write("a.json", {"name": "Quay", "type": "public_supergroup", "messages": messages}),
        write("b.jsonl", [{"message": "b", "from_id": {key: 5}} for key in ("user_id", "channel_id")]),
        write("c.csv", "body,chat,author\nc,Mill,[deleted]\nd,Mill,Mill\ne,Mill,@lena"),
    ]
    corpus = read_corpus(files)
    ines, other, lena = corpus.authors[[0, 3, 9]].tolist()
    assert corpus.authors.tolist() == [ines, ines, -1, other, -1, ines, -1, -1, -1, lena]
    assert sorted([ines, other, lena]) == [0, 1, 2] and corpus.authors.dtype == "int32"
    assert corpus.sender_names == {"Ines", "Ines R", "Quay", "Omar", "lena"}
    assert corpus.table.column_names == ["id", "chat", "date", "text"]
