import pytest

from sibe_jax.corpus import ReadOptions, read_corpus, read_labelled
from sibe_jax.errors import InputError


@pytest.mark.parametrize(
    ("negative", "positive"),
    [(0, 1), (-1, 1.0), ("No ", "YES"), (False, True), ("FALSE", "1,0"), ("0.0", "yes")],
)
def test_two_valued_spellings(write, negative, positive):
    labelled = read_labelled(
        write("a.jsonl", [{"text": "b", "label": negative}, {"text": "a", "Label": positive}])
    )
    assert (labelled.texts, labelled.labels.tolist()) == (["a", "b"], [1, 0])


def test_every_row_is_kept_or_counted(write):
    rows = "text,label\na,1\na\u200b,1\na,0\nb,0\ntie,0\ntie,1\nuncoded,\n,1\nhttps://a.example,1"
    labelled = read_labelled(write("a.csv", rows))
    assert (labelled.texts, labelled.labels.tolist()) == (["a", "b"], [1, 0])
    assert labelled.dropped == {
        "messages with no text": 1,
        "messages with no label": 1,
        "messages with nothing to read (a bare link, say)": 1,
        "copies of a text whose labels are tied": 2,
        "further copies of a text": 2,
    }


def test_class_names_need_the_positive_one_named(write):
    records = [
        {"id": "1", "text": "a", "category": "CRITICAL", "annotations": [{"category": "AGENT", "text": "x"}]},
        {"id": "2", "text": "b", "category": "CONSPIRACY", "annotations": []},
    ]
    path = write("pan.json", records)
    options = ReadOptions(label_column="category", positive_label="conspiracy", since="2021", chats="other")
    assert read_labelled(path, options).labels.tolist() == [0, 1]
    for positive_label in (None, "conspiracies"):
        with pytest.raises(InputError, match=r"'CRITICAL' and 'CONSPIRACY'.*--positive_label"):
            read_labelled(path, ReadOptions(label_column="category", positive_label=positive_label))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("text,label\na,1\nb,1", "both classes"),
        ("text,label\n", "both classes"),
        ("text,label\na,1\nb,0\nc,-1", "row 4: '-1' is a third class"),
        ("text,label\na,1\nb,2", "--positive_label"),
        ("text,code\na,1", "'code'.*--label_column"),
    ],
)
def test_unusable_labels(write, rows, message):
    with pytest.raises(InputError, match=message):
        read_labelled(write("a.csv", rows))


@pytest.mark.parametrize(
    ("rows", "message"),
    [("text,b\nx,1\ny,", "row 3: the belief is blank"), ("text,c\nx,1", "--belief_column")],
)
def test_unusable_beliefs(write, rows, message):
    with pytest.raises(InputError, match=message):
        read_corpus([write("a.csv", rows)], ReadOptions(belief_column="b"))


def test_a_few_missing_beliefs_are_left_blank_and_counted(read):
    corpus = read("a.csv", "text,b\nv,yes\nw,\nx,no\ny,NA\nz,1", belief_column="b")
    assert corpus.table["belief"].to_pylist() == [1, None, 0, None, 1]
    assert list(corpus.left_blank.values()) == [2]
