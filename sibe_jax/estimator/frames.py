"""Hands lists and data frames to the commands' own readers, so that both understand data alike."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Int

from sibe_jax.corpus import ReadOptions
from sibe_jax.corpus.columns import Columns
from sibe_jax.errors import InputError

BELIEF_COLUMN = "y"
_FLAG = re.compile(r"--(\w+_column|positive_label|date_order|embeddings|labelled|config(?=[=:]))")


def as_frame(X: Any, text_column: str | None) -> pd.DataFrame:
    """A single column of any name is the text."""
    # Arrow's and Polars' tables and columns convert themselves.
    if not isinstance(X, pd.DataFrame | pd.Series) and hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, str | bytes | Path | Mapping | Set) or not hasattr(X, "__iter__"):
        raise InputError(f"X is a {type(X).__name__}: give a list, Series or pandas data frame of messages.")
    if not isinstance(X, pd.DataFrame | pd.Series):
        X = pd.DataFrame(list(X) or {"text": []}, dtype=object)
    frame = pd.DataFrame(X)
    return frame.set_axis([text_column or "text"], axis=1) if frame.shape[1] == 1 else frame


def beliefs_of(y: Any, X: Any, frame: pd.DataFrame) -> pd.Series | None:
    """`y` is one value a row, or the name of a column."""
    if y is None:
        return None
    if isinstance(y, str):
        if list(frame.columns).count(y) != 1:
            raise InputError(f"y is {y!r}, and X has no single column of that name.")
        return frame[y]
    if np.shape(y) != (len(frame),):
        raise InputError(f"X has {len(frame)} rows, and y has the shape {np.shape(y)}: give one value a row.")
    if isinstance(y, pd.Series) and isinstance(X, pd.Series | pd.DataFrame) and not y.index.equals(X.index):
        raise InputError(
            "X and y have different indexes: pass y.loc[X.index], or y.to_numpy() to go by order."
        )
    return pd.Series(list(y), dtype=object)


@contextlib.contextmanager
def as_file(
    name: str, frame: pd.DataFrame, options: ReadOptions, roles: tuple[str, ...], y: pd.Series | None = None
) -> Iterator[Path]:
    """The text and the columns of other `roles`, as private JSON Lines. A row's id is its number, from 1."""
    with tempfile.TemporaryDirectory(prefix="sibe-") as folder:
        path = Path(folder) / "messages.jsonl"
        with reworded(path, name):
            names, finder = [str(column) for column in frame.columns], Columns(path, options)
            places = finder.locate(names)
            for role in ("text", *filter(finder.chosen.__contains__, roles)):
                if role not in places:
                    raise finder.missing(role, names)
            used = [place for role, place in places.items() if role in ("text", "title", *roles)]
            used += finder.sender_names(names) if "author" in roles else []
            columns = {names[place]: frame.iloc[:, place] for place in used}
            if y is not None:
                columns[BELIEF_COLUMN] = y
            cells = (column.astype(object).where(column.notna(), None) for column in columns.values())
            with path.open("w", encoding="utf-8") as file:
                for row in zip(*cells, strict=True):
                    file.write(json.dumps(dict(zip(columns, row, strict=True)), default=_plain) + "\n")
                # No rows is an answer here, whereas a file of no bytes is a failed export.
                file.write("\n")
            yield path


def names_files(given: Any) -> bool:
    """Whether it is a path or a list of some, and not a list of labels."""
    if isinstance(given, list | tuple) and given:
        return all(isinstance(x, str | Path) and (Path(x).suffix or Path(x).is_dir()) for x in given)
    return isinstance(given, str | Path)


def as_labelled_file(frame: pd.DataFrame, options: ReadOptions) -> contextlib.AbstractContextManager[Path]:
    """The text's column is its own, or X's if it has that one, or else one with a usual name."""
    shared = options.text_column if options.text_column in frame.columns else None
    own = ReadOptions(text_column=options.labelled_text_column or shared, label_column=options.label_column)
    return as_file("labelled", frame, own, ("label",))


@contextlib.contextmanager
def as_npy(embeddings: Any, rows: int) -> Iterator[Path | None]:
    """A user's vectors, if there are any, as the private file that `--embeddings` would name."""
    if embeddings is None:
        yield None
        return
    if np.ndim(embeddings) != 2 or len(embeddings) != rows:
        raise InputError(f"X has {rows} rows, and embeddings has the shape {np.shape(embeddings)}.")
    with tempfile.TemporaryDirectory(prefix="sibe-") as folder:
        np.save(path := Path(folder) / "embeddings.npy", np.asarray(embeddings))
        with reworded(path, "embeddings"):
            yield path


def row_numbers(ids: pa.ChunkedArray | pd.Series) -> Int[np.ndarray, " messages"]:
    """Where the messages that were read from `as_file` are in its frame."""
    return np.asarray(ids).astype(np.int64) - 1


def with_every_row(
    messages: pd.DataFrame, rows: Int[np.ndarray, " messages"], index: pd.Index
) -> pd.DataFrame:
    """Gives blank messages their rows back, with archetype -1 and nothing else."""
    messages = messages.astype({"belief": "Int64"}).set_axis(rows).reindex(range(len(index)))
    archetypes, familiar = messages["archetype"].fillna(-1).astype(np.int64), messages["familiar"].eq(True)
    return messages.assign(archetype=archetypes, familiar=familiar).set_axis(index)


@contextlib.contextmanager
def reworded(temporary: Path, name: str) -> Iterator[None]:
    """Errors name what the caller gave, rather than a temporary file or a command's flag."""
    try:
        yield
    except InputError as error:
        if str(temporary) not in str(error):
            raise
        text = str(error).replace(f"{temporary}, line", f"{name}, row").replace(str(temporary), name)
        if name == "labelled":
            text = text.replace("--text_column", "--labelled_text_column")
        raise InputError(_FLAG.sub(r"\1", text.replace("--belief_column", "y"))) from error.__cause__


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """With paths and NumPy's numbers as JSON has them."""
    return json.loads(json.dumps(values, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else str(value)
