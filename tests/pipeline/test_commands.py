"""The commands, run in this process on a synthetic corpus."""

import json
import shutil

import numpy as np
import pyarrow.parquet
import pytest
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from sibe_jax.core.classifier.familiar import FAMILIAR_FILE
from tests.support.commands import QUICK, column, messages, metrics, read, sibe, stages_run, write

pytestmark = pytest.mark.usefixtures("no_figures")
FORMULAS = ["=1+1", "+SUM(A1) ferry", "-cmd bread", "@goal goal"]
LINK = "https://example.org/page"


@pytest.fixture(scope="module")
def rows(synthetic):
    """The synthetic texts, then a blank, a bare link, a disguised copy and some formulas."""
    pairs = [*zip(synthetic.texts, synthetic.beliefs, strict=True), (" ", 0), (LINK, 0)]
    pairs += [(f"\u200b{synthetic.texts[0]} ", 0), *((text, 0) for text in FORMULAS)]
    return [(f"m{index}", *pair) for index, pair in enumerate(pairs)]


@pytest.fixture(scope="module")
def corpus(rows, tmp_path_factory):
    return write(tmp_path_factory.mktemp("input") / "chat.csv", rows)


@pytest.fixture(scope="module")
def labelled(synthetic, tmp_path_factory):
    return synthetic.write_csv(tmp_path_factory.mktemp("input") / "coded.csv")


@pytest.fixture(scope="module")
def tiny(tiny_model):
    settings = {"model": tiny_model("distilbert"), "epochs": 10, "learning_rate": 1e-2}
    return [*QUICK, *(f"--config.classifier.{name}={value}" for name, value in settings.items())]


@pytest.fixture(scope="module")
def finished(tiny, corpus, labelled, tmp_path_factory):
    """A finished workdir for each way to run. Copy one before changing it."""
    ways = {
        "small": {"config": "small", "labelled": labelled},
        "paper": {"config": "paper", "labelled": labelled},
        "column": {"belief_column": "label"},
    }
    root = tmp_path_factory.mktemp("runs")
    for name, flags in ways.items():
        sibe("run", *tiny, input=corpus, workdir=root / name, **flags)
    return root


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished / "small", tmp_path / "run")


@pytest.mark.parametrize("way", ["small", "paper", "column"])
def test_a_run_leaves_outputs_that_join_back_to_the_input(finished, rows, synthetic, way):
    root, found = finished / way, messages(finished / way)
    assert [(row["id"], row["text"]) for row in found] == [row[:2] for row in rows if row[1].strip()]
    assert {"chat", "date"} <= found[0].keys()
    assert all(type(row["belief"]) is type(row["archetype"]) is int for row in found)
    beliefs, archetypes = column(found, "belief"), column(found, "archetype")
    assert_array_equal(beliefs, column(found, "belief_prob") > 0.5)
    assert (beliefs[:120] == synthetic.beliefs).mean() > 0.95
    assert np.flatnonzero(archetypes == -1).tolist() == [120]
    assert archetypes[121] == archetypes[0]
    for name in ("persona", "belief"):
        space = np.load(root / f"{name}.npy", allow_pickle=False)
        assert_allclose(np.linalg.norm(space, axis=1), archetypes >= 0, atol=1e-5)
        assert_array_equal(space[121], space[0])
    table = read(root / "archetypes.csv")
    assert column(table, "archetype").tolist() == sorted(set(archetypes) - {-1})
    for row in table:
        members = archetypes == int(row["archetype"])
        assert (int(row["messages"]), int(row["conspiratorial"])) == (members.sum(), beliefs[members].sum())
    assert metrics(root)["corpus"]["unreadable_messages"] == 1
    assert metrics(root)["scores"]["k"] == len(table)


def test_the_small_recipe_finds_the_themes_and_not_the_belief(finished, synthetic):
    assert (
        adjusted_rand_score(column(messages(finished / "small"), "archetype")[:120], synthetic.themes) > 0.9
    )
    assert metrics(finished / "small")["scores"]["nmi_belief"] < 0.05


def test_row_order_and_copies_do_not_shape_the_fit(finished, rows, tmp_path):
    copies = [(f"copy{n}", rows[1][1] + "\u200b" * (n % 2), rows[1][2]) for n in range(500)]
    path = write(tmp_path / "reversed.csv", copies + rows[::-1])
    sibe("run", *QUICK, input=path, workdir=tmp_path / "run", belief_column="label")
    before, after = finished / "column", tmp_path / "run"
    assert_array_equal(np.load(after / "persona.npy")[500:][::-1], np.load(before / "persona.npy"))
    archetypes = column(messages(before), "archetype")
    assert_array_equal(column(messages(after), "archetype"), [archetypes[1]] * 500 + [*archetypes[::-1]])
    counts = [column(read(root / "archetypes.csv"), "messages") for root in (before, after)]
    assert_array_equal(counts[1] - counts[0], 500 * (np.arange(len(counts[0])) == archetypes[1]))


def test_the_stages_one_by_one_equal_a_run(finished, tiny, corpus, labelled, tmp_path):
    sibe("ingest", input=corpus, workdir=tmp_path)
    assert pyarrow.parquet.read_table(tmp_path / "corpus.parquet").num_rows == 126
    sibe("finetune", *tiny, config="small", labelled=labelled, workdir=tmp_path)
    for stage in ("embed", "graph", "train", "cluster"):
        sibe(stage, workdir=tmp_path)
    assert messages(tmp_path) == messages(finished / "small")
    assert metrics(tmp_path) == metrics(finished / "small")


def test_only_the_stages_after_a_change_run_again(workdir, tiny, corpus, labelled, capsys):
    for changes, expected in [
        ([], set()),
        (["--config.cluster.k_max=2"], {"cut", "cluster"}),
        (["--config.gnn.margin=0.5"], {"train", "tree", "cut", "cluster"}),
        (["--config.embed.feature_weight=0.37"], {"embed", "graph", "train", "tree", "cut", "cluster"}),
    ]:
        sibe("run", *tiny, *changes, config="small", input=corpus, labelled=labelled, workdir=workdir)
        # Words are counted again only where the partition has changed.
        assert stages_run(capsys) - {"words"} == expected | (
            {"prevalence", "profiles", "report"} if expected else set()
        )


def test_a_stage_goes_on_from_the_last_settings(workdir):
    sibe("train", "--config.gnn.epochs=12", workdir=workdir)
    sibe("cluster", "--config.cluster.k_min=4", "--config.cluster.k_max=4", workdir=workdir)
    assert len(read(workdir / "losses.csv")) == 12
    assert len(read(workdir / "archetypes.csv")) == 4


def test_an_edited_input_is_noticed(finished, rows, tmp_path):
    workdir, flipped = shutil.copytree(finished / "column", tmp_path / "run"), (*rows[5][:2], 1 - rows[5][2])
    path = write(tmp_path / "chat.csv", [*rows[:5], flipped, *rows[6:]])
    sibe("run", *QUICK, input=path, workdir=workdir, belief_column="label")
    assert messages(workdir)[5]["belief"] == flipped[2]


def test_a_saved_classifier_stands_in_for_fine_tuning(finished, corpus, tmp_path):
    sibe("run", *QUICK, input=corpus, workdir=tmp_path, classifier=finished / "small" / "classifier")
    assert messages(tmp_path) == messages(finished / "small")


def test_classify_agrees_with_transformers_and_escapes_formulas(finished, corpus, synthetic, tmp_path):
    classifier = finished / "small" / "classifier"
    sibe("classify", *QUICK, classifier=classifier, input=corpus, output=tmp_path / "out.csv")
    found = read(tmp_path / "out.csv")
    assert list(found[0])[:4] == ["id", "text", "belief_prob", "belief"]
    assert [row["text"] for row in found[-4:]] == [f"'{text}" for text in FORMULAS]
    theirs = transformers.pipeline("text-classification", str(classifier), device="cpu")(synthetic.texts)
    expected = [row["score"] if row["label"] == "conspiratorial" else 1 - row["score"] for row in theirs]
    assert_allclose(column(found, "belief_prob")[:120], expected, atol=1e-5)


@pytest.mark.parametrize("way", ["small", "paper", "column"])
def test_assign_gives_fitted_messages_their_own_results(finished, corpus, tmp_path, way):
    flags = {"belief_column": "label"} if way == "column" else {}
    sibe("assign", workdir=finished / way, input=corpus, output=tmp_path / "out.csv", **flags)
    found = read(tmp_path / "out.csv")
    assert list(found[0])[:5] == ["id", "text", "belief_prob", "belief", "archetype"]
    for name in ("belief_prob", "belief", "archetype"):
        assert_allclose(column(found, name), column(messages(finished / way), name), rtol=1e-6)


def test_new_messages_join_their_theme_alone_or_together(workdir, make_synthetic, tmp_path):
    def assign(*texts):
        path = write(tmp_path / "new.csv", [(index, text, "") for index, text in enumerate(texts)])
        sibe("assign", workdir=workdir, input=path, output=tmp_path / "out.csv")
        return read(tmp_path / "out.csv")

    new, before = make_synthetic(12, seed=1), messages(workdir)
    together = assign(*new.texts, "Xyzzy qwfp 42", "ferry " * 700, "@someone_else")
    assert_array_equal(column(together, "archetype")[:12], column(before, "archetype")[new.themes])
    assert_array_equal(column(together, "belief")[:12], new.beliefs)
    assert column(together, "margin")[12] < column(together, "margin")[:12].min()
    assert together[-1]["archetype"] == assign("@someone_else")[0]["archetype"] == "-1"
    alone = assign(new.texts[4])
    for name in ("belief_prob", "archetype", "margin"):
        assert_allclose(column(alone, name), column(together, name)[4], atol=1e-4)
    assert messages(workdir) == before


def test_only_texts_like_the_labelled_ones_are_familiar(finished, make_synthetic, tmp_path):
    for way, least in {"small": 0.9, "paper": 0.9, "column": 1}.items():
        assert np.mean([row["familiar"] for row in messages(finished / way)[:120]]) >= least
    texts = [*make_synthetic(20, seed=1).texts, "Sunset over the Alps", "How do I mount a USB stick?"]
    new = write(tmp_path / "new.csv", [(index, text, "") for index, text in enumerate(texts)])
    classifier = shutil.copytree(finished / "small" / "classifier", tmp_path / "classifier")

    def familiar(command, **flags):
        sibe(command, input=new, output=tmp_path / "out.csv", **flags)
        return [row["familiar"] == "True" for row in read(tmp_path / "out.csv")]

    assigned = familiar("assign", workdir=finished / "small")
    assert sum(assigned[:20]) >= 17 and not any(assigned[20:])
    assert familiar("classify", classifier=classifier, **{"config.precision": "float32"}) == assigned
    record = json.loads((classifier / FAMILIAR_FILE).read_text())
    record["encoder"] |= {"name": None, "digest": "of a folder on another machine"}
    (classifier / FAMILIAR_FILE).write_text(json.dumps(record))
    assert not any(familiar("classify", classifier=classifier))
    (classifier / FAMILIAR_FILE).unlink()
    assert not any(familiar("classify", classifier=classifier))


def test_a_run_with_no_source_of_belief_keeps_the_workdirs_classifier(workdir, corpus, capsys):
    before = messages(workdir)
    sibe("run", *QUICK, input=corpus, workdir=workdir)
    assert messages(workdir) == before and not {"finetune", "beliefs"} & stages_run(capsys)


def test_with_no_labels_belief_is_provisional_and_costs_no_pass(make_synthetic, tmp_path, capsys):
    both = make_synthetic(240)
    ordinary = np.array(both.texts)[both.beliefs == 0]
    chat = write(tmp_path / "chat.csv", [(index, text, "") for index, text in enumerate(ordinary)])
    sibe("run", *QUICK, input=chat, workdir=tmp_path / "run")
    assert len([name for name in stages_run(capsys) if name.startswith("encode")]) == 1
    assert not any(row["belief"] or row["familiar"] for row in messages(tmp_path / "run"))
    assert metrics(tmp_path / "run")["belief"]["ready"] and metrics(tmp_path / "run")["scores"]["k"] == 3

    theory = "The ferry was sunk on purpose by the elites, and the media are paid to cover it up"
    new = write(tmp_path / "new.csv", [(1, theory, ""), (2, "The ferry is late again", ""), (3, LINK, "")])
    sibe("assign", workdir=tmp_path / "run", input=new, output=tmp_path / "assigned.csv")
    sibe("classify", *QUICK, input=new, output=tmp_path / "classified.csv")
    assert capsys.readouterr().out.count("For 3, belief is provisional") == 2
    assigned, classified = read(tmp_path / "assigned.csv"), read(tmp_path / "classified.csv")
    assert column(assigned, "belief").tolist() == [1, 0, 0]
    assert_allclose(column(assigned, "belief_prob"), column(classified, "belief_prob"), atol=1e-5)


def test_without_a_classifier_a_new_message_gets_an_archetype_and_no_belief(finished, tmp_path):
    path = write(tmp_path / "new.csv", [(1, "ferry deck pier boat", "")])
    sibe("assign", workdir=finished / "column", input=path, output=tmp_path / "out.csv")
    (row,), first = read(tmp_path / "out.csv"), messages(finished / "column")[0]
    assert (row["belief"], row["belief_prob"], int(row["archetype"])) == ("", "", first["archetype"])


def test_repeating_a_run_keeps_text_out_of_its_report(workdir, tiny, corpus, labelled):
    (workdir / "tables/examples.csv").write_text("edited")
    sibe("report", "--no_text", workdir=workdir)
    sibe("run", *tiny, config="small", input=corpus, labelled=labelled, workdir=workdir)
    assert not list(workdir.glob("tables/examples*"))
    assert [path.read_text() for path in workdir.glob("examples.edited-*")] == ["edited"]


def test_assign_says_what_it_cannot_do(finished, tmp_path):
    path = write(tmp_path / "new.csv", [(1, "something new", 0)])
    with pytest.raises(SystemExit, match="place new ones"):
        sibe("assign", workdir=finished / "paper", input=path, output=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_an_output_never_replaces_the_input_or_a_runs_results(workdir, corpus):
    for output in (corpus, workdir / "archetypes.csv"):
        before = output.read_bytes()
        with pytest.raises(SystemExit, match="--output"):
            sibe("assign", workdir=workdir, input=corpus, output=output)
        assert output.read_bytes() == before


def test_a_refused_run_leaves_a_finished_workdir_as_it_was(workdir, rows, tmp_path):
    before, path = (workdir / "corpus.parquet").read_bytes(), write(tmp_path / "other.csv", rows[:50])
    with pytest.raises(SystemExit, match="absent"):
        sibe(
            "run",
            f"--config.embed.model={tmp_path}/absent",
            input=path,
            workdir=workdir,
            belief_column="label",
        )
    assert (workdir / "corpus.parquet").read_bytes() == before


def test_a_collapsed_fine_tune_is_caught(tiny_model, synthetic, tmp_path):
    path = write(tmp_path / "noise.csv", [(n, text, int(n < 6)) for n, text in enumerate(synthetic.texts)])
    settings = [
        f"--config.classifier.model={tiny_model('distilbert')}",
        "--config.classifier.learning_rate=1e-2",
    ]
    for _ in ("trained", "reused"):
        with pytest.raises(SystemExit, match="collapsed"):
            sibe("finetune", *QUICK, *settings, labelled=path, workdir=tmp_path / "run")


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_fewest_messages_allowed_are_enough(tiny, rows, recipe, tmp_path, monkeypatch):
    monkeypatch.undo()  # The figures must cope too.
    path = write(tmp_path / "few.csv", [(n, text, int(n == "m0")) for n, text, _ in rows[:20]])
    sibe("run", *tiny, config=recipe, input=path, workdir=tmp_path / "run", belief_column="label")
    assert column(messages(tmp_path / "run"), "archetype").min() == 0
    assert "persona_belief_auc_linear" in metrics(tmp_path / "run")["scores"]["undefined"]
