"""The optimiser that `gnn.optimizer` or `classifier.optimizer` names."""

import optax

from sibe_jax.core.adam import ADAM
from sibe_jax.settings import Config


def adam(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """Adam as PyTorch computes it."""
    return optax.chain(ADAM, optax.scale_by_learning_rate(learning_rate))


def named_optimizer(
    config: Config, setting: str, learning_rate: optax.ScalarOrSchedule
) -> optax.GradientTransformation:
    """Ours, the config file's or optax's, at this rate."""
    config.check_code()
    name = config.flat()[setting]
    make = adam if name == "adam" else config.own_code(setting) or getattr(optax, name)
    return make(learning_rate)
