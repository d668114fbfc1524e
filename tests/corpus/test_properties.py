"""Random messages, written as each program writes them, come back whole. Damage causes no crash."""

import csv
import io
import json
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from html import escape

import pandas as pd
import pytest

from sibe_jax.errors import InputError

WORDS = [
    "tide",
    "text",
    "message",
    "NA",
    "é",
    "潮",
    "🌊",
    '"',
    '""',
    ",",
    ";",
    "|",
    "\\",
    "\\x01",
    ": ",
    "7",
    " ",
]
BREAKS = ["\n", "\t", "\u2028", "\x02"]


def random_rows(seed, words):
    rng, start = random.Random(seed), datetime(2023, 6, 13, tzinfo=UTC)
    return [
        {
            "id": number,
            "date": (start + timedelta(hours=9 * number)).isoformat(),
            "author": rng.choice(["Ines", "Omar", "Lena"]),
            "text": "".join(rng.choices(words, k=rng.randrange(1, 6))).strip() or "x",
        }
        for number in range(1, rng.randrange(3, 60))
    ]


def delimited(rows, separator):
    writer = csv.DictWriter(file := io.StringIO(), list(rows[0]), delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def unquoted(rows):
    lines = [list(rows[0]), *(map(str, row.values()) for row in rows)]
    return "\n".join(map("\t".join, lines))


def with_stray_bytes(content, after):
    return content.encode().replace("\u2028".encode(), after + b"\x80\xa8")


def old_telegram_json(rows):
    def string(text):
        return "".join(
            "\\x02" if each == "\x02" else json.dumps(each, ensure_ascii=False)[1:-1] for each in text
        )

    messages = ",".join(
        f'{{"id": {row["id"]}, "date": "{row["date"]}", "from": "{row["author"]}", "text": [{{\n'
        f'"type": "custom_emoji",\n"text": "{string(row["text"])}",\n"document_id": files/a (1).webp\n}}]}}'
        for row in rows
    )
    return with_stray_bytes(f'{{"type": "private_group", "messages": [{messages}]}}', b"\\u2028")


def laid_out_by_telegram(rows, **after):
    """Fields `after` the messages are no part of the exporter's layout."""
    messages = [{"from": row["author"], **row} for row in rows]
    chat = {"name": "Quay", "type": "private_group", "id": 1, "messages": messages} | after
    return with_stray_bytes(
        json.dumps(chat, indent=1, ensure_ascii=False).replace("u0002", "x02"), b"\\u2028"
    )


def old_telegram_html(rows):
    messages = "".join(
        f'<div class="message default" id="message{row["id"]}"><div class="body">\n'
        f'<div class="date" title="{row["date"]}"></div><div class="from_name">{row["author"]}</div>\n'
        f'<div class="text">\n{escape(row["text"]).replace(chr(10), chr(0x2028))}\n</div></div></div>'
        for row in rows
    )
    return with_stray_bytes(f"<html><body>{messages}</body></html>", b"<br>")


def whatsapp(rows, start):
    stamps = [datetime.fromisoformat(row["date"]).strftime(start) for row in rows]
    return "".join(f"{at} {row['author']}: {row['text']}\n" for at, row in zip(stamps, rows, strict=True))


# A file's name, its writer, and the words that it can hold.
WRITERS = {
    "commas.csv": (lambda rows: delimited(rows, ","), WORDS + BREAKS),
    "semicolons.csv": (lambda rows: delimited(rows, ";"), WORDS + BREAKS),
    "quoted.tsv": (lambda rows: delimited(rows, "\t"), WORDS + BREAKS),
    "unquoted.tsv": (unquoted, [word.replace('"', '"a') for word in WORDS]),
    "columns.json": (lambda rows: pd.DataFrame(rows).to_json(), WORDS + BREAKS),
    "wrapped.json": (lambda rows: json.dumps({"messages": rows}), WORDS + BREAKS),
    "result.json": (old_telegram_json, WORDS + BREAKS),
    "laid_out.json": (laid_out_by_telegram, WORDS + BREAKS),
    "from_windows.json": (lambda rows: laid_out_by_telegram(rows).replace(b"\n", b"\r\n"), WORDS + BREAKS),
    "edited.json": (lambda rows: laid_out_by_telegram(rows, note="mine"), WORDS + BREAKS),
    "messages.html": (old_telegram_html, [*WORDS, "\n", "<b>"]),
    "android.txt": (lambda rows: whatsapp(rows, "%m/%d/%y, %I:%M %p -"), WORDS + BREAKS),
    "ios.txt": (lambda rows: whatsapp(rows, "[%d/%m/%Y, %H:%M:%S]"), WORDS + BREAKS),
}


@pytest.mark.parametrize("name", WRITERS)
def test_messages_come_back_whole(read, name, monkeypatch):
    monkeypatch.setattr("sibe_jax.corpus.formats.telegram_layout._BATCH_BYTES", 300)
    writer, words = WRITERS[name]
    for seed in range(15):
        rows = random_rows(seed, words)
        corpus = read(name, writer(rows))
        found = [(row["id"], row["date"].isoformat(), row["text"]) for row in corpus.table.to_pylist()]
        assert found == [(str(row["id"]), row["date"], row["text"]) for row in rows]
        pairs = set(zip(corpus.authors.tolist(), (row["author"] for row in rows), strict=True))
        assert len(pairs) == len(set(corpus.authors.tolist())) == len(corpus.sender_names)


@pytest.mark.parametrize("seed", range(5))
def test_senders_numbers_ignore_the_order_of_rows(read, seed):
    rows = random_rows(seed, WORDS)
    assert read("a.jsonl", rows).authors.tolist() == read("a.jsonl", rows[::-1]).authors.tolist()[::-1]


def test_repairs_hold_wherever_a_read_ends(read, monkeypatch):
    rows = [{"text": "\\" * number + "x01," * (number % 2) + "x01"} for number in range(60)] * 200
    rows.insert(5000, rows[0] | {"date": float("nan")})
    monkeypatch.setattr("sibe_jax.corpus.formats.repairs._LONGEST_LINE", 3)
    content = json.dumps({"messages": [*rows, {"text": float("nan")}], "name": "Quay"})
    table = read("a.json", content).table
    assert table["text"].to_pylist() == [row["text"] for row in rows]
    assert table["chat"].unique().to_pylist() == ["Quay"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_accounts_for_its_records_or_is_refused(read, name):
    rng, (writer, words) = random.Random(0), WRITERS[name]
    content = writer(random_rows(1, words))
    for _ in range(30):
        damaged = bytearray(content.encode() if isinstance(content, str) else content)
        place = rng.randrange(len(damaged))
        damaged[place : place + rng.choice([0, 1, 20])] = rng.choice([b"", b'"', b"\n", b"\xff", b"[", b"99"])
        with suppress(InputError):
            corpus = read(name, bytes(damaged))
            assert len(corpus.table) + sum(corpus.dropped.values()) <= corpus.records
            assert corpus.rows.tolist() == sorted(set(corpus.rows.tolist()) & set(range(corpus.records)))
