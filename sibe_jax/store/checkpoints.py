"""Training state, saved with orbax now and then so that a killed run goes on from it."""

import contextlib
import logging
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from sibe_jax.parallel import hosts, mesh
from sibe_jax.parallel.progress import log
from sibe_jax.store.disk import needing_room, seal
from sibe_jax.store.saves import Saves

Tree = TypeVar("Tree")


class Checkpoints:
    """All hosts call alike, `restore` first. Arrays are stored whole, so any devices can resume."""

    def __init__(self, folder: Path, every_seconds: float) -> None:
        self._folder, self._saves = folder.absolute(), Saves(folder, every_seconds)
        self._kept: Path | None = None

    def found(self) -> bool:
        """For a caller whose template is costly to make."""
        return self._saves.found()

    def due(self) -> bool:
        """For a caller whose state is costly to gather."""
        return self._saves.due()

    def restore(self, template: Tree) -> tuple[int, Tree] | None:
        """The last state saved. Its arrays have the shapes of the template's, and lie where those do."""
        if (latest := self._saves.latest()) is None:
            return None
        step, (leaves, structure) = latest[0]["step"], jax.tree.flatten(template)
        if latest[0]["arrays"] != _described(leaves):
            raise self._saves.unusable("was saved by another version of sibe-jax")
        self._kept = self._folder / f"step-{step}"
        arrays = _checkpointer().restore(self._kept)
        # The writer deletes this checkpoint when it saves the next.
        hosts.barrier("a checkpoint's reading")
        log.info("Resuming from the checkpoint after step %d", step)
        placed = [_like(leaf, arrays.pop(str(index), leaf)) for index, leaf in enumerate(leaves)]
        return step, jax.tree.unflatten(structure, placed)

    def save(self, step: int, tree: Any) -> None:
        """Does nothing unless a checkpoint is due. A state with NaN or infinity never replaces a good one."""
        if not self.due():
            return
        leaves, target = mesh.fetch(jax.tree.leaves(tree)), self._folder / f"step-{step}"
        if not hosts.is_writer() or target == self._kept:
            return
        if not all(np.isfinite(leaf).all() for leaf in leaves):
            log.warning("The state after step %d is not finite, so it isn't saved", step)
            return
        self._clear_others()
        with needing_room(self._folder), _without_tracebacks():
            try:
                # orbax refuses empty arrays.
                _checkpointer().save(target, {str(i): x for i, x in enumerate(leaves) if x.size})
                digests = {f"{target.name}/{name}": digest for name, digest in seal(target).items()}
            except Exception:
                self._clear_others()
                raise
        self._saves.commit({"step": step, "arrays": _described(leaves)}, digests)
        self._kept = target
        self._clear_others()

    def _clear_others(self) -> None:
        for path in set(self._folder.glob("step-*")) - {self._kept}:
            shutil.rmtree(path, ignore_errors=True)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    # Weights hardly compress.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """orbax raises a write's failure, but also logs it, and so does each write that was still under way."""
    report, loggers = sys.unraisablehook, [logging.getLogger(name) for name in ("absl", "asyncio")]
    levels = [logger.level for logger in loggers]
    sys.unraisablehook = lambda late: None if str(late.exc_value) == "Event loop is closed" else report(late)
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
        # After a failure the hook stays, since those writes end in their own time.
        sys.unraisablehook = report
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _described(leaves: list[Any]) -> list[str]:
    return [f"{x.dtype}{x.shape}" for x in (x if hasattr(x, "dtype") else np.asarray(x) for x in leaves)]


def _like(template: Any, array: Any) -> Any:
    sharding = getattr(template, "sharding", None)
    if sharding is None or array is template:
        return array
    if isinstance(template, jax.Array) and not template.committed:
        # A committed array would need another compiled program.
        return jax.device_put(array)
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
