"""The programs of the graphs, SiBeGNN and Ward, lowered for the devices of the present mesh."""

import functools
import math
from typing import Any

import jax
import numpy as np

from sibe_jax.core.archetypes.ward import bounds, device
from sibe_jax.core.archetypes.ward.search import CANDIDATES
from sibe_jax.core.gnn.model import Embedding, aggregate
from sibe_jax.core.gnn.objective import Data, prepare_losses
from sibe_jax.core.gnn.parts import parts_of
from sibe_jax.core.gnn.problem import Problem
from sibe_jax.core.gnn.train import EPOCHS_PER_CHUNK, first_state, run_chunk
from sibe_jax.core.graph import search
from sibe_jax.core.graph.build import Graph
from sibe_jax.core.graph.edge_rule import stored_bits
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.core.graph.signed import Signed
from sibe_jax.core.graph.threshold import ThresholdGraph
from sibe_jax.core.graph.tiles import Layout, Pairs, Rule, Tiles, all_tiles
from sibe_jax.parallel.mesh import mesh
from sibe_jax.settings import Config
from tools.compiling.work import Work, blank, shaped

# With the seven features: all-MiniLM-L6-v2's vectors in `default`, and RoBERTa-large's in `paper`.
_WIDTHS = {"neighbours": 384 + 7, "threshold": 1024 + 7}
# The paper's share of conspiratorial messages.
_SHARE = 0.19
_tiled = functools.partial(shaped, kind="tiles")


def _labels(nodes: int) -> np.ndarray:
    return (np.arange(nodes) < _SHARE * nodes).astype(int)


def neighbour_search(nodes: int, config: Config) -> Work:
    """One block of queries against a tile of keys of the mean size."""
    (at_once, most_keys), count, width = (
        search.tile_shape(),
        config.graph.neighbours + 1,
        _WIDTHS["neighbours"],
    )
    sizes = np.bincount(_labels(nodes))
    tiles = sum(math.ceil(members / most_keys) for members in sizes)
    queries, size = (mesh().size, at_once), math.ceil(nodes / tiles / 1024) * 1024
    best = _tiled(*queries, count, dtype=np.int32), _tiled(*queries, count)
    keys = shaped(size, width), shaped(size, dtype=np.int32)
    calls = tiles * math.ceil(nodes / math.prod(queries))
    return Work(search.improve.lower(best, _tiled(*queries, width), *keys), calls=calls)


def _tiling(nodes: int, width: int) -> tuple[Layout, Signed[Pairs]]:
    def spread(x: np.ndarray) -> Any:
        return _tiled(len(x) + -len(x) % mesh().size, dtype=x.dtype)

    blocks, pairs = all_tiles(_labels(nodes))
    layout = Layout(blank(blocks, "replicated"), shaped(nodes, dtype=np.int32), shaped(nodes, width))
    return layout, jax.tree.map(spread, pairs)


def threshold_edges(nodes: int) -> Work:
    """Every pair with the same label. Those with opposite labels take the same program, with fewer tiles."""
    layout, pairs = _tiling(nodes, _WIDTHS["threshold"])
    return Work(stored_bits.lower(Rule(_tiled(len(pairs.positive.rows), 2), pairs.positive), layout))


def _graph(nodes: int, config: Config) -> Graph:
    if config.graph.kind == "neighbours":
        arrays = (shaped(nodes, config.graph.neighbours, dtype=dtype) for dtype in (np.int32, np.float32))
        return NeighbourGraph(*(Signed(each, each) for each in arrays))
    layout, pairs = _tiling(nodes, _WIDTHS["threshold"] * config.gnn.weighted)
    size, sums = layout.blocks.shape[1], Signed(shaped(nodes), shaped(nodes))
    tiles: Signed = Signed(*(Tiles(_tiled(len(x.rows), size // 8, size, dtype=np.uint8), x) for x in pairs))
    return ThresholdGraph(tiles, sums, sums, layout, shaped(0, 2), config.gnn.tile_precision == "bfloat16")


def training(nodes: int, config: Config) -> Work:
    """One chunk of epochs on an exact graph."""
    settings, graph, parts, dtype = config.gnn, _graph(nodes, config), parts_of(config), np.dtype(np.float32)
    inputs = shaped(nodes, settings.input_size) if settings.inputs == "features" else None
    data, messages = Data(shaped(nodes, _WIDTHS[config.graph.kind]), shaped(nodes), graph, inputs), None
    if inputs is not None:
        messages = jax.eval_shape(
            functools.partial(aggregate, unsigned=settings.persona_unsigned), graph, inputs
        )
    losses, optimizer = blank(parts.numbers_as(dtype), "replicated")
    spaces = shaped(nodes, settings.belief_size), shaped(nodes, settings.persona_size), shaped(nodes)
    prepared = blank(jax.eval_shape(prepare_losses, losses, Embedding(*spaces), data), "replicated")
    state, epoch = blank(first_state(parts, settings, nodes, 0, dtype), "replicated"), shaped(dtype=np.int32)
    problem = Problem(data, blank(messages, "replicated"))
    lowered = jax.jit(run_chunk).lower(state, epoch, problem, prepared, losses, optimizer, epoch)
    return Work(lowered, calls=math.ceil(settings.epochs / EPOCHS_PER_CHUNK))


def ward_search(nodes: int, config: Config) -> Work:
    """One block of the first search for every point's neighbours. Ward uses only one device."""

    def array(*shape: int, dtype: type = np.float32) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            shape, dtype, sharding=jax.sharding.SingleDeviceSharding(mesh().devices[0])
        )

    point = np.zeros((1, config.gnn.persona_size))
    rows = bounds.query_rows(point, point[0], bounds.blur(point, np.dtype(np.float32)))
    queries, keys, columns = device.QUERIES, device.tile_keys(nodes), rows.shape[1]
    best = array(queries, CANDIDATES + 1, dtype=np.int32), array(queries, CANDIDATES + 1)
    block = array(queries, columns), array(queries), array(queries, dtype=np.int32)
    lowered = device.improve.lower(*best, *block, array(columns, keys), array(keys, dtype=np.int32))
    return Work(lowered, calls=math.ceil(nodes / queries) * math.ceil(nodes / keys))
