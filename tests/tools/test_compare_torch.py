"""sibe_jax agrees with the PyTorch reference, and the comparison notices when it doesn't."""

import dataclasses
import functools
import itertools
import json
from unittest import mock

import numpy as np
import pyarrow.parquet
import pytest

pytest.importorskip("torch")

import torch

from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders import hub
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.gnn import losses
from sibe_jax.corpus import ReadOptions
from sibe_jax.experiments.timing.inputs import labelled_texts, random_model
from sibe_jax.parallel.progress import log
from sibe_jax.settings import ClassifierSettings, load_config
from tools import compare_torch
from tools.parity import jax_side, measures, torch_side, verdicts
from tools.parity.case import make_case, make_nodes
from tools.parity.stages import RECIPES, Stage, stages
from tools.torch_reference import encoding, finetuning, pipeline

pytestmark = pytest.mark.usefixtures("optimised")
TEXTS, LENGTH, BATCH = 80, 16, 4


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """At these sizes PyTorch's threads mostly wait for one another, and far longer on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    texts, labels = labelled_texts(None, TEXTS)
    model = random_model("tiny", texts, tmp_path_factory.mktemp("random"))
    return make_case(model, texts, labels, LENGTH, BATCH, tmp_path_factory.mktemp("start"))


def run_command(case, output):
    sizes = f"--messages={TEXTS}", f"--max_length={LENGTH}", f"--batch_size={BATCH}"
    # The command's log handler would outlive the captured stream that it writes to.
    with mock.patch.multiple(log, handlers=[], propagate=log.propagate):
        compare_torch.COMMAND.main([f"--model={case.model}", f"--output={output}", *sizes])


def test_float32_agrees_and_saves_the_table_and_plot(case, tmp_path, capsys):
    run_command(case, tmp_path)
    table = (tmp_path / "float32.md").read_text(encoding="utf-8")
    assert table in capsys.readouterr().out
    assert (tmp_path / "float32.png").read_bytes().startswith(b"\x89PNG")
    rows = [line for line in table.splitlines() if line.startswith("|")][2:]
    assert len(rows) == 39
    # Only many steps together may need float64 to clear them.
    assert all("agrees" in row for row in rows if " steps: " not in row)


def test_float64_agrees_everywhere(case):
    rows = list(verdicts.compare(case, "float64"))
    assert {row.name: row.difference for row in rows if not row.difference <= 1e-9} == {}
    assert {row.verdict for row in rows} == {verdicts.AGREES}


def test_the_wrong_gelu_is_caught_in_the_first_layer(case, monkeypatch):
    read = hub.architecture_of
    monkeypatch.setattr(
        hub, "architecture_of", lambda *a: dataclasses.replace(read(*a), activation="gelu_new")
    )
    first = next(row for row in verdicts.compare(case, "float32") if row.verdict == verdicts.DIVERGES)
    assert first.name == "encoder: layer 1"
    assert first.in_float64 > 1e-5


def test_a_slightly_wrong_loss_is_named_and_fails_the_command(case, tmp_path, monkeypatch, capsys):
    right = losses.belief_loss
    monkeypatch.setattr(losses, "belief_loss", lambda *arguments: 1.0001 * right(*arguments))
    # Stops after the first losses, before anything else can compile the error in.
    compare = verdicts.compare
    monkeypatch.setattr(verdicts, "compare", lambda *arguments: itertools.islice(compare(*arguments), 19))
    with pytest.raises(SystemExit, match="1"):
        run_command(case, tmp_path)
    assert "First stage that diverges: paper: belief loss" in capsys.readouterr().out


def test_training_that_is_wrong_only_in_float32_diverges(case, monkeypatch):
    def fit(nodes, precision, right=jax_side.fit):
        rate = nodes.config.gnn.learning_rate * (1.002 if precision == "float32" else 1)
        config = nodes.config.override({"gnn.learning_rate": rate})
        return right(dataclasses.replace(nodes, config=config), precision)

    monkeypatch.setattr(jax_side, "fit", fit)
    stage = next(each for each in stages(case, "float32") if each.name == "default, 100 steps")
    first = next(verdicts.judge(stage, "float32"))
    assert first.verdict == verdicts.DIVERGES and first.in_float64 < 1e-9


@pytest.mark.parametrize(
    ("errors", "limit", "verdict"),
    [
        # Ours in float32, PyTorch's in float32, ours in float64.
        ((1e-3, 0, 0), 0, verdicts.DIVERGES),
        ((1e-3, -5e-4, 0), 0, verdicts.ROUNDING),
        ((1e-3, 0, 0), 2e-3, verdicts.ROUNDING),
        ((3e-3, 0, 0), 2e-3, verdicts.DIVERGES),
        ((1e-3, -5e-4, 1e-7), 2e-3, verdicts.DIVERGES),
        ((np.nan, 0, 0), 2e-3, verdicts.DIVERGES),
    ],
)
def test_a_miss_counts_as_rounding_only_on_evidence(errors, limit, verdict):
    def side(narrow, wide):
        return lambda precision: {
            "x": [np.ones(1), np.ones(1) + (narrow if precision == "float32" else wide)]
        }

    stage = Stage("stage", side(errors[0], errors[2]), side(errors[1], 0), limits={"x": limit})
    assert [row.verdict for row in verdicts.judge(stage, "float32")] == [verdict]


def test_edges_may_differ_only_by_as_much_as_rounding():
    cosines = np.array([[1, 0.5 + 1e-8, 0.7], [0.5 + 1e-8, 1, 0.1], [0.7, 0.1, 1]])
    both, near, far = np.array([[2, 1], [0, 0]]), np.array([[1], [0]]), np.array([[2], [0]])
    assert measures.threshold_gap(cosines, [0.5], far, both) == pytest.approx(1e-8)
    assert measures.threshold_gap(cosines, [0.5], near, both) == pytest.approx(0.2)
    assert measures.neighbour_gap(cosines, both[:, ::-1], both) == pytest.approx(0.2)
    assert measures.neighbour_gap(cosines, far, both) == np.inf


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_fast_reference_computes_what_the_plain_one_does(recipe, case):
    nodes = make_nodes(case, torch_side.vectors(case, "float32"), load_config(recipe))
    stage = Stage(recipe, *(functools.partial(torch_side.losses, nodes, dense=d) for d in (True, False)))
    assert [row.verdict for row in verdicts.judge(stage, "float64")] == [verdicts.AGREES] * 8


def test_a_classifier_tuned_here_predicts_the_same_in_pytorch(case, tmp_path):
    tuned = Encoder.from_pretrained(case.model, max_length=LENGTH, head=True)
    trainer = Trainer(tuned, case.texts, case.labels, ClassifierSettings(learning_rate=1e-2), dropout_seed=0)
    list(trainer.train(case.batches))
    trainer.publish()
    tuned.save_pretrained(tmp_path)
    theirs = encoding.encode(encoding.load(str(tmp_path), LENGTH, head=True), case.sample)[1].cpu().numpy()
    assert_same_and_trained(tuned.logits(case.sample), theirs, case)


def test_a_classifier_tuned_in_pytorch_predicts_the_same_here(case, tmp_path):
    transformer = encoding.load(case.model, LENGTH, head=True)
    list(
        finetuning.finetune(
            transformer, case.texts, case.labels, case.batches, ClassifierSettings(learning_rate=1e-2)
        )
    )
    transformer.model.save_pretrained(tmp_path)
    transformer.tokenizer.save_pretrained(tmp_path)
    ours = Encoder.from_pretrained(tmp_path, max_length=LENGTH, head=True).logits(case.sample)
    assert_same_and_trained(ours, encoding.encode(transformer, case.sample)[1].cpu().numpy(), case)


def assert_same_and_trained(ours, theirs, case):
    assert measures.relative_error(ours, theirs) < 1e-5
    assert measures.relative_error(ours, torch_side.forward(case, "float32")["logits"][0]) > 0.1


def test_the_reference_runs_from_files_to_archetypes(synthetic, tiny_model, tmp_path):
    model, file = str(tiny_model(width=384)), synthetic.write_csv(tmp_path / "coded.csv")
    changes = {"classifier.model": model, "classifier.epochs": 1, "embed.model": model, "gnn.epochs": 5}
    changes["embed.heads_encoder"] = model
    scores = pipeline.run(
        [str(file)], str(file), tmp_path, load_config("default", changes), ReadOptions(), False
    )
    messages = pyarrow.parquet.read_table(tmp_path / "messages.parquet")
    assert messages["text"].to_pylist() == synthetic.texts
    assert len(set(messages["archetype"].to_pylist())) == scores["k"] > 1
    assert json.loads((tmp_path / "metrics.json").read_text(encoding="utf-8"))["scores"] == scores
