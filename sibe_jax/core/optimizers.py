"""The optimiser that `gnn.optimizer` or `classifier.optimizer` names."""

from collections.abc import Callable

import optax

from sibe_jax.core.adam import ADAM
from sibe_jax.settings import Config


def adam(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """Adam as PyTorch computes it."""
    return optax.chain(ADAM, optax.scale_by_learning_rate(learning_rate))


def optimizer_maker(config: Config, setting: str) -> Callable[..., optax.GradientTransformation]:
    """Returns the function from a learning rate to the optimiser: ours, the config file's or optax's."""
    config.check_code()
    name = config.flat()[setting]
    return adam if name == "adam" else config.own_code(setting) or getattr(optax, name)


def named_optimizer(
    config: Config, setting: str, learning_rate: optax.ScalarOrSchedule
) -> optax.GradientTransformation:
    """Returns that optimiser at this rate."""
    return optimizer_maker(config, setting)(learning_rate)
