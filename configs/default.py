"""RoBERTa-large, and SiBeGNN repaired.

Command: sibe run --input=FILE --labelled=FILE --workdir=DIR
Cost: nearly all RoBERTa-large's. On two cores, hours for a few thousand posts.
Score: ahead of plain Ward and, on average, of BERTopic; see docs/results.md.
"""

from sibe_jax.departures import DEPARTURES
from sibe_jax.settings import Config


def get_config() -> Config:
    return Config().override({name: value for step in DEPARTURES.values() for name, value in step.items()})
