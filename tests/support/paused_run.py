"""Runs a command up to a chosen rename, then says so and waits to be killed.

Usage: python -m tests.support.paused_run PATTERN COUNT COMMAND [FLAGS]. It waits before the COUNTth
rename to a path that matches PATTERN.
"""

import contextvars
import itertools
import re
import sys
import threading

from sibe_jax.bin.sibe import main
from sibe_jax.stages import publishing
from sibe_jax.study import encoders
from tests.support import bucket  # noqa: F401

PIECE_TEXTS = 25


def shorten(assign):
    """Small pieces, and no report."""
    assign(encoders, "PIECE_TEXTS", PIECE_TEXTS)
    assign(publishing, "_WITH_REPORT", contextvars.ContextVar("with_report", default=False))


def pause_at(pattern, count):
    matches = itertools.count(1)

    def hook(event, arguments):
        if event == "os.rename" and re.search(pattern, str(arguments[1])) and next(matches) == count:
            print("paused", flush=True)
            threading.Event().wait()

    sys.addaudithook(hook)


if __name__ == "__main__":
    shorten(setattr)
    pause_at(sys.argv[1], int(sys.argv[2]))
    main(sys.argv[3:])
