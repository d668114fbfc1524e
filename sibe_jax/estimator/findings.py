"""What a fitted model shows, and the edits to it that need no training."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from operator import index as as_integer
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sibe_jax.errors import InputError
from sibe_jax.estimator import frames, storage
from sibe_jax.pipeline import coding, editing, learning, opening
from sibe_jax.stages import publishing
from sibe_jax.stages.report import REPORT, contents_of
from sibe_jax.store.disk import replacing
from sibe_jax.study.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sibe_jax.stages.assign import Assigner


class Findings:
    """Drawing the report takes longer than most of these, so only `report` does it."""

    def over_time(self, by_archetype: bool = False) -> pd.DataFrame:
        """Returns each period's conspiratorial share with its limits, or each archetype's within it."""
        if (rows := self._table("archetypes_over_time" if by_archetype else "over_time")) is None:
            raise InputError("There are no periods: the messages need a date column that spans two days.")
        return pd.DataFrame(rows).set_index("period")

    def by_chat(self, by_archetype: bool = False) -> pd.DataFrame:
        """Returns the same as `over_time`, for each chat."""
        return pd.DataFrame(self._table("archetypes_by_chat" if by_archetype else "chats")).set_index("chat")

    def _table(self, name: str) -> list[dict[str, Any]] | None:
        from sibe_jax.analysis.report import exports

        with self._study() as study:
            return exports.tables(contents_of(study)).get(name)

    def figures(self) -> dict[str, "Figure"]:
        """Returns the report's Matplotlib figures, by name."""
        from sibe_jax.analysis.report.writing import draw

        with self._study() as study:
            return draw(contents_of(study))

    def report(self, path: str | Path, text: bool | None = None) -> None:
        """Writes the report as one HTML file. `text=False` leaves out all message text."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
            raise InputError(f"The report must be an .html file, not {path}.")
        with self._study() as study, replacing(path) as partial:
            study.config = study.config.override({} if text is None else {"report.text": text})
            shutil.copyfile(study[REPORT] / "report.html", partial)

    def sample(self, path: str | Path, per_archetype: int | None = None, *, size: int | None = None) -> None:
        """Writes a .csv or .xlsx sheet for people to code. Save the model afterwards: it holds the draw.

        It has `size` texts, 300 by default, or else `per_archetype` from each archetype.
        """
        counts = (None if count is None else as_integer(count) for count in (per_archetype, size))
        coding.sample(self._root, Path(path).expanduser(), *counts)

    @publishing.without_report()
    def read_coded(self, *paths: str | Path, sheet: str | None = None, replace: bool = False) -> Self:
        """Reads the coders' copies of a `sample`, and corrects `prevalence_` by them."""
        coding.coded(self._root, [Path(path).expanduser() for path in paths], sheet, replace)
        return self._refresh()

    @publishing.without_report()
    def learn(self, undo: bool = False) -> Self:
        """Learns every message's belief from the coded answers. The archetypes stay as they are.

        `advice_` then says whether another round is worth it. `undo` goes back to the first beliefs.
        """
        self.advice_ = " ".join(learning.learn(self._root, undo)[1].split())
        return self._refresh()

    @publishing.without_report()
    def rename(self, names: Mapping[int, str]) -> Self:
        """Names archetypes, given as `{number: name}`. A blank name gives one its keywords back."""
        editing.rename(self._root, {as_integer(number): name for number, name in names.items()})
        return self._refresh()

    @publishing.without_report()
    def merge(self, archetypes: Sequence[int], name: str | None = None) -> Self:
        """Joins the archetypes with these numbers. All are then numbered afresh, from the largest."""
        editing.merge(self._root, list(map(as_integer, archetypes)), name)
        return self._refresh()

    @publishing.without_report()
    def separate(self, archetypes: Sequence[int]) -> Self:
        """Undoes the merges that made these archetypes."""
        editing.separate(self._root, list(map(as_integer, archetypes)))
        return self._refresh()

    @property
    def _root(self) -> Path:
        check_is_fitted(self)
        return self._folder.path

    def _study(self) -> contextlib.AbstractContextManager[Study]:
        return opening.finished(self._root)

    def _adopt(self, folder: storage.PrivateFolder, index: pd.Index | None) -> Self:
        """`index` is that of the fitted rows, unless a command read them."""
        self._folder, self._index = folder, index
        self._assigner: Assigner | None = None
        self._layer_file: str | None = None
        return self._refresh()

    @publishing.without_report()
    def _refresh(self) -> Self:
        with opening.finished(self._folder.path) as study:
            self.metrics_, self.config_ = publishing.publish(study), study.config
            if self._assigner is not None:
                self._assigner.follow_edits(study)
        messages = pd.read_parquet(self._folder.path / "messages.parquet")
        if self._index is not None:
            messages = frames.with_every_row(messages, frames.row_numbers(messages["id"]), self._index)
        self.messages_, self.labels_ = messages, messages["archetype"].to_numpy(np.int64, copy=True)
        self.archetypes_ = _by_archetype(self.metrics_["archetypes"]).astype({"conspiratorial_share": float})
        self.n_archetypes_ = len(self.archetypes_)
        shares = _by_archetype(self.metrics_["prevalence"]["rows"])
        self.prevalence_ = shares.astype(dict.fromkeys(("share", "low", "high"), float))
        self.prevalence_.attrs = {
            name: self.metrics_["prevalence"][name] for name in ("basis", "note", "agreement")
        }
        profiles = self.metrics_["profiles"]
        index = self.prevalence_.index
        self.profiles_ = pd.DataFrame(
            [row["percent"] for row in profiles["rows"]], index, profiles["categories"]
        )
        self.discourse_ = pd.DataFrame(profiles["discourse"], index).drop(
            columns="archetype", errors="ignore"
        )
        return self


def _by_archetype(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows).set_index("archetype")
