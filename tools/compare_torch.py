"""Runs sibe_jax and the PyTorch reference from the same weights and batches, and compares each stage.

Exits with status 1, naming the first stage that diverges, if any is past its tolerance.

Example: python tools/compare_torch.py --model=FacebookAI/roberta-base --input=coded.csv
"""

import os
import sys
import tempfile
from pathlib import Path

# Run as a script, Python searches tools/ and not the folder that holds it.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from sibe_jax.bin._command import Arguments, Command
from sibe_jax.errors import InputError

_PRECISIONS = ("float32", "float64", "bfloat16")
_FEWEST_TEXTS = 20


def _act(flags: Arguments) -> str:
    precision, name = flags.precision or "float32", flags.model or "sentence-transformers/all-MiniLM-L6-v2"
    if precision not in _PRECISIONS:
        raise InputError(f"--precision is {precision!r}: use one of {', '.join(_PRECISIONS)}.")
    count = flags.number("messages", 300, _FEWEST_TEXTS)
    sizes = flags.number("max_length", 48, 3), flags.number("batch_size", 4)
    # JAX would otherwise take most of a GPU that PyTorch has to share.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    import jax
    import transformers

    from sibe_jax.experiments.timing.inputs import labelled_texts, random_model
    from sibe_jax.parallel.progress import log
    from tools.parity import report
    from tools.parity.case import make_case
    from tools.parity.verdicts import compare
    from tools.torch_reference.encoding import DEVICE

    texts, labels = labelled_texts(flags.input, count, flags.options)
    if len(texts) < _FEWEST_TEXTS:
        raise InputError(
            f"{flags.input} has {len(texts)} distinct labelled texts: give {_FEWEST_TEXTS} or more."
        )
    output = Path(flags.output or "runs/compare_torch")
    output.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        model = random_model(name, texts, Path(scratch, "random")) if flags.random_weights else name
        rows = []
        for row in compare(make_case(model, texts, labels, *sizes, Path(scratch, "start")), precision):
            log.info("%s: %s", row.name, row.verdict)
            rows.append(row)

    title = f"{name}{' (random weights)' * flags.random_weights}, {precision}, {len(texts)} texts"
    devices = f"JAX on {jax.default_backend()}, PyTorch on {DEVICE}"
    text = f"{title}; {devices}\n\n{report.table(rows)}\n\n{report.conclusion(rows)}\n"
    (output / f"{precision}.md").write_text(text, encoding="utf-8")
    report.plot(rows, title, output / f"{precision}.png")
    text += f"Saved {precision}.md and {precision}.png in {output}"
    if report.first_diverging(rows):
        print(text)
        sys.exit(1)
    return text


COMMAND = Command(
    __doc__,
    _act,
    optional=["text_column", "label_column", "positive_label"],
    own_help={
        "model": "A folder, or a name on the Hugging Face hub. By default, all-MiniLM-L6-v2.",
        "random_weights": "No download: --model is tiny, all-MiniLM-L6-v2, roberta-base or roberta-large.",
        "input": "A file of texts and labels. By default, the demo's.",
        "output": "The folder for the table and the plot. By default, runs/compare_torch.",
        "precision": "float32 (the default), float64 to tell a bug from rounding, or bfloat16 for its cost.",
        "messages": "The most texts to use. By default, 300.",
        "max_length": "The most tokens to read of each. By default, 48.",
        "batch_size": "Texts in each fine-tuning step. By default, 4.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
