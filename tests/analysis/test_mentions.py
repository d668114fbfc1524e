"""Senders' names inside messages. Every name here is made up."""

import random

import pytest

from sibe_jax.analysis.keywords import tokenize
from sibe_jax.analysis.privacy.mentions import mask_mentions

SENDERS = {
    "Maria López",
    "Will",
    "Hope Baker",
    "Truth",
    "Vaccine News",
    "darkwolf88",
    "night_owl",
    "The Watcher",
}
SENDERS |= {"王小明", "Иван Петров", "Fauci Lies", "Li Wei 🌻", "+65 9123 4567", "🙂", "A"}


def masked(texts, names=SENDERS, languages=()):
    changed = mask_mentions(texts, names, languages)
    return [changed.get(index, text) for index, text in enumerate(texts)]


def test_names_are_masked():
    cases = {
        "Maria Lopez said so, and maria's right": "[name] said so, and [name]'s right",
        "ask LÓPEZ or Wei or Li": "ask [name] or [name] or [name]",
        "Will, are you there?": "[name], are you there?",
        "Hope, it is late": "[name], it is late",
        "I agree with Will and Hope.": "I agree with [name] and [name].",
        "Will said it, thanks will": "[name] said it, thanks [name]",
        "#MariaLopez and hopebaker": "#[name] and [name]",
        "ask Baker about it": "ask [name] about it",
        "Dr Hope Baker knows": "Dr [name] knows",
        "Truth posted it. Thanks, Truth!": "[name] posted it. Thanks, [name]!",
        "I follow Vaccine News and The Watcher": "I follow [name] and [name]",
        "darkwolf88: DarkWolf and night_owl agree": "[name]: [name] and [name] agree",
        "王小明说得对, Иван тоже": "[name]说得对, [name] тоже",
        "maria.lopez@mail.com t(.)me/maria_news": "[e-mail] [link]",
    }
    assert masked(list(cases)) == list(cases.values())


def test_a_first_name_that_is_also_a_word_is_masked_as_a_sentences_subject():
    texts = ["Mark is a fed", "Heather posted", "Heather knows", "Mark my words"]
    expected = ["[name] is a fed", "[name] posted", "[name] knows", "Mark my words"]
    assert masked(texts, {"Mark Young", "Heather"}) == expected


def test_ordinary_words_are_left():
    texts = [
        "Will it rain? I hope it will. Hope so, thanks, will do",
        "Hope is all we have, said the baker",
        "Truth: they lie. The Truth will out, we want Truth, and the truth said so",
        "Vaccine news is bad news, says a night owl of the new Vaccine mandate",
        "Breaking Vaccine News Today: WILL THEY TELL THE TRUTH",
        "A watcher lies 🙂",
    ]
    assert masked(texts) == texts
    assert masked(["la verdad es que Verdad miente"], {"Verdad"}, ["es"]) == [
        "la verdad es que [name] miente"
    ]


@pytest.mark.parametrize(("name", "count"), [("Fauci Lies", 10), ("Tony Fauci", 200)])
def test_what_a_corpus_is_about_stays_unless_it_is_spoken_to(name, count):
    texts = [f"they trust Fauci {number} times" for number in range(count)]
    assert masked(texts, {name}) == texts
    assert not any("Fauci" in text for text in masked(texts[1:], {name}))
    assert not any("Fauci" in text for text in masked(texts + ["Fauci, stop"] * (count // 4), {name}))


def test_an_ordinary_word_that_opens_messages_is_a_name_if_they_address_someone():
    texts = ["puff: reboot", "puff: did it work?", "puff: you need sudo", "a puff of smoke"]
    assert masked(texts, {"puff"}) == [text.replace("puff:", "[name]:") for text in texts]


def test_no_word_of_any_senders_name_reaches_the_keywords():
    rng = random.Random(0)

    def word():
        return "".join(rng.choices(["zo", "qua", "vix", "ré", "kju", "wy"], k=4)).title()

    names = [
        rng.choice([" ", "_", ".", " | "]).join(word() for _ in range(rng.randint(1, 3))) for _ in range(500)
    ]
    frames = ["{}: ferry", "ferry ({})", "{}'s ferry", "ferry,{}!", "#{} ferry", "🙂{}🙂 ferry"]
    texts = [
        rng.choice(frames).format(rng.choice([name, name.lower(), name.upper(), name.split()[-1]]))
        for name in names
    ]
    assert tokenize(masked(texts, names)).vocabulary == ["ferry"]
