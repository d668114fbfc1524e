"""Filters, and exports that overlap."""

import random
from collections import Counter

import pytest

from sibe_jax.corpus import ReadOptions, read_corpus
from sibe_jax.errors import InputError

DATED = """text,date,chat
a,2020-12-31 23:59:59,Town
b,2021-01-01,"News, views"
c,2021-01-31 23:59:59.5,News
d,2021-02-01,views
e,2021-12-31 23:00,Town
f,2021-12-31 23:30-01:00,Town
g,,Town
"""


def texts(*paths, **options):
    return "".join(read_corpus(paths, ReadOptions(**options)).table["text"].to_pylist())


def export(name, chat_id, *messages):
    rows = [{"id": n, "date_unixtime": str(1_700_000_000 + time), "text": text} for n, time, text in messages]
    return {"name": name, "type": "private_group", "id": chat_id, "messages": rows}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"since": "2021", "until": "2021"}, "bcde"),
        ({"until": "2021-01"}, "abc"),
        ({"since": "2021-01-31", "until": "31.01.2021"}, "c"),
        ({"until": "2021-01-01 00:00"}, "ab"),
        ({"since": "01/02/2021", "date_order": "dmy"}, "def"),
        ({"chats": "town"}, "aefg"),
        ({"chats": "News, views"}, "b"),
        ({"chats": "News,views"}, "cd"),
        ({"chats": "Town, News, views,", "until": "2021-06"}, "ab"),
    ],
)
def test_filters(write, options, kept):
    assert texts(write("a.csv", DATED), **options) == kept


def test_every_filtered_message_is_counted_once(write):
    corpus = read_corpus([write("a.csv", DATED)], ReadOptions(since="2021", until="2021", chats="News"))
    assert corpus.dropped == {
        "messages with no date, which --since and --until need": 1,
        "messages before --since": 1,
        "messages after --until": 1,
        "messages in chats that --chats leaves out": 3,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"chats": "Town,Twon"},
            "no chat is named 'Twon'; the input has 'News', 'News, views', 'Town', 'views'",
        ),
        ({"since": "2030"}, "runs from 2020-12-31 to 2022-01-01"),
        ({"since": "2022", "until": "2021"}, "swap them"),
        ({"until": "2021-13"}, "--until is '2021-13'"),
        ({"since": "01/02/2021"}, "--since.*--date_order"),
    ],
)
def test_unusable_filters(write, options, message):
    with pytest.raises(InputError, match=message):
        texts(write("a.csv", DATED), **options)


def test_namesakes_stay_apart_and_can_be_chosen(write):
    files = [write(f"{n}.json", export("News", n, (1, 0, "a"), (2, 5, str(n)))) for n in (1, 2)]
    assert (texts(*files), texts(*files, chats="News"), texts(*files, chats="News (2)")) == (
        "a1a2",
        "a1a2",
        "a2",
    )


def test_the_newer_export_gives_the_name_and_the_edited_text(write):
    old = write("a.json", export("Old", 5, (1, 0, "a"), (2, 10, "b"), (3, 20, "c")))
    new = write("b.json", export("New", 5, (2, 10, "b"), (3, 20, "C"), (4, 30, "d")))
    corpus = read_corpus([old, new])
    assert corpus.table.select(["chat", "text"]).to_pydict() == {"chat": ["New"] * 4, "text": list("abCd")}
    assert corpus.dropped == {"messages that another file holds too": 2}
    assert texts(new, old) == "bCda"


def test_two_members_exports_of_a_small_group_have_different_ids(write):
    mine = write("a.json", export("Town", 5, (1, 0, "a"), (2, 10, "b")))
    theirs = write("b.json", export("Town", 5, (1, 10, "b"), (2, 20, "c")))
    assert texts(mine, theirs) == "abc"


@pytest.mark.parametrize("seed", range(10))
def test_any_overlapping_exports_give_each_message_once(write, seed):
    rng = random.Random(seed)
    histories = {chat: [(n, 60 * n, rng.choice("ab")) for n in range(20)] for chat in (1, 2)}
    files, expected = [], set()
    for number in range(5):
        chat, start = rng.choice([1, 2]), rng.randrange(15)
        part = histories[chat][start : start + rng.randrange(1, 12)]
        files.append(write(f"{number}.json", export(f"Chat {chat}", chat, *part)))
        expected |= {(f"Chat {chat}", str(n), text) for n, _, text in part}
    rows = read_corpus(files).table.to_pylist()
    assert Counter((row["chat"], row["id"], row["text"]) for row in rows) == Counter(expected)


@pytest.mark.parametrize(
    ("header", "first", "second", "kept"),
    [
        ("id,chat,text", "1,T,a\n2,T,b", "2,T,b\n1,T,c\n1,U,a", "abca"),
        ("date,chat,text", "2021-01-01,T,a\n2021-01-01,T,a", "2021-01-01,T,a\n" * 3, "aaa"),
        ("id,date,text", "1,2021-01-01,a", "1,2021-01-01,a\n1,2021-01-01,b", "ab"),
        ("id,text", "1,a", "1,a", "aa"),
        ("chat,text", "T,a", "T,a", "aa"),
    ],
)
def test_tables_overlap_only_where_their_columns_prove_it(write, header, first, second, kept):
    assert texts(write("a.csv", f"{header}\n{first}"), write("b.csv", f"{header}\n{second}")) == kept
