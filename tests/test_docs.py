"""The docs say what the code does."""

import re
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from sibe_jax import load_config
from sibe_jax.stages.publishing import without_report
from tests.support.commands import column, read, sibe

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
# What must hold of the names that a page's examples leave behind.
PROMISES = {
    "commands.md": lambda names: names["linkage"][0, :2].tolist() == [0, 1],
    "configuration.md": lambda names: names["get_config"]().cluster.k_max == 12,
    "extending.md": lambda names: adjusted_rand_score(names["subjects"], names["result"].archetypes) == 1,
    "python.md": lambda names: names["results"].name.tolist()[0] == "Ferry",
}


def examples(page):
    """Each is padded to its own line numbers, so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(r"^( *)```py(?:thon)?\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2]) for block in blocks]


PAGES = [page for page in (ROOT / "README.md", *sorted(DOCS.glob("*.md"))) if examples(page)]


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_the_table_of_settings_is_complete_and_true(recipe):
    table = (DOCS / "configuration.md").read_text(encoding="utf-8").split("## Settings")[1]
    rows = re.findall(r"^\| `([\w.]+)` \|(.*?)\|(.*?)\|", table, re.MULTILINE)
    documented = {name: (recipe == "default" and new.strip()) or old.strip() for name, old, new in rows}
    config = load_config(recipe)
    assert documented.keys() == config.flat().keys()
    assert config.override(documented).flat() == config.flat()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(compile(example, page, "exec"), names)
    assert PROMISES.get(page.name, bool)(names)


def test_a_loss_a_layer_and_a_sweep_take_under_30_lines(synthetic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = DOCS / "extending.md"
    model, command = examples(page)[0].strip(), re.search(r"```sh\nsibe (.*)", page.read_text("utf-8"))[1]
    assert len(model.splitlines()) + 1 < 30
    Path("my_model.py").write_text(model)
    np.save("vectors.npy", synthetic.vectors)
    inputs = {"input": synthetic.write_csv(Path("chat.csv")), "embeddings": "vectors.npy"}
    with without_report():
        sibe("run", workdir="runs/demo", config="small", belief_column="label", **inputs)
    sibe(*shlex.split(command))
    runs = read(Path("runs/demo/ablations/grid_runs.csv"))
    spreads = [column(read(Path("runs/demo", run["losses_file"])), "spread")[-1] for run in runs]
    # By layer, weight and seed.
    spreads = np.reshape(spreads, (2, 2, 2))
    assert len(np.unique(spreads)) == 8 and (spreads[:, 1] < spreads[:, 0]).all()


def test_every_promise_has_its_examples():
    assert PROMISES.keys() <= {page.name for page in PAGES}
