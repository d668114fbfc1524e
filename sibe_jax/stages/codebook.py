"""The samples that a workdir has exported, and the answers read back. Nothing here is ever rewritten."""

import base64
import dataclasses
import hashlib
import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from sibe_jax.analysis.findings import agreement
from sibe_jax.analysis.findings.sampling import Round, chances
from sibe_jax.analysis.findings.sheets import sheet_id
from sibe_jax.corpus.labelled import MODEL_MARK, models_among
from sibe_jax.stages.cluster import load_labels
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.disk import key_of, read_record
from sibe_jax.study import files
from sibe_jax.study.study import Study

RECORDS = "coding-"
_SHEET, _ANSWERS = files.SHEET, "coding-answers-"


@dataclasses.dataclass(frozen=True)
class Frame:
    """The distinct readable texts, which are what is sampled."""

    texts: list[str]
    copies: Int[np.ndarray, " texts"]
    archetypes: Int[np.ndarray, " texts"]

    @classmethod
    def load(cls, study: Study) -> "Frame":
        corpus = corpus_of(study)
        copies = files.load_index(corpus).counts
        return cls(files.load_node_texts(corpus), copies, load_labels(study).astype(np.int64))

    def identity(self) -> str:
        """Returns a digest of the content, which outlasts a new order of rows or version of Parquet."""
        digest = hashlib.sha256(self.copies.astype("<i8").tobytes())
        for text in self.texts:
            digest.update(text.encode() + b"\n")
        return digest.hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Coded:
    """One question's answers."""

    coders: list[str]
    texts: Int[np.ndarray, " coded"]
    answers: Float[np.ndarray, "coded coders"]
    chances: Float[np.ndarray, " texts"]

    @property
    def is_person(self) -> Bool[np.ndarray, " coders"]:
        return np.array([not coder.startswith(MODEL_MARK) for coder in self.coders], bool)

    @property
    def is_model_labelled(self) -> Bool[np.ndarray, " coded"]:
        return np.isnan(self.answers[:, self.is_person]).all(1)

    @property
    def models(self) -> list[str]:
        """Those whose answers count."""
        counts = ~np.isnan(self.answers[self.is_model_labelled]).all(0)
        return models_among(itertools.compress(self.coders, counts))

    @property
    def verdicts(self) -> Float[np.ndarray, " coded"]:
        """A model's answer counts only where no person gave one."""
        counts = self.is_person | self.is_model_labelled[:, None]
        return agreement.verdicts(np.where(counts, self.answers, np.nan))


class Codebook:
    """A workdir's sheets and answers, as they apply to one study's corpus."""

    def __init__(self, study: Study) -> None:
        workdir, frame = study.workdir, Frame.load(study)
        self.workdir, self.frame, self._corpus = workdir, frame, frame.identity()
        self._rounds: dict[str, Round] = {}
        # Each item's sheet and row.
        self.items: dict[str, tuple[str, int]] = {}
        self.items_of_other_corpora: set[str] = set()
        for name in workdir.record_names(_SHEET):
            self._open_sheet(name, self._read(name))
        # Oldest first: a `path`, its default `coder`, and `answers` of item, coder, question and value.
        self.readings = [self._read(name) for name in workdir.record_names(_ANSWERS)]

    def _read(self, name: str) -> dict[str, Any]:
        remedy = "restore it, or move it away and repeat the `sibe sample` or `sibe coded` that wrote it"
        return read_record(self.workdir / f"stages/{name}.json", remedy) or {}

    def _open_sheet(self, name: str, record: dict[str, Any]) -> None:
        if record["corpus"] != self._corpus:
            self.items_of_other_corpora.update(record["items"])
            return
        strata = np.frombuffer(zlib.decompress(base64.b64decode(record["strata"])), "<i2")
        # Format 1 had a level for each label.
        levels = record.get("levels", 2)
        self._rounds[name] = Round(strata, np.array(record["rates"]), np.array(record["drawn"]), levels)
        self.items |= {item: (name, row) for row, item in enumerate(record["items"])}

    def add_sheet(self, design: Round) -> list[str]:
        """Returns each row's item."""
        strata = design.strata.astype("<i2").tobytes()
        key = key_of(self._corpus, hashlib.sha256(strata).hexdigest(), design.drawn.tolist())
        record = {
            "corpus": self._corpus,
            "items": [f"{sheet_id(key)}-{row + 1:04d}" for row in range(len(design.drawn))],
            "drawn": design.drawn.tolist(),
            "rates": design.rates.tolist(),
            "levels": design.levels,
            "strata": base64.b64encode(zlib.compress(strata)).decode(),
        }
        if _SHEET + key not in self._rounds:
            self.workdir.write(_SHEET + key, record)
            self._open_sheet(_SHEET + key, record)
        return list(record["items"])

    def add_reading(self, path: str, coder: str, answers: Sequence[Sequence[Any]]) -> str:
        last = max(
            (int(name.removeprefix(_ANSWERS)) for name in self.workdir.record_names(_ANSWERS)), default=0
        )
        self.readings.append({"path": path, "coder": coder, "answers": list(answers)})
        self.workdir.write(name := f"{_ANSWERS}{last + 1:06d}", self.readings[-1])
        return f"stages/{name}.json"

    def latest(self) -> dict[tuple[str, str, str], tuple[int | None, str]]:
        """The value and its file, for each item, coder and question, in the order last given."""
        latest: dict[tuple[str, str, str], tuple[int | None, str]] = {}
        for reading in self.readings:
            for item, coder, question, value in reading["answers"]:
                latest.pop((item, coder, question), None)
                latest[item, coder, question] = value, reading["path"]
        return latest

    def set_aside(self) -> int:
        """Coded items whose sheet was drawn from another corpus."""
        return len({item for item, _, _ in self.latest()} - self.items.keys())

    def coded(self, question: str, unchanged_only: bool = False, unsure: float = np.nan) -> Coded:
        """With `unchanged_only`, only answers about texts whose archetype is still as their sheet had it."""
        counts = {
            name: each.unchanged(self.frame.archetypes)[each.drawn] | (not unchanged_only)
            for name, each in self._rounds.items()
        }
        answered = {name: np.zeros(len(each.drawn), bool) for name, each in self._rounds.items()}
        votes: dict[tuple[int, str], float] = {}
        for (item, coder, asked), (value, _) in self.latest().items():
            name, row = self.items.get(item, ("", 0))
            vote = unsure if value is None else value
            if name and asked == question and counts[name][row] and not np.isnan(vote):
                answered[name][row] = True
                votes[int(self._rounds[name].drawn[row]), coder] = vote
        texts, rows = np.unique(np.array([text for text, _ in votes], np.int64), return_inverse=True)
        coders, columns = np.unique(np.array([coder for _, coder in votes], str), return_inverse=True)
        answers = np.full((len(texts), len(coders)), np.nan)
        answers[rows, columns] = list(votes.values())
        odds = chances(list(self._rounds.values()), list(answered.values()), self.frame.copies)
        return Coded(coders.tolist(), texts, answers, odds)
