"""The cases, and who competes in each. sibe-jax comes first."""

import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.experiments.timing.inputs import clumped_vectors
from sibe_jax.experiments.timing.runner import Runner
from sibe_jax.store.disk import key_of

OURS = "sibe-jax"
_MOST_STEPS, _PAPERS_MESSAGES = 50, 553_648


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    unit: str
    precision: str
    results: dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Setting:
    runner: Runner
    model: str
    small_model: str
    # By input name: a JSON Lines file of shuffled texts and labels, their mean words, and their number.
    texts: dict[str, tuple[str, float, int]]
    nodes: int
    # Multiplies the amount of work.
    scale: float
    random_weights: bool

    def count(self, count: float, least: int = 2) -> int:
        return max(least, round(count * self.scale))

    @property
    def accelerated(self) -> bool:
        return self.runner.job("ours.matmul", precision="bfloat16").get("accelerated", False)

    @property
    def shortest(self) -> str:
        return min(self.texts.values(), key=lambda each: each[1])[0]

    def vectors(self) -> str:
        path = self.runner.folder / f"vectors-{key_of(self.nodes, self.shortest, self.small_model)}.npz"
        self.runner.job(
            "ours.vectors", model=self.small_model, texts=self.shortest, count=self.nodes, output=str(path)
        )
        return str(path)

    def first_rows(self, texts: str, count: int) -> str:
        path = Path(texts).with_suffix(f".{count}.jsonl")
        with Path(texts).open(encoding="utf-8") as lines:
            path.write_text(
                "".join(line for line, _ in zip(lines, range(count), strict=False)), encoding="utf-8"
            )
        return str(path)

    def workdir(self, *key: str) -> Path:
        return self.runner.folder / "workdirs" / key_of(key)

    @property
    def models(self) -> list[str]:
        if self.random_weights:
            return [
                f"--config.{name}={self.small_model}"
                for name in ("classifier.model", "embed.model", "embed.heads_encoder")
            ]
        return []


def encode(s: Setting) -> Iterator[Case]:
    for name, (texts, words, available) in s.texts.items():
        cases = [
            ("float32", 5000, ["eager", "onnx"]),
            ("bfloat16", 10000, ["eager", "compiled"]),
            ("bfloat16", 400, ["eager"]),
        ]
        for precision, size, forms in (
            [("bfloat16", 50000, ["eager", "compiled"])] if s.accelerated else cases
        ):
            job = {
                "model": s.model,
                "texts": texts,
                "count": min(s.count(size / words), available),
                "precision": precision,
            }
            titles = {
                "eager": "PyTorch, sorted",
                "compiled": "PyTorch, sorted, compiled",
                "onnx": "ONNX Runtime, sorted",
            }
            results = {OURS: s.runner.job("ours.encode", **job)}
            results |= {titles[form]: s.runner.job("peers.encode", **job, form=form) for form in forms}
            yield Case(f"encode, {precision}, {job['count']} of {name}", "tokens", precision, results)


def finetune(s: Setting) -> Iterator[Case]:
    for name, (texts, words, available) in s.texts.items():
        job = {
            "model": s.model,
            "texts": texts,
            "count": min(s.count(2000, 48), available),
            "steps": min(s.count(min(max(300 / words, 6), 20)), _MOST_STEPS),
            "precision": "bfloat16",
        }
        results = {OURS: s.runner.job("ours.finetune", **job)}
        forms: dict[str, dict[str, Any]] = {
            "random batches": {"grouped": False, "default_allocator": True},
            "grouped": {"grouped": True},
            "grouped, compiled": {"grouped": True, "form": "compiled"},
        }
        if s.accelerated:
            del forms["random batches"]
            forms["grouped, CUDA graphs"] = {"grouped": True, "form": "graphs"}
        results |= {
            f"PyTorch, {title}": s.runner.job("peers.finetune", **job, **form)
            for title, form in forms.items()
        }
        yield Case(f"fine-tune, bfloat16, {job['steps']} steps on {name}", "tokens", "bfloat16", results)


def _forms(recipe: str) -> dict[str, dict[str, Any]]:
    if recipe == "default":
        return {
            "PyTorch Geometric": {"form": "edges", "epochs": 10},
            "PyTorch, precomputed, compiled": {"form": "dense", "epochs": 20},
        }
    return {
        "PyTorch Geometric": {"form": "edges", "epochs": 1},
        "PyTorch, dense, compiled": {"form": "dense", "epochs": 20},
    }


def gnn(s: Setting) -> Iterator[Case]:
    for recipe, count, precision in (
        ("paper", s.nodes, "float32"),
        ("paper", s.nodes, "bfloat16"),
        ("paper", s.nodes // 5, "float32"),
        ("default", s.nodes, "float32"),
    ):
        job = {"name": "epoch", "vectors": s.vectors(), "count": count, "recipe": recipe}
        results, forms = {OURS: s.runner.job("ours.stage", **job, precision=precision)}, _forms(recipe)
        if precision == "bfloat16":
            forms = {"PyTorch, dense, compiled": {"form": "dense-bfloat16"}}
        results |= {title: s.runner.job("peers.stage", **job, **form) for title, form in forms.items()}
        yield Case(f"SiBeGNN, {recipe}, {precision}, {count:,} texts", "epochs", precision, results)


def stages(s: Setting) -> Iterator[Case]:
    for name, peer in (("graph", "PyTorch"), ("cluster", "SciPy and scikit-learn")):
        for recipe in ("paper", "default"):
            job = {"name": name, "vectors": s.vectors(), "count": s.nodes, "recipe": recipe}
            results = {OURS: s.runner.job("ours.stage", **job), peer: s.runner.job("peers.stage", **job)}
            yield Case(f"{name}, {recipe}, {s.nodes:,} texts", "texts", "", results)


def run(s: Setting) -> Iterator[Case]:
    """Only the input with the longest texts: an unlabelled one has nothing to learn."""
    name, (texts, _, available) = max(s.texts.items(), key=lambda item: item[1][1])
    count = min(s.count(600, 100), available)
    rows = s.first_rows(texts, count)
    flags = ["--config=small", f"--input={rows}", f"--labelled={rows}", *s.models]
    ours = ["sibe_jax.bin.run", *flags, f"--workdir={s.workdir(*flags)}"]
    if not s.runner.has(ours, "run"):
        shutil.rmtree(s.workdir(*flags), ignore_errors=True)
    results = {OURS: s.runner.command(ours, "run")}
    cached = s.runner.command(ours, "cached")
    for title, tuned in (("the reference", []), ("the reference, tuned", ["--tuned"])):
        results[title] = s.runner.command(
            ["tools.torch_reference", *flags, *tuned, f"--workdir={s.workdir()}"], "reference"
        )
    yield Case(f"sibe run --config=small, {count:,} of {name}", "", "", results)
    yield Case("the same, all cached", "", "", {OURS: cached})
    yield Case("sibe --help", "", "", {OURS: s.runner.command(["sibe_jax.bin.sibe", "--help"], "help")})


def ablate(s: Setting) -> Iterator[Case]:
    rows, seeds = s.first_rows(s.shortest, s.nodes), 5
    for recipe in ("default", "paper"):
        setup = [f"--input={rows}", "--belief_column=label", f"--config={recipe}", *s.models]
        setup.append(f"--config.embed.model={s.small_model}")
        workdir = s.workdir(*setup)
        ready = s.runner.command(["sibe_jax.bin.run", f"--workdir={workdir}", *setup], "setup")
        # Runs stored by an interrupted sweep would flatter this one.
        for stored in workdir.glob("stages/results/sweep-*"):
            shutil.rmtree(stored)
        sweep = ["sibe_jax.bin.ablate", f"--workdir={workdir}", f"--seeds={seeds}"]
        results = {OURS: ready if "failed" in ready else s.runner.command(sweep, "ablate")}
        job = {"workdir": str(workdir), "recipe": recipe, "seeds": seeds}
        for title, form in _forms(recipe).items():
            results[f"loop over {title} (worked out)"] = s.runner.job("peers.ablate", **job, **form)
        yield Case(f"sibe ablate, {recipe}, {s.nodes:,} texts", "", "", results)


def scale(s: Setting) -> Iterator[Case]:
    """Stage 2 whole, on made-up vectors. No peer is run: the reference holds a number for every pair."""
    path, (x, labels) = s.runner.folder / "clumped.npz", clumped_vectors(s.count(_PAPERS_MESSAGES / 30))
    np.savez(path, vectors=x, labels=labels)
    result = s.runner.job("ours.stage", name="whole", vectors=str(path), count=len(x), recipe="default")
    yield Case(f"stage 2, default, {len(x):,} made-up vectors", "texts", "", {OURS: result})


SUITES = {suite.__name__: suite for suite in (encode, finetune, gnn, stages, scale, run, ablate)}
