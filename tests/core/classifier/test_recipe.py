"""The recipe's departures from the paper's fine-tuning, against PyTorch and scikit-learn."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from sibe_jax import Config, Encoder
from sibe_jax.core.classifier import finetune as finetuning
from sibe_jax.core.classifier.calibration import calibration_error, fit_calibration
from sibe_jax.core.classifier.scores import confusion_scores
from sibe_jax.core.classifier.splits import split
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.settings import ClassifierSettings
from sibe_jax.store.checkpoints import Checkpoints
from tools.torch_reference import encoding
from tools.torch_reference.finetuning import finetune as torch_finetune


def test_the_schedule_class_weights_and_averaging_match_pytorch(tiny_model, synthetic):
    folder, texts = str(tiny_model("bert", ("a", "b"))), synthetic.texts[:48]
    labels, batches = (np.arange(48) % 4 == 0).astype(int), np.arange(48).reshape(8, 6)
    settings = ClassifierSettings(
        learning_rate=3e-3, warmup_share=0.3, layer_decay=0.7, balance_classes=True, average_share=0.5
    )
    ours, theirs = Encoder.from_pretrained(folder, head=True), encoding.load(folder, 128, head=True)
    trainer = Trainer(ours, texts, labels, settings, None)
    expected = [x.item() for x in torch_finetune(theirs, texts, labels, batches, settings, dropout=False)]
    assert_allclose(list(trainer.train(batches)), expected, atol=1e-5)
    trainer.publish()
    assert_allclose(ours.logits(texts), encoding.encode(theirs, texts)[1], atol=1e-5)


def overconfident(count):
    random = np.random.default_rng(0)
    odds = random.normal(0, 2, count)
    labels = (random.random(count) < 1 / (1 + np.exp(-odds))).astype(int)
    return labels, np.stack([-odds, 2 * odds + 1], axis=1)


def test_calibration_is_logistic_regression_on_the_log_odds():
    labels, logits = overconfident(20_000)
    expected = LogisticRegression(alpha=0).fit(np.diff(logits), labels)
    assert_allclose(
        fit_calibration(labels, logits), [expected.coef_[0, 0], expected.intercept_[0]], atol=2e-3
    )
    assert fit_calibration(labels, logits, shifted=False).shift == 0


def test_two_texts_cannot_turn_a_classifier_round():
    slope, shift = fit_calibration(np.array([1, 0]), np.array([[3.0, -3], [-3, 3]]))
    assert slope > 0 and abs(shift) < 0.1


def test_calibration_error_matches_scikit_learns_curve():
    labels, logits = overconfident(2000)
    probabilities = 1 / (1 + np.exp(-np.diff(logits)[:, 0]))
    found, said = calibration_curve(labels, probabilities, n_bins=10, strategy="uniform")
    weights = np.histogram(probabilities, 10, (0, 1))[0]
    assert calibration_error(labels, probabilities) == pytest.approx(
        np.average(abs(found - said), 0, weights)
    )


def tune(folder, data, checkpoints=None, **changes):
    settings = ClassifierSettings(**{"epochs": 3, "learning_rate": 1e-2} | changes)
    config = Config(classifier=settings, precision="float32")
    return finetuning.finetune(find_checkpoint(folder), data.texts, data.beliefs, config, checkpoints)


@pytest.mark.parametrize(("family", "rank"), [("distilbert", 0), ("llama", 2)])
def test_the_saved_model_is_the_best_epoch_calibrated(
    tiny_model, synthetic, monkeypatch, tmp_path, family, rank
):
    monkeypatch.setattr(finetuning, "best_epoch", lambda _labels, logits, _shifted: min(4, len(logits) - 1))
    tuned = tune(tiny_model(family), synthetic, epochs=6, keep_best=True, calibrate=True, lora_rank=rank)
    tuned.encoder.save_pretrained(tmp_path)
    held, logits = split(synthetic.beliefs, 0.2, 0)[1], tuned.validation_logits[4]
    calibration = fit_calibration(synthetic.beliefs[held], logits, shifted=family != "llama")
    found = Encoder.from_pretrained(tmp_path, head=True).logits([synthetic.texts[i] for i in held])
    assert tuned.validation["epoch"] == 5 and abs(calibration.slope - 1) > 0.05
    assert_allclose(found, calibration(logits), atol=1e-5)
    assert tuned.validation["confusion"] == finetuning.scores(synthetic.beliefs[held], found)["confusion"]


def test_the_best_epoch_ranks_best_however_confident_it_is():
    labels, logits = overconfident(2000)
    noisy = logits / 3 + np.random.default_rng(1).normal(0, 0.5, logits.shape)
    assert finetuning.best_epoch(labels, np.stack([noisy, 3 * logits, noisy])) == 1


@pytest.mark.parametrize(("family", "rank"), [("distilbert", 0), ("llama", 2)])
def test_a_resumed_run_keeps_its_average_and_best_epoch(tiny_model, synthetic, tmp_path, family, rank):
    class Once(Checkpoints):
        calls = 0

        def due(self):
            self.calls += 1
            return self.calls >= 15 and not self.found()

    settings = {"keep_best": True, "average_share": 0.5, "lora_rank": rank}
    unbroken, resumed = (tune(tiny_model(family), synthetic, Once(tmp_path, 0), **settings) for _ in range(2))
    assert (tmp_path / "step-15").exists()
    assert_array_equal(resumed.encoder.logits(synthetic.texts), unbroken.encoder.logits(synthetic.texts))


def test_calibration_hides_no_collapse(tiny_model, synthetic):
    noise = dataclasses.replace(synthetic, beliefs=np.random.default_rng(0).permutation(synthetic.beliefs))
    tuned = tune(tiny_model("distilbert"), noise, epochs=1, learning_rate=1e-9, calibrate=True)
    centred = dataclasses.replace(tuned, validation=tuned.validation | confusion_scores([[7, 5], [5, 7]]))
    assert tuned.collapsed and centred.collapsed
    assert not dataclasses.replace(
        tuned, validation=tuned.validation | confusion_scores([[12, 0], [1, 11]])
    ).collapsed
