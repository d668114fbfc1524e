"""tools/cluster_archetypes.py."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from tools.cluster_archetypes import COMMAND


def run(folder, embeddings, *flags):
    np.save(folder / "x.npy", embeddings)
    COMMAND.main([f"--embeddings={folder / 'x.npy'}", f"--output={folder / 'out'}", *flags])
    with (folder / "out/assignments.csv").open() as file:
        return np.array([int(row["archetype"]) for row in csv.DictReader(file)])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_any_embeddings_are_clustered_with_copies_and_zeros(synthetic, tmp_path, recipe):
    x = np.vstack([synthetic.vectors, np.zeros((2, 24)), synthetic.vectors[:1].repeat(300, 0)])
    labels = run(tmp_path, x, f"--config={recipe}")
    assert adjusted_rand_score(synthetic.themes, labels[:120]) == 1
    assert labels[120:].tolist() == [-1, -1] + [labels[0]] * 300


def test_texts_add_keywords_and_coherence(synthetic, tmp_path):
    source = f"--input={synthetic.write_csv(tmp_path / 'chat.csv')}"
    run(tmp_path, synthetic.vectors, source, "--group_column=theme")
    scores = json.loads((tmp_path / "out/metrics.json").read_text())["scores"]
    assert scores["nmi_groups"] == 1
    assert scores["cdbi"] == pytest.approx(scores["dbi"] / scores["c_v"])
    assert "harbour" in (tmp_path / "out/archetypes.csv").read_text()
    with pytest.raises(SystemExit, match="120 messages, but the embeddings 119"):
        run(tmp_path, synthetic.vectors[1:], source)
