"""`default` with all-MiniLM-L6-v2 as the classifier, for laptops and the demo."""

from sibe_jax.settings import Config, load_config


def get_config() -> Config:
    changes = {
        "classifier.model": "sentence-transformers/all-MiniLM-L6-v2",
        # A model this small underfits at the paper's rate.
        "classifier.learning_rate": 1e-4,
    }
    return load_config("default", changes)
