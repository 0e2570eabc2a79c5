"""The delta method for any smooth function of the fitted predictor.

With ``g`` the function's gradient in all parameters, ``H`` their information and ``J`` the Jacobian
of the predictor, the cells have the influence ``J H^-1 g``. That takes one solve, and it counts the
error in the positions and in the fixed effects. The fit's own sandwich then sums the squares.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.inference.covariance.dyadic import coefficient_shocks
from mlnet.inference.covariance.groups import CovType
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.influence.base import Blocks, Directions, SharedInfluence
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.policy import Policy
from mlnet.predictor.factors import Factors, on_cells
from mlnet.predictor.structure import Structure

#: On the squared residual of a solve. It leaves a standard error right to about three digits.
TOLERANCE = 1e-7


class Linearised(NamedTuple):
    """A function's first-order error.

    Attributes
    ----------
    direction
        ``H^-1 g`` for the part of the gradient that acts through the predictor.
    coef : (p,)
        The rest of the gradient, which is in the user's coefficients.
    """

    direction: Array
    coef: Array


class Spread(NamedTuple):
    """A standard error and its degrees of freedom."""

    bse: float
    df: float


class DeltaMethod:
    """Standard errors for functions of the predictor at ``point``, under the fit's covariance.

    The point has the conditioned covariates of the covariance's influence.
    """

    def __init__(self, point: Point, covariance: Sandwich, policy: Policy) -> None:
        self.point, self._covariance, self._policy = point, covariance, policy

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
        """The error of a function with this gradient in the parameters, and in the coefficients."""
        return Linearised(solve(self.point, gradient, damping=1.0, relative=TOLERANCE)[0], coef)

    def spread(self, function: Linearised) -> Spread:
        """The function's standard error."""
        if not (function.direction.any() or function.coef.any()):
            return Spread(0.0, np.inf)
        covariance, grouping = self._covariance, self._covariance.grouping
        dyadic = grouping.cov_type == "dyadic"
        sandwich = self._as_coefficient(function, "pair" if dyadic else grouping.cov_type)
        variance = sandwich.coef
        if dyadic:
            variance.add(VarianceBlocks.of(self._node_shocks(sandwich, function.coef)[None]))
        variance.blocks[:] += covariance.hidden_variance(function.coef[None])
        df = variance.df.item() if grouping.corrected else np.inf
        return Spread(float(np.sqrt(variance.variance.item())), df)

    def _as_coefficient(self, function: Linearised, cov_type: CovType) -> Sandwich:
        """The covariance of a gravity model whose one coefficient has the function's influence."""
        influence = self._covariance.influence
        source = influence.surface.source
        n_layers, *n_nodes = source.shape
        nothing = Directions(Sides(*(np.zeros((n_layers, 0, 1, n), source.dtype) for n in n_nodes)))
        functions = _CellInfluence(
            self.point,
            function.direction,
            influence.blockwise,
            function.coef @ influence.conditioning.basis,
        )
        empty = Blocks(*(np.zeros((size, 0, 1)) for size in source.shape))
        reduced = replace(
            influence,
            connection=nothing,
            sender=nothing,
            receiver=nothing,
            information=Blocks(*(part[..., 0] for part in empty)),
            conditioning=influence.conditioning._replace(basis=np.eye(1)),
            blockwise=SharedInfluence(functions, np.eye(1), empty),
            exact=None,
            extra_variance=None,
            hidden_bias=None,
        )
        rows, columns = (np.zeros((n_layers, n)) for n in n_nodes)
        structure = Structure.without_dimensions(rows, columns, np.zeros(1))
        grouping = self._covariance.grouping._replace(cov_type=cov_type)
        return Sandwich(reduced, structure, grouping, self._policy)

    def _node_shocks(self, by_pair: Sandwich, coef: Array) -> Array:
        """``(1, nodes)``: those of the coefficients as the fit has them, and those of the rest."""
        no_layers = np.zeros(0, dtype=int)
        (own,) = by_pair.group_errors(no_layers, False)
        pairs, nodes = self._covariance.group_errors(no_layers, False)
        source = self._covariance.influence.surface.source
        return coef @ nodes.coef + coefficient_shocks(own.coef - coef @ pairs.coef, source)


class _CellInfluence:
    """The `CellFunctions` of one `Linearised` function; ``coef`` is on the conditioned scale."""

    def __init__(
        self, point: Point, direction: Array, shared: SharedInfluence | None, coef: Array
    ) -> None:
        step, source = point.problem.predictor.jvp(point.params, direction), point.problem.source
        self._low_rank, self._linear = point.factors.tangent(step).astype(source.dtype), step.coef
        self._absorbed, self._shared = source.absorbed, shared if coef.any() else None
        self._coef = coef

    def on(self, cells: Cells, transpose: bool = False) -> Array:
        values = self._through_predictor(cells)
        if (shared := self._shared) is not None:
            values += np.tensordot(self._coef @ shared.coef, shared.directions.on(cells), (0, 1))
        return (values.mT if transpose else values)[:, None]

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        sums = np.einsum("tij,tij->ij", self._through_predictor(cells), scores)
        if (shared := self._shared) is not None:
            errors = shared.directions.through_layers(cells, scores)
            sums += np.tensordot(self._coef @ shared.coef, errors, 1)
        return sums[None]

    def _through_predictor(self, cells: Cells) -> Array:
        with_effects = Cells(replace(cells.source, absorbed=self._absorbed), cells.tile)
        return on_cells(self._low_rank, self._linear, with_effects)
