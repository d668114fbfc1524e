"""The docs say what the code does."""

import re
from pathlib import Path

import pytest

from sibe_jax import load_config

DOCS = Path(__file__).parents[1] / "docs"


def example(page):
    names = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)[1], names)
    return names


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_the_table_of_settings_is_complete_and_true(recipe):
    table = (DOCS / "configuration.md").read_text(encoding="utf-8").split("## Settings")[1]
    rows = re.findall(r"^\| `([\w.]+)` \|(.*?)\|(.*?)\|", table, re.MULTILINE)
    documented = {name: (recipe == "default" and new.strip()) or old.strip() for name, old, new in rows}
    assert documented == {name: str(value) for name, value in load_config(recipe).flat().items()}


def test_the_examples_run():
    assert example("configuration.md")["get_config"]().cluster.k_max == 12
    assert example("commands.md")["linkage"][0, :2].tolist() == [0, 1]
