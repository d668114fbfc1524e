"""The four losses (Eq. 4-10), and the forms that the default recipe gives two of them."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from sibe_jax.core.gnn.model import Embedding, Messages, SiBeGNN
from sibe_jax.core.gnn.problem import Problem, aggregate
from sibe_jax.core.graph.signed import Signed
from sibe_jax.parallel.precision import contract
from sibe_jax.parallel.spread import map_rows
from sibe_jax.settings import GnnSettings

LOSSES = ("recon", "sign", "belief", "orth")
Scalar = Float[Array, ""]
# The gap closes sooner on the edges that are trained on than among other neighbours.
_GAP_ALLOWANCE = 0.02


def embed(model: SiBeGNN, problem: Problem, settings: GnnSettings) -> Embedding:
    messages = problem.messages
    if model.table is not None:
        messages = aggregate(problem.graph, model.table[...], settings)
        if problem.correction is not None:
            messages = Messages(jax.tree.map(jnp.add, messages.signed, problem.correction), None)
    return map_rows(lambda some, model: model(some), messages, model)


def total_loss(
    model: SiBeGNN, problem: Problem, settings: GnnSettings, knobs: Mapping[str, Scalar]
) -> tuple[Scalar, Float[Array, " 4"]]:
    """Eq. 4, and its four parts before weighting. `knobs` holds the traced settings."""
    z = embed(model, problem, settings)
    recon_on_edges = problem.smoothed is None

    def on_edges(
        sign: int, counts: Signed[Scalar], dots: tuple[Array, ...]
    ) -> tuple[tuple[Array, ...], Array]:
        parts = (sign_loss(sign, dots[0], knobs["margin"]),)
        if not recon_on_edges:
            return parts, knobs["sign_weight"][None]
        # Eq. 7 is one mean over the edges of both signs.
        share = counts[sign < 0] / jnp.maximum(counts.positive + counts.negative, 1)
        weights = jnp.stack([knobs["sign_weight"], knobs["recon_weight"]])
        return (*parts, share * edge_reconstruction(sign, dots[0] + dots[1])), weights

    tables = (z.persona, z.belief) if settings.sign_space == "persona" else (z.belief, z.persona)
    total, edge_parts = (problem.loss_graph or problem.graph).edge_loss(
        on_edges, tables[: 1 + recon_on_edges]
    )
    parts = {"belief": belief_loss(model.belief_head(z.belief)[:, 0], problem.labels)}
    if problem.smoothed is not None:
        parts["recon"] = similarity_reconstruction(z.persona, problem.smoothed)
    parts["orth"] = (
        cross_covariance(z) if problem.balanced is None else neighbour_dependence(z.persona, problem)
    )
    total += sum(knobs[f"{name}_weight"] * part for name, part in parts.items())
    parts |= dict(zip(("sign", "recon"), edge_parts, strict=False))
    return total, jnp.stack([parts[name] for name in LOSSES])


def edge_reconstruction(sign: int, dots: Float[Array, "*edges"]) -> Float[Array, "*edges"]:
    """Eq. 5-7: (σ(zᵢ·zⱼ) - A)², where A is 1 on a positive edge and 0 on a negative one."""
    return jax.nn.sigmoid(-sign * dots) ** 2


def sign_loss(sign: int, cosines: Float[Array, "*edges"], margin: Scalar) -> Float[Array, "*edges"]:
    """Eq. 8: ‖zᵢ - zⱼ‖² on a positive edge, and max(0, M - ‖zᵢ - zⱼ‖)² on a negative one."""
    return 2 - 2 * cosines if sign > 0 else jnp.maximum(margin - _distance(cosines), 0) ** 2


def belief_loss(logits: Float[Array, " nodes"], labels: Float[Array, " nodes"]) -> Scalar:
    """Eq. 9."""
    return optax.sigmoid_binary_cross_entropy(logits, labels).mean()


def cross_covariance(z: Embedding) -> Scalar:
    """Eq. 10: the squared Frobenius norm of the covariance of the two spaces."""
    return _squared_moment(z.belief - z.belief.mean(0), z.persona - z.persona.mean(0), len(z.belief) - 1)


def similarity_reconstruction(persona: Float[Array, "nodes p"], target: Float[Array, "nodes t"]) -> Scalar:
    """Σ (zᵢ·zⱼ - tᵢ·tⱼ)² / Σ (tᵢ·tⱼ)² over all pairs, exactly, in time linear in the nodes."""
    pairs = ((persona, persona), (persona, target), (target, target))
    own, shared, scale = (_squared_moment(a, b, len(target)) for a, b in pairs)
    return (own - 2 * shared + scale) / jnp.maximum(scale, 1e-12)


def neighbour_dependence(persona: Float[Array, "nodes p"], problem: Problem) -> Scalar:
    """How much farther a message's opposite-label neighbours lie than its same-label ones, squared.

    A nearest-neighbour probe reads the label from this gap. Messages count by how mixed their
    neighbourhood is, so a subject that only one side discusses keeps its place.
    """
    assert problem.loss_graph and problem.balanced and problem.mixing is not None
    edges = zip(problem.balanced, problem.loss_graph.dots(persona), strict=True)
    same, opposite = ((weights * _distance(cosines, 1e-6)).sum(1) for weights, cosines in edges)
    gaps = (opposite - same) / (opposite + same + 1e-6)
    return (problem.mixing * (gaps + _GAP_ALLOWANCE)).mean() ** 2


def _distance(cosines: Float[Array, "*edges"], floor: float = 1e-12) -> Float[Array, "*edges"]:
    """Between unit vectors. The floor keeps the gradient finite where they coincide."""
    return jnp.sqrt(jnp.maximum(2 - 2 * cosines, floor))


def _squared_moment(a: Float[Array, "nodes a"], b: Float[Array, "nodes b"], count: int) -> Scalar:
    return ((contract("na,nb->ab", a, b) / count) ** 2).sum()
