import random

import pytest

from sibe_jax.corpus import PLACEHOLDERS, clean, distinct_texts
from sibe_jax.corpus.cleaning import word_count

SCOTLAND = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        ("\u200b\ufeff two\u00a0 \n\twords\u2800\x00", "two words"),
        ("cafe\u0301 𝐛𝐨𝐥𝐝 ｗｉｄｅ va\u200dcc\u00adine", "café bold wide vaccine"),
        ("See HTTPS://a.example/x?y=1, (www.b.org) or t.me/town.", "See http, (http) or http."),
        ("看https://a.example/x这个 https://a.example🔥", "看http这个 http🔥"),
        ("SHARE https :// t . me / Some _ Channel Thanks", "SHARE http Thanks"),
        (
            "https :// a - b . example . org / 2021 / the - claim / Join us : t . me / Town",
            "http Join us : http",
        ),
        ("https :// a . example / 1 / https :// b . example / v ? s = 20 . Then", "http http . Then"),
        ("( www . Town . org ) or https :// a . example / p / index . html ?", "( http ) or http ?"),
        ("@Some_One, ask @b: 5 @ 3", "@user, ask @user: 5 @ 3"),
    ],
)
def test_clean(raw, cleaned):
    assert clean(raw) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "👩🏽\u200d🚀",
        "❤\ufe0f\u200d🔥",
        "‼\ufe0f",
        "1\ufe0f\u20e3",
        SCOTLAND,
        "می\u200cروم",
        "क्\u200dष",
        "അവന്\u200d",
        "yes / no . me too , he / she",
        "and/or awww. a@b.example",
    ],
)
def test_clean_keeps_what_has_meaning(text):
    assert clean(text) == text


def test_clean_is_idempotent():
    pieces = [
        *PLACEHOLDERS,
        *"@/.:_- ae\u0301\u0344\u200b\u200c\u200d\ufe0f🔥‼می्क＠´…\x1c",
        "://",
        "www.",
        "t.me/",
        *("https :// ", "t . me", " / ", " . ", "www . "),
        SCOTLAND,
    ]
    rng = random.Random(0)
    for _ in range(5000):
        once = clean("".join(rng.choices(pieces, k=rng.randrange(12))))
        assert clean(once) == once


@pytest.mark.parametrize(
    "unit",
    [
        "a.",
        "/.",
        "www. ",
        "http://.",
        "@",
        "\u0301\u0316",
        "م\u200c",
        "\u200d",
        "\u0f73",
        "www . a - ",
        "t . me / ",
    ],
)
def test_clean_gets_through_repetitive_text(unit):
    """Long enough that a quadratic pattern would never finish."""
    assert clean("é/ " + unit * 100_000 + " end").endswith(("end", "http"))


def test_distinct_texts_merge_copies_and_set_aside_the_unreadable():
    texts = ["b", "a\u200b", "https://a.example @x !?", "a", "🔥", "\u200b", " a "]
    distinct = distinct_texts(texts)
    assert distinct.texts == distinct_texts(texts[::-1]).texts == ["a", "b", "🔥"]
    assert distinct.index.tolist() == [1, 0, -1, 0, 2, -1, 0]
    assert distinct.counts.tolist() == [3, 1, 1]


def test_distinct_texts_of_nothing():
    assert distinct_texts([]).counts.tolist() == []


def test_words_are_counted_in_any_script():
    assert [word_count(text) for text in ("", "two words", "два слова", "疫苗有毒。 ok")] == [0, 2, 2, 5]
