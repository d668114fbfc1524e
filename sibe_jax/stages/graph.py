"""Builds the signed belief graph."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sibe_jax.parallel import hosts
from sibe_jax.parallel.progress import log
from sibe_jax.settings import Config
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.results import Facts
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.study import Stage, Study

if TYPE_CHECKING:
    from sibe_jax.core.fit import Fit


def stage_2(study: Study, **stored: Any) -> "Fit":
    """Stage 2 on the study's vectors and beliefs. `stored` are the results that it need not work out."""
    from sibe_jax.core.fit import Fit, Stored

    beliefs = files.load_node_labels(corpus_of(study), study[BELIEFS])
    return Fit(files.load_vectors(study[EMBED]), beliefs, study.config, Stored(**stored))


def on_graph(study: Study, **stored: Any) -> "Fit":
    """`stage_2`, with the study's graph."""
    return stage_2(study, graph=files.load_arrays(study[GRAPH] / files.GRAPH), **stored)


def _key(study: Study) -> tuple:
    return study.digests(BELIEFS, EMBED), study.config.graph.model_dump(), study.config.gnn.weighted


def _build(study: Study, out: Path) -> Facts:
    fit = stage_2(study)
    arrays, facts = fit.graph_arrays, fit.graph_facts
    if hosts.is_writer():
        files.save_arrays(out / files.GRAPH, arrays)
    for sign, edges in facts["edges"].items():
        log.info("%d %s edges, and %d nodes with none", edges, sign, facts["isolated_nodes"][sign])
    if "sampled" in facts:
        share = facts["sampled"]["share_of_pairs"]
        log.info("Training uses an unbiased sample of %.2g%% of the pairs", 100 * share)
    if "recall" in facts.get("search", {}):
        recall = facts["search"]["recall"]
        log.info("The approximate search found %.1f%% of the true neighbours", 100 * recall)
    return facts


class ThresholdWork:
    """What a threshold graph holds, and the seconds that its passes take."""

    def __init__(self, size: Size, config: Config, machine: Machine) -> None:
        nodes, exact = size.nodes, config.graph.is_exact(size.nodes, machine.accelerated)
        self.pairs = nodes**2 / 2 if exact else min(1.5 * nodes * config.graph.partners, nodes**2 / 2)
        self.bytes = self.pairs / 8
        self.cosine_seconds = 2 * self.pairs * size.width / (0.6 * machine.flops)
        # A sampled graph's degrees, and then its first messages, each take a pass over all pairs.
        self.whole_pass_seconds = 0 if exact else nodes**2 * (size.width + 100) / (0.75 * machine.flops)


def _cost(size: Size, config: Config, machine: Machine) -> Cost:
    nodes, vectors = size.nodes, size.vector_bytes
    if config.graph.kind == "threshold":
        work = ThresholdWork(size, config, machine)
        seconds = 2 + work.cosine_seconds + work.whole_pass_seconds
        return Cost("graph", seconds, vectors + work.bytes, 2 * vectors + work.bytes / machine.devices)
    if config.graph.is_exact(nodes, machine.accelerated):
        seconds = 2 * nodes**2 * size.width / (0.6 * machine.flops)
    else:
        seconds = nodes * 100e-6 * (nodes / 100_000) ** 0.5 * size.width / 391
    return Cost("graph", 1 + seconds, vectors + 64 * nodes * config.graph.neighbours, vectors)


GRAPH = Stage("graph", _key, _build, code=("stages.graph", "core.graph"), cost=_cost, on_all_hosts=True)
