"""Times every stage, and whole commands, beside PyTorch and other peers. Run it on an idle machine.

Finished measurements are kept in the output folder, so an interrupted run resumes; empty it to measure again.

Example: python tools/benchmark.py --input=posts.jsonl,chat.jsonl --output=runs/benchmark --suites=encode,gnn
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from sibe_jax.analysis.report.tables import write_tables
from sibe_jax.bin._command import READING, Arguments, Command
from sibe_jax.corpus import distinct_texts, read_corpus
from sibe_jax.errors import InputError
from sibe_jax.experiments.timing.inputs import joined_texts, labelled_texts
from sibe_jax.experiments.timing.runner import Runner
from sibe_jax.experiments.timing.work import write_texts
from sibe_jax.settings import SENTENCE_ENCODER
from tools.benchmarks.suites import OURS, SUITES, Case, Setting

_ROWS = 20_000


def _inputs(flags: Arguments) -> dict[str, tuple[list[str], np.ndarray]]:
    """Texts and labels by name. Without --input, the demo's messages are joined into long and short ones."""
    random, inputs = np.random.default_rng(0), {}
    if not flags.input:
        inputs = {"long demo texts": joined_texts(_ROWS, 5), "short demo texts": joined_texts(_ROWS, 1)}
    for path in flags.inputs if flags.input else ():
        try:
            texts, labels = labelled_texts(path, _ROWS, flags.options)
        except InputError:
            # Speed doesn't depend on what the labels are.
            texts = distinct_texts(read_corpus([path], flags.options).table["text"].to_pylist()).texts
            texts = [texts[i] for i in random.permutation(len(texts))[:_ROWS]]
            labels = (random.random(len(texts)) < 0.35).astype(int)
        inputs[f"{Path(path).parent.name}/{Path(path).name.split('.')[0]}"] = texts, labels
    return inputs


def _setting(flags: Arguments) -> Setting:
    runner, files = Runner(Path(flags.output or "runs/benchmark")), {}
    runner.folder.mkdir(parents=True, exist_ok=True)
    for name, (texts, labels) in _inputs(flags).items():
        path = write_texts(runner.folder, texts, labels)
        files[name] = path, float(np.mean([len(text.split()) for text in texts])), len(texts)
    models = [flags.model or "FacebookAI/roberta-base", SENTENCE_ENCODER]
    if flags.random_weights:
        folders = [str(runner.folder / "models" / Path(model).name) for model in models]
        for model, folder in zip(models, folders, strict=True):
            runner.job("ours.random_weights", model=model, texts=next(iter(files.values()))[0], folder=folder)
        models = folders
    nodes = min(flags.number("nodes", 5000, 100), min(files.values(), key=lambda each: each[1])[2])
    scale = flags.number("percent", 100) / 100
    return Setting(runner, models[0], models[1], files, nodes, scale, flags.random_weights)


def _rows(case: Case, matmul_rates: dict[str, float]) -> list[dict[str, Any]]:
    def cost(result: dict[str, Any]) -> float:
        return result["warm"] / result["units"] if "units" in result else result["cold"]

    rows, ours = [], case.results[OURS]
    for name, result in case.results.items():
        row: dict[str, Any] = {"case": case.name if name == OURS else "", "contender": name}
        if "failed" in result:
            rows.append({**row, "warm rate": f"failed: {result['failed']}"})
            continue
        rate = result.get("units", 0) / result.get("warm", 1)
        row["warm rate"] = f"{rate:,.{0 if rate > 100 else 2}f} {case.unit}/s" if rate else ""
        row["our speed-up"] = "" if name == OURS or "failed" in ours else f"{cost(result) / cost(ours):.2f}x"
        share = result.get("flop", 0) / result.get("warm", 1) / matmul_rates.get(case.precision, 1)
        row["of matmul rate"] = f"{share:.0%}" if share else ""
        row["cold s"] = f"{result['cold']:,.{2 if result['cold'] < 2 else 1}f}"
        row["compile s"] = f"{result['compile']:.1f}" if result.get("compile") else ""
        row["peak GB"] = f"{result['peak_bytes'] / 1e9:.2f}"
        if result.get("accelerator_bytes"):
            row["device GB"] = f"{result['accelerator_bytes'] / 1e9:.2f}"
        rows.append(row)
    return rows


def _act(flags: Arguments) -> str:
    suites = flags.suites.split(",") if flags.suites else list(SUITES)
    if unknown := set(suites) - set(SUITES):
        raise InputError(f"Unknown suite {min(unknown)!r}: use {', '.join(SUITES)}.")
    setting, rates, notes = _setting(flags), {}, []
    for precision in ("float32", "bfloat16"):
        results = [setting.runner.job(f"{side}.matmul", precision=precision) for side in ("ours", "peers")]
        ours, theirs = (result.get("flop", 0) / result.get("warm", 1) for result in results)
        rates[precision] = max(ours, theirs)
        on = [result.get("device") for result in results]
        notes.append(f"{precision}: JAX {ours / 1e9:,.0f} on {on[0]}, PyTorch {theirs / 1e9:,.0f} on {on[1]}")
    rows = [row for suite in suites for case in SUITES[suite](setting) for row in _rows(case, rates)]
    note = f"Model: {Path(setting.model).name}. GFLOP/s in {'; '.join(notes)}."
    return write_tables(setting.runner.folder / "benchmark", rows, rows, note)


COMMAND = Command(
    __doc__,
    _act,
    optional=["label_column", "positive_label", *READING],
    own_help={
        "input": "Message files, separated by commas; each is a case. By default, made from the demo's.",
        "output": "The folder for results; runs/benchmark by default.",
        "suites": f"Any of {', '.join(SUITES)}; all by default.",
        "model": "The transformer to encode with and fine-tune; FacebookAI/roberta-base by default.",
        "random_weights": "Use random weights of the model's shape, so that nothing is downloaded.",
        "nodes": "Texts in the graph stages; 5000 by default.",
        "percent": "Scales the other stages' work; 100 suits two cores, and 3000 a GPU.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
