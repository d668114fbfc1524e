"""Tables in JSON, plain text, Discord's exports and Hugging Face's folders."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sibe_jax.corpus import ReadOptions, read_corpus, read_labelled
from sibe_jax.errors import InputError

DAYS = pd.to_datetime(["2023-06-30", "2023-07-01"], utc=True)
FRAME = pd.DataFrame({"id": [7, 8], "channel": "Quay", "created_at": DAYS, "text": ["Low tide", "Fog"]})
ROWS = [{"id": str(n), "chat": chat, "date": day, "text": text} for n, chat, day, text in FRAME.to_numpy()]
RECORDS = json.loads(FRAME.to_json(orient="records", date_format="iso"))
LISTS = {name: [record[name] for record in RECORDS] for name in FRAME}
UNNAMED = [{name: cell for name, cell in record.items() if name != "channel"} for record in RECORDS]


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_pandas_orients(read, orient):
    assert read("a.json", FRAME.to_json(orient=orient, date_format="iso")).table.to_pylist() == ROWS


@pytest.mark.parametrize(
    "document",
    [
        LISTS,
        [LISTS],
        LISTS | {"channel": "Quay", "tags": ["one"]},
        {"train": LISTS},
        {"count": 2, "data": RECORDS},
        {"comments": RECORDS},
        {"name": "Export", "messages": [record | {"type": "message"} for record in RECORDS]},
        {"messages": UNNAMED, "channel": "Quay"},
        {"message": "OK", "status": 200, "data": RECORDS},
        {"message": "OK", "tweets": RECORDS},
        {"subreddit": "Quay", "data": UNNAMED},
        {"result": {"channel": "Quay", "messages": UNNAMED}},
        [{"channel": "Quay", "posts": UNNAMED}],
        {"data": ["30 giugno", "1 luglio"], "posts": [3, 4]} | LISTS,
        {"messages" if name == "text" else name: cells for name, cells in LISTS.items()},
        {"Quay": UNNAMED[:1], "Mill": RECORDS[1:]},
    ],
)
def test_other_tables_in_json(read, document):
    assert read("a.json", document).table.to_pylist() == ROWS


def test_the_object_round_the_messages_names_their_chat_unless_it_is_private(read):
    corpus = read("a.json", {"name": "Quay", "messages": ["Low tide", "Fog"]})
    assert corpus.table.select(["chat", "text"]).to_pydict() == {"chat": ["Quay"] * 2, "text": LISTS["text"]}
    assert read("a.json", {"room": "Quay", "items": UNNAMED}).columns["chat"] == ["the export's own"]
    people = [{"name": "Ines"}, {"name": "Omar"}]
    messages = [{"sender_name": "Ines", "content": "Fog"}]
    corpus = read("a.json", {"participants": people, "messages": messages, "title": "Ines"})
    assert (corpus.table["chat"].to_pylist(), corpus.sender_names) == (["Private chat 1"], {"Ines"})


def test_a_number_of_any_length_is_read_or_refused(read):
    digits = "7" * 5000
    assert read("a.json", [{"id": 2**70, "text": "Fog"}]).table["id"].to_pylist() == [str(2**70)]
    assert read("a.json", [{"text": digits}]).table["text"].to_pylist() == [digits]
    for padding in (0, 63_000):  # The second puts the number across two reads.
        with pytest.raises(InputError, match="a number is too long"):
            read(
                "a.json",
                f'[{{"text": "{"a" * padding}", "id": {digits}}}]'.encode("utf-16"),
                encoding="utf-16",
            )


def test_a_table_by_columns_can_be_longer_than_a_message(read, monkeypatch):
    monkeypatch.setattr("sibe_jax.corpus.formats.json_stream.MAX_LINE_CHARACTERS", 100_000)
    content = json.dumps({"text": ["a" * 1000] * 400}, indent=1)
    assert len(read("a.json", content).table) == 400
    monkeypatch.setattr("sibe_jax.corpus.formats.json_stream.MAX_HELD_BYTES", 200_000)
    with pytest.raises(InputError, match="over 200,000 bytes"):
        read("a.json", content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", [{"id": 1, "text": ["Low", "tide"]}], "the text is a list"),
        ("a.json", {"text": ["a", "b"], "date": ["2023-06-30"]}, "'date' has 1 values"),
        ("a.txt", "n\tsaid\n1\tLow tide", "--text_column"),
    ],
)
def test_cells_are_never_run_together(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (
            'Well, text, you say\r\n\r\n"Fog" again\r\nmessage\r\nNo',
            ["Well, text, you say", '"Fog" again', "message", "No"],
        ),
        ('text\n"Fog" again\nNo, never', ['"Fog" again', "No, never"]),
        ("id\ttext\n1\tFog, again", ["Fog, again"]),
        ("id,text\n1,Fog\n2,No", ["Fog", "No"]),
        ('{"text": "Fog"}\n{"text": "No"}', ["Fog", "No"]),
        ("30.06.2023 10:00 - Note: fog\nNo\nYes", ["30.06.2023 10:00 - Note: fog", "No", "Yes"]),
    ],
)
def test_text_files(read, content, texts):
    assert read("a.txt", content).table["text"].to_pylist() == texts


def test_a_folder_of_text_files_alone_is_read(write):
    write("README.txt", "About")
    assert read_corpus([write("a.txt", "Fog").parent]).table["text"].to_pylist() == ["Fog"]


@pytest.mark.parametrize(("kind", "chat"), [("GuildTextChat", "tides"), ("DirectTextChat", "Private chat 1")])
def test_discords_json(read, kind, chat):
    author = {"id": "31", "name": "ines_r", "nickname": "Ines", "isBot": False}
    kinds = {"Default": "Fog", "ChannelPinnedMessage": "Pinned a message.", "Reply": "No", "8": "Boosted"}
    messages = [
        {
            "id": str(n),
            "type": name,
            "timestamp": "2023-06-30T02:00:00+02:00",
            "content": text,
            "author": author,
        }
        for n, (name, text) in enumerate(kinds.items())
    ]
    messages[2] |= {"content": "", "forwardedMessage": {"content": "No"}}
    channel = {"id": "2", "type": kind, "name": "tides"}
    corpus = read("a.json", {"guild": {"name": "Quay"}, "channel": channel, "messages": messages})
    assert corpus.table.to_pylist() == [
        {"id": "0", "chat": chat, "date": DAYS[0], "text": "Fog"},
        {"id": "2", "chat": chat, "date": DAYS[0], "text": "No"},
    ]
    assert (corpus.authors.tolist(), corpus.sender_names) == ([0, 0], {"ines_r", "Ines"})


@pytest.mark.parametrize(
    ("name", "chat"),
    [
        ("Quay - Talk - tides [22] [part 2].csv", "tides"),
        ("Direct Messages - Omar [23].csv", "Private chat 1"),
    ],
)
def test_discords_csv(read, name, chat):
    corpus = read(
        name,
        "AuthorID,Author,Date,Content,Attachments,Reactions\n"
        '"31","ines#0042","2023-06-30T02:00:00.0000000+02:00","Fog","",""\n'
        '"32","omar","2023-06-30T03:00:00.0000000+02:00","Joined the server.","",""\n',
    )
    assert corpus.table.to_pylist() == [{"id": "1", "chat": chat, "date": DAYS[0], "text": "Fog"}]
    assert corpus.sender_names == {"ines", "omar"}


def shard(texts, labels, classes):
    features = {"text": {"_type": "Value"}, "label": {"names": classes, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"text": texts, "label": labels}, metadata=metadata)


def test_a_saved_data_set_and_a_hub_repository(write, tmp_path):
    write("saved/dataset_dict.json", {"splits": ["train"]})
    write("hub/dataset_infos.json", {"default": {}})
    write("hub/data/.keep", "")
    for name in ("state.json", "dataset_info.json", "cache-1f2e.arrow"):
        write(f"saved/train/{name}", {"_data_files": []})
    classes = ["conspiracy", "other"]
    for number, table in enumerate([shard(["a", "b"], [0, 1], classes), shard(["c"], [-1], classes)]):
        with pa.ipc.new_stream(
            tmp_path / f"saved/train/data-0000{number}-of-00002.arrow", table.schema
        ) as file:
            file.write(table)
        pq.write_table(table, tmp_path / f"hub/data/train-0000{number}-of-00002.parquet")
    for path in (
        tmp_path / "saved",
        tmp_path / "hub",
        shutil.make_archive(tmp_path / "z", "zip", tmp_path / "saved"),
    ):
        table = read_corpus([path]).table
        assert table.select(["id", "chat"]).to_pydict() == {"id": ["1", "2", "3"], "chat": ["train"] * 3}
        assert read_labelled(path, ReadOptions(positive_label="conspiracy")).labels.tolist() == [1, 0]
        with pytest.raises(InputError, match="--positive_label"):
            read_labelled(path)
