"""Runs commands in this process, and reads what they wrote."""

import csv
import json

import numpy as np
import pyarrow.parquet

from sibe_jax.bin.sibe import main
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import history

# float32, so that a text's vector doesn't depend on how its batch was rounded.
QUICK = ["--config.precision=float32", "--config.gnn.epochs=30"]


def sibe(command, *words, **flags):
    main([command, *words, *(f"--{name}={value}" for name, value in flags.items())])


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text", "label"), *rows])
    return path


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(rows, name):
    return np.array([np.nan if row[name] == "" else float(row[name]) for row in rows])


def messages(workdir):
    return pyarrow.parquet.read_table(workdir / "messages.parquet").to_pylist()


def metrics(workdir):
    return json.loads((workdir / "metrics.json").read_text())


def stages_run(capsys):
    return {line.split(":")[0] for line in capsys.readouterr().err.splitlines() if ": done" in line}


def result(workdir, stage):
    """The current study's result of one stage."""
    folder = Workdir(workdir)
    return folder.results.with_id(history.current(folder).results[stage])


def top_files(workdir):
    """The bytes of each file that people look at."""
    paths = (path for path in workdir.rglob("*.*") if path.is_file())
    names = {path: path.relative_to(workdir) for path in paths}
    return {
        str(x): path.read_bytes() for path, x in names.items() if x.parts[0] not in ("stages", "tensorboard")
    }


def interrupt(*_, **__):
    """Stands in for a function during which the user presses Ctrl-C."""
    raise KeyboardInterrupt
