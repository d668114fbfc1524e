"""Runs every stage on a small model-written Telegram export, in runs/demo by default.

Example: sibe demo
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.demo(flags.workdir or "runs/demo", flags.recipe)


COMMAND = Command(__doc__, _act, [], ["workdir", "config", "rerun"])

if __name__ == "__main__":
    COMMAND.main()
