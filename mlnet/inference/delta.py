"""The delta method for any smooth function of the fitted predictor.

With ``g`` the function's gradient in all parameters, ``H`` their information and ``J`` the Jacobian
of the predictor, the cells have the influence ``J H^-1 g``. That takes one solve, and it counts the
error in the positions and in the fixed effects. The fit's own sandwich then sums the squares.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.errors import Refusal
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.inference.covariance.clusters import holds_layers
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.influence.base import (
    Blocks,
    CellFunctions,
    Directions,
    Influence,
    SharedInfluence,
)
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import FittedPredictor, Point
from mlnet.policy import Policy
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.factors import Factors, on_cells
from mlnet.predictor.structure import Structure

#: On the squared residual of a solve. It leaves a standard error right to about three digits.
TOLERANCE = 1e-7


class Linearised(NamedTuple):
    """A function's first-order error.

    Attributes
    ----------
    gradient, direction
        ``g`` and ``H^-1 g``.
    coef : (p,)
        The function's explicit derivative in the user's coefficients. Under the dyadic covariance
        it is no part of ``g``, and is applied to the errors that the fit has for them.
    """

    gradient: Array
    direction: Array
    coef: Array


class Spread(NamedTuple):
    """A standard error and its degrees of freedom."""

    bse: float
    df: float


class DeltaMethod:
    """Standard errors for functions of the predictor at ``point``, under the fit's covariance.

    Parameters
    ----------
    point
        With the conditioned covariates of the covariance's influence.
    times : (T,)
        The place of each layer in their sequence.
    by_layer
        Whether the functions rest on parameters of single layers. Clusters of whole layers show no
        error in those, so they are left out, as they are for the connection matrices.
    """

    def __init__(
        self, point: Point, covariance: Sandwich, times: Array, by_layer: bool, policy: Policy
    ) -> None:
        self.point, self._covariance, self._times, self._policy = point, covariance, times, policy
        grouping = covariance.grouping
        ways = tuple(way for way in grouping.groups if not (by_layer and holds_layers(way)))
        if grouping.groups and not ways:
            raise Refusal(
                "clusters of whole layers say nothing of the error in one layer's total; use "
                "another covariance, or find_changes to let layers vary as wholes"
            )
        self._dyadic = grouping.cov_type == "dyadic"
        # The nodes' part of the dyadic covariance is added to that by pair.
        cov_type = "pair" if self._dyadic else grouping.cov_type
        self._grouping = grouping._replace(cov_type=cov_type, groups=ways)

    def gradient(self, layers: Array, weights: Array) -> Array:
        """That of the predictor summed with ``(len(layers), n1, n2)`` weights on cells in use."""
        everywhere = np.zeros(self.point.problem.source.shape, self.point.problem.source.dtype)
        everywhere[layers] = weights
        return self.point.parameter_score(lambda cells: cells.blank(cells.tile.cut(everywhere)))

    def latent_gradient(self, layers: Array, weights: Array) -> Array:
        """That of the latent term plus the degree effects, for weights that cancel the effects."""
        at = self.point.factors
        left, right = Sides(at.left, at.right).select(layers)
        by_sender, by_receiver = (np.zeros((len(at.row), *s.shape[1:])) for s in (left, right))
        by_sender[layers], by_receiver[layers] = right @ weights.mT, left @ weights
        score = Factors(by_sender, by_receiver, *map(np.zeros_like, at[2:]))
        return self.point.problem.predictor.vjp(self.point.params, score)

    def linearised(self, gradient: Array, coef: Array) -> Linearised:
        """The error of a function with these gradients through the predictor, and beside it."""
        if not self._dyadic:
            conditioned = coef @ self._covariance.influence.conditioning.basis
            n_absorbed = self.point.problem.source.absorbed.size
            gradient = gradient + np.pad(
                conditioned, (len(gradient) - len(coef) - n_absorbed, n_absorbed)
            )
        direction = solve(self.point, gradient, damping=1.0, relative=TOLERANCE)[0]
        return Linearised(gradient, direction, coef)

    def spread(self, function: Linearised) -> Spread:
        """The function's standard error."""
        if not (function.direction.any() or function.coef.any()):
            return Spread(0.0, np.inf)
        covariance, grouping = self._covariance, self._grouping
        point, absorbed = self.point, self.point.problem.source.absorbed
        step = point.problem.predictor.jvp(point.params, function.direction)
        tangent = point.factors.tangent(step).astype(point.problem.source.dtype)
        own = self._as_coefficient(_Tangent(tangent, step.coef, absorbed))
        variance = self._with_node_shocks(own, function.coef) if self._dyadic else own.coef
        if absorbed and grouping.corrected and all(len(way) == 1 for way in grouping.groups):
            shifts = function.gradient[-absorbed.size :] * reciprocal(point.information.absorbed)
            trends = _PairTrends(
                absorbed.on_cells(shifts), covariance.influence.surface, self._times
            )
            variance.add(self._as_coefficient(trends).coef)
        variance.blocks[:] += covariance.hidden_variance(function.coef[None])
        df = variance.df.item() if grouping.corrected else np.inf
        return Spread(float(np.sqrt(variance.variance.item())), df)

    def _as_coefficient(self, functions: CellFunctions) -> Sandwich:
        """The covariance of a gravity model whose one coefficient has this influence."""
        influence = self._covariance.influence
        source = influence.surface.source
        n_layers, *n_nodes = source.shape
        nothing = Directions(Sides(*(np.zeros((n_layers, 0, 1, n), source.dtype) for n in n_nodes)))
        empty = Blocks(*(np.zeros((size, 0, 1)) for size in source.shape))
        reduced = Influence(
            influence.surface,
            nothing,
            nothing,
            nothing,
            influence.leverage,
            Blocks(*(part[..., 0] for part in empty)),
            influence.conditioning._replace(basis=np.eye(1)),
            SharedInfluence(functions, np.eye(1), empty),
            jackknife_scores=influence.jackknife_scores,
            jackknife_share=influence.jackknife_share,
        )
        rows, columns = (np.zeros((n_layers, n)) for n in n_nodes)
        structure = Structure.without_dimensions(rows, columns, np.zeros(1))
        return Sandwich(reduced, structure, self._grouping, self._policy)

    def _with_node_shocks(self, by_pair: Sandwich, coef: Array) -> VarianceBlocks:
        """The dyadic variance, from the pairs' errors through the predictor."""
        no_layers, covariance = np.zeros(0, dtype=int), self._covariance
        (own,) = by_pair.group_errors(no_layers, False)
        pairs, nodes = covariance.group_errors(no_layers, False)
        shocks = covariance.node_shocks(own.coef)
        errors = np.hstack([own.coef + coef @ pairs.coef, shocks + coef @ nodes.coef])
        return VarianceBlocks.of(errors[None])._replace(max_df=covariance.max_df)


class _OneFunction(ABC):
    """`CellFunctions` with one value in each cell."""

    @abstractmethod
    def values(self, cells: Cells) -> Array:
        """``(T, rows, columns)``, on a tile through all layers."""

    def on(self, cells: Cells, transpose: bool = False) -> Array:
        values = self.values(cells)
        return (values.mT if transpose else values)[:, None]

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        return np.einsum("tij,tij->ij", self.values(cells), scores)[None]


@dataclass(frozen=True)
class _Tangent(_OneFunction):
    """``J d``, on cells whose source has the absorbed effects in its offset."""

    low_rank: Sides
    coef: Array
    absorbed: AbsorbedEffects

    def values(self, cells: Cells) -> Array:
        with_effects = Cells(replace(cells.source, absorbed=self.absorbed), cells.tile)
        return on_cells(self.low_rank, self.coef, with_effects)


@dataclass(frozen=True)
class _PairTrends(_OneFunction):
    """A stand-in for the influence through the pair effects, which is constant in each pair.

    A pair's scores sum to zero, so clusters of whole pairs do not show the error in its effect. The
    scores' linear trend has the same variance as their true sum if the layers are independent, and
    of all contrasts it comes about nearest to that under serial correlation.
    """

    influence: Array
    surface: FittedPredictor
    times: Array

    def values(self, cells: Cells) -> Array:
        weight = self.surface.residuals(cells)[1]
        shares, times = weight * reciprocal(weight.sum(axis=0)), self.times[:, None, None]
        trend = times - np.sum(shares * times, axis=0)
        # A pair with a single cell has a trend of rounding errors, but also a score of zero.
        trend *= np.sqrt(reciprocal(np.sum(shares * trend**2, axis=0))) * (weight > 0)
        return (cells.tile.cut(self.influence) * trend).astype(weight.dtype)
