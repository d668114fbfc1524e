"""What goes wrong for users of other topic models, each with an input that shows it.

Tested elsewhere: a nonsense line's margin, a collapsed fine-tune (test_commands.py), degenerate graphs
(test_gnn_training.py), and examples, keywords and escaping (the tests of the report and the keywords).
"""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax import ArchetypeModel, InputError
from sibe_jax.bin.sibe import main
from sibe_jax.stages.publishing import without_report

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK = {"gnn.epochs": 30}
LONG = ("ferry harbour timetable today lovely crossing deck " * 80)[:3970] + ". secret plot hidden lies"


def refuse_nan(name):
    pytest.fail(f"metrics.json holds {name}.")


@pytest.fixture(scope="module")
def corpus(make_synthetic):
    """200 texts in two chats that share their ids: all January, none in February, and half of March."""
    synthetic, rows = make_synthetic(200), np.arange(200)
    days = np.where(rows < 155, rows // 5, 60 + (rows - 155) // 3)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    columns = {"id": rows // 2 + 1, "chat": np.where(rows % 2, "Harbour", "Market"), "date": dates}
    return pd.DataFrame({**columns, "text": synthetic.texts, "label": synthetic.beliefs})


@pytest.fixture(scope="module")
def flags(tiny_model):
    settings = {"model": tiny_model("distilbert"), "epochs": 10, "learning_rate": 1e-2}
    changes = QUICK | {f"classifier.{name}": value for name, value in settings.items()}
    return ["--k=3", *(f"--config.{name}={value}" for name, value in changes.items())]


@pytest.fixture(scope="module")
def workdir(corpus, flags, tmp_path_factory):
    """A whole run, on a file with blank rows between its messages."""
    path = tmp_path_factory.mktemp("requirements") / "chats.csv"
    path.write_text(corpus.to_csv(index=False).replace("\n", "\n,,,,\n\n"))
    with without_report():
        main(["run", f"--input={path}", f"--labelled={path}", f"--workdir={path.parent}/run", *flags])
    return path.parent / "run"


@pytest.fixture(scope="module")
def model(workdir):
    """Don't edit it: load `workdir` instead."""
    return ArchetypeModel.load(workdir)


def test_a_file_and_its_reversal_give_one_result_in_two_processes(corpus, flags, workdir, tmp_path):
    corpus[::-1].to_csv(tmp_path / "chats.csv", index=False)
    code = (
        "from sibe_jax.bin.sibe import main\n"
        "from sibe_jax.stages.publishing import without_report\n"
        "with without_report(): main()"
    )
    command = [sys.executable, "-c", code, "run", "--input=chats.csv", "--labelled=chats.csv"]
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    subprocess.run([*command, "--workdir=run", *flags], cwd=tmp_path, env=environment, check=True)
    first, second = (pd.read_parquet(root / "messages.parquet") for root in (workdir, tmp_path / "run"))
    pd.testing.assert_frame_equal(first, second[::-1].reset_index(drop=True), check_exact=True)
    assert_array_equal(np.load(workdir / "persona.npy"), np.load(tmp_path / "run" / "persona.npy")[::-1])
    for name in ("archetypes.csv", "prevalence.csv", "profiles.csv"):
        assert (workdir / name).read_bytes() == (tmp_path / "run" / name).read_bytes()


def test_500_copies_count_in_full_and_do_not_shape_the_fit(corpus, workdir, model):
    text = corpus.text[3]
    copies = [text, f"\u200b{text}", text.replace(" ", " \u200b"), f"{text}\u200b\u200b"] * 125
    more = ArchetypeModel(model.config, classifier=workdir / "classifier").fit([*corpus.text, *copies])
    assert_array_equal(more.labels_, [*model.labels_, *[model.labels_[3]] * 500])
    assert_array_equal(more.transform(corpus), model.transform(corpus))
    added = (
        more.archetypes_[["messages", "conspiratorial"]] - model.archetypes_[["messages", "conspiratorial"]]
    )
    assert added.loc[model.labels_[3]].tolist() == added.sum().tolist() == [500, 500]


def test_a_short_text_gets_one_answer_alone_beside_a_long_one_and_after_loading(model, tmp_path):
    model.save(tmp_path / "model")
    short, loaded = "secret ferry", ArchetypeModel.load(tmp_path / "model")
    alone = model.assign([short])
    for other in (model.assign([short, LONG]), loaded.assign([short]), loaded.assign([short, LONG, "cake"])):
        pd.testing.assert_frame_equal(other[:1], alone, atol=1e-5, rtol=0)
    texts = [short, *(LONG[:length] for length in range(50, 1500, 90))]
    assert_allclose(
        loaded.transform(texts), np.vstack([model.transform([text]) for text in texts]), atol=1e-5
    )


def test_results_join_back_by_chat_and_id(corpus, workdir, tmp_path):
    main(
        [
            "assign",
            f"--workdir={workdir}",
            f"--input={workdir.parent}/chats.csv",
            f"--output={tmp_path}/out.csv",
        ]
    )
    for results in (pd.read_parquet(workdir / "messages.parquet"), pd.read_csv(tmp_path / "out.csv")):
        joined = corpus.merge(results.astype({"id": int}), "outer", ["chat", "id"], validate="one_to_one")
        assert len(joined) == 200 and (joined.text_x == joined.text_y).all()


def test_an_empty_month_and_half_a_month_show_their_denominators(corpus, model):
    table = model.over_time()
    assert table.index.tolist() == ["2024-01", "2024-02", "2024-03"]
    assert table.readable.tolist() == [155, 0, 45] and table.partial.tolist() == [False, False, True]
    assert_allclose(table.classifier_share, [corpus.label[:155].mean(), np.nan, corpus.label[155:].mean()])
    march = model.over_time(by_archetype=True).loc["2024-03"]
    assert march[["messages", "readable"]].to_numpy().tolist() == [[15, 45]] * 3


def test_merging_and_renaming_reach_every_output(corpus, workdir, tmp_path):
    model = ArchetypeModel.load(workdir)
    new = ["pier and captain", "the baker of cake", "a penalty goal"]
    ferry, bakery, football = model.predict(new)
    model.merge([ferry, bakery]).rename({0: "Town life", 1: "Match day"}).save(tmp_path / "model")
    names = np.where(np.arange(200) % 3 == 2, "Match day", "Town life").tolist()
    for each in (model, ArchetypeModel.load(tmp_path / "model")):
        assert each.messages_.name.tolist() == each.assign(corpus).name.tolist() == names
        assert each.assign(new).name.tolist() == names[:3]
        assert each.archetypes_.messages.tolist() == [134, 66]
        assert each.prevalence_.name.tolist() == ["Town life", "Match day", "All"]
    each.report(tmp_path / "report.html")
    old_names = pd.read_csv(workdir / "archetypes.csv").name[[ferry, bakery, football]]
    tables = [path for path in (tmp_path / "model").glob("*.csv") if "archetype" in pd.read_csv(path)]
    assert len(tables) >= 3
    for path in (tmp_path / "report.html", *tables):
        assert "Town life" in path.read_text(encoding="utf-8"), path
    assert not any(set(old_names) & set(pd.read_csv(path).get("name", ())) for path in tables)


def test_an_emoji_only_archetype_is_counted_apart_and_gives_no_nan(corpus, tmp_path):
    faces = [chr(0x1F600 + row % 10) + chr(0x1F610 + row // 10) for row in range(50)]
    model = ArchetypeModel(settings=QUICK, n_archetypes=4).fit([*corpus.text[:150], *faces], corpus.label)
    assert (model.labels_ == model.labels_[-1]).tolist() == [False] * 150 + [True] * 50
    model.save(tmp_path / "model")
    scores = json.loads((tmp_path / "model" / "metrics.json").read_text(), parse_constant=refuse_nan)[
        "scores"
    ]
    assert {name for name, value in scores.items() if value is None} == scores["undefined"].keys()
    assert scores["archetypes_without_coherence"] == 1
    assert model.archetypes_.name.all()
    assert np.isfinite(model.profiles_).all(axis=None) and np.isfinite(model.discourse_).all(axis=None)


@pytest.mark.parametrize("rows", [[], [0], [0, 1, 2, 3, 4], [0] * 51])
def test_too_few_distinct_texts_name_the_minimum(corpus, rows):
    with pytest.raises(InputError, match="at least 20"):
        ArchetypeModel().fit(corpus.text[rows].tolist(), np.arange(len(rows)) % 2)


def test_fifty_texts_work_but_not_with_one_label(corpus):
    model = ArchetypeModel(settings=QUICK)
    with pytest.raises(InputError, match="both classes"):
        model.fit(corpus[:50], [1] * 50)
    assert model.fit_predict(corpus[:50], "label").min() == 0 and model.n_archetypes_ > 1


def test_a_claim_in_the_last_sentence_is_counted_as_cut_or_is_read(corpus, workdir, model):
    claim = "secret plot hidden lies ferry " * 4
    texts = [*corpus.text[:199], ("ferry lovely today usual fine " * 140)[: 4000 - len(claim)] + claim]
    found = {}
    for way in ("cut", "whole"):
        settings = {"long_texts": way, "classifier.max_length": 16}
        fitted = ArchetypeModel(model.config, settings=settings, classifier=workdir / "classifier").fit(texts)
        counts = [fitted.metrics_[stage]["truncated_texts"] for stage in ("belief", "embed")]
        found[way] = counts, fitted.messages_.belief[199], fitted.assign([f"the {texts[199]}"]).belief[0]
    assert found == {"cut": ([1, 1], 0, 0), "whole": ([0, 0], 1, 1)}


def test_another_number_of_new_messages_compiles_nothing(model, compilations):
    """These fill one packed row. test_encoder.py has a hundred lengths."""
    texts = ["ferry " * words for words in range(1, 8)]
    model.assign(texts[:1])
    with compilations() as names:
        for count in range(2, 8):
            model.assign(texts[:count])
    assert names == []
