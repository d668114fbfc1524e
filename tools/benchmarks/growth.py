"""Each stage's time and memory in a finished run, or in a larger one grown from its stored vectors.

A grown corpus repeats the run's messages with a numbered word added. Each copy's vector lies between its
original's and one of that text's neighbours', plus noise, so that nothing is encoded again.

Example: python -m tools.benchmarks.growth --workdir=runs/full --messages=2000000 --output=runs/grown
"""

import functools
import json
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
from sibe_jax.pipeline import files
from sibe_jax.pipeline.commands import Recipe, opened
from sibe_jax.pipeline.plan import Pipeline


def _grow(source: Pipeline, messages: int, output: Path) -> None:
    if source.config.graph.kind != "neighbours" or source.classifier is None:
        raise InputError("Growing needs a run with a classifier and the neighbour graph, such as `small`.")
    root, index = source.workdir.root, files.load_index(source.workdir.root)
    table = pyarrow.parquet.read_table(root / "corpus.parquet", columns=["chat", "date", "text"])
    copy, row = np.divmod(np.arange(messages), len(table))
    texts = table["text"].to_pylist()
    table = table.drop_columns("text").take(row)
    table = table.append_column(
        "text", pa.array(f"{texts[r]} copy{c}" for c, r in zip(copy, row, strict=True))
    )
    pyarrow.parquet.write_table(table, path := output.with_name(f"{output.name}.parquet"))
    with opened(output, Recipe("default", source.config.flat()), starts=True, trains=True) as grown:
        grown.use_classifier(source.locate(source.classifier), source.positive_label)
        grown.ingest([path], DEFAULT_OPTIONS, for_fitting=True)
        grown.remember()
        text_of = files.load_index(output).text_of
        originals = np.zeros(text_of.max() + 1, np.int64)
        originals[text_of] = np.minimum(index.text_of[row], index.nodes - 1)
        neighbours = files.load_array(root / files.GRAPH, "senders.positive")
        for ours, theirs in zip(grown.passes(), source.passes(), strict=True):
            name = grown.pass_name(*ours[:2], ours[2][0])
            stored = source.encoded(*theirs[:2], theirs[2][0])[0]
            write = functools.partial(_write_pass, f"stages/{name}.npz", stored, originals, neighbours)
            grown.workdir.stage(name, grown.texts_digest(), (f"stages/{name}.npz",), write)


def _write_pass(
    file: str, stored: Path, originals: np.ndarray, neighbours: np.ndarray, out: Path
) -> dict[str, Any]:
    random, arrays = np.random.default_rng(0), files.load_arrays(stored)
    grown = {name: array[originals] for name, array in arrays.items()}
    for rows in in_parts(len(originals)) if "vectors" in grown else ():
        vectors = grown["vectors"][rows]
        others = neighbours[originals[rows], random.integers(neighbours.shape[1], size=len(vectors))]
        steps = (arrays["vectors"][others] - vectors) / 2
        vectors += steps * random.random((len(steps), 1), np.float32)
        vectors += steps.std(1, keepdims=True) * random.standard_normal(steps.shape, np.float32)
    files.save_arrays(out / file, grown)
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
    paths = sorted((workdir / "stages").glob("*.json"), key=lambda path: path.stat().st_mtime)
    records = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}
    return markdown(
        [
            {
                "stage": name,
                "seconds": f"{record['seconds']:.1f}",
                "GiB": f"{record['peak_bytes'] / GIB:.2f}",
            }
            for name, record in records.items()
            if "peak_bytes" in record and not (flags.messages and name.startswith("encode"))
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
