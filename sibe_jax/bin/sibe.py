"""The `sibe` command: hands its arguments to one of the binaries."""

import importlib
import sys
from collections.abc import Sequence

from sibe_jax.bin._command import Command

NAMES = (
    "run",
    "demo",
    "check",
    "ingest",
    "label",
    "finetune",
    "leaderboard",
    "distil",
    "embed",
    "graph",
    "train",
    "cluster",
    "report",
    "rename",
    "merge",
    "sample",
    "coded",
    "learn",
    "classify",
    "assign",
    "compare",
    "ablate",
    "results",
    "prune",
)


def _command(name: str) -> Command:
    return importlib.import_module(f"sibe_jax.bin.{name}").COMMAND


def main(argv: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in NAMES:
        _command(name).main(rest)
    elif name in ("--help", "-h", "help"):
        print("Finds narrative archetypes in chat, and the belief that runs through them.\n")
        for each in NAMES:
            print(f"  sibe {each:11} {str(_command(each).about).splitlines()[0]}")
        print("\n`sibe COMMAND --help` shows a command's flags. Example: sibe demo")
    else:
        sys.exit(f"error: Unknown command {name!r}: use one of {', '.join(NAMES)}.")


if __name__ == "__main__":
    main()
