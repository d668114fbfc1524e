"""`default` with a multilingual MiniLM as both encoder and classifier, and no English discourse features.

Command: sibe run --config=multilingual --input=FILE --labelled=FILE --workdir=DIR
Cost: about twice `small`'s for each token, as the model is twice as deep.
Score: its archetypes follow subject rather than language; see docs/languages.md.
"""

from sibe_jax.settings import Config, load_config

_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def get_config() -> Config:
    changes = {
        "classifier.model": _MODEL,
        # A usual rate for a model this small; the paper's is for RoBERTa-large.
        "classifier.learning_rate": 1e-4,
        "embed.model": _MODEL,
        # The length that it was trained to embed.
        "embed.max_length": 128,
        # The word lists and the affect heads read English only, so they would mark a text's language.
        "embed.feature_weight": 0.0,
    }
    return load_config("default", changes)
