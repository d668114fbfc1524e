"""The rows of each ablation table."""

import dataclasses
import itertools
from typing import Any

from sibe_jax.departures import DEPARTURES
from sibe_jax.errors import InputError
from sibe_jax.settings import Config

_MOST_GRID_ROWS = 10_000


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    config: Config
    # Without the network, the input vectors are clustered.
    network: bool = True


def loss_variants(base: Config) -> list[Variant]:
    """The paper's Table A3, and the untrained network as a control."""

    def without(*losses: str) -> Config:
        return base.override({f"gnn.{loss}_weight": 0 for loss in losses})

    return [
        Variant("all losses", base),
        Variant("without orth", without("orth")),
        Variant("without sign", without("sign")),
        Variant("without belief", without("belief")),
        Variant("without orth and sign", without("orth", "sign")),
        Variant("only recon", without("orth", "sign", "belief")),
        Variant("untrained network", base.override({"gnn.epochs": 0})),
        Variant("no network", base, network=False),
    ]


def clustering_variants(base: Config) -> list[Variant]:
    """The paper's Table A2."""
    grid = "cluster.pca_variance=0.5,0.6,0.7;cluster.merge_threshold=0.75,0.8;cluster.k_min=2,3,4"
    return grid_variants(base.override({"cluster.k_min": 2, "cluster.k_max": 20}), grid)


def step_variants(base: Config) -> list[Variant]:
    """From `paper` to `default`, one departure at a time, with the workdir's own belief labels."""
    config = Config(seed=base.seed, precision=base.precision, classifier=base.classifier)
    variants = [Variant("paper", config)]
    for name, changes in DEPARTURES.items():
        variants.append(Variant(f"+ {name}", config := config.override(changes)))
    return variants


def grid_variants(base: Config, grid: str) -> list[Variant]:
    """Every combination in `NAME=A,B;NAME=C,D`."""
    axes: dict[str, Any] = {}
    rows = 1
    for axis in filter(str.strip, grid.split(";")):
        name, equals, values = axis.partition("=")
        name = name.strip().removeprefix("config.")
        if not equals or name in axes:
            raise InputError(
                f"--grid has {axis!r}: write each setting once, as in 'gnn.margin=0.5,1;gnn.epochs=50'."
            )
        if name == "seed":
            raise InputError(
                "--grid can't hold seed: every row runs with --seeds seeds, from config.seed up."
            )
        axes[name] = list(dict.fromkeys(value.strip() for value in values.split(",")))
        rows *= len(axes[name])
    if rows > _MOST_GRID_ROWS:
        raise InputError(f"--grid has {rows:,} combinations; the limit is {_MOST_GRID_ROWS:,}.")
    points = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    return [
        Variant(
            ", ".join(f"{name.split('.')[-1]} {value}" for name, value in point.items()), base.override(point)
        )
        for point in points
    ]


TABLES = {"losses": loss_variants, "clustering": clustering_variants, "steps": step_variants}
