"""Labels new messages with a classifier, or with a finished workdir."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.corpus import ReadOptions
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.pipeline import opening
from sibe_jax.pipeline.commands import Paths
from sibe_jax.pipeline.output_files import note_written, read_for_output
from sibe_jax.stages.assign import Assigner
from sibe_jax.store.rows import rows_of, write_csv
from sibe_jax.study.choices import Recipe
from sibe_jax.study.encoders import encode
from sibe_jax.study.indexing import index_corpus
from sibe_jax.study.judge import Judged, judge_for


def classify(
    classifier: str | None,
    inputs: Paths,
    output: str | Path,
    recipe: Recipe,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """Writes each message's belief to a CSV file, by default the ready classifier's. Says what it wrote."""
    config, label = recipe.load(), options.positive_label
    judge = judge_for(classifier, label, config)
    table = read_for_output(inputs, Path(output), options).table
    texts, index = index_corpus(table)

    def outputs(model: str, max_length: int, output: str) -> Float[np.ndarray, "texts outputs"]:
        return getattr(encode(texts, model, max_length, [output], config, label), output)

    judged = Judged(*(values[index.text_of] for values in judge(texts, outputs)))
    return _write(Path(output), table, judged, {})


def assign(
    workdir: str | Path,
    inputs: Paths,
    output: str | Path,
    options: ReadOptions = DEFAULT_OPTIONS,
    recipe: Recipe | None = None,
    embeddings: str | Path | None = None,
) -> str:
    """Writes each message's belief and archetype to a CSV file. Returns what was written."""
    with opening.read_only(workdir, recipe or Recipe()) as study:
        if study.workdir.outputs.holds(Path(output)):
            raise InputError(f"--output {output} is one of the workdir's results: choose another name.")
        assigner, corpus = Assigner(study), read_for_output(inputs, Path(output), options)
        table, assigned = corpus.table, assigner(corpus, embeddings=embeddings)
        margins = (None if np.isnan(margin) else margin for margin in assigned.margins)
        added = {"archetype": assigned.archetypes, "margin": margins, "name": assigned.names}
        return _write(Path(output), table, Judged(assigned.probabilities, assigned.familiar), added)


def _write(output: Path, table: pa.Table, judged: Judged, added: dict[str, Any]) -> str:
    probabilities, familiar = judged
    columns = {name: table[name].to_pylist() for name in ("id", "text")}
    unknown = np.isnan(probabilities)
    for name, values in {"belief_prob": probabilities, "belief": labels_of(probabilities)}.items():
        columns[name] = (None if blank else x for x, blank in zip(values, unknown, strict=True))
    columns |= added
    columns["chat"] = table["chat"].to_pylist()
    columns["familiar"] = familiar.tolist()
    write_csv(output, list(columns), rows_of(columns))
    note_written(output)
    written = f"Wrote {len(table)} messages to {output}"
    if unfamiliar := int((~familiar & ~unknown).sum()):
        written += f"\nFor {unfamiliar}, belief is provisional: the classifier wasn't tested on such texts."
    return written
