"""The transformers give one device's results on eight, on two hosts, and with every layout."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax.parallel.mesh import fetch
from tests.support import transformer_cases as cases
from tests.support.processes import free_address, outputs_of


@pytest.fixture(scope="module")
def model(tiny_model):
    """Eight divides none of its sizes, and two of its layers can be stacked."""
    return tiny_model("roberta", ("a", "b"), width=12, inner=21, depth=3)


@pytest.fixture(scope="module")
def one_device(model):
    return cases.encoding(model) | cases.training(model, "plain")


def in_processes(model, folder, layouts, devices, hosts):
    outputs, address = [folder / f"{host}.npz" for host in range(hosts)], free_address()
    joining = [[address, hosts, host] for host in range(hosts)] if hosts > 1 else [[]]
    outputs_of([[cases.__file__, model, outputs[i], layouts, *joining[i]] for i in range(hosts)], devices)
    return [dict(np.load(output)) for output in outputs]


@pytest.fixture(scope="module")
def eight_devices(model, tmp_path_factory):
    return in_processes(model, tmp_path_factory.mktemp("eight"), ",".join(cases.LAYOUTS), 8, 1)[0]


def assert_same_encoding(found, expected):
    assert expected["cut truncated"] > 0
    for name in expected:
        if name.startswith(("cut", "whole", "one", "no ")):
            assert_allclose(found[name], expected[name], rtol=0, atol=1e-5, err_msg=name)


def assert_same_training(found, layout, expected):
    for name in ("losses", "gradient", "logits"):
        assert_allclose(found[f"{layout} {name}"], expected[f"plain {name}"], rtol=0, atol=1e-5, err_msg=name)


def test_eight_devices_share_the_encoding_and_agree_with_one(one_device, eight_devices):
    assert_same_encoding(eight_devices, one_device)
    assert eight_devices["activations' share"] == 1 / 8
    assert eight_devices["busy devices"] == 8


@pytest.mark.parametrize("layout", cases.LAYOUTS)
def test_eight_devices_train_as_one_does(one_device, eight_devices, layout):
    assert_same_training(eight_devices, layout, one_device)
    assert_array_equal(eight_devices[f"{layout} shares"], 1 if layout == "plain" else 1 / 8)


def test_two_hosts_of_two_accelerators_agree_with_one_cpu(model, one_device, tmp_path):
    for found in in_processes(model, tmp_path, "sharded", 2, 2):
        assert_same_encoding(found, one_device)
        assert_same_training(found, "sharded", one_device)
        assert_array_equal(found["sharded shares"], 1 / 4)


def test_rematerialising_and_accumulating_change_nothing(model, one_device):
    assert_same_training(cases.training(model, "frugal"), "frugal", one_device)


def test_these_comparisons_would_notice_other_masks_or_no_training(model, one_device):
    other = next(cases.trainer_of(model, "plain", dropout_seed=8).train(cases.BATCHES))
    assert abs(other - one_device["plain losses"][0]) > 1e-3
    assert np.abs(one_device["plain logits"] - one_device["cut logits"]).max() > 0.1


def test_a_restored_trainer_ends_exactly_as_an_unbroken_one(model, one_device, compilations):
    unbroken, resumed = cases.trainer_of(model, "plain"), cases.trainer_of(model, "plain")
    steps = unbroken.train(cases.BATCHES)
    losses = [next(steps)]
    saved = jax.tree.map(np.array, fetch(unbroken.state()))
    losses += steps
    with compilations() as names:
        resumed.restore(saved)
        assert list(resumed.train(cases.BATCHES, start=1)) == losses[1:]
    assert not names
    assert_array_equal(losses, one_device["plain losses"])
    assert_array_equal(cases.flat(resumed.state()), cases.flat(unbroken.state()))
