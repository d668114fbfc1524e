"""Runs a stage on both sides, and tells a bug from rounding."""

import dataclasses
from collections.abc import Callable, Iterator

import jax
import numpy as np
import torch

from tools.parity.case import Case, Results
from tools.parity.stages import FLOAT64, Stage, stages

AGREES, ROUNDING, DIVERGES, MEASURED = "agrees", "rounding", "DIVERGES", "measured"
# Two orders of summation err alike, but not equally.
_DRIFT_FACTOR = 10


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    difference: float
    verdict: str
    tolerance: float | None = None
    # The two sides' difference in float64, if float32 missed the tolerance.
    in_float64: float | None = None
    # How far PyTorch lies from its own result in the next wider precision.
    torch_drift: float | None = None
    # Our loss and PyTorch's at each step.
    curves: tuple[np.ndarray, np.ndarray] | None = None


def compare(case: Case, precision: str) -> Iterator[Row]:
    # A GPU would otherwise be free to round float32 operands to TF32.
    torch.set_float32_matmul_precision("highest")
    for stage in stages(case, precision):
        yield from _cost_of_bfloat16(stage) if precision == "bfloat16" else judge(stage, precision)


def judge(stage: Stage, precision: str) -> Iterator[Row]:
    """A miss in float32 is rounding only if float64 agrees, and it is no larger than rounding explains."""
    ours, theirs = _run(stage.ours, precision), _run(stage.theirs, precision)
    differences, exact = _differences(stage, ours, theirs), min(stage.tolerance, FLOAT64)
    tolerance = exact if precision == "float64" else stage.tolerance
    wide, drift = {}, {}
    if precision == "float32" and not all(each <= tolerance for each in differences.values()):
        truth = _run(stage.theirs, "float64")
        wide, drift = (
            _differences(stage, _run(stage.ours, "float64"), truth),
            _differences(stage, theirs, truth),
        )
    for name, difference in differences.items():
        row = Row(f"{stage.name}: {name}", difference, AGREES, tolerance, curves=_curves(name, ours, theirs))
        if difference <= tolerance:
            yield row
            continue
        limit = max(stage.limits.get(name, 0), _DRIFT_FACTOR * drift.get(name, 0))
        verdict = ROUNDING if wide.get(name, np.inf) <= exact and difference < limit else DIVERGES
        yield dataclasses.replace(
            row, verdict=verdict, in_float64=wide.get(name), torch_drift=drift.get(name)
        )


def _cost_of_bfloat16(stage: Stage) -> Iterator[Row]:
    ours, truth = _run(stage.ours, "bfloat16"), _run(stage.theirs, "float32")
    drift = _differences(stage, _run(stage.theirs, "bfloat16"), truth)
    for name, difference in _differences(stage, ours, truth).items():
        verdict, curves = MEASURED if np.isfinite(difference) else DIVERGES, _curves(name, ours, truth)
        yield Row(f"{stage.name}: {name}", difference, verdict, torch_drift=drift[name], curves=curves)


def _run(side: Callable[[str], Results], precision: str) -> Results:
    with jax.enable_x64(precision == "float64"):
        return side(precision)


def _differences(stage: Stage, found: Results, wanted: Results) -> dict[str, float]:
    # Unlike Python's max, NumPy's keeps a NaN.
    return {
        name: float(np.max([stage.measure(*parts) for parts in zip(found[name], wanted[name], strict=True)]))
        for name in wanted
    }


def _curves(name: str, ours: Results, theirs: Results) -> tuple[np.ndarray, np.ndarray] | None:
    return (np.array(ours[name]), np.array(theirs[name])) if name == "losses" else None
