"""For the commands that read messages and write one CSV file."""

import contextlib
import csv
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from sibe_jax.corpus import Corpus, ReadOptions, list_files, read_corpus
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log_reading
from sibe_jax.store.disk import file_digest, key_of

# All that `classify` and `assign` write, the first four always and in this order.
LABEL_COLUMNS = ("id", "text", "belief_prob", "belief", "archetype", "margin", "name", "chat", "familiar")


def read_for_output(inputs: Sequence[str | Path], output: Path, options: ReadOptions) -> Corpus:
    """Checks that `output` can be written, and then reads the messages."""
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"--output must be a .csv file, not {output}.")
    if output.exists() and any(output.samefile(path) for path in list_files(inputs)):
        raise InputError(f"--output {output} is also an input: choose another name.")
    if output.exists() and output.stat().st_size and not _is_untouched_output(output):
        raise InputError(
            f"--output {output} exists, and is not an unedited output of `classify` or `assign`: it may hold"
            " someone's work, so choose another name, or delete it."
        )
    output.parent.mkdir(parents=True, exist_ok=True)
    corpus = read_corpus(inputs, options)
    log_reading(corpus.columns, corpus.dropped, corpus.left_blank)
    if not len(corpus.table):
        raise InputError("The input has no messages with text.")
    return corpus


def note_written(output: Path) -> None:
    """Keeps the file's digest in the user's own folder, so that any later edit to it shows."""
    with contextlib.suppress(OSError):
        _note_of(output).parent.mkdir(parents=True, exist_ok=True)
        _note_of(output).write_text(file_digest(output))


def _note_of(output: Path) -> Path:
    return platformdirs.user_state_path("sibe-jax") / "outputs" / key_of(str(output.resolve()))


def _is_untouched_output(path: Path) -> bool:
    """Without a note, as on another machine: it has our columns alone, and no label or name was corrected."""
    if _note_of(path).exists():
        return _note_of(path).read_text() == file_digest(path)
    csv.field_size_limit(2**31 - 1)
    names: dict[str | None, str | None] = {}
    with path.open(encoding="utf-8", newline="") as file:
        try:
            rows = csv.DictReader(file)
            header = tuple(rows.fieldnames or ())
            if header[:4] != LABEL_COLUMNS[:4] or not set(header) <= set(LABEL_COLUMNS):
                return False
            return all(
                None not in row
                and row["belief"] == (row["belief_prob"] and str(int(float(row["belief_prob"]) > 0.5)))
                and names.setdefault(row.get("archetype"), row.get("name")) == row.get("name")
                for row in rows
            )
        except ValueError, csv.Error:
            return False
