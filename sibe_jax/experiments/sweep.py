"""Runs many variants of stage 2, computing nothing that two of them share twice."""

import concurrent.futures
import dataclasses
import queue
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import jax
import joblib
import numpy as np
import threadpoolctl

from sibe_jax.analysis.scoring.scores import Scorer, Scores, Undefined
from sibe_jax.core.archetypes.hierarchy import Labels
from sibe_jax.core.fit import Fit
from sibe_jax.core.gnn.problem import PROBLEM_SETTINGS
from sibe_jax.core.gnn.train import Diverged, Trained
from sibe_jax.parallel import hosts
from sibe_jax.settings import Config

# Each worker holds a few distance matrices.
_MOST_CPU_WORKERS = 4
_MOST_NODES_AT_ONCE = 100_000


@dataclasses.dataclass(frozen=True)
class Run:
    config: Config
    # Without the network, the input vectors are clustered.
    network: bool = True


@dataclasses.dataclass(frozen=True)
class Outcome:
    run: Run
    labels: Labels
    scores: Scores
    # None without a network, or if its training diverged.
    trained: Trained | None


def groups[T](items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    """Returns the items in lists with equal keys, in the order that they came."""
    found: dict[Hashable, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found.values()


def sweep(
    runs: Sequence[Run], fit: Fit, scorer: Scorer, claim: Callable[[list[Run]], bool] = lambda runs: True
) -> Iterator[Outcome]:
    """Yields the outcomes of runs on `fit`'s vectors, beliefs and graph, as they finish.

    `claim` is given the runs that share a training, just before it starts. False skips them.

    Trainings are spread over the devices. On a CPU several run at once, since one alone leaves cores idle
    between its small operations. On a large graph or several hosts they run in turn, each on all the devices.
    """
    in_turn = (
        hosts.count() > 1 or len(fit.vectors) > _MOST_NODES_AT_ONCE or getattr(fit.graph, "sampled", False)
    )
    devices = [None] if in_turn or jax.local_device_count() == 1 else jax.local_devices()
    workers = 1 if in_turn else max(len(devices), min(joblib.cpu_count(), _MOST_CPU_WORKERS))
    assert scorer.common is not None  # Computed once, before the threads race for it.

    def work(same_training: list[Run], free: "queue.SimpleQueue[Fit]") -> list[Outcome]:
        on_device = free.get()
        try:
            return _outcomes(same_training, on_device, scorer) if claim(same_training) else []
        finally:
            free.put(on_device)

    for similar in groups(
        runs, lambda run: tuple(getattr(run.config.gnn, name) for name in PROBLEM_SETTINGS)
    ):
        shared = fit.variant(similar[0].config, show_progress=False)
        copies = [shared.variant(shared.config, device=device) for device in devices]
        free: queue.SimpleQueue[Fit] = queue.SimpleQueue()
        for worker in range(workers):
            free.put(copies[worker % len(copies)])
        trainings = groups(similar, lambda run: (run.config.gnn, run.config.seed, run.network))
        pool = concurrent.futures.ThreadPoolExecutor(workers)
        try:
            with threadpoolctl.threadpool_limits(max(1, joblib.cpu_count() // workers)):
                if in_turn:
                    # Every host must then do the same things in the same order, the caller's included.
                    finished: Iterable[list[Outcome]] = (work(each, free) for each in trainings)
                else:
                    jobs = concurrent.futures.as_completed(
                        pool.submit(work, each, free) for each in trainings
                    )
                    finished = (job.result() for job in jobs)
                for outcomes in finished:
                    yield from outcomes
        finally:
            pool.shutdown(cancel_futures=True)


def _outcomes(runs: list[Run], shared: Fit, scorer: Scorer) -> list[Outcome]:
    """Trains once, and then clusters and scores each run."""
    points, trained, of_spaces = None if runs[0].network else shared.vectors, None, {}
    fit = shared.variant(runs[0].config, points)
    if runs[0].network:
        try:
            trained = fit.trained
        except Diverged as error:
            unclustered = np.zeros(len(fit.vectors), np.int64)
            return [Outcome(run, unclustered, {"k": Undefined(str(error))}, None) for run in runs]
        of_spaces = scorer.leakage(scorer.space(fit.belief), "belief_space")
    own = scorer.space(fit.persona)
    of_spaces |= scorer.leakage(own, "persona")
    outcomes, scored = [], {}
    for same_tree in groups(runs, lambda run: run.config.cluster.pca_variance):
        with_tree = fit.variant(same_tree[0].config, points)
        for run in same_tree:
            labels, keywords = with_tree.variant(run.config, points).archetypes, run.config.cluster.keywords
            # Many settings end in the same partition.
            if (key := (labels.tobytes(), keywords)) not in scored:
                scored[key] = scorer.partition(labels, own, keywords) | of_spaces
            outcomes.append(Outcome(run, labels, scored[key], trained))
    return outcomes
