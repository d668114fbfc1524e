"""RoBERTa-large with calibrated probabilities, and SiBeGNN repaired.

Command: sibe run --input=FILE --labelled=FILE --workdir=DIR
Cost: nearly all RoBERTa-large's. On two cores, hours for a few thousand posts.
Score: ahead of plain Ward and, on average, of BERTopic; see docs/results.md.
"""

from sibe_jax.departures import CLASSIFIER_DEPARTURES, DEPARTURES
from sibe_jax.settings import Config


def get_config() -> Config:
    steps = CLASSIFIER_DEPARTURES, *DEPARTURES.values()
    return Config().override({name: value for step in steps for name, value in step.items()})
