import shutil
from datetime import UTC, datetime

import pytest

from sibe_jax.corpus import read_corpus
from sibe_jax.errors import InputError

ANDROID = """\
30/06/2023, 09:00 - Messages and calls are end-to-end encrypted.
30/06/2023, 09:01 - Ines changed the subject from "Quay" to "Quay: news"
30/06/2023, 09:02 - Ines: Note: low tide

[09:00, 29/06/2023] Omar: pasted
30/06/2023, 09:03 - +49 170 0000000: <Medien ausgeschlossen>
30/06/2023, 09:04 - Omar: IMG-20230630-WA0002.jpg (archivo adjunto)
The mill
30/06/2023, 09:05 - Omar: Ce message a été supprimé.
30/06/2023, 09:06 - Lena: Fog <3 <Сообщение изменено>
30/06/2023, 09:07 - Lena: <script>
30/06/2023, 09:08 - Lena: POLL:
Sail today?
OPTION: Yes (2 votes)
OPTION: No (0 votes)
30/06/2023, 09:09 - Lena: Standort: https://maps.google.com/?q=52.1,4.3
30/06/2023, 09:10 - Lena: ...
"""
IOS = """\
[30.06.23, 09:00:00] Quay: \u200eNachrichten sind verschlüsselt.
[30.06.23, 09:01:00] Ines: Low tide \u200e<Diese Nachricht wurde bearbeitet.>
\u200e[30.06.23, 09:02:00] ~\u202fOmar: \u200eBild weggelassen
\u200e[30.06.23, 09:03:00] Lena: The mill \u200e<Anhang: 00000004-PHOTO.jpg>
\u200e[30.06.23, 09:04:00] Lena: plan.pdf • \u200e3 Seiten \u200eDokument weggelassen
[30.06.23, 09:05:00] Lena: \u200eDiese Nachricht wurde gelöscht.
"""


def test_android(read):
    corpus = read("WhatsApp-Chat mit Quay.txt", ANDROID)
    assert corpus.table["text"].to_pylist() == [
        "Note: low tide\n\n[09:00, 29/06/2023] Omar: pasted",
        *("The mill", "Fog <3", "<script>", "Sail today?", "..."),
    ]
    assert set(corpus.table["chat"].to_pylist()) == {"Quay"}
    assert corpus.sender_names == {"Ines", "Omar", "Lena", "+49 170 0000000"}
    assert sorted(corpus.dropped.values()) == [2, 3]


def test_ios_from_its_archive_or_folder_counts_once(write, tmp_path):
    folder = write("export/_chat.txt", IOS).parent
    write("export/00000005-budget.csv", "text\nan attachment")
    packed = shutil.make_archive(tmp_path / "WhatsApp Chat - Quay", "zip", folder)
    for paths in ([folder], [packed], [folder, packed]):
        corpus = read_corpus(paths)
        assert corpus.table.select(["chat", "text"]).to_pydict() == {
            "chat": ["Quay"] * 2,
            "text": ["Low tide", "The mill"],
        }
        assert corpus.sender_names == {"Ines", "Omar", "Lena"}


def test_a_chat_with_one_person_is_not_named_after_them(read):
    corpus = read("WhatsApp Chat with Ines.txt", "6/30/23, 09:00 - Ines: Fog\n6/30/23, 09:01 - Omar: No")
    assert corpus.table["chat"].to_pylist() == ["Private chat 1"] * 2
    assert corpus.sender_names == {"Ines", "Omar"}


@pytest.mark.parametrize(
    "start",
    [
        "6/30/23, 9:05\u202fPM -",
        "30/6/23, 9:05 p.\u00a0m. -",
        "30/06/2023 à 21:05 -",
        "30.6.2023 klo 21.05 -",
        "30-06-2023 21:05 -",
        "2023-06-30 21:05 -",
        "30.06.23, 9:05 abends -",
        "30.06.23 г., 21:05 ч. -",
        "21:05, 30/06/2023 -",
        "2023/6/30 晚上9:05 -",
        "2023. 6. 30. 오후 9:05 -",
        "\u200f٣٠\u200f/٦\u200f/٢٠٢٣، ٩:٠٥ م -",
        "۱۴۰۲/۴/۹، ۲۱:۰۵ -",
        "30/6/66 21:05 -",
        "[30.06.2023 ÖS 9:05:00]",
        "[2023/06/30 21:05:00]",
        "30/06/2023, 21:05:00:",
    ],
)
def test_each_languages_dates(read, start):
    table = read("chat.txt", f"{start} Ines: Fog\n{start} Omar: No").table
    assert table["date"].to_pylist() == [datetime(2023, 6, 30, 21, 5, tzinfo=UTC)] * 2
    assert table["text"].to_pylist() == ["Fog", "No"]


def test_the_order_of_day_and_month_comes_from_the_order_of_messages_or_the_user(read):
    def months(*days, **options):
        lines = "".join(f"{day}, 12:10 AM - Ines: Fog\n" for day in days)
        return [(date.month, date.hour) for date in read("a.txt", lines, **options).table["date"].to_pylist()]

    assert months("5/3/23", "2/4/23") == [(3, 0), (4, 0)]
    assert months("3/5/23", "4/2/23") == [(3, 0), (4, 0)]
    assert months("3/5/23", "3/6/23", date_order="mdy") == [(3, 0), (3, 0)]
    with pytest.raises(InputError, match="--date_order"):
        months("3/5/23", "3/6/23")


def test_a_renamed_export_in_a_folder_is_read_and_notes_are_not(write):
    write("WhatsApp Chat with Quay.txt", ANDROID)
    write("notes.txt", "Café".encode("cp1252"))
    folder = write("family.txt", IOS).parent
    assert set(read_corpus([folder]).table["chat"].to_pylist()) == {"Quay", "family"}


def test_a_files_name_in_a_sentence_is_no_attachment(read):
    texts = [
        "read plan.pdf (the new one)",
        "\u200eOur plan.pdf (Datei angehängt)",
        "plan.pdf (fichier joint)",
    ]
    lines = "".join(f"30/06/2023, 09:00 - Ines: {text}\n" for text in texts)
    assert read("a.txt", lines).table["text"].to_pylist() == texts[:1]
