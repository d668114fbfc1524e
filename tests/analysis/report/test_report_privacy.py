import numpy as np
import pytest

from sibe_jax.analysis.privacy import mask_chat, mask_name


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
        "<script>{{7*7}} =1+1 $x$",
    ],
)
def test_other_text_is_left(text):
    assert mask_name(text) == text


def test_no_digit_of_a_phone_number_is_left_however_it_is_grouped():
    random = np.random.default_rng(0)
    for _ in range(300):
        groups = [str(random.integers(101, 999)) for _ in range(random.integers(3, 5))]
        number = random.choice(["", "+", "+44 ", "0"]) + random.choice(["", " ", "-", ".", " - "]).join(
            groups
        )
        assert mask_name(f"call {number} today") == "call [phone] today"


def test_a_chats_id_is_shortened_and_a_phone_number_as_its_name_is_masked():
    names = ["1234567890", "News (-1001234567)", "+65 9123 4567"]
    assert list(map(mask_chat, names)) == ["id *890", "News (id *567)", "[phone]"]
