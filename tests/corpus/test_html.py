"""The markup follows Telegram Desktop's export_output_html.cpp."""

import shutil
from html import escape

import pytest

from sibe_jax.corpus import ReadOptions, list_files, read_corpus
from sibe_jax.errors import InputError

WHEN = "01.02.2024 20:05:00 UTC+02:00"
UNIX = "1706810700"


def div(classes, *content, **attributes):
    others = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f'\n     <div class="{classes}"{others}>\n{"".join(content)}\n     </div>\n'


def message(number, *content, sender="Ann", when=WHEN):
    head = div("pull_right date details", "20:05", title=when) + (div("from_name", sender) if sender else "")
    classes = "message default clearfix" + ("" if sender else " joined")
    return div(classes, div("body", head, *content), id=f"message{number}")


def service(number, text):
    return div("message service", div("body details", text), id=f"message{number}")


def page(name, *messages):
    header = div("page_header", div("content", div("text bold", f"{escape(name)} ")))
    body = div("page_wrap", header, div("page_body chat_page", div("history", *messages)))
    return f'<!DOCTYPE html>\n<html>\n<head><meta charset="utf-8"/></head>\n<body>{body}</body>\n</html>\n'


def said(number, text, **more):
    return message(number, div("text", text), **more)


FORWARDER = div("from_name", 'Bob<span class="date details" title="01.01.2020 00:00:00"> 01.01.2020</span>')
RICH = (
    '<div class="text rich_message">\n <h2>\nRi<strong>ch</strong>\n </h2>\n\n <p>\nBody\n </p>\n'
    '\n <address class="rich_author_date">\nAnn\n </address>\n</div>'
)
PAGE = page(
    "Town & <co>",
    service(-1, "1 February 2024"),
    said(-9, '\u200bé  &lt;b&gt; <strong>a</strong> <a href="https://a.example">b</a><br><br>  c&apos;'),
    message(
        2, div("reply_to details", "In reply"), div("text", "Hi"), div("signature details", "A"), sender=""
    ),
    message(
        3,
        div("pull_left forwarded userpic_wrap", "B"),
        div("forwarded body", FORWARDER, div("text", "Sent on")),
    ),
    message(
        4, div("media_wrap clearfix", div("media_poll", div("question bold", "Why?"), div("answer", "- So")))
    ),
    message(5, div("media_wrap clearfix", div("media", div("body", div("title bold", "Photo"))))),
    message(6, RICH, when="01.02.2024 13:05:00 UTC-05:00"),
    service(7, "Ann pinned this message"),
    service(8, "This message is not supported by this version of Telegram Desktop."),
)
MESSAGES = [
    {"id": -9, "text": ["\u200bé  <b> ", {"type": "bold", "text": "a"}, " b\n\n  c'"]},
    {"id": 2, "text": "Hi"},
    {"id": 3, "text": "Sent on"},
    {"id": 4, "text": "", "poll": {"question": "Why?"}},
    {"id": 5, "text": ""},
    {"id": 6, "rich_message": {"blocks": [{"text": "Rich"}, {"text": "Body"}]}},
    {"id": 7, "type": "service"},
    {"id": 8, "type": "unsupported"},
]
EXPORT = {"name": "Town & <co>", "id": 5, "messages": [each | {"date_unixtime": UNIX} for each in MESSAGES]}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_html_gives_what_json_gives(write, newline):
    write("html/files/attached.csv", "text\nnot a message")
    folder = write("html/messages.html", PAGE.replace("\n", newline)).parent
    html, json = read_corpus([folder]), read_corpus([write("json/result.json", EXPORT)])
    assert html.table.to_pylist() == json.table.to_pylist() and len(html.table) == 5
    assert html.dropped == json.dropped


def test_both_forms_of_one_export_count_once_even_an_hour_apart(write):
    files = [write("a/messages.html", PAGE.replace("+02:00", "+01:00")), write("b/result.json", EXPORT)]
    table = read_corpus(files).table
    assert table["chat"].to_pylist() == ["Town & <co>"] * 5


def test_pages_come_in_numeric_order_from_a_folder_its_first_page_or_an_archive(write, tmp_path):
    pages = [write(f"e/messages{n if n > 1 else ''}.html", page("Town", said(n, "same"))) for n in (1, 2, 10)]
    assert list_files([tmp_path / "e"]) == list_files(pages[:1]) == pages
    for path in (tmp_path / "e", shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "e")):
        table = read_corpus([path]).table
        assert (table["id"].to_pylist(), table["chat"].to_pylist()) == (["1", "2", "10"], ["Town"] * 3)


def test_old_pages_have_no_offset(write):
    path = write("messages.html", page("Town", said(1, "a", when="01.02.2020 10:00:00")))
    assert read_corpus([path]).table["date"][0].as_py().isoformat() == "2020-02-01T10:00:00+00:00"


def test_a_missing_page_and_an_interrupted_one(write):
    link = '<a class="pagination block_link" href="messages2.html">Next messages</a>'
    first = write("messages.html", page("Town", said(1, "a"), link))
    with pytest.raises(InputError, match=r"goes on in messages2\.html, which is missing"):
        read_corpus([first])
    write("messages2.html", page("Town", said(2, "b"), said(3, "cut here")).partition("here")[0])
    with pytest.raises(InputError, match=r"messages2\.html, after 1 messages: cut short"):
        read_corpus([first])


def test_account(write, tmp_path):
    chats = {
        "01": ("News", "channel"),
        "02": ("Ann", "private"),
        "03": ("News", "group"),
        "04": ("Bot", "bot"),
    }
    entries = ""
    for number, (name, kind) in chats.items():
        write(f"e/chats/chat_{number}/messages.html", page(name, said(1, kind)))
        body = div("body", div("pull_right info details", kind), div("name bold", name))
        entries += (
            f'<a class="entry block_link" href="../chats/chat_{number}/messages.html#allow_back">{body}</a>'
        )
    write("e/lists/chats.html", page("Chats", entries))
    write("e/lists/other_data.json", [{"text": "an address"}])
    index = write("e/export_results.html", page("Exported Data"))
    for path in (tmp_path / "e", index, shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "e")):
        corpus = read_corpus([path])
        assert corpus.table["chat"].to_pylist() == ["News (chat_01)", "News (chat_03)"]
        assert corpus.dropped == {"messages in private chats (--include_private_chats reads them)": 2}
    names = read_corpus([index], ReadOptions(include_private_chats=True)).table["chat"].to_pylist()
    assert names == ["News (chat_01)", "Private chat 1", "News (chat_03)", "Private chat 2"]


@pytest.mark.parametrize(
    ("senders", "name"), [(["Ann", "Me"], "Private chat 1"), (["Ann"], "Ann"), (["Ann", "Me", "Bob"], "Ann")]
)
def test_a_lone_private_chat_is_known_by_its_senders(write, senders, name):
    path = write("messages.html", page("Ann", *(said(n, "a", sender=each) for n, each in enumerate(senders))))
    assert set(read_corpus([path]).table["chat"].to_pylist()) == {name}
