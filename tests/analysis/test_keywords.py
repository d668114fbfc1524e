import numpy as np
import pytest

from sibe_jax.analysis.keywords import tokenize, top_keywords

THEMES = [["ferry", "harbour", "timetable"], ["bread", "flour", "oven"], ["goal", "league", "striker"]]


def words_of(text):
    tokens = tokenize([text])
    return [tokens.vocabulary[i] for i in tokens.ids]


def themed_corpus(per_theme=60):
    """Two words of the text's theme, and three of 200 that belong to no theme."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(THEMES)), per_theme)
    noise = [f"noise{i}" for i in range(200)]
    texts = [
        " ".join([*rng.choice(THEMES[label], 2, replace=False), *rng.choice(noise, 3)]) for label in labels
    ]
    return texts, labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The FERRY, the ferry's crew", ["ferry", "ferry", "crew"]),
        ("@user lol http (http) user manual", ["user", "manual"]),
        ("we won, they won't, don’t, ca n't, shouldn't've", ["won"]),
        ("5G in 2020: 3.5 fire", ["5g", "fire"]),
        ("Вода ГРЯЗНАЯ", ["вода", "грязная"]),
        ("தடுப்பூசி ஆபத்து", ["தடுப்பூசி", "ஆபத்து"]),
        ("पानी गंदा", ["पानी", "गंदा"]),
        ("المياه ملوثة", ["المياه", "ملوثة"]),
        ("渡轮晚点，covid疫苗http", ["渡轮", "轮晚", "晚点", "covid", "疫苗"]),
        ("フェリー", ["フェ", "ェリ", "リー"]),
        ("น้ำดี", ["น้ำ", "ำดี"]),
        ("🙂 ❤️ 1️⃣ !!", []),
    ],
)
def test_words(text, expected):
    assert words_of(text) == expected


def test_tokens_keep_order_and_repeats_and_presence_does_not():
    tokens = tokenize(["oven bread oven", "🙂", "flour"])
    assert tokens.vocabulary == ["bread", "flour", "oven"]
    assert tokens.ids.tolist() == [2, 0, 2, 1]
    assert tokens.offsets.tolist() == [0, 3, 3, 4]
    assert tokens.presence.toarray().tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_keywords_are_the_themes():
    texts, labels = themed_corpus()
    assert [sorted(words) for words in top_keywords(tokenize(texts), labels, 3)] == THEMES


def test_a_footer_is_never_a_keyword():
    texts, labels = themed_corpus()
    texts = [f"{text} subscribe channel" for text in texts] + ["🙂"] * 30
    keywords = top_keywords(tokenize(texts), np.append(labels, [3] * 30), 1000)
    assert not {"subscribe", "channel"} & {word for words in keywords for word in words}
    assert keywords[3] == []


def test_foreign_stop_words_give_way_even_where_only_one_cluster_speaks_the_language():
    texts, labels = themed_corpus()
    texts = [f"{text} de la que" if label == 0 else text for text, label in zip(texts, labels, strict=True)]
    assert sorted(top_keywords(tokenize(texts), labels, 3)[0]) == THEMES[0]


def test_row_order_does_not_matter():
    texts, labels = themed_corpus()
    assert top_keywords(tokenize(texts), labels) == top_keywords(tokenize(texts[::-1]), labels[::-1])


def test_unassigned_texts_are_ignored():
    texts, labels = themed_corpus()
    with_unassigned = top_keywords(tokenize(texts + ["ferry spam"] * 500), np.append(labels, [-1] * 500))
    assert with_unassigned == top_keywords(tokenize(texts), labels)


def test_a_lone_cluster_gets_its_frequent_words_without_the_footer():
    texts = [f"{text} subscribe" for text in themed_corpus()[0][:60]]
    assert sorted(top_keywords(tokenize(texts), np.zeros(60, int), 3)[0]) == THEMES[0]


@pytest.mark.parametrize(
    ("texts", "labels", "expected"),
    [
        ([], [], []),
        (["ferry"], [-1], []),
        (["🙂", "🎉"], [0, 1], [[], []]),
        (["ferry", "bread"], [0, 2], [["ferry"], [], ["bread"]]),
    ],
)
def test_degenerate_input(texts, labels, expected):
    assert top_keywords(tokenize(texts), np.array(labels, int)) == expected


def test_contact_details_are_not_words():
    text = "ferry jane.roe@postbox.org t . me / secretclub @ donna +65 9123 4567 pier"
    assert words_of(text) == ["ferry", "pier"]


def test_stop_words_go_only_where_their_language_is_spoken():
    english = ["they die in the war", "the war is a gift to them"]
    others = ["pero la vacuna también está aquí", "потому что вакцина очень плохая"]
    assert set(tokenize(english + others).vocabulary) == {"die", "war", "gift", "vacuna", "вакцина", "плохая"}
    assert tokenize(["die Impfung war nicht hier"]).vocabulary == ["impfung"]
