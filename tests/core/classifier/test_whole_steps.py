"""An accelerator's programs, run on the CPU, against the CPU's own and PyTorch."""

import functools

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

from sibe_jax import Config, Encoder
from sibe_jax.core.classifier.finetune import finetune
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.parallel.mesh import as_accelerator
from sibe_jax.settings import ClassifierSettings, DeviceSettings
from sibe_jax.store.checkpoints import Checkpoints
from tests.support import transformer_cases as cases
from tests.support.families import CASES, LABELS
from tests.support.hugging_face import assert_close, reference, relative_errors

# Its epsilon keeps it from magnifying the gradients of the keys' biases, which are only rounding.
LARS = functools.partial(optax.lars, eps=0.01)


def trained(folder, settings, devices, optimizer):
    encoder = Encoder.from_pretrained(folder, max_length=24, head=True)
    trainer = Trainer(encoder, cases.TEXTS, cases.LABELS, settings, 7, devices, optimizer)
    losses = np.array(list(trainer.train(cases.BATCHES)))
    trainer.publish()
    return losses, cases.flat(trainer.state()), encoder.logits(cases.TEXTS)


@pytest.mark.parametrize(
    ("family", "changes", "devices", "optimizer"),
    [
        ("roberta", {"layer_decay": 0.8, "average_share": 0.5}, DeviceSettings(), LARS),
        ("deberta v3", {"lora_rank": 2}, DeviceSettings(rematerialise=True, accumulate=2), None),
    ],
    ids=["fused, with an optimiser that takes each layer's norm", "unfused LoRA in parts"],
)
def test_one_program_trains_as_the_cpus_many_do(tiny_model, family, changes, devices, optimizer):
    family, form = CASES.get(family, (family, {}))
    settings = ClassifierSettings(learning_rate=10 if optimizer else 1e-2, **changes)
    case = tiny_model(family, LABELS, depth=3, **form), settings, devices, optimizer
    with as_accelerator():
        found = trained(*case)
    for ours, expected in zip(found, trained(*case), strict=True):
        assert_close(ours, expected)


def test_layers_of_two_forms_are_scanned_and_match_pytorch(tiny_model):
    form = CASES["modernbert"][1] | {"depth": 7, "global_attn_every_n_layers": 2}
    folder = tiny_model("modernbert", LABELS, **form)
    with as_accelerator():
        encoder = Encoder.from_pretrained(folder, head=True)
        encoded = encoder.run(cases.TEXTS[:6], vectors=True, logits=True)
    assert (encoder._stacking.period, encoder._stacking.repeats) == (2, 2)
    assert_close(encoded.vectors, reference(folder, cases.TEXTS[:6]))
    assert_close(encoded.logits, reference(folder, cases.TEXTS[:6], head=True))


def test_a_fine_tune_in_bfloat16_learns_with_few_programs_resumes_and_loads_in_pytorch(
    tiny_model, synthetic, tmp_path, compilations
):
    class Once(Checkpoints):
        def due(self):
            return self._writing is None and not self.found()

    settings = ClassifierSettings(epochs=10, learning_rate=1e-2, calibrate=True)
    given = find_checkpoint(tiny_model("roberta", depth=3, noise=0)), synthetic.texts, synthetic.beliefs
    config = Config(classifier=settings, precision="bfloat16")
    with as_accelerator():
        with compilations() as names:
            unbroken = finetune(*given, config, Once(tmp_path / "partial", 0))
        resumed = finetune(*given, config, Once(tmp_path / "partial", 0))
    assert len(names) <= 6, names
    assert unbroken.validation["f1"] > 0.9 and (tmp_path / "partial" / "step-6").exists()
    assert_array_equal(resumed.validation_logits, unbroken.validation_logits)
    unbroken.encoder.save_pretrained(tmp_path / "saved")
    with as_accelerator():
        logits = unbroken.encoder.logits(synthetic.texts[:8])
    # bfloat16 keeps 8 bits.
    assert (
        relative_errors(logits, reference(tmp_path / "saved", synthetic.texts[:8], head=True)).max() < 2**-6
    )
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(unbroken.encoder.blocks))
