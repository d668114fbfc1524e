"""Runs contenders one at a time, each with empty compilation caches, and keeps their results."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sibe_jax.parallel.progress import log
from sibe_jax.store.disk import key_of, write_json

_PACKAGE = Path(__file__).parents[2]
# The folder that holds tools/, with the peers in it. A wheel carries a copy.
_ROOT = _PACKAGE / "checkout" if (_PACKAGE / "checkout").exists() else _PACKAGE.parent
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Runner:
    def __init__(self, folder: Path, **environment: str) -> None:
        self.folder, self._environment = folder.resolve(), environment

    def job(self, function: str, **arguments: Any) -> dict[str, Any]:
        """Calls a function of `ours` or `peers` in a fresh process."""
        return self.command(
            ["sibe_jax.experiments.timing.worker", json.dumps({"function": function, **arguments})], function
        )

    def _path(self, arguments: Sequence[str], name: str) -> Path:
        return self.folder / "results" / f"{name}-{key_of(arguments)}.json"

    def has(self, arguments: Sequence[str], name: str) -> bool:
        return self._path(arguments, name).exists()

    def command(self, arguments: Sequence[str], name: str) -> dict[str, Any]:
        """Runs `python -m`, unless its result is stored already. A failure is reported, and not stored."""
        path = self._path(arguments, name)
        if path.exists():
            return json.loads(path.read_text(encoding="utf-8"))
        log.info("Running %s", name)
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as errors:
            environment = os.environ | {
                "TORCHINDUCTOR_CACHE_DIR": scratch,
                "JAX_COMPILATION_CACHE_DIR": scratch,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
                **self._environment,
            }
            started = time.perf_counter()
            with subprocess.Popen(
                [sys.executable, "-m", *arguments],
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                cwd=_ROOT,
                env=environment,
            ) as process:
                assert process.stdout is not None
                output = process.stdout.read()
                # Unlike wait, this gives the peak memory of the one process.
                _, status, usage = os.wait4(process.pid, 0)
            result = {
                "cold": time.perf_counter() - started,
                "peak_bytes": usage.ru_maxrss * _BYTES_PER_RSS_UNIT,
            }
            if status:
                errors.seek(0)
                return {"failed": (errors.read().strip().splitlines() or [f"status {status}"])[-1][:200]}
        if arguments[0].endswith("worker"):
            result |= json.loads(output.splitlines()[-1])
        write_json(path, result)
        return result
