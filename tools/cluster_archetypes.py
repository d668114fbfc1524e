"""Finds archetypes in any embeddings, and scores them.

With --input, the embeddings need one row for each message whose text isn't blank, in order, and the
archetypes get keywords. Rows of zeros, which a run writes for unreadable messages, get archetype -1.

Example: python tools/cluster_archetypes.py --embeddings=vectors.npy --input=chat.csv --output=clusters
"""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from sibe_jax.analysis.archetype_table import archetype_table
from sibe_jax.analysis.report.tables import markdown
from sibe_jax.analysis.scoring.scores import Scorer, to_json
from sibe_jax.bin._command import READING, Arguments, Command
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.features.enrich import enrich
from sibe_jax.core.fit import Fit, Stored
from sibe_jax.corpus import clean, read_corpus
from sibe_jax.errors import InputError
from sibe_jax.store.disk import write_json
from sibe_jax.store.rows import columns_of, write_csv
from sibe_jax.study.files import Index
from sibe_jax.study.indexing import column_beliefs, index_corpus


def load_embeddings(path: str) -> Float[np.ndarray, "rows width"]:
    try:
        embeddings = np.asarray(np.load(path), np.float32)
    except ValueError, TypeError, EOFError:
        raise InputError(f"{path} is not a .npy file of numbers.") from None
    if embeddings.ndim != 2 or not np.isfinite(embeddings).all():
        raise InputError(f"{path} must hold a matrix of finite numbers, with one row a message.")
    return embeddings


def _act(flags: Arguments) -> str:
    config, embeddings, output = flags.recipe.load(), load_embeddings(flags.embeddings), Path(flags.output)
    if (output / "stages").is_dir():
        raise InputError(f"{output} is a workdir, whose results would be replaced: choose another --output.")
    if not flags.input and (flags.belief_column or flags.group_column):
        raise InputError("--belief_column and --group_column name columns of --input, which is missing.")
    ids, raw, known = [{"id": row} for row in range(len(embeddings))], None, Index(np.zeros(0, np.int64), 0)
    if flags.input:
        table = read_corpus(flags.inputs, flags.options).table
        if len(table) != len(embeddings):
            raise InputError(
                f"The input has {len(table)} messages, but the embeddings {len(embeddings)} rows."
            )
        ids, raw = table.select(["id", "chat"]).to_pylist(), table["text"].to_pylist()
        known = index_corpus(table)[1]

    # Equal rows count once in the fit. Rows of zeros sort first, and go past the last node.
    keyed = np.column_stack([embeddings.any(1), embeddings])
    distinct, first, node = np.unique(keyed, axis=0, return_index=True, return_inverse=True)
    blank = int((distinct[:, 0] == 0).sum())
    points, first = embeddings[first[blank:]], first[blank:]
    index = Index((node - blank) % len(distinct), len(points), known.beliefs, known.groups)
    if len(points) <= config.cluster.k_min:
        raise InputError(f"Too few embeddings: {config.cluster.k_min + 1} distinct rows are needed.")
    # The graph, which only judges k here, has one label and weighted edges.
    config = config.override({"gnn.weighted": True})
    labels = Fit(
        enrich(points)[0], np.zeros(len(points), np.int64), config, Stored(persona=points)
    ).archetypes

    texts = None if raw is None else [clean(raw[row]) for row in first]
    beliefs = None if index.beliefs is None else labels_of(column_beliefs(index))[: index.nodes]
    scorer = Scorer(texts, index.counts, None, beliefs, index.node_groups(), config.seed)
    own, used = scorer.space(points), index.text_of < index.nodes
    scores = to_json(scorer.partition(labels, own, config.cluster.keywords))
    keywords = scorer.keywords(labels, config.cluster.keywords)
    marked = None if index.beliefs is None else index.beliefs[used]
    rows = archetype_table(texts, labels, keywords, index.text_of[used], marked)
    write_csv(output / "archetypes.csv", columns_of(rows), rows)
    assigned = ({**i, "archetype": a} for i, a in zip(ids, index.per_message(labels, -1), strict=True))
    write_csv(output / "assignments.csv", (*ids[0], "archetype"), assigned)
    write_json(output / "metrics.json", {"scores": scores, "cluster": config.cluster.model_dump()})
    return f"{markdown(rows)}\nResults are in {output}"


COMMAND = Command(
    __doc__,
    _act,
    ["embeddings", "output"],
    ["input", "config", "belief_column", "positive_label", "group_column", *READING],
    {"embeddings": "A .npy matrix with one row a message.", "output": "The folder for results."},
)

if __name__ == "__main__":
    COMMAND.main()
