"""Full-batch training, scanned in chunks of epochs."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from sibe_jax.core.gnn.model import Embedding, SiBeGNN
from sibe_jax.core.gnn.network import Network, is_key
from sibe_jax.core.gnn.objective import Loss, prepare_losses, total_loss
from sibe_jax.core.gnn.parts import Parts
from sibe_jax.core.gnn.problem import Problem, correction_for, embed
from sibe_jax.core.gnn.programs import compiled
from sibe_jax.core.graph.signed import Signed
from sibe_jax.core.recording import Checkpoints, Scalars
from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import accelerated, fetch
from sibe_jax.parallel.progress import progress_bar
from sibe_jax.parallel.spread import replicated
from sibe_jax.settings import GnnSettings

Prepared = list[list[Any]]
EPOCHS_PER_CHUNK = 10


class Diverged(InputError):
    """The total loss became infinite or NaN."""


@dataclasses.dataclass(frozen=True)
class Trained:
    """The network at its lowest total loss, its embeddings, and the total and each loss before each step."""

    network: Network
    belief: Float[np.ndarray, "nodes belief"]
    persona: Float[np.ndarray, "nodes persona"]
    curves: dict[str, Float[np.ndarray, " epochs"]]


class State(NamedTuple):
    network: Network
    optimizer: optax.OptState
    best: Network
    best_loss: Float[Array | np.ndarray, ""]


def prepared_for(problem: Problem, parts: Parts, settings: GnnSettings) -> Prepared:
    """Returns what the losses work out once, before the training."""
    nodes, dtype = len(problem.data.beliefs), problem.data.beliefs.dtype
    shapes = (nodes, settings.belief_size), (nodes, settings.persona_size), (nodes,)
    arguments = parts.numbers_as(dtype)[0], Embedding(*(np.zeros(s, dtype) for s in shapes)), problem.data  # type: ignore[arg-type]
    return compiled(prepare_losses, *arguments, own_code=parts.own_code)(*arguments)


def first_state(parts: Parts, settings: GnnSettings, nodes: int, seed: int, dtype: np.dtype) -> State:
    def in_precision(x: Any) -> Any:
        return np.asarray(x, dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x

    network = jax.tree.map(in_precision, Network.of(SiBeGNN(settings, nodes, seed, parts.layer)))
    optimizer = parts.numbers_as(dtype)[1](np.int32(0))
    return State(network, optimizer.init(network.params), network, np.array(np.inf, dtype))


def train(
    problem: Problem,
    prepared: Prepared,
    parts: Parts,
    settings: GnnSettings,
    seed: int,
    show_progress: bool = True,
    checkpoints: Checkpoints | None = None,
    scalars: Scalars | None = None,
) -> Trained:
    """Trains on the devices that the problem lies on, going on from a checkpoint if there is one.

    Seeds, loss weights, rates and the number of epochs all share one compiled program.
    """
    beliefs, names = problem.data.beliefs, ["total", *(loss.name for loss in parts.losses)]
    state, correction = first_state(parts, settings, len(beliefs), seed, beliefs.dtype), None
    if problem.needs_correction:
        correction = Signed(*np.zeros((2, len(beliefs), settings.input_size), beliefs.dtype))
    curves, done = np.zeros((settings.epochs, len(names)), beliefs.dtype), 0
    arrays = fetch(_plain_leaves((state, correction)))
    if checkpoints and (restored := checkpoints.restore([curves, *arrays])):
        done, (curves, *arrays) = restored[0], map(np.array, restored[1])
    state, correction = _placed(arrays, (state, correction), beliefs.sharding)
    del arrays
    if correction is not None and not done:
        correction = correction_for(problem.data, state.network.params["table"], settings.weighted)
    problem = dataclasses.replace(problem, correction=correction)
    fixed = problem, prepared, *parts.numbers_as(beliefs.dtype), np.int32(settings.epochs)
    if done < settings.epochs:
        program = compiled(run_chunk, state, np.int32(done), *fixed, own_code=parts.own_code)
    with (
        progress_bar("Training SiBeGNN", settings.epochs, "epoch", show_progress, done) as bar,
        contextlib.ExitStack() as ending,
    ):
        if checkpoints:
            ending.callback(checkpoints.wait)
        for first in range(done, settings.epochs, EPOCHS_PER_CHUNK):
            state, values = program(state, np.int32(first), *fixed)
            done = min(first + EPOCHS_PER_CHUNK, settings.epochs)
            curves[first:done] = fetch(values)[: done - first]
            _check_finite(curves, parts.losses)
            if scalars:
                for epoch in range(first, done):
                    scalars.write(epoch, dict(zip(names, curves[epoch].tolist(), strict=True)))
            if checkpoints and done < settings.epochs:
                checkpoints.save(
                    done, [curves, *_plain_leaves((state, correction))], background=accelerated()
                )
            bar.update(done - first)
    embedding = fetch(compiled(embed_all, state.best, problem, own_code=parts.own_code)(state.best, problem))
    if not all(np.isfinite(space).all() for space in embedding):
        raise Diverged("SiBeGNN's embeddings are not finite: look for a division by zero in the layer.")
    return Trained(state.best, embedding.belief, embedding.persona, dict(zip(names, curves.T, strict=True)))


def embed_all(network: Network, problem: Problem) -> Embedding:
    return embed(network.module(), problem)


def run_chunk(
    state: State,
    first: Int[Array, ""],
    problem: Problem,
    prepared: Prepared,
    losses: list[Loss],
    optimizer_at: Partial,
    epochs: Int[Array, ""],
) -> tuple[State, Float[Array, "chunk curves"]]:
    """Returns the state after a chunk of epochs from `first` on, and the total and each loss at each."""

    def step(state: State, epoch: Array) -> tuple[State, Array]:
        def objective(params: dict) -> tuple[Array, tuple[Array, Network]]:
            model = dataclasses.replace(state.network, params=params).module(training=True)
            total, values = total_loss(losses, embed(model, problem), problem.data, prepared)
            return total, (values, state.network.after(model))

        params = state.network.params
        (total, (values, network)), gradient = jax.value_and_grad(objective, has_aux=True)(params)
        # Line searches and plateau schedules read the extra arguments.
        updates, optimizer_state = optax.with_extra_args_support(optimizer_at(epoch)).update(
            gradient, state.optimizer, params, value=total, grad=gradient, value_fn=lambda x: objective(x)[0]
        )
        # The last chunk may run past the last epoch.
        better = (total < state.best_loss) & (epoch < epochs)
        best = optax.tree.where(better, (network, total), (state.best, state.best_loss))
        network = dataclasses.replace(network, params=optax.apply_updates(params, updates))
        return State(network, optimizer_state, *best), jnp.append(total, values)

    state, values = jax.lax.scan(step, state, first + jnp.arange(EPOCHS_PER_CHUNK, dtype=first.dtype))
    # Left to itself the compiler might shard a learned table, and the next chunk would compile anew.
    return replicated(state, like=problem.data.beliefs), values


def _check_finite(curves: Float[np.ndarray, "epochs curves"], losses: list[Loss]) -> None:
    if not len(bad := np.flatnonzero(~np.isfinite(curves[:, 0]))):
        return
    at_fault = zip(losses, curves[bad[0], 1:], strict=True)
    names = ", ".join(loss.name for loss, value in at_fault if loss.weight and not np.isfinite(value))
    raise Diverged(
        f"SiBeGNN's loss is not finite at epoch {bad[0]} ({names or 'total'}): lower gnn.learning_rate or"
        " the loss weights, or look for a root, log or division at zero in your own loss or layer."
    )


def _plain_leaves(tree: Any) -> list[Any]:
    """Random keys become integers, which a checkpoint can hold."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]


def _placed[Tree](arrays: list[np.ndarray], like: Tree, sharding: jax.sharding.Sharding) -> Tree:
    """Undoes `_plain_leaves`, on these devices."""

    def one(array: np.ndarray, leaf: Any) -> jax.Array:
        placed = jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
        return jax.random.wrap_key_data(placed, impl=jax.random.key_impl(leaf)) if is_key(leaf) else placed

    leaves, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(structure, list(map(one, arrays, leaves)))
