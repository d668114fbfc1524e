import numpy as np
import pytest

from sibe_jax.core.features.lexical import lexical_features


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("This is definitely the one", 1 / 2),
        ("Obviously. It is a proven fact", 2 / 3),
        ("No doubt about it", 1 / 2),
        ("without a doubt", 1 / 2),
        ("I don't doubt it", 1 / 2),
        ("definitely not", 1 / 2),
        ("No, definitely", 1 / 2),
        ("Of course it is", 1 / 2),
        ("100% the one", 1 / 2),
        ("Maybe it might rain", -2 / 3),
        ("I doubt it", -1 / 2),
        ("I'm not sure", -1 / 2),
        ("not 100% sure", -1 / 2),
        ("we can't be certain", -1 / 2),
        ("there is no proof", -1 / 2),
        ("I really don't think so", -1 / 2),
        ("as far as I know", -1 / 2),
        ("Clearly late, perhaps", 0),
        ("Make sure to think about it in May", 0),
        ("the mayor's factory", 0),
    ],
)
def test_modality(text, expected):
    assert lexical_features([text])[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("They hid the report", 1 / 2),
        ("The council quietly buried the report", 1 / 2),
        ("They are hiding it", 1 / 2),
        ("He's taken the keys", 1 / 2),
        ("The ferry won't sail", 1 / 2),
        ("We dug and she planted", 2 / 3),
        ("The report was hidden", -1 / 2),
        ("It wasn't ever properly tested by the lab", -1 / 2),
        ("We're being watched", -1 / 2),
        ("They have been warned", -1 / 2),
        ("He got fired", -1 / 2),
        ("We are getting robbed", -1 / 2),
        ("Were you told?", -1 / 2),
        ("a study funded by the club", -1 / 2),
        ("We asked and were ignored", 0),
        ("I am tired", 0),
        ("The shed is red", 0),
    ],
)
def test_agency(text, expected):
    assert lexical_features([text])[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize("spelling", ["don’t", "do n't", "dont", "DON'T", "do not"])
def test_spellings_of_a_contraction_agree(spelling):
    np.testing.assert_array_equal(lexical_features([f"I {spelling} know"]), [[-0.5, 0.5]])


def test_no_evidence_scores_zero():
    np.testing.assert_array_equal(lexical_features(["", "🙂", "http", "渡轮晚点了"]), np.zeros((4, 2)))


def test_long_texts_stay_in_range():
    features = lexical_features(["It was probably moved. " * 5000, "They clearly lied. " * 5000])
    np.testing.assert_allclose(features, np.array([[-1, -1], [1, 1]]) * 5000 / 5001, rtol=1e-6)


def test_no_texts_give_an_empty_float32_table():
    features = lexical_features([])
    assert (features.shape, features.dtype) == ((0, 2), np.float32)
