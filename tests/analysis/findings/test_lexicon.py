"""Lexicon files and counting. Every dictionary here is model-written."""

import fnmatch
from pathlib import Path

import empath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sibe_jax.analysis.findings import lexicon
from sibe_jax.analysis.findings.dictionaries import read_empath, read_lexicon
from sibe_jax.errors import InputError

HEAD = "%\n1\tself\n02\tgood\n\t7\thedge (Hedges)\n%\n"
PLAIN = HEAD + "i\t1\nhapp*\t2\nhappen*\t7\nkind\t2\nkind of\t7\ndon't\t1\t7\n"


def counts(tmp_path, content, text, name="words.dic"):
    (tmp_path / name).write_bytes(content.encode())
    words, found = lexicon.count_categories(
        [text], np.zeros(1, int), np.ones(1, int), read_lexicon(tmp_path / name)
    )
    return [*words, *found[0]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.dic", PLAIN),
        ("a.DIC", "\ufeff" + PLAIN.replace("\n", "\r\n")),
        ("a.dic", PLAIN.replace("\n", "\r")),
        ("a.txt", "My dictionary\n\n" + PLAIN.replace("\t", "  ").replace("\n", " \n\n").upper()),
        ("a.dic", PLAIN.replace("\n", "\t\t\n").replace("don't\t1\t7", "don’t\t1\ndon't\t7\t7")),
        (
            "a.dicx",
            "DicTerm,self,good,hedge\ni,X,,\nhapp*,,X,\nhappen*,,,X\nkind,,X,\nkind of,,,X\ndon't,X,,X\n",
        ),
        (
            "a.csv",
            "dicterm;self;good;hedge\ni;1;0;0\nhapp*;;x;\nhappen*;;;x\nkind;;x;\nkind of;;;x\ndon't;x;;x\n",
        ),
    ],
)
def test_every_form_of_a_dictionary_counts_alike(tmp_path, name, content):
    text = "I DON’T know, @user: it happened, kind of happy... Be kind, of course http"
    assert counts(tmp_path, content, text, name) == [12, 2, 2, 4]


@pytest.mark.parametrize(
    ("entries", "text", "expected"),
    [
        ("kind\t<of>7/2", "kind of kind", [3, 0, 1, 1]),
        ("i\t1\nlike\t(01 02)2/7\t1", "like i like", [3, 3, 1, 1]),
        ("i 1\nlike (01 02)2/7 1", "like i like", [3, 3, 1, 1]),
        ("like\t7\n(do not) like*\t2\nnot\t1", "do not like not like", [5, 2, 1, 1]),
        ("we\t1\n(1) like*\t2", "we liked liked", [3, 1, 1, 0]),
        ("fair-*\t2\nfair\t1", "fair-minded, Fair\u2011play fairy fair-, fair-http", [7, 2, 4, 0]),
        ("o'*\t1\n9/*\t2\nanti*-vax*\t7", "o’clock o 9/11 9 antis-vaxxers", [7, 1, 2, 2]),
        ("sort of *\t7\n政府*\t1\nf**\t2", "sort of odd, sort of. 政府 f** fun", [9, 2, 1, 3]),
        ("covid 19\t1\n19 2\n9/11\t7", "covid 19 19 9/11", [5, 2, 1, 2]),
        (":)\t2\n(:\t2\n:*\t1\nf*ck\t7", "(: so :) : f*ck fun", [4, 0, 2, 2]),
        ("вакцин*\t1\n政府\t2\n政\t7\nstraße\t7", "Вакцины 政府和政 STRASSE", [6, 1, 2, 2]),
        ("know* that\t1\nknows\t2", "knows that knows", [3, 2, 1, 0]),
    ],
)
def test_conditions_phrases_symbols_and_scripts(tmp_path, entries, text, expected):
    assert counts(tmp_path, HEAD + entries, text) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.dic", HEAD + "i\t1\nyou\t9\n", "line 7: there is no category 9"),
        ("a.dic", HEAD + "lonely\n", "line 6: 'lonely' is not a term followed by"),
        ("a.dic", HEAD + "i\tself\n", "line 6: .* is not a term followed by"),
        ("a.dic", HEAD + "*ing\t1\n", "line 6: .* only wildcard"),
        ("a.dic", "%\n1\tself\ni\t1\n", "line 3: .* must end the categories"),
        ("a.dic", "%\n1\tself\n01\tother\n%\n", "line 3: an earlier category"),
        ("a.dic", "3\nhello\nworld/S\n", "not a LIWC dictionary"),
        ("a.dic", HEAD, "no word has a category"),
        ("a.dicx", "DicTerm,good\nfine,0.7\n", "row 2: .* weights"),
        ("a.csv", "word,good\nfine,X\n", "no column is named 'DicTerm'.* as LIWC-22 saves it"),
    ],
)
def test_a_bad_dictionary_is_named_with_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        counts(tmp_path, content, "", name)


def test_counts_match_brute_force(monkeypatch):
    monkeypatch.setattr(lexicon, "_BATCH", 7)
    random, vocabulary = np.random.default_rng(0), ["a", "ab", "abc", "b", "ba", "c"]
    for _ in range(30):
        # One stem to a letter, and all of a term's words alike, so that the best term is never a tie.
        phrases = {
            tuple(random.choice(pool, random.integers(1, 4)).tolist())
            for pool in [vocabulary, ["a*", "b*"]] * 6
        }
        terms = {lexicon.Term(phrase): set(random.choice(4, 2).tolist()) for phrase in sorted(phrases)}
        texts = [random.choice(vocabulary, random.integers(0, 9)).tolist() for _ in range(30)]
        groups, copies = np.arange(30) % 3, random.integers(1, 500, 30)
        expected = np.zeros((3, 4))
        for words, group, its_copies in zip(texts, groups, copies, strict=True):
            while words:
                fitting = [p for p in phrases if len(p) <= len(words) and all(map(fnmatch.fnmatch, words, p))]
                best = max(fitting, key=lambda phrase: (len(phrase), "*" not in phrase[0]), default=())
                expected[group, list(terms.get(lexicon.Term(best), ()))] += its_copies * len(best)
                words = words[max(len(best), 1) :]
        found = lexicon.count_categories(
            list(map(" ".join, texts)), groups, copies, lexicon.Lexicon(list("wxyz"), terms)
        )
        assert_allclose(found[0], np.bincount(groups, copies * list(map(len, texts))))
        assert_allclose(found[1], expected)


def test_the_default_lexicon_counts_as_empath_does(synthetic):
    words = read_empath(Path(empath.__file__).parent / "data" / "categories.tsv")
    total, found = lexicon.count_categories(synthetic.texts, np.zeros(120, int), np.ones(120, int), words)
    expected = empath.Empath().analyze(synthetic.texts, normalize=True)
    assert found.sum() > 100
    assert dict(zip(words.categories, found[0] / total[0], strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"), [("a.dic", HEAD + "schön\t1"), ("a.csv", "DicTerm,self\nschön,X")]
)
def test_an_encoding_is_given_and_never_guessed(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert read_lexicon(tmp_path / name, encoding).terms == {lexicon.Term(("schön",)): {0}}
    with pytest.raises(InputError, match="--encoding"):
        read_lexicon(tmp_path / name)
