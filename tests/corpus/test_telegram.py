import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sibe_jax.corpus import ReadOptions, read_corpus
from sibe_jax.errors import InputError
from tools.benchmarks.exports import write_export

EXPORTS = Path(__file__).parents[3] / "shared/data/telegram_exports"


def chat(name, kind, chat_id, *messages):
    numbered = [{"id": n, "type": "message", "from": "Ann", **fields} for n, fields in enumerate(messages, 1)]
    return {"name": name, "type": kind, "id": chat_id, "messages": numbered}


def plain(text):
    return {"type": "plain", "text": text}


BLOCKS = [
    {
        "type": "heading",
        "text": {"type": "concat", "text": [plain("Ri"), {"type": "bold", "text": plain("ch")}]},
    },
    {
        "type": "list",
        "items": [{"content": "blocks", "blocks": [{"type": "paragraph", "text": plain("Item")}]}],
    },
    {"type": "photo", "caption": {"text": plain("Caption"), "credit": plain("Ann")}},
    {"type": "author_date", "author": plain("Ann")},
]
TOWN = chat(
    "Town",
    "public_supergroup",
    5,
    {"id": -9, "date": "2024-01-31T19:05:00", "date_unixtime": "1706724300", "text": "\u200bHi"},
    {"date": "2021-05-01T10:00:00", "text": ["a ", {"type": "bold", "text": "b"}, "c"]},
    {"text": "", "poll": {"question": ["Why", plain("?")]}},
    {"rich_message": {"blocks": BLOCKS}},
    {"text": "", "photo": "photos/1.jpg"},
    {"type": "service", "text": ""},
    {"type": "unsupported"},
)


@pytest.mark.parametrize("sort_keys", [False, True])
def test_one_chat_from_its_folder(write, sort_keys):
    write("export/files/attached.csv", "text\nnot a message")
    corpus = read_corpus(
        [write("export/result.json", "\ufeff" + json.dumps(TOWN, sort_keys=sort_keys)).parent]
    )
    assert corpus.table.to_pydict() == {
        "id": ["-9", "2", "3", "4"],
        "chat": ["Town"] * 4,
        "date": [datetime(2024, 1, 31, 18, 5, tzinfo=UTC), datetime(2021, 5, 1, 10, tzinfo=UTC), None, None],
        "text": ["\u200bHi", "a bc", "Why?", "Rich\nItem\nCaption"],
    }
    assert corpus.dropped == {
        "messages with no text": 1,
        "service messages (joins, pins and the like)": 1,
        "messages that Telegram Desktop could not export": 1,
    }


def test_account_skips_private_chats_and_keeps_namesakes_apart(write):
    account = {
        "contacts": {"list": [{"phone_number": "555"}]},
        "chats": {
            "list": [
                chat("News", "public_channel", 1, {"text": "a"}),
                chat(None, "saved_messages", 2, {"text": "b"}),
            ]
        },
        "left_chats": {"about": "", "list": [chat("News", "private_group", 3, {"text": "c"})]},
    }
    path = write("result.json", account)
    corpus = read_corpus([path])
    assert corpus.table.select(["chat", "text"]).to_pydict() == {
        "chat": ["News (1)", "News (3)"],
        "text": ["a", "c"],
    }
    assert corpus.dropped == {"messages in private chats (--include_private_chats reads them)": 1}
    everything = read_corpus([path], ReadOptions(include_private_chats=True))
    assert everything.table["chat"].to_pylist() == ["News (1)", "Private chat 1", "News (3)"]


def test_interrupted_export(write):
    with pytest.raises(InputError, match=r"result\.json, after 6 messages: cut short"):
        read_corpus([write("result.json", json.dumps(TOWN)[:-10])])


@pytest.mark.parametrize("sort_keys", [False, True])
@pytest.mark.parametrize(
    "kind", ["personal_chat", "saved_messages", "bot_chat", "replies", "verification_codes"]
)
def test_every_kind_of_private_chat_is_skipped(write, kind, sort_keys):
    account = {"chats": {"list": [chat("Ann", kind, 2, {"text": "b"}, {"type": "service"})]}}
    corpus = read_corpus([write("result.json", json.dumps(account, sort_keys=sort_keys))])
    assert (len(corpus.table), list(corpus.dropped.values())) == (0, [2])


def test_private_chats_have_neutral_names_in_any_order_of_files(write):
    files = [
        write("a.json", chat("Ann Lee", "personal_chat", 77, {"text": "a", "date": "2024-02-01"})),
        write("b.jsonl", [{"message": "b", "date": "2024-01-01", "peer_id": {"user_id": 88}}]),
        write("c.csv", "message,date,peer_id\nc,2024-03-01,PeerUser(user_id=99)"),
    ]
    names = ["Private chat 2", "Private chat 1", "Private chat 3"]
    assert read_corpus(files).table["chat"].to_pylist() == names
    assert read_corpus(files[::-1]).table["chat"].to_pylist() == names[::-1]
    assert read_corpus(files, ReadOptions(chats="private chat 3")).table["text"].to_pylist() == ["c"]


@pytest.mark.skipif(not EXPORTS.exists(), reason="needs the shared data")
def test_real_exports():
    options = ReadOptions(include_private_chats=True)
    counts = [len(read_corpus([path], options).table) for path in sorted(EXPORTS.glob("*.json"))]
    assert counts == [1, 3, 1, 0, 1, 2]


def test_the_benchmarks_export_reads_as_the_standard_parser_reads_it(tmp_path):
    count = write_export(tmp_path / "result.json", ["one two", "три"], 200_000)
    messages = json.loads((tmp_path / "result.json").read_text(encoding="utf-8"))["messages"]
    texts = ["".join(piece["text"] for piece in message["text_entities"]) for message in messages]
    corpus = read_corpus([tmp_path])
    assert corpus.table["text"].to_pylist() == [text for text in texts if text]
    assert len(corpus.table) + sum(corpus.dropped.values()) == count
