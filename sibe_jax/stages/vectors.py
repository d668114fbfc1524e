"""A user's own vectors, which take the encoder's place."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Real

from sibe_jax.core.vectors import centroids, in_parts
from sibe_jax.errors import InputError
from sibe_jax.store.disk import file_digest
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.files import Index
from sibe_jax.study.study import Stage, Study


def use_vectors(study: Study, path: str | Path) -> Result:
    """Takes a .npy file with a row for each of the corpus's messages."""
    given, corpus = open_vectors(path), study.kept_result("ingest")

    def build(_study: Study, out: Path) -> Facts:
        scale = _largest(given)
        vectors = vectors_of_texts(given, path, files.load_index(corpus), corpus.facts.get("records"), scale)
        files.save_arrays(out / files.ENCODED, {"vectors": vectors})
        return {"corpus": corpus.digest, "width": given.shape[1], "scale": scale}

    key = file_digest(Path(path)), corpus.digest
    return study.replace_root(Stage("vectors", lambda _: key, build, code=("stages.vectors",)))


def own_vectors(study: Study) -> Result | None:
    """None where the study encodes its texts."""
    if "vectors" not in study.kept:
        return None
    result = study.kept_result("vectors")
    if result.facts["corpus"] != study.kept_result("ingest").digest:
        raise InputError("The corpus has changed since its vectors were given: give --embeddings again.")
    return result


def open_vectors(path: str | Path) -> Real[np.ndarray, "rows width"]:
    """The file's matrix, which stays on the disk until it is read."""
    try:
        given = np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check --embeddings.") from None
    except ValueError:
        raise InputError(f"{path} is not a .npy file of numbers: write it with numpy.save.") from None
    if given.ndim != 2 or given.dtype.kind not in "fiub" or given.shape[1] < 2 or not len(given):
        raise InputError(
            f"{path} holds {given.dtype} values in the shape {given.shape}: --embeddings needs a matrix,"
            " with a row of two or more numbers for each message."
        )
    return given


def vectors_of_texts(
    given: Real[np.ndarray, "rows width"], path: str | Path, index: Index, records: int | None, scale: float
) -> Float[np.ndarray, "nodes width"]:
    """The mean of each readable text's rows, over `scale`.

    There is a row for each message, or for each of the input's `records`, blank and filtered ones included.
    """
    messages = len(index.text_of)
    if len(given) not in (messages, records):
        also = f" in {records:,} records" if records not in (None, messages) else ""
        raise InputError(f"{path} has {len(given):,} rows, and the input has {messages:,} messages{also}.")
    readable = np.flatnonzero(index.text_of < index.nodes)
    rows = readable if len(given) == messages or index.rows is None else index.rows[readable]
    scaled = np.empty((len(rows), given.shape[1]), np.float32)
    for part in in_parts(len(rows)):
        scaled[part] = given[rows[part]].astype(np.float64) / scale
    if len(bad := rows[~np.isfinite(scaled).all(1)]):
        raise InputError(f"Row {bad[0]:,} of {path}, counting from 0, holds NaN or infinity.")
    return centroids(scaled, index.text_of[readable]) if len(rows) else scaled


def _largest(given: Real[np.ndarray, "rows width"]) -> float:
    """Dividing by this lets vectors of any size fit in float32."""
    parts = (np.abs(given[rows].astype(np.float64)) for rows in in_parts(len(given)))
    return max(float(part.max(initial=0, where=np.isfinite(part))) for part in parts) or 1.0
