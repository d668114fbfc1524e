"""The paper as written, with the readings in docs/method.md.

Command: sibe run --config=paper --input=FILE --labelled=FILE --workdir=DIR
Cost: RoBERTa-large, and a graph over all pairs. On two cores, hours for a few thousand posts.
Score: its archetypes mostly encode the label; see docs/results.md.
"""

from sibe_jax.settings import Config


def get_config() -> Config:
    return Config()
