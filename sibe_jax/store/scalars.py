"""Training curves for TensorBoard."""

import io
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from sibe_jax.parallel import hosts
from sibe_jax.store.disk import needing_room, replacing

_PREFIX = "events.out.tfevents."
# A record is its length and a checksum, then an event and a checksum.
_HEADER, _FOOTER = 12, 4


class Scalars:
    """One training's curves. The first write drops an earlier run's values from that step on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path: Path | None = None

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Steps must not go back, and a fresh training must start at the step that the last one did."""
        if not hosts.is_writer():
            return
        from tensorboard.compat.proto.summary_pb2 import Summary

        self._path = self._path or self._start(step)
        summary = Summary(value=[Summary.Value(tag=name, simple_value=x) for name, x in values.items()])
        with needing_room(self._folder), self._path.open("ab") as file:
            file.write(_record(step=step, summary=summary))

    def _start(self, step: int) -> Path:
        # A running TensorBoard notices a new file, but not a rewritten one.
        earlier, now = sorted(self._folder.glob(f"{_PREFIX}*.sibe")), time.time_ns()
        path = self._folder / f"{_PREFIX}{now // 10**9}.{now % 10**9:09}.sibe"
        kept = _records_before(earlier[-1].read_bytes(), step) if earlier else ()
        with replacing(path) as partial:
            partial.write_bytes(b"".join([_record(file_version="brain.Event:2"), *kept]))
        for old in earlier:
            old.unlink()
        return path


def _record(**fields: object) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event

    return _framed(Event(wall_time=time.time(), **fields).SerializeToString())


def _framed(event: bytes) -> bytes:
    from tensorboard.summary.writer.record_writer import RecordWriter

    RecordWriter(buffer := io.BytesIO()).write(event)
    return buffer.getvalue()


def _records_before(data: bytes, step: int) -> Iterator[bytes]:
    """Stops at a record that a kill cut short."""
    from tensorboard.compat.proto.event_pb2 import Event

    start = 0
    while start + _HEADER < len(data):
        end = start + _HEADER + struct.unpack_from("<Q", data, start)[0] + _FOOTER
        body = data[start + _HEADER : end - _FOOTER]
        if end > len(data) or _framed(body) != data[start:end]:
            return
        event = Event.FromString(body)
        if event.HasField("summary") and event.step < step:
            yield data[start:end]
        start = end
