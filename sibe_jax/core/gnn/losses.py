"""The four losses (Eq. 5-10), and the forms that the default recipe gives two of them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from sibe_jax.core.gnn.model import Embedding, normalise
from sibe_jax.core.gnn.objective import Data, Loss, OverEdges, Scalar
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.core.graph.signed import EdgeBatch, Signed
from sibe_jax.errors import InputError
from sibe_jax.parallel.precision import contract
from sibe_jax.settings import Config, GnnSettings, load_config

# The gap closes sooner on the edges that are trained on than among other neighbours.
_GAP_ALLOWANCE = 0.02
_BALANCING_ROUNDS = 5


def default_losses(config: str | Path | Config | GnnSettings = "default") -> list[Loss]:
    """Returns a recipe's four losses, named recon, sign, belief and orth, each at the recipe's weight.

    Args:
        config: A recipe's name, a config file, a Config, or its `gnn` section.
    """
    if isinstance(config, str | Path):
        config = load_config(config)
    settings = config.gnn if isinstance(config, Config) else config
    recon: Callable = SimilarityReconstruction(settings.smoothing_hops)
    if settings.recon_target == "signs":
        recon = OverEdges(edge_reconstruction, ("persona", "belief"), settings.loss_neighbours)
    term = sign_in_persona if settings.sign_space == "persona" else sign_in_belief
    sign = OverEdges(term, (settings.sign_space,), settings.loss_neighbours, (settings.margin,))
    orth: Callable = NeighbourDependence(settings.loss_neighbours)
    if settings.orth_kind == "covariance":
        orth = cross_covariance
    return [
        Loss("recon", recon, settings.recon_weight),
        Loss("sign", sign, settings.sign_weight),
        Loss("belief", belief_loss, settings.belief_weight),
        Loss("orth", orth, settings.orth_weight),
    ]


def is_built_in(loss: Loss) -> bool:
    if type(loss.fn) is OverEdges:
        return loss.fn.term in (edge_reconstruction, sign_in_persona, sign_in_belief)
    classes = SimilarityReconstruction, NeighbourDependence
    return type(loss.fn) in classes or loss.fn in (belief_loss, cross_covariance)


def edge_reconstruction(edges: EdgeBatch) -> Float[Array, "*edges"]:
    """Eq. 5-7: (σ(zᵢ·zⱼ) - A)², where A is 1 on a positive edge and 0 on a negative one.

    Weighting each sign by its share makes one mean over the edges of both.
    """
    return edges.share * jax.nn.sigmoid(-edges.sign * (edges.dots["persona"] + edges.dots["belief"])) ** 2


def sign_loss(sign: int, cosines: Float[Array, "*edges"], margin: Scalar) -> Float[Array, "*edges"]:
    """Eq. 8: ‖zᵢ - zⱼ‖² on a positive edge, and max(0, M - ‖zᵢ - zⱼ‖)² on a negative one."""
    squares = 2 - 2 * cosines
    return squares if sign > 0 else jnp.maximum(margin - _root(squares), 0) ** 2


def sign_in_persona(edges: EdgeBatch, margin: Scalar) -> Float[Array, "*edges"]:
    return sign_loss(edges.sign, edges.dots["persona"], margin)


def sign_in_belief(edges: EdgeBatch, margin: Scalar) -> Float[Array, "*edges"]:
    return sign_loss(edges.sign, edges.dots["belief"], margin)


def belief_loss(embedding: Embedding, data: Data) -> Scalar:
    """Eq. 9."""
    return optax.sigmoid_binary_cross_entropy(embedding.logits, data.beliefs).mean()


def cross_covariance(embedding: Embedding, data: Data) -> Scalar:
    """Eq. 10: the squared Frobenius norm of the covariance of the two spaces."""
    belief, persona = (z - z.mean(0) for z in (embedding.belief, embedding.persona))
    return ((_moment(belief, persona) / (len(belief) - 1)) ** 2).sum()


@dataclasses.dataclass(frozen=True)
class SimilarityReconstruction:
    """Σ (zᵢ·zⱼ - tᵢ·tⱼ)² / Σ (tᵢ·tⱼ)² over all pairs, exactly, in time linear in the nodes.

    z is the persona, and t the inputs after `hops` rounds of averaging over neighbours.
    """

    hops: int

    def target(self, data: Data) -> Float[Array, "nodes inputs"]:
        graph = data.graph
        if data.inputs is None or not isinstance(graph, NeighbourGraph):
            raise InputError("The similarity loss needs graph.kind=neighbours and gnn.inputs=features.")
        return jax.lax.fori_loop(0, self.hops, lambda _, x: normalise(graph.pool(x)), normalise(data.inputs))

    def __call__(self, embedding: Embedding, data: Data) -> Scalar:
        return similarity_gap(embedding.persona, *data.once(lambda data: factored(self.target(data))))


def factored(target: Float[Array, "nodes width"]) -> tuple[Float[Array, "nodes k"], Float[Array, "k k"]]:
    """Returns orthonormal columns Q and a matrix G such that target targetᵀ = Q G Qᵀ."""
    basis, triangle = jnp.linalg.qr(target)
    return basis, _moment(triangle.T, triangle.T)


def similarity_gap(z: Float[Array, "nodes width"], basis: Float[Array, "nodes k"], gram: Array) -> Scalar:
    """Returns ‖ZZᵀ - QGQᵀ‖² / ‖G‖².

    With Z = QA + E, where E is orthogonal to Q, the numerator is ‖AAᵀ - G‖² + 2‖AEᵀ‖² + ‖EᵀE‖². No term is
    negative. Expanding the square directly would cancel most digits just as the fit gets good.
    """
    inside = _moment(basis, z)
    # The gradient that reaches E is already orthogonal to Q, so none of it would pass through A.
    outside = z - contract("nk,kw->nw", basis, jax.lax.stop_gradient(inside))
    missed = _moment(outside, outside)
    gap = ((_moment(inside.T, inside.T) - gram) ** 2).sum() + (
        (2 * _moment(inside, inside) + missed) * missed
    ).sum()
    return gap / jnp.maximum((gram**2).sum(), 1e-12)


@dataclasses.dataclass(frozen=True)
class NeighbourDependence:
    """How much farther a message's opposite-label neighbours lie than its same-label ones, squared.

    A nearest-neighbour probe reads the label from this gap. Messages count by how mixed their
    neighbourhood is, so a subject that only one side discusses keeps its place.
    """

    neighbours: int

    def weights(self, data: Data) -> tuple[Signed[Float[Array, "nodes fan_out"]], Float[Array, " nodes"]]:
        """Returns each node's weights over each sign's edges, and how mixed the labels around it are."""
        near = self._near(data)
        same, opposite = (weights.sum(1) for weights in data.graph.weights)  # type: ignore[union-attr]
        mixing = 4 * same * opposite / jnp.maximum(same + opposite, 1e-12) ** 2
        # Two hops make it a property of the subject, and the power keeps only well-mixed subjects.
        mixing = near.pool(near.pool(mixing[:, None]))[:, 0] ** 4
        return Signed(*map(_balance, near.senders, near.weights)), mixing

    def __call__(self, embedding: Embedding, data: Data) -> Scalar:
        balanced, mixing = data.once(self.weights)
        edges = zip(balanced, self._near(data).squared_distances(embedding.persona), strict=True)
        same, opposite = ((weights * _root(squares, 1e-6)).sum(1) for weights, squares in edges)
        gaps = (opposite - same) / (opposite + same + 1e-6)
        return (mixing * (gaps + _GAP_ALLOWANCE)).mean() ** 2

    def _near(self, data: Data) -> NeighbourGraph:
        if not isinstance(data.graph, NeighbourGraph):
            raise InputError("The local independence loss needs graph.kind=neighbours.")
        return data.graph.closest(self.neighbours)


def _balance(
    senders: Int[Array, "nodes fan_out"], weights: Float[Array, "nodes fan_out"]
) -> Float[Array, "nodes fan_out"]:
    """Sinkhorn scaling, so that the few messages on the border between the labels don't stand for all."""

    def by_receiver(weights: Array) -> Array:
        return weights / jnp.maximum(weights.sum(1, keepdims=True), 1e-30)

    def one_round(_: int, weights: Array) -> Array:
        sent = jax.ops.segment_sum(weights.ravel(), senders.ravel(), len(senders))
        return by_receiver(weights / (sent[senders] + 1e-3))

    return jax.lax.fori_loop(0, _BALANCING_ROUNDS, one_round, by_receiver(weights))


def _root(squares: Float[Array, "*edges"], floor: float = 1e-12) -> Float[Array, "*edges"]:
    """Distances from their squares. The floor keeps the gradient finite where two points coincide."""
    return jnp.sqrt(jnp.maximum(squares, floor))


def _moment(a: Float[Array, "rows a"], b: Float[Array, "rows b"]) -> Float[Array, "a b"]:
    return contract("na,nb->ab", a, b)
