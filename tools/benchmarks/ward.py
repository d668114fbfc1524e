"""Times sibe_jax.ward beside fastcluster.linkage_vector, and compares their heights. Run it when idle.

Finished measurements are kept in the output folder, so an interrupted run resumes; empty it to measure again.

Example: python -m tools.benchmarks.ward --sizes=100000,553648 --dimensions=2,16 --data=gaussian,persona.npy
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.analysis.report.tables import write_tables
from sibe_jax.bin._command import Arguments, Command
from sibe_jax.errors import InputError
from sibe_jax.experiments.timing.runner import Runner
from sibe_jax.experiments.timing.worker import measure
from sibe_jax.store.disk import key_of

Result = dict[str, Any]

_KINDS = ("gaussian", "uniform", "clustered")
_GROUPS = 50
_HEIGHT_TOLERANCE = 1e-9


def points(data: str, size: int, width: int) -> Float[np.ndarray, "size width"]:
    random = np.random.default_rng(0)
    if data not in _KINDS:
        stored = np.load(data, mmap_mode="r")
        return stored[np.sort(random.permutation(len(stored))[:size])]
    if data == "uniform":
        return random.random((size, width))
    found = random.normal(size=(size, width))
    if data == "clustered":
        found += 5 * random.normal(size=(_GROUPS, width))[random.integers(_GROUPS, size=size)]
    return found


def ours(heights: str, **case: Any) -> Result:
    from sibe_jax.core.archetypes.ward import ward
    from sibe_jax.parallel.mesh import accelerated

    return _timed(ward, points(**case), heights, compiles=accelerated())


def fastcluster(heights: str, **case: Any) -> Result:
    from fastcluster import linkage_vector

    return _timed(lambda x: linkage_vector(x, "ward"), points(**case), heights, compiles=False)


def _timed(
    linkage: Callable[[np.ndarray], np.ndarray], x: np.ndarray, heights: str, compiles: bool
) -> Result:
    trees: dict[str, np.ndarray] = {}
    result = measure(lambda: trees.update(last=linkage(x)), compiles)
    np.save(heights, trees["last"][:, 2])
    return result


def _run(runner: Runner, side: str, **case: Any) -> Result:
    heights = str(runner.folder / f"heights-{side}-{key_of(case)}.npy")
    return runner.job(f"ward.{side}", heights=heights, **case) | {"heights": heights}


def _row(runner: Runner, data: str, size: int, width: int, peer_most: int) -> Result:
    row: Result = {"data": Path(data).name, "points": f"{size:,}", "dimensions": width}
    mine, peer_size = _run(runner, "ours", data=data, size=size, width=width), min(size, peer_most)
    if "failed" in mine:
        return row | {"our s": f"failed: {mine['failed']}"}
    row["our s"], row["compile s"] = f"{mine['warm']:,.1f}", f"{mine['compile']:.1f}"
    row["our peak GB"] = f"{mine['peak_bytes'] / 1e9:.2f}"
    if peer_size < 2:
        return row | {"fastcluster s": "skipped"}
    peer = _run(runner, "fastcluster", data=data, size=peer_size, width=width)
    if "failed" in peer:
        return row | {"fastcluster s": f"failed: {peer['failed']}"}
    seconds, label = peer["warm"] * (size / peer_size) ** 2, " (extrapolated)" * (peer_size < size)
    row["fastcluster s"], row["speed-up"] = f"{seconds:,.1f}{label}", f"{seconds / mine['warm']:.1f}x{label}"
    if peer_size == size:
        found, expected = np.load(mine["heights"]), np.load(peer["heights"])
        error = (np.abs(found - expected) / np.where(expected > 0, expected, 1)).max()
        row["fastcluster peak GB"] = f"{peer['peak_bytes'] / 1e9:.2f}"
        row["heights"] = f"{'agree' if error < _HEIGHT_TOLERANCE else 'DIFFER'} ({error:.0e})"
    return row


def _act(flags: Arguments) -> str:
    sizes = flags.numbers("sizes") if flags.sizes else [100_000]
    widths = flags.numbers("dimensions") if flags.dimensions else [2, 4, 8, 16]
    peer_most = flags.number("fastcluster_most", 100_000, least=0)
    cases: list[tuple[str, int, int]] = []
    for data in flags.data.split(",") if flags.data else _KINDS:
        if data in _KINDS:
            cases += itertools.product([data], sizes, widths)
        elif data.endswith(".npy"):
            count, width = np.load(data, mmap_mode="r").shape
            cases += [(str(Path(data).resolve()), min(size, count), width) for size in sizes]
        else:
            raise InputError(f"Unknown data {data!r}: use {', '.join(_KINDS)} or a .npy file.")
    runner = Runner(Path(flags.output or "runs/ward"))
    runner.folder.mkdir(parents=True, exist_ok=True)
    rows = [_row(runner, *case, peer_most) for case in cases]
    note = (
        "Times leave out imports and compiling. An extrapolated time is fastcluster's at"
        f" {peer_most:,} points, scaled by the square of the size. Heights show the largest relative error."
    )
    return write_tables(runner.folder / "ward", rows, rows, note)


COMMAND = Command(
    __doc__,
    _act,
    own_help={
        "sizes": "Numbers of points, separated by commas; 100000 by default.",
        "dimensions": "Separated by commas; 2,4,8,16 by default. A file keeps its own.",
        "data": f"Any of {', '.join(_KINDS)} (all by default), and .npy files to sample rows from.",
        "fastcluster_most": "Past this many points its time is extrapolated; 100000 by default. 0 skips it.",
        "output": "The folder for results; runs/ward by default.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
