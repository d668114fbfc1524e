"""RoBERTa-large, and SiBeGNN repaired."""

from sibe_jax.departures import DEPARTURES
from sibe_jax.settings import Config


def get_config() -> Config:
    return Config().override({name: value for step in DEPARTURES.values() for name, value in step.items()})
