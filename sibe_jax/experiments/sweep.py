"""Runs many variants of stage 2, computing nothing that two of them share twice."""

import concurrent.futures
import dataclasses
import queue
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

import jax
import joblib
import numpy as np
import threadpoolctl
from jaxtyping import Float, Int

from sibe_jax.analysis.scoring.scores import Scorer, Scores, Undefined
from sibe_jax.core.archetypes.hierarchy import Hierarchy, Labels
from sibe_jax.core.archetypes.partition import find_archetypes
from sibe_jax.core.gnn.problem import Problem, prepare, structure_of
from sibe_jax.core.gnn.train import train
from sibe_jax.core.graph.build import Graph, evidence_of
from sibe_jax.core.graph.signed import Evidence
from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.mesh import fetch
from sibe_jax.settings import Config

T = TypeVar("T")
# Each worker holds a few distance matrices.
_MOST_CPU_WORKERS = 4
_MOST_NODES_AT_ONCE = 100_000


@dataclasses.dataclass(frozen=True)
class Run:
    config: Config
    network: bool = True


@dataclasses.dataclass(frozen=True)
class Outcome:
    run: Run
    labels: Labels
    scores: Scores


def groups(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    found: dict[Hashable, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found.values()


def sweep(
    runs: Sequence[Run],
    graph: Graph,
    x: Float[np.ndarray, "nodes width"],
    beliefs: Int[np.ndarray, " nodes"],
    scorer: Scorer,
) -> Iterator[Outcome]:
    """Yields the outcomes of runs on one graph as they finish.

    Trainings are spread over the devices. They share a program unless their networks differ in structure.
    On a CPU several run at once, since one alone leaves cores idle between its small operations.
    On a large graph or several hosts they run in turn, each sharded over all the devices.
    """
    devices, evidence = jax.local_devices(), evidence_of(graph, x)
    in_turn = hosts.count() > 1 or len(x) > _MOST_NODES_AT_ONCE or getattr(graph, "sampled", False)
    workers = 1 if in_turn else max(len(devices), min(joblib.cpu_count(), _MOST_CPU_WORKERS))
    assert scorer.common is not None  # Computed once, before the threads race for it.
    for similar in groups(runs, lambda run: structure_of(run.config.gnn)):
        problem = prepare(graph, x, beliefs, similar[0].config.gnn)
        is_placed = in_turn or len(devices) == 1
        # By way of the host, or a copy would still carry the mesh in its type.
        copies = [problem] if is_placed else [jax.device_put(fetch(problem), device) for device in devices]
        free: queue.SimpleQueue[Problem] = queue.SimpleQueue()
        for worker in range(workers):
            free.put(copies[worker % len(copies)])
        trainings = groups(similar, lambda run: (run.config.gnn, run.config.seed, run.network))
        pool = concurrent.futures.ThreadPoolExecutor(workers)
        try:
            with threadpoolctl.threadpool_limits(max(1, joblib.cpu_count() // workers)):
                jobs = [pool.submit(_train_and_score, each, free, x, evidence, scorer) for each in trainings]
                for job in jobs if in_turn else concurrent.futures.as_completed(jobs):
                    yield from job.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _train_and_score(
    runs: list[Run],
    free: "queue.SimpleQueue[Problem]",
    x: Float[np.ndarray, "nodes width"],
    evidence: Evidence | None,
    scorer: Scorer,
) -> list[Outcome]:
    config, embedding, of_spaces = runs[0].config, x, {}
    if runs[0].network:
        problem = free.get()
        try:
            trained = train(problem, config.gnn, config.seed, show_progress=False)
        except InputError as diverged:
            return [Outcome(run, np.zeros(len(x), np.int64), {"k": Undefined(str(diverged))}) for run in runs]
        finally:
            free.put(problem)
        embedding, of_spaces = trained.persona, scorer.leakage(scorer.space(trained.belief), "belief_space")
    own = scorer.space(embedding)
    of_spaces |= scorer.leakage(own, "persona")
    outcomes, scored = [], {}
    for same_tree in groups(runs, lambda run: run.config.cluster.pca_variance):
        hierarchy = Hierarchy(embedding, same_tree[0].config.cluster.pca_variance, config.seed)
        for run in same_tree:
            settings = run.config.cluster
            labels = find_archetypes(embedding, hierarchy, settings, evidence).labels
            # Many settings end in the same partition.
            if (key := (labels.tobytes(), settings.keywords)) not in scored:
                scored[key] = scorer.partition(labels, own, settings.keywords) | of_spaces
            outcomes.append(Outcome(run, labels, scored[key]))
    return outcomes
