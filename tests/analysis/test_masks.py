"""Contact details, accounts and slurs. Every address and number here is made up."""

import random
import string

import pytest

from sibe_jax.analysis.archetype_table import shareable_row
from sibe_jax.analysis.keywords import tokenize
from sibe_jax.analysis.privacy import mask, mask_chat, mask_name
from sibe_jax.analysis.privacy.slurs import veil_slurs


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mail john.doe+x@gmail.com now", "mail [e-mail] now"),
        ("josé@correo.es, o'neil@mail.co.uk.", "[e-mail], [e-mail]."),
        ("ask john . doe @ gmail . com first", "ask [e-mail] first"),
        ("jo [at] mail [dot] org or jo at mail dot com", "[e-mail] or [e-mail]"),
        ("请联系john@x.com谢谢", "请联系[e-mail]谢谢"),
        ("ｊｏ＠ｍａｉｌ．ｃｏｍ jo\u200b@mail.com", "[e-mail] [e-mail]"),
        ("@иван, @bob_1 and u/spez", "[handle], [handle] and [handle]"),
        ("Follow @ donna . Next", "Follow [handle] . Next"),
        ("t.me/name, name.t.me and https://t.me/+Ab1", "[link], [link] and [link]"),
        ("see https :// t . me / some _ name or t . me / other now", "see [link] or [link] now"),
        ("linktr.ee/maria_lopez, or discord.gg/abc", "[link], or [link]"),
        ("t(.)me/name. Next t[.]me/+Ab1, t dot me/name", "[link]. Next [link], [link]"),
        ("hxxps://example[.]com/a?b=c or hxxp://example.com/a!", "[link] or [link]!"),
        ("name.substack.com, name[.]substack.com/p/a and my-name.blog.", "[link], [link] and [link]."),
        (
            "see name . substack . com or MyName . me or name dot org now",
            "see [link] or [link] or [link] now",
        ),
        ("jo(at)mail(.)xyz, jo@mail[.]de or jo at gmail.com", "[e-mail], [e-mail] or [e-mail]"),
        (
            "to $janedoe, GB29 NWBK 6016 1331 9268 19 and 4111 1111 1111 1111",
            "to [handle], [account] and [account]",
        ),
        ("nl91abna0417164300 for BE68 5390 0754 7034 from me", "[account] for [account] from me"),
        ("t.me/ name, t_me/name, t.me\\name or t dot me slash name", "[link], [link], [link] or [link]"),
        ("DrJane.TV, TRUTH.INFO, example(.com) or jane#1234", "[link], [link], [link] or [handle]"),
        ("#bc1qxy2kgdygjrsqtzq2n0yrf2493p83kkfjhx0wlh 555⸱123⸱4567", "#[account] [phone]"),
        ("06.12.10.11.12, 20-12-10-11 or 11 9123-4567", "[phone], [phone] or [phone]"),
        ("5️⃣5️⃣5️⃣1️⃣2️⃣3️⃣4️⃣ or 555(.)123(.)4567", "[phone] or [phone]"),
        ("+65 9123 4567, (555) 123-4567, 06.12.34.56.78", "[phone], [phone], [phone]"),
        ("( 833 ) 637 - 1777 or 612 345 678", "[phone] or [phone]"),
        ("电话13812345678谢谢 ٠٥٠١٢٣٤٥٦٧", "电话[phone]谢谢 [phone]"),
    ],
)
def test_contact_details_are_masked(text, expected):
    assert mask_name(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "on 2021-03-04 12:30, or 04.03.2021, in 2020-2021",
        "1,000,000 doses, 1.234.567 people, 5 000 000 more, pi is 3.14159265",
        "meet @ 5pm and/or 24/7 about covid-19 (at last)",
        "12/25/21 10:30, 3-5.10.2021, 10.30-11.45, 1880 - 1949, 1920*1080",
        "$1234567, 1 234 567 €, 2345678 doses, 5000-10000 a day, 12345.67 or $TSLA",
        "the dot com boom ended.It is over.so run setup.py, e.g. at 5 p.m. in the U.S.",
        "#IDoNotConsentToTheNewWorld Donaudampfschifffahrtsgesellschaft in 2020 2021 2022",
        "12.03.21 14:30, 12-03-21 10:00, 01.02.21 - 03.04.21, 9/11 2001, Q1 2020-2021, 2020/21 2021/22",
        "Awww. So. Chrome 120.0.6099.109 is 99.99999% safe, 1 234 567 say #Covid19IsAgenda2030InDisguise",
        "<script>{{7*7}} =1+1 $x$",
    ],
)
def test_other_text_is_left(text):
    assert mask_name(text) == text


def drawn(rng, alphabet, count):
    return "".join(rng.choices(alphabet, k=count))


def phone(rng):
    groups = [drawn(rng, "3456789", 3) for _ in range(rng.randint(3, 4))]
    mark, gap = rng.choice(["", " ", *"-‐‑‒–—―−﹣－._＿·•∙・．/"]), rng.choice(["", " "])
    return rng.choice(["", "+", "+44 ", "0"]) + (gap + mark + gap).join(groups), "[phone]"


def link(rng):
    dot = rng.choice([".", "(.)", "[.]", " [.] ", "{.}", "[dot]", " (dot) ", " ( . ) ", "。"])
    name = drawn(rng, string.ascii_lowercase, 8)
    host, has_name = rng.choice(
        [(["t", "me"], False), ([name, "substack", "com"], True), ([name, "org"], True)]
    )
    path = rng.choice([f"/{name}", f"/p/{name}_1?a={name}", *[""] * has_name])
    return rng.choice(["", "", "https://", "hxxps://", "hxxp[:]//"]) + dot.join(host) + path, "[link]"


def wallet(rng):
    base58 = "".join(sorted(set(string.ascii_letters + string.digits) - set("0OIl")))
    start, alphabet, count = rng.choice(
        [
            ("0x", "0123456789abcdef", 40),
            ("1", base58, 33),
            ("T", base58, 33),
            ("", base58, 44),
            ("4", base58, 94),
            ("bc1q", "qpzry9x8gf2tvdw0s3jn54khce6mua7l", 38),
            ("UQ", base58 + "-_", 46),
        ]
    )
    return start + drawn(rng, alphabet, count), "[account]"


def iban(rng):
    bank = drawn(rng, rng.choice([string.digits, string.ascii_uppercase]), 4)
    whole = rng.choice(["DE", "GB", "fr"]) + drawn(rng, string.digits, 2) + bank
    whole += drawn(rng, string.digits, rng.randint(10, 19))
    return rng.choice(["", " ", "-"]).join(whole[n : n + 4] for n in range(0, len(whole), 4)), "[account]"


@pytest.mark.parametrize("make", [phone, link, wallet, iban])
def test_however_it_is_spelled_it_is_masked_whole_and_its_neighbours_are_left(make):
    rng = random.Random(0)
    for _ in range(400):
        (secret, expected), frame = (
            make(rng),
            rng.choice(["{}", "send to {} and go", "Ask: {}. Now!", "请{}谢谢"]),
        )
        masked = mask_name(frame.format(secret))
        assert masked == mask(masked) == frame.format(expected), secret


def test_dates_counts_and_prices_are_left():
    rng = random.Random(0)
    for _ in range(400):
        day, month, year = rng.randint(1, 28), rng.randint(1, 12), rng.randint(1900, 2030)
        parts = rng.choice([(day, month, year), (month, day, year), (year, month, day)])
        date = rng.choice([*"-./", " / "]).join(f"{part:0{rng.randint(1, 2)}}" for part in parts)
        count = rng.randrange(10**10)
        grouped = f"{count:,}".replace(",", rng.choice(["", " ", "."]))
        text = f"On {date} {rng.randint(0, 23)}:15 we saw {count:,} go, {grouped} people and €{grouped}."
        assert mask(text) == text


def test_no_wallet_or_overlong_word_is_a_keyword():
    assert tokenize([f"donate {wallet(random.Random(0))[0]} {'ha' * 20} name.substack.com"]).vocabulary == [
        "donate"
    ]


def test_slurs_are_veiled_and_other_words_are_left():
    assert veil_slurs("Those KIKES, a f4ggot's trannies, жиды") == "Those K****, a f*****'s t*******, ж***"
    harmless = "Damn this shit: Homo sapiens in Pakistan snigger at a chink in the spicy raccoon's жидкость"
    assert veil_slurs(harmless) == harmless


def test_a_chats_id_is_shortened_and_a_phone_number_as_its_name_is_masked():
    names = ["1234567890", "News (-1001234567)", "+65 9123 4567"]
    assert list(map(mask_chat, names)) == ["id *890", "News (id *567)", "[phone]"]


def test_a_stored_row_loses_its_wallet_and_a_default_name_follows():
    keywords = ["0x" + "5ab7" * 10, "kikes", "banks", "media"]
    row = {"archetype": 0, "name": ", ".join(keywords[:3]), "keywords": ", ".join(keywords)}
    assert shareable_row(row, show_slurs=False)["name"] == "k****, banks, media"
    assert shareable_row(row, show_slurs=True, allowed=keywords[:3])["name"] == "kikes, banks"
