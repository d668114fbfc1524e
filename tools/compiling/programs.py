"""Each program by name, at the paper's sizes."""

import dataclasses
from collections.abc import Callable

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.core.encoders.families import architecture_of
from sibe_jax.experiments.timing.inputs import random_config
from sibe_jax.settings import Config, load_config
from tools.compiling import stage_2, transformers
from tools.compiling.work import Work


@dataclasses.dataclass(frozen=True)
class Sizes:
    layers: int = 24
    messages: int = 553_648

    @property
    def roberta(self) -> Architecture:
        return architecture_of(
            random_config("roberta-large") | {"num_hidden_layers": self.layers}, "roberta-large"
        )


PROGRAMS: dict[str, Callable[[Sizes, Config], Work]] = {
    "encode": lambda sizes, _: transformers.encode(sizes.roberta),
    "finetune": lambda sizes, config: transformers.finetune(sizes.roberta, config),
    "neighbours": lambda sizes, config: stage_2.neighbour_search(sizes.messages, config),
    "threshold": lambda sizes, _: stage_2.threshold_edges(sizes.messages),
    "sibegnn": lambda sizes, config: stage_2.training(sizes.messages, config),
    "sibegnn-paper": lambda sizes, _: stage_2.training(sizes.messages, load_config("paper")),
    "ward": lambda sizes, config: stage_2.ward_search(sizes.messages, config),
}
