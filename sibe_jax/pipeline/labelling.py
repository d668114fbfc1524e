"""`sibe label`: a training file from a language model, for a user who has no labels."""

from pathlib import Path

import numpy as np

from sibe_jax.analysis.labelling.endpoint import Endpoint
from sibe_jax.analysis.labelling.labeller import CACHE_NAME, label_texts, outcomes
from sibe_jax.analysis.labelling.prompt import choose_examples
from sibe_jax.analysis.languages import main_languages
from sibe_jax.analysis.privacy.mentions import mask_mentions
from sibe_jax.corpus import ReadOptions, distinct_texts, read_labelled
from sibe_jax.corpus.labelled import MODEL_MARK, SOURCE_COLUMN
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.pipeline.commands import Paths
from sibe_jax.pipeline.output_files import read_for_output
from sibe_jax.store.rows import columns_of, write_csv

# The size of the paper's labelled set.
SAMPLE, SHOTS = 2000, 8


def label(
    inputs: Paths,
    output: str | Path,
    endpoint: Endpoint,
    model: str,
    sample: int = SAMPLE,
    examples: str | Path | None = None,
    shots: int = SHOTS,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """Asks a language model to label `sample` of the messages, and writes a CSV file. Returns a summary.

    The model sees `shots` of the labelled `examples`, if any. A larger sample contains a smaller one.
    """
    output = Path(output)
    if output.exists():
        raise InputError(f"{output} exists, and may hold corrections: choose another name, or delete it.")
    shown = choose_examples(read_labelled(examples, options), shots, seed=0) if examples else []
    corpus = read_for_output(inputs, output, options)
    table = corpus.table
    distinct = distinct_texts(table["text"].to_pylist())
    if not distinct.texts:
        raise InputError("The input has no messages with anything to read.")
    chosen = np.random.default_rng(0).permutation(len(distinct.texts))[:sample]
    sent = _without_senders([*(text for text, _ in shown), *distinct.texts], corpus.sender_names)
    shown = [(text, answer) for text, (_, answer) in zip(sent, shown, strict=False)]
    verdicts = label_texts(
        [sent[len(shown) + i] for i in chosen], endpoint, model, shown, output.parent / CACHE_NAME
    )
    firsts = np.unique(distinct.index, return_index=True)[1][-len(distinct.texts) :]
    sampled = table.select(["id", "chat", "text"]).take(firsts[chosen])
    rows = [
        message | {"label": each.label, SOURCE_COLUMN: f"{MODEL_MARK} {model}", "outcome": each.outcome}
        for message, each in zip(sampled.to_pylist(), verdicts, strict=True)
    ]
    write_csv(output, columns_of(rows), rows)
    flagged = sum(verdict.label == 1 for verdict in verdicts)
    return (
        f"Of {len(rows):,} texts drawn from {len(distinct.texts):,}: {outcomes(verdicts)}. {flagged:,} are"
        f" conspiratorial.\nWrote {output}, which --labelled reads as model-labelled."
        + (" Beside --encoding, it needs --labelled_encoding=utf-8." if options.encoding else "")
    )


def _without_senders(texts: list[str], names: set[str]) -> list[str]:
    masked = mask_mentions(texts, names, main_languages(texts)) if names else {}
    return [masked.get(place, text) for place, text in enumerate(texts)]
