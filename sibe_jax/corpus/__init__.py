"""Message files in, one Arrow table out; cleaning and duplicates."""

from sibe_jax.corpus.cleaning import PLACEHOLDERS, clean
from sibe_jax.corpus.duplicates import Distinct, distinct_texts
from sibe_jax.corpus.labelled import Labelled, read_labelled
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.remote import shown
from sibe_jax.corpus.sources import list_files
from sibe_jax.corpus.table import Corpus, read_corpus

__all__ = [
    "PLACEHOLDERS",
    "Corpus",
    "Distinct",
    "Labelled",
    "ReadOptions",
    "clean",
    "distinct_texts",
    "list_files",
    "read_corpus",
    "read_labelled",
    "shown",
]
