"""Checks this machine's devices: each stage's agreement with the CPU, and its speed. Downloads nothing.

Example: sibe check
"""

from pathlib import Path

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.experiments.check import check

    return check(Path(flags.output or "runs/check.md"))


COMMAND = Command(__doc__, _act, own_help={"output": "The Markdown file to write; runs/check.md by default."})

if __name__ == "__main__":
    COMMAND.main()
