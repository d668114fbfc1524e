"""`sibe check`: whether each stage is right on this machine's devices, and how fast it is."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sibe_jax.analysis.report.tables import markdown
from sibe_jax.errors import InputError
from sibe_jax.experiments.timing.agreement import LIMITS, relative_error
from sibe_jax.experiments.timing.inputs import clumped_vectors, joined_texts
from sibe_jax.experiments.timing.runner import Runner
from sibe_jax.experiments.timing.work import write_texts
from sibe_jax.parallel.progress import log

Result = dict[str, Any]
_TITLE = "# sibe check"


class Sizes(NamedTuple):
    model: str
    encoded_texts: int
    steps: int
    nodes: int
    # The model whose results are compared. A CPU has to run it too.
    compared: str = "all-MiniLM-L6-v2"


CPU, ACCELERATOR = Sizes("roberta-base", 32, 1, 3000), Sizes("roberta-large", 4000, 30, 20_000)


class Timed(NamedTuple):
    title: str
    unit: str
    precision: str
    function: str
    arguments: dict[str, Any]
    # What PyTorch's side takes besides, if there is one.
    of_peer: dict[str, Any] | None


def check(output: Path, sizes: Sizes | None = None) -> str:
    """Writes the table to `output` and returns it. Raises InputError if a stage fails or disagrees."""
    if output.exists() and not _TITLE.encode().startswith(output.read_bytes()[: len(_TITLE)]):
        raise InputError(f"{output} exists, and is not an earlier check's table: choose another --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
    output.touch()
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(Path(scratch))
        machine = _succeeded(runner.job("ours.matmul", precision="auto"))
        precision, sizes = machine["precision"], sizes or (ACCELERATOR if machine["accelerated"] else CPU)
        log.info("Checking %s, in %s", machine["device"], precision)
        wide = (
            machine if precision == "float32" else _succeeded(runner.job("ours.matmul", precision="float32"))
        )
        rates = {each["precision"]: each["flop"] / each["warm"] for each in (machine, wide)}
        texts = write_texts(runner.folder, *joined_texts(max(sizes.encoded_texts, 800), 5))
        errors = _errors(runner, _model(runner, sizes.compared, texts), texts, precision)
        stages = _stages(runner, sizes, texts, precision)
        rows = [_row(runner, each, errors[name], rates[each.precision]) for name, each in stages.items()]
    listed = " and ".join(f"{rate / 1e12:,.3g} TFLOP/s in {name}" for name, rate in rates.items())
    text = (
        f"{_TITLE}\n\n{machine['device']}. Matmuls reach {listed}.\n\n{markdown(rows)}\n"
        f"The weights are random, in the shape of {sizes.model}. Errors are relative to the CPU in float32."
        " PyTorch is not compiled here: tools/benchmark.py gives it its best settings.\n"
    )
    output.write_text(text, encoding="utf-8")
    if failed := [row["stage"] for row in rows if row["verdict"] != "ok"]:
        log.error("%s", text)
        raise InputError(f"Not right on this machine: {'; '.join(failed)}. The table is in {output}.")
    return f"{text}\nThe table is in {output}."


def _succeeded(result: Result) -> Result:
    if "failed" in result:
        raise InputError(f"The check can't run on this machine: {result['failed']}")
    return result


def _model(runner: Runner, shape: str, texts: str) -> str:
    folder = str(runner.folder / shape)
    _succeeded(runner.job("ours.random_weights", model=shape, texts=texts, folder=folder))
    return folder


def _errors(runner: Runner, model: str, texts: str, precision: str) -> dict[str, float]:
    """Each stage's relative error on the devices, taking the CPU's float32 as right."""
    arrays: list = []
    for side, its_precision in (
        (runner, precision),
        (Runner(runner.folder / "cpu", JAX_PLATFORMS="cpu"), "float32"),
    ):
        path = runner.folder / f"results-{len(arrays)}.npz"
        _succeeded(
            side.job("agreement.results", model=model, texts=texts, precision=its_precision, output=str(path))
        )
        with np.load(path) as stored:
            arrays.append(dict(stored))
    found, expected = arrays
    return {name: relative_error(found[name], expected[name]) for name in expected}


def _stages(runner: Runner, sizes: Sizes, texts: str, precision: str) -> dict[str, Timed]:
    """By the names that `agreement.results` gives them."""
    vectors, (x, labels) = str(runner.folder / "vectors.npz"), clumped_vectors(sizes.nodes)
    np.savez(vectors, vectors=x, labels=labels)
    reading = {"model": _model(runner, sizes.model, texts), "texts": texts, "precision": precision}

    def of_stage_2(title: str, unit: str, name: str, recipe: str = "default") -> Timed:
        arguments = {"name": name, "vectors": vectors, "count": sizes.nodes, "recipe": recipe}
        return Timed(f"{title}, {sizes.nodes:,} texts", unit, "float32", "stage", arguments, {})

    encoding, training = (
        reading | {"count": sizes.encoded_texts},
        reading | {"count": 800, "steps": sizes.steps},
    )
    return {
        "encode": Timed("encoding", "tokens", precision, "encode", encoding, {"form": "eager"}),
        "finetune": Timed("fine-tuning", "tokens", precision, "finetune", training, {"grouped": True}),
        "graph": of_stage_2("neighbour graph", "texts", "graph"),
        "threshold graph": of_stage_2("threshold graph", "texts", "graph", "paper"),
        "epoch": of_stage_2("SiBeGNN", "epochs", "epoch"),
        # PyTorch has no Ward.
        "cluster": of_stage_2("Ward", "texts", "cluster")._replace(of_peer=None),
    }


def _row(runner: Runner, stage: Timed, error: float, matmul_rate: float) -> dict[str, str]:
    ours, limit = runner.job(f"ours.{stage.function}", **stage.arguments), LIMITS[stage.precision]
    row = {"stage": stage.title, "verdict": "ok" if error <= limit else "DISAGREES"}
    row |= {"error": f"{error:.1e}", "limit": f"{limit:.0e}"}
    if "failed" in ours:
        return row | {"verdict": f"FAILED: {ours['failed']}"}
    rate = ours["units"] / ours["warm"]
    row["rate"] = f"{rate:,.0f} {stage.unit}/s"
    row["of matmul rate"] = f"{ours['flop'] / ours['warm'] / matmul_rate:.0%}" if "flop" in ours else ""
    row["compile s"] = f"{ours['compile']:.1f}"
    if stage.of_peer is not None and importlib.util.find_spec("torch"):
        peer = runner.job(f"peers.{stage.function}", **stage.arguments, **stage.of_peer)
        if "failed" in peer:
            return row | {"PyTorch": f"didn't run: {peer['failed']}"}
        its_rate = peer["units"] / peer["warm"]
        row |= {"PyTorch": f"{its_rate:,.0f} on {peer['device']}", "speed-up": f"{rate / its_rate:.1f}x"}
    return row
