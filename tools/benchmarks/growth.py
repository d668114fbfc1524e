"""Each stage's time and memory in a finished run, or in a larger one grown from its stored vectors.

A grown corpus repeats the run's messages with a numbered word added. Each copy's vector lies between its
original's and one of that text's neighbours', plus noise, so that nothing is encoded again.

Example: python -m tools.benchmarks.growth --workdir=runs/full --messages=2000000 --output=runs/grown
"""

import functools
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from sibe_jax.analysis.report.tables import markdown
from sibe_jax.bin._command import Arguments, Command
from sibe_jax.core.vectors import in_parts
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.parallel.memory import GIB
from sibe_jax.pipeline.opening import opened, stored
from sibe_jax.stages import encode
from sibe_jax.stages.graph import GRAPH
from sibe_jax.stages.ingest import corpus_of, ingest
from sibe_jax.stages.publishing import save_unfinished
from sibe_jax.study import files
from sibe_jax.study.choices import Recipe
from sibe_jax.study.models import locate, use_classifier
from sibe_jax.study.study import Study


def _grow(source: Study, messages: int, output: Path) -> None:
    if source.config.graph.kind != "neighbours" or source.classifier is None:
        raise InputError("Growing needs a run with a classifier and the neighbour graph, such as `small`.")
    index = files.load_index(corpus_of(source))
    table = pyarrow.parquet.read_table(corpus_of(source) / files.CORPUS, columns=["chat", "date", "text"])
    copy, row = np.divmod(np.arange(messages), len(table))
    texts = table["text"].to_pylist()
    table = table.drop_columns("text").take(row)
    table = table.append_column(
        "text", pa.array(f"{texts[r]} copy{c}" for c, r in zip(copy, row, strict=True))
    )
    pyarrow.parquet.write_table(table, path := output.with_name(f"{output.name}.parquet"))
    with opened(output, Recipe("default", source.config.flat()), starts=True, trains=True) as grown:
        use_classifier(grown, locate(source, source.classifier), source.positive_label)
        text_of = files.load_index(ingest(grown, [path], DEFAULT_OPTIONS)).text_of
        save_unfinished(grown)
        originals = np.zeros(text_of.max() + 1, np.int64)
        originals[text_of] = np.minimum(index.text_of[row], index.nodes - 1)
        neighbours = files.load_array(source[GRAPH] / files.GRAPH, "senders.positive")
        for ours, theirs in zip(encode.all_passes(grown), encode.all_passes(source), strict=True):
            stage, encoded = encode.corpus_stage(grown, ours), encode.encoded(source, theirs) / files.ENCODED
            write = functools.partial(_write_pass, encoded, originals, neighbours)
            grown.workdir.results.get(stage.name, stage.key_in(grown), write)


def _write_pass(encoded: Path, originals: np.ndarray, neighbours: np.ndarray, out: Path) -> dict[str, Any]:
    random, arrays = np.random.default_rng(0), files.load_arrays(encoded)
    grown = {name: array[originals] for name, array in arrays.items()}
    for rows in in_parts(len(originals)) if "vectors" in grown else ():
        vectors = grown["vectors"][rows]
        others = neighbours[originals[rows], random.integers(neighbours.shape[1], size=len(vectors))]
        steps = (arrays["vectors"][others] - vectors) / 2
        vectors += steps * random.random((len(steps), 1), np.float32)
        vectors += steps.std(1, keepdims=True) * random.standard_normal(steps.shape, np.float32)
    files.save_arrays(out / files.ENCODED, grown)
    return {"truncated": 0}


def _act(flags: Arguments) -> str:
    workdir = Path(flags.workdir)
    if flags.messages:
        if not flags.output:
            raise InputError("--messages needs --output.")
        with opened(workdir, Recipe()) as source:
            _grow(source, flags.number("messages", 0), workdir := Path(flags.output))
        # A fresh process, so that growing the corpus counts in no stage's memory.
        subprocess.run([sys.executable, "-m", "sibe_jax.bin.cluster", f"--workdir={workdir}"], check=True)
    with stored(workdir) as (folder, state):
        results = [result for result in folder.results.listed() if result.id in state.results.values()]
    return markdown(
        [
            {"stage": x.stage, "seconds": f"{x.seconds:.1f}", "GiB": f"{x.peak_bytes / GIB:.2f}"}
            for x in results
            if x.peak_bytes and not (flags.messages and x.stage.startswith("encode"))
        ]
    )


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    own_help={"messages": "How many messages to grow the run to.", "output": "The grown run's workdir."},
)

if __name__ == "__main__":
    COMMAND.main()
