"""A stage's key follows the code that it runs, and no other."""

import math
import shutil

import pytest

from sibe_jax.stages.cluster import CLUSTER
from sibe_jax.stages.cut import CUT
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.graph import GRAPH
from sibe_jax.stages.report import REPORT
from sibe_jax.stages.train import TRAIN
from sibe_jax.study import code


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    copy = tmp_path_factory.mktemp("code") / "sibe_jax"
    return shutil.copytree(code._PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))


def digests():
    for cached in (code.code_digest, code._content, code._imports_of, code._sources, code._data_in):
        cached.cache_clear()
    return {x.name: code.code_digest(x.code) for x in (EMBED, GRAPH, TRAIN, CUT, CLUSTER, REPORT)}


@pytest.mark.parametrize(
    ("file", "reruns", "leaves"),
    [
        ("core/gnn/losses.py", {"train"}, {"embed", "graph"}),
        ("core/gnn/model.py", {"train"}, {"embed", "graph"}),
        ("core/adam.py", {"train"}, {"embed"}),
        ("core/graph/neighbours.py", {"graph", "train"}, {"embed"}),
        ("core/graph/build.py", {"graph", "train", "cut"}, {"embed"}),
        ("core/archetypes/ward/search.py", {"cut"}, {"graph", "train"}),
        ("core/features/affect_heads.safetensors", {"embed"}, {"train"}),
        ("stages/edits.py", {"cluster"}, {"train", "cut"}),
        ("stages/graph.py", {"graph"}, {"embed", "train"}),
        ("analysis/keywords.py", {"cluster"}, {"train", "cut"}),
        ("analysis/report/assets/page.css", {"report"}, {"train", "cluster"}),
    ],
)
def test_an_edit_reruns_the_stages_that_it_affects(package, monkeypatch, file, reruns, leaves):
    here = digests()
    with monkeypatch.context() as patch:
        patch.setattr(code, "_PACKAGE", package)
        patch.setattr(code, "_ASSEMBLY", package / "core/fit.py")
        patch.setattr(code, "_STARTED", math.inf)
        assert digests() == here
        content = (package / file).read_bytes()
        (package / file).write_bytes(content + b"\n")
        changed = {name for name, digest in digests().items() if digest != here[name]}
        (package / file).write_bytes(content)
    assert digests() == here and changed >= reruns and not changed & leaves


def test_a_result_is_not_credited_to_an_edit_that_was_made_while_it_ran(package, monkeypatch):
    here = digests()
    with monkeypatch.context() as patch:
        patch.setattr(code, "_PACKAGE", package)
        patch.setattr(code, "_ASSEMBLY", package / "core/fit.py")
        (package / "core/gnn/losses.py").touch()
        assert digests()["train"] != here["train"]
    assert digests() == here
