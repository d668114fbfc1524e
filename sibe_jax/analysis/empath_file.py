"""Where the default lexicon is."""

import importlib.util
from pathlib import Path

from sibe_jax.errors import InputError


def empath_file() -> Path:
    """Only the package's data is used: importing it would load an HTTP client."""
    if (package := importlib.util.find_spec("empath")) is None:
        raise InputError("Empath's lexicon is missing: run `pip install empath`.")
    return Path(str(package.origin)).parent / "data" / "categories.tsv"
