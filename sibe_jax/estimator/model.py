"""Fits archetypes to messages, and places new messages among them."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.corpus import ReadOptions, read_corpus
from sibe_jax.corpus.labelled import LabelledFiles
from sibe_jax.errors import InputError
from sibe_jax.estimator import frames, storage
from sibe_jax.estimator.findings import Findings
from sibe_jax.pipeline import commands, opening
from sibe_jax.settings import Config, load_config
from sibe_jax.stages.publishing import publish, without_report
from sibe_jax.store.workdir import Workdir
from sibe_jax.study.choices import Choices, Recipe, differences
from sibe_jax.study.history import DERIVED
from sibe_jax.study.study import FINETUNED

if TYPE_CHECKING:
    from sibe_jax.stages.assign import Assigned

_K_SETTINGS = ("cluster.k_min", "cluster.k_max", "cluster.merge_threshold")
# Placing new messages needs only their text.
_FIT_ROLES = ("chat", "date", "author")
_FIT_OPTIONS = (*(f"{role}_column" for role in _FIT_ROLES), "labelled_text_column", "label_column")


class ArchetypeModel(Findings, TransformerMixin, BaseEstimator):
    """Narrative archetypes in messages, by the same stages as `sibe run`. See docs/python.md.

    Parameters
    ----------
    config : a recipe's name, a .py file or a `Config`.
    settings : changes to it by dotted name, such as `{"gnn.epochs": 50}`.
    n_archetypes : how many to find; by default the recipe chooses.
    classifier : a fine-tuned classifier's folder or hub name, in place of `y` or `labelled` in `fit`.
    text_column, chat_column, date_column, author_column : X's columns, where their names aren't usual ones.
    labelled_text_column, label_column : likewise for `labelled`.
    positive_label, date_order : as the flags of those names.
    random_state : an integer; by default the recipe's seed, so that every fit is repeatable.

    Attributes
    ----------
    labels_ : each row's archetype, or -1 where it has nothing to read.
    archetypes_, messages_, prevalence_, profiles_, discourse_ : data frames.
    n_archetypes_, config_, metrics_ : their number, the settings used, and what metrics.json holds.
    """

    def __init__(
        self,
        config: str | Path | Config = "default",
        *,
        settings: Mapping[str, Any] | None = None,
        n_archetypes: int | None = None,
        classifier: str | Path | None = None,
        positive_label: str | None = None,
        text_column: str | None = None,
        chat_column: str | None = None,
        date_column: str | None = None,
        author_column: str | None = None,
        labelled_text_column: str | None = None,
        label_column: str | None = None,
        date_order: str | None = None,
        random_state: int | None = None,
    ) -> None:
        self.config, self.settings, self.n_archetypes = config, settings, n_archetypes
        self.classifier, self.positive_label = classifier, positive_label
        self.text_column, self.date_order, self.random_state = text_column, date_order, random_state
        self.chat_column, self.date_column, self.author_column = chat_column, date_column, author_column
        self.labelled_text_column, self.label_column = labelled_text_column, label_column

    @without_report()
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        labelled: pd.DataFrame | LabelledFiles | None = None,
        embeddings: Any = None,
    ) -> Self:
        """Finds the archetypes of some messages, starting afresh, and returns the model.

        Belief comes from `y`, `labelled` or the model's `classifier`. With none of them it comes from the
        ready classifier, and is provisional.

        Parameters
        ----------
        X : the messages, as a list, array, Series or data frame.
        y : each row's belief, as two-valued labels, or the name of such a column of X.
        labelled : a file or data frame of texts and labels, to fine-tune a classifier on.
        embeddings : your own vectors, a row for each row of X, in place of the encoder's.
        """
        if sum(source is not None for source in (y, labelled, self.classifier)) > 1:
            raise InputError(
                "Give at most one source of belief: fit's y or labelled, or the model's classifier."
            )
        frame, options = frames.as_frame(X, self.text_column), self._options(y, *_FIT_OPTIONS)
        beliefs, folder = frames.beliefs_of(y, X, frame), storage.PrivateFolder()
        with contextlib.ExitStack() as stack:
            messages = stack.enter_context(frames.as_file("X", frame, options, _FIT_ROLES, beliefs))
            if isinstance(labelled, pd.DataFrame):
                labelled = stack.enter_context(frames.as_labelled_file(labelled, options))
            elif not (labelled is None or frames.names_files(labelled)):
                raise InputError(
                    "labelled must be a file, a list of files, or a data frame of text and label."
                )
            classifier = None if self.classifier is None else str(self.classifier)
            vectors = stack.enter_context(frames.as_npy(embeddings, len(frame)))
            commands.run([messages], folder.path, self._recipe(), labelled, classifier, options, vectors)
        return self._adopt(folder, frame.index)

    def fit_predict(self, X: Any, y: Any = None, **arguments: Any) -> Int[np.ndarray, " rows"]:
        """Takes `fit`'s arguments, and returns each row's archetype."""
        return self.fit(X, y, **arguments).labels_

    def predict(self, X: Any, y: Any = None, *, embeddings: Any = None) -> Int[np.ndarray, " rows"]:
        """Returns the archetype of each message in X, or -1 where it has nothing to read.

        X, `y` and `embeddings` are as in `fit`. A model that was fitted to `embeddings` needs them here too.
        """
        index, rows, assigned = self._assigned(X, y, embeddings, classify=False)
        labels = np.full(len(index), -1)
        labels[rows] = assigned.archetypes
        return labels

    def transform(
        self, X: Any, y: Any = None, *, embeddings: Any = None
    ) -> Float[np.ndarray, "rows persona"]:
        """Takes `predict`'s arguments. Returns persona vectors of length 1, or zeros for archetype -1."""
        index, rows, assigned = self._assigned(X, y, embeddings, classify=False)
        persona = np.zeros((len(index), assigned.persona.shape[1]), np.float32)
        persona[rows] = assigned.persona
        return persona

    def assign(self, X: Any, y: Any = None, *, embeddings: Any = None) -> pd.DataFrame:
        """Takes `predict`'s arguments. Returns each message's belief and archetype, with X's index."""
        index, rows, assigned = self._assigned(X, y, embeddings, classify=True)
        probabilities = pd.Series(assigned.probabilities)
        columns = {
            "belief_prob": probabilities,
            "belief": pd.Series(labels_of(assigned.probabilities)).where(probabilities.notna()),
            "archetype": assigned.archetypes,
            "margin": assigned.margins,
            "name": assigned.names,
            "familiar": assigned.familiar,
        }
        return frames.with_every_row(pd.DataFrame(columns), rows, index)

    @without_report()
    def cut(self, n_archetypes: int | None = None) -> Self:
        """Finds this many archetypes without training again. With no number, as many as `fit` did."""
        changes = _exactly(n_archetypes)
        with self._study() as study:
            if not changes:
                fitted = self._recipe().load().flat()
                changes = {name: fitted[name] for name in _K_SETTINGS}
            study.choices = study.choices.followed_by(Recipe(changes=changes), study.config)
            study.config = study.config.override(changes)
            study.keep(but=("cut", *DERIVED))
            publish(study)
        return self._refresh()

    def save(self, path: str | Path) -> None:
        """Writes a folder that holds the messages' text. It replaces nothing but an unchanged saved model."""
        root, parameters = self._root, self.get_params(deep=False)
        if "://" in str(path):
            raise InputError(f"{path} is not a local folder: save the model here, and then copy it.")
        if isinstance(self.config, Config):
            parameters["config"] = self.config.flat()
        storage.save(root, Path(path).expanduser().resolve(), frames.plain(parameters), self._index)

    @classmethod
    def load(cls, path: str | Path, config: str | Path | None = None) -> Self:
        """Opens a copy of a saved model, or of a command's finished workdir.

        Loading runs no code, so a model with a layer of your own needs its `config` file to place new texts.
        """
        folder = storage.PrivateFolder()
        with frames.reworded(folder.path, str(path)):
            parameters, index = storage.load(
                Workdir.at(path if "://" in str(path) else Path(path).expanduser()), folder.path
            )
            with opening.finished(folder.path) as study:
                parameters = parameters or {
                    "config": study.config.flat(),
                    "classifier": None if study.classifier == FINETUNED else study.classifier,
                    "positive_label": study.positive_label,
                }
            if isinstance(parameters["config"], dict):
                parameters["config"] = Config.from_flat(parameters["config"])
            model = cls(**parameters)._adopt(folder, index)
            model._layer_file = None if config is None else str(config)
            return model

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"persona{axis}" for axis in range(self.config_.gnn.persona_size)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "clusterer"
        tags.input_tags = dataclasses.replace(tags.input_tags, one_d_array=True, string=True, allow_nan=True)
        return tags

    def _recipe(self) -> Recipe:
        seed = {} if self.random_state is None else {"seed": self.random_state}
        changes = frames.plain({**(self.settings or {}), **_exactly(self.n_archetypes), **seed})
        if isinstance(self.config, Config):
            source = (
                str(self.config.files[0].path) if self.config.files else Choices.giving(self.config).recipe
            )
            return Recipe(source, differences(self.config, load_config(source)) | changes)
        return Recipe(str(self.config), changes)

    def _options(self, y: Any, *others: str) -> ReadOptions:
        return ReadOptions(
            text_column=self.text_column,
            positive_label=self.positive_label,
            date_order=self.date_order,
            belief_column=None if y is None else frames.BELIEF_COLUMN,
            **{name: getattr(self, name) for name in others},
        )

    def _assigned(
        self, X: Any, y: Any, embeddings: Any, classify: bool
    ) -> tuple[pd.Index, Int[np.ndarray, " read"], "Assigned"]:
        check_is_fitted(self)
        if self._assigner is None:
            from sibe_jax.stages.assign import Assigner

            with opening.finished(self._root, Recipe(self._layer_file)) as study:
                self._assigner = Assigner(study)
        frame, options = frames.as_frame(X, self.text_column), self._options(y)
        with frames.as_file("X", frame, options, (), frames.beliefs_of(y, X, frame)) as path:
            corpus = read_corpus([path], options)
        with frames.as_npy(embeddings, len(frame)) as vectors:
            return (
                frame.index,
                frames.row_numbers(corpus.table["id"]),
                self._assigner(corpus, classify, vectors),
            )


def _exactly(k: int | None) -> dict[str, Any]:
    return {} if k is None else dict(zip(_K_SETTINGS, (k, k, 1.0), strict=True))
