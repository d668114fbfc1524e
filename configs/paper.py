"""The paper as written, with the readings in docs/method.md."""

from sibe_jax.settings import Config


def get_config() -> Config:
    return Config()
