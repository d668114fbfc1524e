"""Runs a sweep in a workdir. Each finished run is stored, so a sweep resumes and processes can share it."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.analysis.scoring.scores import Scorer, to_json
from sibe_jax.experiments.sweep import Outcome, Run, groups, sweep
from sibe_jax.parallel import hosts
from sibe_jax.parallel.progress import log, progress_bar
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.cluster import load_scorer
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.graph import on_graph
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.train import TRAIN, write_curves
from sibe_jax.store.disk import key_of
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.code import code_digest
from sibe_jax.study.study import Study

# A run's archetypes and scores, and the embeddings and curves that the runs of one training share.
RUN, TRAINING = "sweep-run", "sweep-training"
ARCHETYPES = "archetypes.npy"
_CODE = ("experiments.sweep", "experiments.sweep_store", "core.archetypes")


@dataclasses.dataclass(frozen=True)
class _Keys:
    run: str
    training: str


def complete(study: Study, runs: Sequence[Run]) -> dict[Run, Result]:
    """Does the runs that aren't stored yet, with the study's corpus and classifier, and returns them all."""
    store = _Store(study, runs)
    waiting = store.waiting(runs)
    log.info("%d runs, of which %d are done already", len(runs), len(runs) - len(waiting))
    with progress_bar("Ablating", len(waiting), "run") as bar:
        while waiting:
            for alike in groups(waiting, store.graph_of):
                for _ in store.run(alike):
                    bar.update()
            if waiting := store.waiting(waiting):
                log.info("Waiting for %d runs that other processes have taken", len(waiting))
                store.wait_for(waiting[0])
    return store.done


class _Store:
    def __init__(self, study: Study, runs: Sequence[Run]) -> None:
        self._study, self._results, self._locks = study, study.workdir.results, study.workdir.locks
        self._index = files.load_index(corpus_of(study))
        self._again = bool(study.rerun - {"ingest", "finetune"})
        self.done: dict[Run, Result] = {}
        self._claims: dict[str, Any] = {}
        # Every row is scored in the study's own space.
        scoring = (
            corpus_of(study).digest,
            study.digests(BELIEFS, EMBED),
            study.config.seed,
            code_digest(_CODE),
        )
        study.rerun = study.rerun - {"encode", "beliefs", "embed"}
        self._sources: dict[Run, Study] = {}
        self._keys: dict[Run, _Keys] = {}
        for alike in groups(runs, _graph_settings):
            source = study.with_config(alike[0].config)
            for run in alike:
                source.config = run.config
                training = key_of(TRAIN.key_in(source), run.network, corpus_of(study).digest)
                self._keys[run] = _Keys(key_of(training, run.config.cluster.model_dump(), scoring), training)
                self._sources[run] = source

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return load_scorer(self._study)

    def graph_of(self, run: Run) -> Hashable:
        return self._sources[run]

    def waiting(self, runs: Sequence[Run]) -> list[Run]:
        for run in runs if not self._again else ():
            if run not in self.done and (found := self._results.find(RUN, self._keys[run].run)):
                self.done[run] = found
        return [run for run in runs if run not in self.done]

    def wait_for(self, run: Run) -> None:
        with self._locks.holding(f"claim-{self._keys[run].training}"):
            pass

    def run(self, runs: list[Run]) -> Iterator[None]:
        """Runs on one graph. It yields once for each that this process has done."""
        try:
            for outcome in sweep(runs, on_graph(self._sources[runs[0]]), self._scorer, self._claim):
                self._store(outcome)
                training = self._keys[outcome.run].training
                if all(run in self.done for run in runs if self._keys[run].training == training):
                    self._release(training)
                yield
        finally:
            for training in list(self._claims):
                self._release(training)

    def _claim(self, runs: list[Run]) -> bool:
        """Whether this process is to do the runs of one training. The hosts of one job do each together."""
        if hosts.count() > 1:
            return True
        training = self._keys[runs[0]].training
        if (lock := self._locks.take(f"claim-{training}")) is None:
            return False
        # Another process may have finished them since this one last looked.
        if not self._again and all(self._results.find(RUN, self._keys[run].run) for run in runs):
            lock.release()
            return False
        self._claims[training] = lock
        return True

    def _release(self, training: str) -> None:
        if lock := self._claims.pop(training, None):
            lock.release()

    def _store(self, outcome: Outcome) -> None:
        keys, trained = self._keys[outcome.run], outcome.trained

        def write_training(out: Path) -> Facts:
            assert trained is not None
            np.save(out / "persona.npy", self._index.per_message(trained.persona, 0))
            np.save(out / "belief.npy", self._index.per_message(trained.belief, 0))
            write_curves(out / files.LOSSES, trained.curves)
            return {}

        def write_run(out: Path) -> Facts:
            training = None
            if trained is not None:
                training = self._results.get(TRAINING, keys.training, write_training, self._again, quiet=True)
            np.save(out / ARCHETYPES, self._index.per_message(outcome.labels.astype(np.int16), -1))
            return {"scores": to_json(outcome.scores), "training": training and training.id}

        self.done[outcome.run] = self._results.get(RUN, keys.run, write_run, self._again, quiet=True)


def _graph_settings(run: Run) -> Hashable:
    config = run.config
    return config.precision, config.classifier, config.embed, config.graph, config.gnn.weighted
