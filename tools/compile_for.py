"""Compiles sibe's own programs for an accelerator that isn't there, and counts what they would do.

Nothing is run. It writes each optimised program, and a table of its kernels, the bytes that they move, its
collectives, its peak memory and its roofline time. It needs the extra `compile`, or libtpu for a TPU.

Example: python tools/compile_for.py --device=h100 --output=runs/h100
"""

import os
import sys
from pathlib import Path

# Run as a script, Python searches tools/ and not the folder that holds it.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from sibe_jax.bin._command import Arguments, Command
from sibe_jax.errors import InputError

_NOTE = (
    "Compiled for {device}, and not run. Each figure is for one device and one dispatch, but `job s` is for"
    " all the dispatches. Bytes are each kernel's operands and results, with no credit for caches. The"
    " roofline gives each kernel the time of its bytes or of its matmuls, whichever is longer, and nothing"
    " for launches or the network."
)


def _chosen(flags: Arguments, name: str, known: list[str], default: list[str]) -> list[str]:
    chosen = getattr(flags, name).split(",") if getattr(flags, name) else default
    if unknown := set(chosen) - set(known):
        raise InputError(f"--{name} has {min(unknown)!r}: use {', '.join(known)}.")
    return chosen


def _act(flags: Arguments) -> str:
    # The GPU plugin would otherwise look for a real GPU, and for CUDA's libraries.
    os.environ["JAX_PLATFORMS"] = "cpu"
    from sibe_jax.analysis.report.tables import write_tables
    from sibe_jax.parallel.mesh import as_accelerator
    from sibe_jax.parallel.progress import log
    from sibe_jax.settings import load_config
    from tools.compiling.programs import PROGRAMS, Sizes
    from tools.compiling.table import row_of
    from tools.compiling.targets import LAYOUTS, TARGETS

    if (target := TARGETS.get(flags.device)) is None:
        raise InputError(f"--device is {flags.device!r}: use {', '.join(TARGETS)}.")
    names = _chosen(flags, "programs", list(PROGRAMS), list(PROGRAMS))
    layouts = _chosen(flags, "layouts", list(LAYOUTS), list(LAYOUTS))
    sizes = Sizes(flags.number("layers", Sizes.layers, 2), flags.number("messages", Sizes.messages, 100))
    config, rows = load_config(flags.config or "default", flags.recipe.changes), []
    (output := Path(flags.output)).mkdir(parents=True, exist_ok=True)
    for layout in layouts:
        with as_accelerator(target.devices(layout)):
            for name in names:
                log.info("Compiling %s for %s", name, layout)
                work = PROGRAMS[name](sizes, config)
                program = work.lowered.compile()
                stem = name if layout == LAYOUTS[0] else f"{name}-{layout}"
                (output / f"{stem}.hlo").write_text(program.as_text() or "", encoding="utf-8")
                rows.append({"program": name, "devices": layout, **row_of(work, program, target)})
    return write_tables(output / "table", rows, rows, _NOTE.format(device=flags.device))


COMMAND = Command(
    __doc__,
    _act,
    ["device", "output"],
    ["config"],
    {
        "device": "h100 or tpu-v5e.",
        "output": "The folder for the programs and the table.",
        "programs": "Some of encode, finetune, neighbours, threshold, sibegnn, sibegnn-paper and ward.",
        "layouts": "1 for one device, 2x4 for two hosts of four; by default both.",
        "layers": "Of the transformer, which is as wide as RoBERTa-large; 24 by default.",
        "messages": "For stage 2; 553648 by default.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
