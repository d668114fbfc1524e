"""The region of a classifier's labelled texts, and the file that carries it."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from sibe_jax import InputError
from sibe_jax.core.classifier.familiar import FAMILIAR_FILE, Familiar, Region
from sibe_jax.core.classifier.sentence_encoder import SentenceEncoder
from sibe_jax.core.encoders.hub import find_checkpoint

SUBJECTS = np.random.default_rng(0).normal(size=(8, 96))


def texts_on(subjects, count, seed):
    random = np.random.default_rng(seed)
    return SUBJECTS[random.choice(subjects, count)] + random.normal(size=(count, 96))


# Leaving one of a few texts out thins its subject noticeably, which widens the region.
@pytest.mark.parametrize(("count", "held"), [(40, 0.97), (150, 0.95), (1000, 0.95)])
def test_it_holds_95_percent_of_its_source_and_little_else(count, held):
    regions = [Region.around(texts_on([0, 1, 2], count, seed)) for seed in range(1, 2 + 2000 // count)]
    own, other = texts_on([0, 1, 2], 2000, 0), texts_on([5, 6, 7], 2000, 0)
    assert np.mean([region.holds(own) for region in regions]) == pytest.approx(held, abs=0.02)
    assert np.mean([region.holds(other) for region in regions]) < 0.1


def test_a_distance_is_what_scikit_learns_pca_leaves():
    labelled, new = texts_on(range(8), 300, 1), texts_on(range(8), 20, 2)
    pca, unit = PCA(6, svd_solver="full").fit(normalize(labelled)), normalize(new)
    left = np.linalg.norm(unit - pca.inverse_transform(pca.transform(unit)), axis=1)
    assert_allclose(Region.around(labelled).distances(7 * new), left, atol=1e-9)


@pytest.mark.parametrize("count", [10, 60, 1000])
def test_the_file_gives_the_same_answers_and_no_texts_own_vector(count, tmp_path):
    labelled = np.random.default_rng(0).normal(size=(count, 384))
    saved = Familiar(Region.around(labelled), SentenceEncoder(None, "abc", 256))
    assert Familiar.load(tmp_path) is None
    saved.save(tmp_path)
    loaded = Familiar.load(tmp_path)
    assert loaded.encoder == saved.encoder and loaded.region.radius == saved.region.radius
    assert_array_equal(loaded.region.distances(labelled), saved.region.distances(labelled))
    stored = normalize(np.vstack([loaded.region.mean, loaded.region.axes]))
    assert len(stored) <= 9 and np.abs(stored @ normalize(labelled).T).max() < 0.55


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged"),
        (json.dumps({"format": 2}), "upgrade"),
    ],
)
def test_a_bad_file_is_named(content, complaint, tmp_path):
    (tmp_path / FAMILIAR_FILE).write_text(content)
    with pytest.raises(InputError, match=f"{FAMILIAR_FILE}.*{complaint}"):
        Familiar.load(tmp_path)


def test_an_encoder_is_known_in_any_folder_and_its_path_is_not_kept(tiny_model, tmp_path):
    named = SentenceEncoder.of(find_checkpoint(tiny_model()), 64)
    assert named.name is None
    assert named.matches(find_checkpoint(shutil.copytree(tiny_model(), tmp_path / "copy")))
    assert not named.matches(find_checkpoint(tiny_model(noise=0)))
