"""Training state, saved with orbax now and then so that a killed run goes on from it."""

import contextlib
import logging
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sibe_jax.parallel import hosts, mesh
from sibe_jax.parallel.progress import log
from sibe_jax.store import mirror
from sibe_jax.store.disk import needing_room, seal
from sibe_jax.store.saves import Saves

_WRITING_SECONDS = 4 * 3600


class Checkpoints:
    """All hosts call alike, `restore` first. Any devices can resume, however the arrays were split."""

    def __init__(self, folder: Path, every_seconds: float) -> None:
        self._folder, self._saves = folder.absolute(), Saves(folder, every_seconds)
        self._kept: Path | None = None
        self._writing: Future | None = None

    def found(self) -> bool:
        """For a caller whose template is costly to make."""
        return self._saves.found()

    def due(self) -> bool:
        """For a caller whose state is costly to gather."""
        if self._writing and self._writing.done():
            self.wait()
        return self._saves.due()

    def restore[Tree](self, template: Tree) -> tuple[int, Tree] | None:
        """The last state saved. Its arrays have the shapes of the template's, and lie where those do."""
        if (latest := self._saves.latest()) is None:
            return None
        step, (leaves, structure) = latest[0]["step"], jax.tree.flatten(template)
        if latest[0]["arrays"] != _described(leaves):
            raise self._saves.unusable("was saved by another version of sibe-jax")
        self._kept = self._folder / f"step-{step}"
        arrays = _read(self._kept, [name for name, _ in _stored(leaves)])
        # The writer deletes this checkpoint when it saves the next.
        hosts.barrier("a checkpoint's reading")
        log.info("Resuming from the checkpoint after step %d", step)
        placed = [_like(leaf, arrays.pop(str(index), leaf)) for index, leaf in enumerate(leaves)]
        return step, jax.tree.unflatten(structure, placed)

    def save(self, step: int, tree: Any, background: bool = False) -> None:
        """Does nothing unless a checkpoint is due. A state with NaN or infinity never replaces a good one.

        In the `background` it returns once the arrays have left the devices, and `wait` must follow.
        """
        if not self.due():
            return
        self.wait()
        leaves, target = jax.tree.leaves(tree), self._folder / f"step-{step}"
        # Each host has its own copy of a bucket's workdir, and only the writer's is uploaded.
        together = any(map(_spans_hosts, leaves)) and mirror.holding(self._folder) is None
        leaves = [leaf if together and _spans_hosts(leaf) else mesh.fetch(leaf) for leaf in leaves]
        if not (together or hosts.is_writer()) or target == self._kept:
            return
        if not all((jnp if _spans_hosts(leaf) else np).isfinite(leaf).all() for leaf in leaves):
            log.warning("The state after step %d is not finite, so it isn't saved", step)
            return
        if is_writer := hosts.is_writer():
            self._clear_others()
        if together:
            hosts.barrier("a checkpoint's folder")
        checkpointer, progress = _checkpointer(together), {"step": step, "arrays": _described(leaves)}
        with self._cleared_on_failure(is_writer):
            checkpointer.save(target, dict(_stored(leaves)))

        def finish() -> None:
            with self._cleared_on_failure(is_writer):
                checkpointer.wait_until_finished()
                digests = seal(target) if is_writer else {}
            if is_writer:
                self._saves.commit(progress, {f"{target.name}/{name}": x for name, x in digests.items()})
            self._kept = target
            if is_writer:
                self._clear_others()

        if not background:
            return finish()
        self._saves.hold()
        thread = ThreadPoolExecutor(1)
        self._writing = thread.submit(finish)
        thread.shutdown(wait=False)

    def wait(self) -> None:
        """Returns once no checkpoint is being written, and raises that write's error."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    @contextlib.contextmanager
    def _cleared_on_failure(self, is_writer: bool) -> Iterator[None]:
        with needing_room(self._folder), _without_tracebacks():
            try:
                yield
            except Exception:
                if is_writer:
                    self._clear_others()
                raise

    def _clear_others(self) -> None:
        for path in set(self._folder.glob("step-*")) - {self._kept}:
            shutil.rmtree(path, ignore_errors=True)


def _spans_hosts(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated)


def _stored(leaves: list[Any]) -> list[tuple[str, Any]]:
    """By name. orbax refuses empty arrays."""
    return [(str(index), leaf) for index, leaf in enumerate(leaves) if 0 not in np.shape(leaf)]


def _read(folder: Path, names: list[str]) -> dict[str, np.ndarray]:
    import orbax.checkpoint as ocp

    whole = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
    return _checkpointer(together=False).restore(folder, restore_args=whole)


def _checkpointer(together: bool) -> Any:
    """`together`, each host writes the shards that it holds. Otherwise this host works alone."""
    import orbax.checkpoint as ocp

    host, options = jax.process_index(), ocp.options.MultiprocessingOptions
    hosts_at_work = options() if together else options(primary_host=host, active_processes={host})
    # Weights hardly compress.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=hosts_at_work)
    return ocp.AsyncCheckpointer(handler, _WRITING_SECONDS, multiprocessing_options=hosts_at_work)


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
