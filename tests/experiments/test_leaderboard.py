"""`sibe leaderboard` and `sibe distil` with tiny models, and their scores against SciPy and scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

from sibe_jax.core.classifier.familiar import FAMILIAR_FILE
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.experiments.classifiers import classifier_scores
from sibe_jax.study import files
from tests.support.chat_server import by_words, completion, serving
from tests.support.commands import QUICK, column, messages, read, result, sibe, stages_run, write

FAST = [*QUICK, "--config.classifier.epochs=10", "--config.classifier.learning_rate=1e-2"]


def test_scores_and_intervals_match_scipys_bootstrap():
    random = np.random.default_rng(0)
    labels = (random.random(400) < 0.35).astype(int)
    probabilities = 1 / (1 + np.exp(1 - 2 * labels + random.normal(size=400)))
    found = classifier_scores(np.append(labels, 1), np.append(probabilities, np.nan))
    pair = labels, (probabilities > 0.5).astype(int)
    assert found["scored_texts"] == 400
    assert found["mcc"] == pytest.approx(metrics.matthews_corrcoef(*pair))
    expected = stats.bootstrap(
        pair, lambda a, b, axis: stats.pearsonr(a, b, axis=axis)[0], paired=True, method="percentile", rng=0
    ).confidence_interval
    # The bounds of 2,000 resamples have a standard error of about 0.003.
    assert_allclose([found["mcc_low"], found["mcc_high"]], expected, atol=0.01)
    perfect = classifier_scores(labels[:20], labels[:20].astype(float))
    assert perfect["accuracy_low"] < 0.9 and perfect["accuracy_high"] == 1


def test_the_error_by_chance_is_a_binomials_mean_deviation():
    found = classifier_scores(np.arange(400) % 2, np.full(400, 0.25))
    expected = stats.binom(400, 0.25).expect(lambda count: abs(count - 100)) / 400
    # The mean of 200 draws has a standard error of 0.001.
    assert found["calibration_error_by_chance"] == pytest.approx(expected, abs=0.003)
    assert found["calibration_error"] == pytest.approx(0.25)


@pytest.fixture(scope="module")
def board(tiny_model, synthetic, tmp_path_factory):
    """The folder, the entries by role, and a function that runs the command again."""
    folder = tmp_path_factory.mktemp("board")
    entries = {
        "tuned": str(tiny_model("distilbert")),
        "lora": f"lora:{tiny_model('llama', noise=0)}",
        "given": f"trained:{tiny_model('bert', ('other', 'conspiratorial'))}",
        "headless": f"trained:{tiny_model('bert')}",
        "unsupported": str(tiny_model("gpt2")),
        "zero": "zero-shot:m",
        "few": "few-shot:m",
    }
    flags = {"labelled": synthetic.write_csv(folder / "coded.csv"), "models": ",".join(entries.values())}

    def reply(request):
        return completion("Hmm") if "ferry" in request.text.split() else by_words(request)

    with serving(reply) as server:

        def run():
            sibe("leaderboard", *FAST, workdir=folder, endpoint=server.address, **flags)
            return server.requests

        run()
        yield folder, entries, run


def test_each_kind_of_model_gets_a_row_from_the_same_test_texts(board):
    folder, entries, _ = board
    rows, predictions = (
        {row["model"]: row for row in read(folder / "leaderboard.csv")},
        read(folder / "predictions.csv"),
    )
    labels = column(predictions, "label")
    assert (len(labels), labels.sum()) == (24, 12)
    for role in ("tuned", "lora", "given", "zero", "few"):
        probabilities = column(predictions, entries[role])
        known = ~np.isnan(probabilities)
        expected = metrics.f1_score(labels[known], probabilities[known] > 0.5, zero_division=0)
        assert float(rows[entries[role]]["f1"]) == pytest.approx(expected)
        assert known.all() == (role not in ("zero", "few"))
    assert min(float(rows[name]["mcc"]) for name in ("tfidf", entries["tuned"], entries["lora"])) > 0.8
    assert min(float(rows[entries["tuned"]][name]) for name in ("training_seconds", "peak_bytes")) > 0
    assert "unreadable" in rows[entries["few"]]["note"]
    assert "no classification head" in rows[entries["headless"]]["note"]
    assert "gpt2" in rows[entries["unsupported"]]["note"]
    assert (folder / "leaderboard.tex").read_text().count(r"\\") == len(entries) + 2


def test_a_second_run_trains_and_asks_nothing_and_no_example_is_a_test_text(board, capsys):
    folder, _, run = board
    before = (folder / "leaderboard.md").read_text()
    requests, tested = run(), {row["text"] for row in read(folder / "predictions.csv")}
    assert (stages_run(capsys), len(requests)) == (set(), 48)
    assert (folder / "leaderboard.md").read_text() == before
    examples = {turn["content"].split('"')[1] for each in requests for turn in each.body["messages"][1:-1:2]}
    assert len(examples) == 8 and not examples & tested


def test_a_test_file_is_kept_out_of_a_balanced_training_set(synthetic, tmp_path, capsys):
    rows = list(zip(range(120), synthetic.texts, synthetic.beliefs, strict=True))
    flags = {"labelled": write(tmp_path / "all.csv", rows), "test": write(tmp_path / "test.csv", rows[:30])}
    flags |= {"models": "tfidf", "workdir": tmp_path / "run"}
    with pytest.raises(SystemExit, match="allow 90"):
        sibe("leaderboard", balanced=100, **flags)
    sibe("leaderboard", balanced=40, **flags)
    assert (
        "40 texts for training and validation (50% conspiratorial), and 30 others" in capsys.readouterr().out
    )
    with pytest.raises(SystemExit, match="--endpoint"):
        sibe("leaderboard", **flags | {"models": "zero-shot:m"})


def test_a_student_learns_its_teachers_labels_and_the_run_goes_on(
    board, tiny_model, make_synthetic, tmp_path, capsys
):
    folder, entries, _ = board
    (teacher,) = [
        row["classifier"] for row in read(folder / "leaderboard.csv") if row["model"] == entries["tuned"]
    ]
    corpus, workdir = make_synthetic(200, seed=3).write_csv(tmp_path / "chat.csv"), tmp_path / "run"
    words = [*FAST, f"--config.classifier.model={tiny_model('bert', noise=0)}"]
    for _ in ("trained", "reused"):
        capsys.readouterr()
        sibe("distil", *words, classifier=teacher, input=corpus, workdir=workdir, sample=150)
    shown = capsys.readouterr()
    assert "On 30 texts" in shown.out and "times as many" in shown.out and ": done" not in shown.err
    assert (workdir / "classifier" / FAMILIAR_FILE).read_text() == Path(teacher, FAMILIAR_FILE).read_text()
    sibe("cluster", workdir=workdir)
    sibe("classify", classifier=teacher, input=corpus, output=tmp_path / "taught.csv")
    taught = column(read(tmp_path / "taught.csv"), "belief")
    assert (column(messages(workdir), "belief") == taught).mean() > 0.95
    assert "model-labelled" in (workdir / "report.html").read_text(encoding="utf-8")
    with pytest.raises(SystemExit, match="replace its teacher"):
        sibe("distil", classifier=workdir / "classifier", input=corpus, workdir=workdir)


def test_a_short_student_does_not_cut_its_teacher(board, tiny_model, make_synthetic, tmp_path):
    folder, entries, _ = board
    rows = {row["model"]: row for row in read(folder / "leaderboard.csv")}
    teacher, corpus = rows[entries["tuned"]]["classifier"], make_synthetic(200, seed=3)
    words = [*FAST, f"--config.classifier.model={tiny_model('bert', noise=0)}"]
    flags = {
        "classifier": teacher,
        "input": corpus.write_csv(tmp_path / "chat.csv"),
        "workdir": tmp_path / "run",
    }
    sibe("distil", *words, "--config.classifier.max_length=8", **flags)
    expected = Encoder.from_pretrained(teacher, head=True).logits(
        files.load_node_texts(result(tmp_path / "run", "ingest"))
    )
    (taught,) = tmp_path.glob("run/stages/results/encode-*/*/encoded.npz")
    assert_allclose(np.load(taught)["logits"], expected, atol=1e-5)
