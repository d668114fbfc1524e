"""Fine-tuning with optax's optimisers, against PyTorch's."""

import numpy as np
import optax
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax import Config, Encoder, InputError
from sibe_jax.core.classifier.finetune import finetune
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.encoders.weights import named_weights
from sibe_jax.settings import ClassifierSettings
from sibe_jax.store.checkpoints import Checkpoints
from tools.torch_reference import encoding


def test_an_optimiser_sees_every_weight_by_name_as_pytorchs_would(tiny_model, synthetic):
    """The norm is that of the whole tree, and decay reaches words that these texts lack."""
    folder, texts, labels = (
        str(tiny_model("bert", ("a", "b"), depth=3)),
        synthetic.texts[:6],
        np.arange(6) % 2,
    )
    ours, theirs = Encoder.from_pretrained(folder, head=True), encoding.load(folder, 128, head=True)

    def make(schedule):
        decay = optax.add_decayed_weights(0.1, lambda named: {n: not n.endswith("bias") for n in named})
        return optax.chain(optax.clip_by_global_norm(0.05), decay, optax.sgd(schedule, momentum=0.9))

    trainer = Trainer(ours, texts, labels, ClassifierSettings(learning_rate=0.3), None, optimizer=make)
    list(trainer.train([np.arange(6)] * 3))
    trainer.publish()

    model = theirs.model.eval()
    groups = [
        {"params": x, "weight_decay": 0.1 * (not n.endswith("bias"))} for n, x in model.named_parameters()
    ]
    optimiser = torch.optim.SGD(groups, 0.3, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / 3)
    for _ in range(3):
        optimiser.zero_grad()
        model(**theirs.pad(theirs.tokenize(texts)), labels=torch.as_tensor(labels)).loss.backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05) > 0.05
        optimiser.step()
        schedule.step()
    found = named_weights(ours.blocks, ours.checkpoint.family)
    for name, expected in model.named_parameters():
        assert_allclose(found[name], expected.detach(), atol=1e-5, err_msg=name)


def tune(folder, data, checkpoints=None, given=None, **changes):
    config = Config(
        classifier=ClassifierSettings(epochs=2, learning_rate=1e-2, **changes), precision="float32"
    )
    tuned = finetune(find_checkpoint(folder), data.texts, data.beliefs, config, checkpoints, optimizer=given)
    return tuned.validation_logits


def test_a_named_optimiser_is_used_and_resumes(tiny_model, synthetic, tmp_path):
    class Once(Checkpoints):
        def due(self):
            return not self.found()

    folder = tiny_model("distilbert")
    unbroken, resumed = (tune(folder, synthetic, Once(tmp_path, 0), optimizer="lion") for _ in range(2))
    assert list(tmp_path.glob("step-*"))
    assert_array_equal(resumed, unbroken)
    assert np.abs(unbroken - tune(folder, synthetic)).max() > 0.01


def test_a_given_optimiser_is_the_only_one_that_moves_the_weights(tiny_model, synthetic):
    first, second = tune(tiny_model("llama"), synthetic, given=optax.set_to_zero(), lora_rank=2)
    assert_array_equal(first, second)


def test_an_optimiser_that_needs_a_line_search_is_refused(tiny_model, synthetic):
    with pytest.raises(InputError, match="value_fn"):
        tune(tiny_model("distilbert"), synthetic, optimizer="lbfgs")
