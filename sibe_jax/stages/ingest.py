"""Reads the user's files into the corpus and its distinct texts."""

import dataclasses
import hashlib
from collections import UserList
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from sibe_jax.analysis.languages import main_languages
from sibe_jax.corpus import Corpus, ReadOptions, clean, list_files, read_corpus
from sibe_jax.corpus.records import EXPORTS_OWN, NO_TEXT
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log, log_reading
from sibe_jax.store.disk import file_digest, write_json
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.files import Index
from sibe_jax.study.indexing import BATCH_TEXTS, index_as_bytes
from sibe_jax.study.study import Stage, Study

OUTPUTS = (files.CORPUS,)
FEWEST_TEXTS = 20


def ingest(study: Study, paths: Sequence[str | Path], options: ReadOptions) -> Result:
    """Makes these messages the study's corpus."""
    sources = list_files(paths)
    _check_outside_results(study, sources, paths)
    names = [(path.parent.name, path.name, file_digest(path)) for path in sources]
    stage = Stage(
        "ingest",
        key=lambda _: (names, dataclasses.asdict(options)),
        build=lambda _, out: _write(out, read_corpus(sources, options)),
        code=("stages.ingest",),
    )
    result = study.replace_root(stage)
    log.info(
        "%(messages)d messages: %(distinct_readable_texts)d distinct texts,"
        " %(unreadable_messages)d with nothing to read",
        result.facts,
    )
    log_reading(*(result.facts[name] for name in ("columns", "dropped", "left_blank")))
    return result


def corpus_of(study: Study) -> Result:
    """The study's corpus, if there is enough of it to find archetypes in."""
    if "ingest" not in study.kept:
        raise InputError(f"{study.workdir.address()} has no corpus: run `sibe ingest` or `sibe run` first.")
    corpus = study.kept_result("ingest")
    facts, nodes = corpus.facts, files.node_count(corpus)
    if nodes < (fewest := max(FEWEST_TEXTS, study.config.cluster.k_min + 1)):
        dropped = "".join(f"; dropped: {count} {reason}" for reason, count in facts["dropped"].items())
        raise InputError(
            f"Too few messages: the input has {nodes} distinct readable texts,"
            f" and at least {fewest} are needed{dropped}."
        )
    if facts["belief_values"] == 1:
        raise InputError("The belief column has only one class: both classes are needed.")
    return corpus


def texts_digest(texts: Iterable[bytes]) -> str:
    """Of their content, so that encodings and names outlast a new version of the readers or of Parquet."""
    digest = hashlib.sha256()
    for text in texts:
        digest.update(b"%d %b" % (len(text), text))
    return digest.hexdigest()[:16]


def _check_outside_results(study: Study, sources: Sequence[Path], given: Sequence[str | Path]) -> None:
    """A folder of messages that holds the workdir would give the results as input."""
    named = [Path(path).expanduser() for path in given if "://" not in str(path)]
    for path in sources:
        inside = path.resolve().is_relative_to(study.workdir.root.resolve())
        if study.workdir.outputs.holds(path) or (inside and not any(map(path.samefile, named))):
            raise InputError(f"The input {path} is in the workdir, among its results: use another workdir.")


def _write(out: Path, corpus: Corpus) -> Facts:
    # An export can hold only media, whereas a table with no text was misread.
    if not len(corpus.table) and NO_TEXT in corpus.dropped and corpus.columns.get("text") != [EXPORTS_OWN]:
        raise InputError(
            f"The input's column {' or '.join(corpus.columns['text'])} is empty in every row: name the right"
            " one with --text_column."
        )
    texts, index = index_as_bytes(corpus.table)
    index = dataclasses.replace(index, rows=corpus.rows, authors=corpus.authors)
    pyarrow.parquet.write_table(corpus.table, out / files.CORPUS, row_group_size=BATCH_TEXTS)
    schema = pa.schema({"text": pa.large_string()})
    with pyarrow.parquet.ParquetWriter(out / files.TEXTS, schema) as writer:
        for start in range(0, len(texts), BATCH_TEXTS):
            writer.write(pa.record_batch([texts[start : start + BATCH_TEXTS]], schema=schema))
    arrays = {name: np.asarray(x) for name, x in dataclasses.asdict(index).items() if x is not None}
    files.save_arrays(out / files.INDEX, arrays)
    facts = _describe(corpus, index) | {"texts_digest": texts_digest(texts)}
    if names := corpus.sender_names:
        chats = corpus.table["chat"].unique().to_pylist()
        del corpus  # Its table makes room for the dictionaries and the language identifier.
        pa.default_memory_pool().release_unused()
        _write_masked(out, texts[: index.nodes], chats, names)
    return facts


class _Decoded(UserList):
    """Decodes a text when it is read, since a corpus's strings can take four times its bytes."""

    def __getitem__(self, place: Any) -> str:  # type: ignore[override]
        return self.data[place].decode()

    def __iter__(self) -> Iterator[str]:
        return map(bytes.decode, self.data)


def _write_masked(out: Path, texts: list[bytes], chats: list[str], senders: set[str]) -> None:
    from sibe_jax.analysis.privacy.mentions import mask_mentions

    both = _Decoded([*texts, *(clean(name).encode() for name in chats)])
    masked = mask_mentions(both, senders, main_languages(both))
    names = {name: masked.pop(place) for place, name in enumerate(chats, len(texts)) if place in masked}
    write_json(out / files.MASKED_CHATS, names)
    schema = pa.schema({"node": pa.int64(), "text": pa.large_string()})
    table = pa.table([list(masked), list(masked.values())], schema=schema)
    pyarrow.parquet.write_table(table, out / files.MASKED)


def _describe(corpus: Corpus, index: Index) -> Facts:
    readable = index.text_of < index.nodes
    without_belief = 0 if index.beliefs is None else int((index.beliefs < 0).sum())
    return {
        "records": corpus.records,
        "messages": len(readable),
        "distinct_readable_texts": index.nodes,
        "unreadable_messages": int((~readable).sum()) - without_belief,
        "columns": corpus.columns,
        "dropped": corpus.dropped,
        "left_blank": corpus.left_blank,
        "belief_values": None if index.beliefs is None else len(np.unique(index.beliefs[readable])),
    }
