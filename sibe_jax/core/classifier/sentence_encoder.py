"""Names the frozen encoder whose vectors a stored model reads, in a way that holds on any machine."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Self

from sibe_jax.core.encoders.hub import Checkpoint


@dataclasses.dataclass(frozen=True)
class SentenceEncoder:
    # On the hub. It is None for a folder, whose path would mean nothing elsewhere.
    name: str | None
    # Of the weights, by which a copy in any folder is known.
    digest: str
    max_length: int

    @classmethod
    def of(cls, checkpoint: Checkpoint, max_length: int) -> Self:
        return cls(checkpoint.repository, _weights_digest(checkpoint), max_length)

    def matches(self, checkpoint: Checkpoint) -> bool:
        """Returns whether `checkpoint` is this encoder, or a copy of it."""
        if self.name and checkpoint.repository:
            return self.name == checkpoint.repository
        return self.digest == _weights_digest(checkpoint)


def _weights_digest(checkpoint: Checkpoint) -> str:
    return "".join(_file_digest(path, path.stat().st_mtime_ns) for path in checkpoint.weight_files())


@functools.cache
def _file_digest(path: Path, _modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
