"""Full-batch training, scanned in chunks of epochs."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from sibe_jax.core.adam import ADAM
from sibe_jax.core.gnn.losses import LOSSES, embed, total_loss
from sibe_jax.core.gnn.model import SiBeGNN
from sibe_jax.core.gnn.problem import TRACED, Problem, correction_for, structure_of
from sibe_jax.core.graph.signed import Signed
from sibe_jax.core.recording import Checkpoints, Scalars
from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import fetch
from sibe_jax.parallel.process import enable_compilation_cache
from sibe_jax.parallel.progress import progress_bar
from sibe_jax.parallel.spread import replicated
from sibe_jax.settings import GnnSettings

_EPOCHS_PER_CHUNK = 10
CURVES = ("total", *LOSSES)


@dataclasses.dataclass(frozen=True)
class Trained:
    """The model at its lowest total loss, its embeddings, and each of CURVES before each step."""

    model: SiBeGNN
    belief: Float[np.ndarray, "nodes belief"]
    persona: Float[np.ndarray, "nodes persona"]
    curves: Float[np.ndarray, "epochs 5"]


class _State(NamedTuple):
    model: SiBeGNN
    moments: optax.OptState
    best: SiBeGNN
    best_loss: Float[Array | np.ndarray, ""]


def train(
    problem: Problem,
    settings: GnnSettings,
    seed: int,
    show_progress: bool = True,
    checkpoints: Checkpoints | None = None,
    scalars: Scalars | None = None,
) -> Trained:
    """Seeds, loss weights, rates and the number of epochs all share one compiled program.

    It runs on the devices that the problem lies on.
    """
    enable_compilation_cache()
    dtype, structure = problem.labels.dtype, structure_of(settings)
    model = jax.tree.map(lambda leaf: leaf.astype(dtype), SiBeGNN(settings, len(problem.labels), seed))
    moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(ADAM.init, model))
    state = _State(model, moments, model, np.array(np.inf, dtype))
    curves, done = np.zeros((settings.epochs, len(CURVES)), dtype), 0
    correction = None
    if problem.exact is not None:
        correction = Signed(*np.zeros((2, len(problem.labels), settings.input_size), dtype))
    leaves, structure_of_state = jax.tree.flatten((state, correction))
    if checkpoints and (restored := checkpoints.restore([curves, *leaves])):
        done, (curves, *leaves) = restored[0], map(np.array, restored[1])
    leaves = [jax.make_array_from_callback(x.shape, problem.labels.sharding, x.__getitem__) for x in leaves]
    state, correction = jax.tree.unflatten(structure_of_state, leaves)
    del leaves, model, moments
    if correction is not None and not done:
        correction = correction_for(problem, state.model.table[...])
    problem = dataclasses.replace(problem, exact=None, correction=correction)
    knobs = {name: np.array(getattr(settings, name), dtype) for name in TRACED}
    with progress_bar("Training SiBeGNN", settings.epochs, "epoch", show_progress) as bar:
        bar.update(done)
        for first in range(done, settings.epochs, _EPOCHS_PER_CHUNK):
            epochs = np.arange(first, first + _EPOCHS_PER_CHUNK)
            state, losses = run_chunk(state, problem, knobs, epochs, settings.epochs, structure)
            done = min(first + _EPOCHS_PER_CHUNK, settings.epochs)
            curves[first:done] = fetch(losses)[: done - first]
            if not np.isfinite(curves).all():
                raise InputError("SiBeGNN's loss is not finite: lower gnn.learning_rate or the loss weights.")
            if scalars:
                for epoch in range(first, done):
                    scalars.write(epoch, dict(zip(CURVES, curves[epoch].tolist(), strict=True)))
            if checkpoints and done < settings.epochs:
                checkpoints.save(done, [curves, *jax.tree.leaves((state, correction))])
            bar.update(done - first)
    belief, persona = fetch(_embed(state.best, problem, structure))
    return Trained(state.best, belief, persona, curves)


_embed = jax.jit(embed, static_argnames="settings")


@jax.jit(static_argnames="settings")
def run_chunk(
    state: _State,
    problem: Problem,
    knobs: Mapping[str, Float[Array, ""]],
    epochs: Int[Array, " chunk"],
    last: int,
    settings: GnnSettings,
) -> tuple[_State, Float[Array, "chunk 5"]]:
    def step(state: _State, epoch: Array) -> tuple[_State, Array]:
        (loss, parts), gradient = jax.value_and_grad(total_loss, has_aux=True)(
            state.model, problem, settings, knobs
        )
        # Decay joins the gradient before Adam, as in torch.optim.Adam.
        gradient = optax.tree.add_scale(gradient, knobs["weight_decay"], state.model)
        direction, moments = ADAM.update(gradient, state.moments)
        rate = knobs["learning_rate"] * (1 - settings.linear_decay * epoch.astype(loss.dtype) / last)
        # The last chunk may run past the last epoch.
        better = (loss < state.best_loss) & (epoch < last)
        best = optax.tree.where(better, (state.model, loss), (state.best, state.best_loss))
        return _State(optax.tree.add_scale(state.model, -rate, direction), moments, *best), jnp.append(
            loss, parts
        )

    state, losses = jax.lax.scan(step, state, epochs)
    # Left to itself the compiler might shard a learned table, and the next chunk would compile anew.
    return replicated(state, like=problem.labels), losses
