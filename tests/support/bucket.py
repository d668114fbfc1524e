"""A stand-in for a bucket: `bucket:///some/folder` is that folder, and each write is whole or absent."""

import os
import uuid
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem


class Bucket(LocalFileSystem):
    protocol = "bucket"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(os.fspath(path).removeprefix("bucket://"))

    def pipe_file(self, path, value, mode="overwrite", **_):
        target = Path(self._strip_protocol(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        upload = target.with_name(f".partial.{uuid.uuid4().hex}")
        upload.write_bytes(value)
        try:
            (os.link if mode == "create" else os.replace)(upload, target)
        finally:
            upload.unlink(missing_ok=True)

    def put_file(self, source, target, **_):
        self.pipe_file(target, Path(source).read_bytes())

    def get_file(self, source, target, **_):
        Path(target).write_bytes(self.cat_file(source))

    def find(self, path, **options):
        """A listing never fails because an object has just gone."""
        while True:
            try:
                return super().find(path, on_error="omit", **options)
            except FileNotFoundError:
                continue


fsspec.register_implementation("bucket", Bucket, clobber=True)
