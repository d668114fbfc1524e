"""`default` with all-MiniLM-L6-v2 as the classifier, for laptops and the demo.

Command: sibe run --config=small --input=FILE --labelled=FILE --workdir=DIR
Cost: on two cores, minutes for a few thousand posts.
Score: `default`'s stage 2, with a smaller classifier; see docs/classifiers.md.
"""

from sibe_jax.settings import SENTENCE_ENCODER, Config, load_config


def get_config() -> Config:
    changes = {
        "classifier.model": SENTENCE_ENCODER,
        # A usual rate for a model this small; the paper's is for RoBERTa-large.
        "classifier.learning_rate": 1e-4,
    }
    return load_config("default", changes)
