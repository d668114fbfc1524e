"""What users bring reaches every stage as it is: columns, blanks, senders, lexicons and encoders."""

import io
import json
import shutil
import sys

import pandas as pd
import pytest
from huggingface_hub import constants
from numpy.testing import assert_allclose, assert_array_equal
from sentence_transformers import SentenceTransformer

from sibe_jax import ArchetypeModel, InputError
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import files, history
from tests.support.commands import QUICK, metrics, read, result, sibe, stages_run
from tests.support.hugging_face import assert_close, sentence_model

CLS = {"pooling_mode_cls_token": True}
SENDERS = ["Zoltana Quirk", "vexillo77", "Ада Вельц"]
SETTINGS = {"precision": "float32", "gnn.epochs": 30, "embed.feature_weight": 0, "cluster.keywords": 40}
pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def frame(synthetic):
    """Each message greets a sender. The second has no belief, and the third no date."""
    who = [SENDERS[row % 3] for row in range(120)]
    said = [f"{text} thanks {name.split()[0]}" for text, name in zip(synthetic.texts, who, strict=True)]
    frame = pd.DataFrame({"said": said, "who": who, "when": "2024-01-31", "stance": synthetic.beliefs})
    return frame.assign(stance=frame.stance.where(frame.index != 1), when=frame.when.where(frame.index != 2))


def vectors_in(workdir):
    (name,) = (name for name in history.current(Workdir(workdir)).results if name.startswith("encode"))
    return files.load_array(result(workdir, name) / files.ENCODED, "vectors")


def test_a_run_says_how_it_read_and_sends_on_no_sender(frame, tiny_model, tmp_path, capsys, monkeypatch):
    chat, lexicon, workdir = tmp_path / "chat.csv", tmp_path / "words.dic", tmp_path / "run"
    frame.assign(said=frame.said + " паром").to_csv(chat, encoding="cp1251")
    lexicon.write_text("%\n1\tвода\n%\nпаром\t1\n", encoding="cp1251")
    settings = SETTINGS | {"embed.model": tiny_model()}
    flags = {"text_column": "said", "author_column": "who", "date_column": "when", "belief_column": "stance"}
    flags |= {f"config.{name}": value for name, value in settings.items()}
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    sibe("run", input=chat, workdir=workdir, encoding="cp1251", lexicon=lexicon, **flags)
    sibe("rename", workdir=workdir, archetype=0, name="паром")
    sys.stdout.flush()
    assert rb"\u043f" in printed.getvalue()
    log = capsys.readouterr().err
    assert (
        "text = 'said', id = the row's number, chat = the file's name, date = 'when', author = 'who'" in log
    )
    assert "Left 1 blank: dates" in log and "Left 1 blank: beliefs" in log

    found, messages = metrics(workdir), pd.read_parquet(workdir / "messages.parquet")
    assert (
        messages.belief.isna().tolist() == (messages.archetype < 0).tolist() == frame.stance.isna().tolist()
    )
    assert found["prevalence"]["rows"][-1]["classifier_share"] == pytest.approx(frame.stance.mean())
    assert found["profiles"]["categories"] == ["вода"] and found["profiles"]["rows"][-1]["percent"][0] > 5
    authors = files.load_index(result(workdir, "ingest")).authors
    assert sorted(authors[:3]) == [0, 1, 2] and authors.tolist() == authors[:3].tolist() * 40

    sibe("sample", workdir=workdir, output=tmp_path / "sheet.csv", per_archetype=4)
    sheet = read(tmp_path / "sheet.csv")
    assert all(row["text"].endswith("thanks [name] паром") for row in sheet)
    sent = json.dumps([sheet, found], ensure_ascii=False).casefold()
    assert not any(name in sent for name in ("zoltana", "vexillo", "ада"))


def test_a_model_reads_as_its_encoder_declares_even_once_saved(frame, tiny_model, tmp_path):
    folder = sentence_model(tiny_model(), tmp_path / "bge", CLS)
    settings = SETTINGS | {"embed.model": folder, "embed.prefix": "today "}
    model = ArchetypeModel(settings=settings, text_column="said", author_column="who", date_column="when")
    model.fit(frame, "stance").save(saved := tmp_path / "saved")
    assert model.labels_[1] == -1 and "zoltana" not in str(model.metrics_["archetypes"])
    texts, new = files.load_node_texts(result(saved, "ingest")), ["ferry plot", "the oven is fine"]
    theirs = SentenceTransformer(str(folder)).encode(texts, prompt="today ")
    assert_close(vectors_in(saved)[: len(texts)], theirs)

    # To this tokenizer the names are all alike, so these are new texts with a fitted one's vector.
    twins = [text.rsplit(" ", 1)[0] + " nobody" for text in frame.said[3:9]]
    assert_array_equal(model.predict(twins), model.labels_[3:9])
    expected, loaded = model.transform(new), ArchetypeModel.load(saved)
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_max_tokens": True}))
    assert_allclose(loaded.transform(new), expected, atol=1e-6)
    model._assigner = None
    with pytest.raises(InputError, match="has changed"):
        model.transform(new)


def test_a_workdir_stays_on_its_revision(synthetic, tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    home, old, new, workdir = tmp_path / "models--lab--model", "a" * 40, "b" * 40, tmp_path / "run"
    sentence_model(tiny_model(), home / "snapshots" / old, CLS)
    shutil.copytree(tiny_model(), home / "snapshots" / new)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(old)

    def embed(model, *words):
        sibe("embed", *words, f"--config.embed.model={model}", workdir=workdir)
        return any(name.startswith("encode") for name in stages_run(capsys))

    chat = synthetic.write_csv(tmp_path / "chat.csv")
    sibe(
        "ingest",
        *QUICK,
        "--config.embed.feature_weight=0",
        input=chat,
        workdir=workdir,
        belief_column="label",
    )
    assert embed("lab/model")
    (home / "refs/main").write_text(new)
    assert not embed("lab/model") and not embed(f"lab/model@{old}")
    assert embed("lab/model", "--config.embed.pooling=mean") and embed("lab/model@main")


def test_a_table_with_no_text_is_refused(tmp_path):
    (tmp_path / "chat.csv").write_text("id,message\n1,\n2,\n")
    with pytest.raises(SystemExit, match="'message' is empty in every row"):
        sibe("ingest", input=tmp_path / "chat.csv", workdir=tmp_path / "run")
