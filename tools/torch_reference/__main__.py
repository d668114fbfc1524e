"""Runs the whole pipeline in PyTorch, as commonly written: float32, padded batches and edge lists.

Example: python -m tools.torch_reference --input=result.json --labelled=coded.csv --workdir=runs/torch
"""

from pathlib import Path

from sibe_jax.bin._command import READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from tools.torch_reference.pipeline import run

    config = flags.recipe.load()
    scores = run(flags.inputs, flags.labelled, Path(flags.workdir), config, flags.options, flags.tuned)
    return "\n".join(f"{name}: {score:.4g}" for name, score in scores.items())


COMMAND = Command(
    __doc__,
    _act,
    ["input", "labelled", "workdir"],
    ["config", "label_column", "positive_label", *READING],
    {
        "workdir": "The folder for results.",
        "tuned": "Use bfloat16, batches by length, fused optimisers and compiled dense matmuls.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
