"""Arrays that are computed a run of rows at a time, kept on the disk, and joined at the end."""

import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sibe_jax.parallel import hosts
from sibe_jax.store.disk import file_digest, flush
from sibe_jax.store.saves import Saves

Arrays = Mapping[str, np.ndarray]


class Pieces:
    """The cuts are fixed, so the result doesn't depend on where a run was killed. All hosts call alike."""

    def __init__(self, folder: Path, every_seconds: float, rows: int, size: int) -> None:
        self._folder, self._saves, self._rows = folder, Saves(folder, every_seconds), rows
        latest = self._saves.latest()
        self._progress = latest[0] if latest else {"size": size, "done": 0, "count": 0}
        self._digests = latest[1] if latest else {}

    @property
    def done(self) -> int:
        return self._progress["done"]

    def write(self, path: Path, compute: Callable[[slice], tuple[Arrays, int]]) -> int:
        """Writes a .npz file of all rows. `compute` gives some rows and a count; the total is returned."""
        progress, size, unsaved = self._progress, self._progress["size"], []
        while True:
            start = progress["done"]
            arrays, count = compute(slice(start, start + size))
            progress |= {"done": start + size, "count": progress["count"] + count}
            if progress["done"] >= self._rows:
                break
            if hosts.is_writer():
                self._folder.mkdir(parents=True, exist_ok=True)
                for name, array in arrays.items():
                    unsaved.append(self._path(name, start))
                    np.save(unsaved[-1], array)
            del arrays
            if self._saves.due() and hosts.is_writer():
                self._commit(unsaved)
                unsaved = []
        if hosts.is_writer():
            with zipfile.ZipFile(path, "w") as archive:
                for name, last in arrays.items():
                    _join(archive, name, self._rows, self._stored(name, range(0, start, size)), last)
        return progress["count"]

    def _path(self, name: str, start: int) -> Path:
        return self._folder / f"{name}-{start}.npy"

    def _stored(self, name: str, starts: range) -> Iterator[np.ndarray]:
        return (np.load(self._path(name, start)) for start in starts)

    def _commit(self, paths: Sequence[Path]) -> None:
        for path in paths:
            flush(path)
            self._digests[path.name] = file_digest(path)
        self._saves.commit(self._progress, self._digests)


def _join(
    archive: zipfile.ZipFile, name: str, rows: int, first: Iterator[np.ndarray], last: np.ndarray
) -> None:
    """As `np.savez` would write the pieces' concatenation, which is never in memory."""
    header = {"descr": last.dtype.str, "fortran_order": False, "shape": (rows, *last.shape[1:])}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for piece in first:
            file.write(piece.tobytes())
        file.write(last.tobytes())
