"""The exact inverse of the joint information, for problems small enough to factor.

A layer's own parameters meet those of other layers only through the shared ones. The information is
therefore block-arrow: block diagonal, with one dense border. Eliminating the layers leaves one
dense Schur complement.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import whole_layers
from mlnet.inference.influence.elimination import JITTER, eliminate
from mlnet.inference.influence.jacobian import Jacobian, PartialledJacobian
from mlnet.inference.influence.pair_shifts import PairRegression
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import Invariances, reciprocal
from mlnet.predictor.tucker import Tucker

#: The error allowed in a parameter's information when pair effects are partialled out, as a share.
SHIFT_TOLERANCE = 1e-7


def exact_cost(jacobian: Jacobian) -> tuple[float, float]:
    """About how many bytes and floating-point operations the exact covariance takes."""
    n_layers, pairs = len(jacobian.matrices), jacobian.n_nodes[0] * jacobian.n_nodes[1]
    entries, own, shared = jacobian.n_entries, jacobian.n_own, jacobian.n_shared
    held = n_layers * (own * (own + shared) + 3 * entries * shared + 6 * pairs)
    by_layer = n_layers * own * (own**2 + own * shared + shared**2)
    by_pair = pairs * shared * (shared / 2 + n_layers * (2 + 2 * entries))
    return 8.0 * (held + shared * (pairs / 2 + 4 * shared)), 2.0 * (by_layer + by_pair)


class BlockArrowInverse:
    """The factored information at a maximum, with the positions held standardised.

    Attributes
    ----------
    score, weight : (T, n1, n2)
    own_inverse : (T, m, m)
        The inverse information about each layer's own parameters.
    slopes : (T, m, G)
        Minus how those move with the shared parameters.
    shared_inverse : (G, G)
        The inverse of the Schur complement.
    own_variance, mirror_covariance : (T, n1, n2)
        What the own parameters add to the variance of a cell's predictor, and to its covariance
        with the reverse cell's.
    curvature : (T, entries, G)
    observed_inverse : (G, G)
        The residuals' part of the Hessian between the matrices and the shared parameters, and
        ``shared_inverse`` with all such parts counted. Unless ``observed``, that part is taken
        at its mean of zero.
    shifts : (n1, n2, G)
        If ``absorbed`` effects are given, which the point holds as an offset: how they move with
        the shared parameters. The slopes and the inverses then allow for that.
    """

    def __init__(
        self,
        point: Point,
        jacobian: Jacobian,
        observed: bool,
        absorbed: AbsorbedEffects | None = None,
    ) -> None:
        source, predictor = point.problem.source, point.problem.predictor
        assert isinstance(predictor, Tucker)
        self.source, self.jacobian, self.observed = source, jacobian, observed
        information, residual_part = np.zeros((2, jacobian.n_shared, jacobian.n_shared))
        stored: list[Array] = []
        tiles = whole_layers(source.shape, jacobian.n_entries + 4 * sum(jacobian.movable))
        kernel = partial(eliminate, point, jacobian, observed)
        for tile, (layers, *sums) in sweep(source, kernel, tiles):
            stored = stored or [np.empty((source.shape[0], *part.shape[1:])) for part in layers]
            for whole, part in zip(stored, layers, strict=True):
                whole[tile.layers] = part
            information += sums[0]
            residual_part += sums[1]
        self.score, self.weight, self.own_inverse, self.slopes, self.curvature = stored[:5]
        self.own_variance, self.mirror_covariance = stored[5:]
        self.shifts: Array | None = None
        if absorbed is not None:
            self._partial_out(absorbed, information, residual_part)

        invariances = predictor.pattern(predictor.structure(point.params)).invariances
        constraints = linalg.block_diag(
            *map(_redundant_directions, invariances, predictor.nodes),
            np.zeros((jacobian.n_coef, 0)),
        )
        scale = np.sqrt(reciprocal(np.diag(information)))
        self.shared_inverse = _constrained_inverse(information, scale, constraints, np.linalg.inv)
        self.observed_inverse = self.shared_inverse
        try:
            if observed:
                self.observed_inverse = _constrained_inverse(
                    information + residual_part, scale, constraints, _definite_inverse
                )
        except np.linalg.LinAlgError:
            # Only short of a maximum, or along a direction that is flat to rounding.
            self.curvature[:] = 0

    def pair_regression(self, absorbed: AbsorbedEffects) -> PairRegression:
        return PairRegression(self.source, absorbed, self.jacobian, self.weight, self.own_inverse)

    def _partial_out(
        self, absorbed: AbsorbedEffects, information: Array, residual_part: Array
    ) -> None:
        """Update the slopes, and both parts of the Schur complement in place."""
        regression = self.pair_regression(absorbed)
        sums = regression.sums(PartialledJacobian(self.jacobian, self.slopes))
        shifts = regression.solve(sums, SHIFT_TOLERANCE * np.diag(information))
        moved = regression.functions(shifts)
        half = (sums + regression.sums(moved) / 2) @ shifts.T
        information += half + half.T
        half = np.tensordot(
            self.curvature, moved.slopes[:, : self.jacobian.n_entries], ((0, 1), (0, 1))
        )
        residual_part += half + half.T
        self.slopes += moved.slopes
        self.shifts = moved.shifts

    @property
    def observed_slopes(self) -> Array:
        """``slopes`` under the Hessian of ``observed_inverse``."""
        if not self.curvature.any():
            return self.slopes
        return self.slopes - self.own_inverse[..., : self.jacobian.n_entries] @ self.curvature


def _redundant_directions(invariance: Invariances, weights: Array) -> Array:
    """``(n k, count)``: the changes of one side's positions that other parameters can undo."""
    return np.kron((invariance.basis * weights).T, np.eye(len(invariance.redundant)))[
        :, invariance.redundant.T.ravel()
    ]


def _definite_inverse(matrix: Array) -> Array:
    root = np.linalg.inv(np.linalg.cholesky(matrix))
    return root.T @ root


def _constrained_inverse(
    matrix: Array, scale: Array, constraints: Array, invert: Callable[[Array], Array]
) -> Array:
    """The inverse on the directions that are orthogonal to the columns of ``constraints``."""
    basis = np.linalg.qr(scale[:, None] * constraints)[0]

    def projected(values: Array) -> Array:
        values = values - basis @ (basis.T @ values)
        return values - values @ basis @ basis.T

    outer = np.outer(scale, scale)
    regular = projected(matrix * outer) + basis @ basis.T + np.diag(np.where(scale, JITTER, 1))
    return projected(invert(regular)) * outer
