"""Kills a stage before each of its file operations in turn, and checks the run after it.

Usage: python -m tests.support.killed_stage FOLDER local|bucket. It forks, so it can't run inside pytest.
"""

import collections
import itertools
import json
import os
import signal
import sys
import types
from pathlib import Path

import psutil  # noqa: F401 (loaded once, and not in every child)

from sibe_jax.store import lease
from sibe_jax.store.workdir import Workdir
from tests.support import bucket  # noqa: F401
from tests.support.stages import stage

OPERATIONS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link"}


def files_of(version):
    return dict.fromkeys(("a.npy", "tables/t.csv", f"figures/{version}.svg"), version)


def run(location, version):
    """Returns whether the stage had to be built."""
    built = []

    def build(out):
        for name, content in files_of(version).items():
            (out / name).parent.mkdir(exist_ok=True)
            (out / name).write_text(content)
        built.append(True)
        return {"version": version}

    workdir = Workdir.at(location)
    with workdir.locked():
        assert stage(workdir, "s", version, build).facts["version"] == version
    return bool(built)


def survives(location, point):
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return code == 0
    operations = itertools.count()

    def hook(event, arguments):
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in OPERATIONS and not is_read and next(operations) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    run(location, "new")
    os._exit(0)


def main(folder, kind):
    outcomes = collections.Counter()
    # A killed run's lock has lapsed by the time of the next.
    lease.time = types.SimpleNamespace(sleep=lambda _: None)
    lease.BEAT_SECONDS, os.fsync = 3600, lambda _: None
    for point in itertools.count():
        # Going on with the killed command, or going back to the one before it.
        for after in ("new", "old"):
            root = Path(folder) / f"{point}-{after}"
            location = root if kind == "local" else f"bucket://{root}"
            os.environ["XDG_CACHE_HOME"] = f"{root}-first-machine"
            run(location, "old")
            (root / "figures" / "mine.png").write_text("mine")
            (root / "tables" / "t.csv").write_text("edited")
            if survives(location, point):
                print(json.dumps(outcomes))
                return
            os.environ["XDG_CACHE_HOME"] = f"{root}-second-machine"
            outcomes[f"{after} {'built' if run(location, after) else 'reused'}"] += 1
            found = {
                path.relative_to(root).as_posix(): path.read_text()
                for path in root.rglob("*.*")
                if "stages" not in path.parts and not (kind == "bucket" and ".partial." in path.name)
            }
            edits = [name for name, content in found.items() if content == "edited"]
            assert edits, (point, after, found)
            expected = files_of(after) | {"figures/mine.png": "mine"} | dict.fromkeys(edits, "edited")
            assert found == expected, (point, after, found)
            assert after == "old" or "tables/t.csv" not in edits


if __name__ == "__main__":
    main(*sys.argv[1:])
