import json

import pytest

from sibe_jax.corpus import ReadOptions, read_corpus


@pytest.fixture
def write(tmp_path):
    """Saves bytes, text or a JSON value under a name, and returns the path."""

    def save(name, content):
        if not isinstance(content, str | bytes):
            content = "\n".join(map(json.dumps, content)) if name.endswith("l") else json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(write):
    """Saves a file as `write` does, and returns its corpus under the options given."""
    return lambda name, content, **options: read_corpus([write(name, content)], ReadOptions(**options))
