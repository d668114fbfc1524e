"""Times the neighbour search beside faiss's flat index, on a workdir's vectors. Run it when idle.

Example: python -m tools.benchmarks.search --workdir=runs/full --sizes=5000,50000
"""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.analysis.report.tables import write_tables
from sibe_jax.bin._command import Arguments, Command
from sibe_jax.experiments.timing.runner import Runner
from sibe_jax.experiments.timing.worker import measure
from sibe_jax.pipeline.opening import read_only
from sibe_jax.stages.embed import EMBED
from sibe_jax.study import files

_COUNT = 21


def _vectors(workdir: str, size: int) -> Float[np.ndarray, "size width"]:
    with read_only(workdir) as study:
        x = files.load_vectors(study[EMBED])
    return x[np.random.default_rng(0).permutation(len(x))[:size]]


def ours(workdir: str, size: int) -> dict[str, Any]:
    from sibe_jax.core.graph.search import nearest

    x = _vectors(workdir, size)
    found: dict[str, np.ndarray] = {}
    result = measure(lambda: found.update(last=nearest(x, x, _COUNT, np.arange(len(x))).cosines), True)
    return {**result, "mean_cosine": float(found["last"].mean(dtype=np.float64)), "shape": x.shape}


def faiss(workdir: str, size: int) -> dict[str, Any]:
    import faiss

    x = _vectors(workdir, size)
    found: dict[str, np.ndarray] = {}

    def search() -> None:
        index = faiss.IndexFlatIP(x.shape[1])
        index.add(x)
        found["last"] = index.search(x, _COUNT)[0]

    return {**measure(search, False), "mean_cosine": float(found["last"].mean(dtype=np.float64))}


def _act(flags: Arguments) -> str:
    runner, rows = Runner(Path(flags.output or "runs/search")), []
    for size in flags.numbers("sizes") if flags.sizes else (5000, 50_000):
        case = {"workdir": str(Path(flags.workdir).resolve()), "size": size}
        mine, peer = (runner.job(f"search.{side}", **case) for side in ("ours", "faiss"))
        if failure := mine.get("failed") or peer.get("failed"):
            rows.append({"vectors": f"{size:,}", "our s": f"failed: {failure}"})
            continue
        count, width = mine["shape"]
        rows.append(
            {
                "vectors": f"{count:,}",
                "our s": mine["warm"],
                "compile s": mine["compile"],
                "GFLOP/s": f"{2 * count**2 * width / mine['warm'] / 1e9:,.0f}",
                "faiss s": peer["warm"],
                "speed-up": f"{peer['warm'] / mine['warm']:.2f}x",
                "mean cosines differ by": abs(mine["mean_cosine"] - peer["mean_cosine"]),
            }
        )
    return write_tables(runner.folder / "search", rows, rows, f"Each vector's {_COUNT} nearest, in float32.")


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    own_help={
        "sizes": "Numbers of vectors, separated by commas; 5000,50000 by default.",
        "output": "The folder for results; runs/search by default.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
