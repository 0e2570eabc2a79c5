"""The exact inverse of the joint information, for problems small enough to factor.

Each layer's own parameters meet the other layers' only through the shared ones. The information is
therefore an arrow, and eliminating the layers leaves one dense matrix.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import whole_layers
from mlnet.inference.layer_elimination import JITTER, Design, eliminate
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import Gauge, reciprocal


def arrow_cost(design: Design) -> tuple[float, float]:
    """About how many bytes and floating-point operations the exact covariance takes."""
    n_layers, pairs = len(design.matrices), design.n_nodes[0] * design.n_nodes[1]
    entries, own, shared = design.n_entries, design.n_own, design.n_shared
    reported = design.predictor.interaction(design.params).connection[0].size
    held = own * (own + shared) + 2 * entries * shared + pairs * (6 + reported)
    by_layer = n_layers * own * (own**2 + own * shared + shared**2)
    by_pair = pairs * shared * (shared / 2 + n_layers * (2 + 2 * entries))
    return 8.0 * (n_layers * held + 4 * shared**2), 2.0 * (by_layer + by_pair)


class Arrow:
    """The factored information at a maximum, with the positions held standardised.

    Attributes
    ----------
    score, weight : (T, n1, n2)
    own_inverse : (T, m, m)
        The inverse information about each layer's ``m`` own parameters.
    response : (T, m, G)
        Minus how they move with the ``G`` shared parameters.
    shared_inverse : (G, G)
    own_variance, mirror_covariance : (T, n1, n2)
        What the own parameters add to the variance of a cell's predictor, and to its covariance
        with the reverse cell's.
    curvature : (T, entries, G)
    observed_inverse : (G, G)
        The residuals' part of the Hessian between the matrices and the shared parameters, and
        ``shared_inverse`` with all such parts counted. Unless ``observed``, that part is taken
        at its mean of zero.
    """

    def __init__(self, point: Point, design: Design, observed: bool) -> None:
        self.point, self.design, self.observed = point, design, observed
        source = point.problem.source
        information, bend = np.zeros((2, design.n_shared, design.n_shared))
        stored: list[Array] = []
        tiles = whole_layers(source.shape, design.n_entries + 4 * sum(design.pattern.movable))
        kernel = partial(eliminate, point, design, observed)
        for tile, (layers, *sums) in sweep(source, kernel, tiles):
            stored = stored or [np.empty((source.shape[0], *part.shape[1:])) for part in layers]
            for whole, part in zip(stored, layers, strict=True):
                whole[tile.layers] = part
            information += sums[0]
            bend += sums[1]
        self.score, self.weight, self.own_inverse, self.response, self.curvature = stored[:5]
        self.own_variance, self.mirror_covariance = stored[5:]

        constraints = linalg.block_diag(
            *map(_idle_directions, design.pattern.gauges), np.zeros((len(design.at.coef), 0))
        )
        scale = np.sqrt(reciprocal(np.diag(information)))
        self.shared_inverse = _constrained_inverse(information, scale, constraints, np.linalg.inv)
        self.observed_inverse = self.shared_inverse
        try:
            if observed:
                self.observed_inverse = _constrained_inverse(
                    information + bend, scale, constraints, _definite_inverse
                )
        except np.linalg.LinAlgError:
            # Only short of a maximum, or along a direction that is flat to rounding.
            self.curvature[:] = 0

    def solve(self, score: Array) -> Array:
        """Solve with the Gauss-Newton part of the Hessian."""
        design, result = self.design, np.zeros_like(score)
        predictor, entries, (k1, k2) = (
            design.predictor,
            design.pattern.entries,
            design.pattern.movable,
        )
        given, step = predictor.structure(score), predictor.structure(result)
        flat = (len(given.connection), given.connection[0].size)
        own = np.hstack([given.connection.reshape(flat)[:, entries], *given.effects])
        shared = predictor.join([given.sender[:k1].T, given.receiver[:k2].T, given.coef])
        shared = self.shared_inverse @ (shared - np.tensordot(own, self.response, 2))
        own = (self.own_inverse @ own[..., None])[..., 0] - self.response @ shared
        step.sender[:k1], step.receiver[:k2], step.coef[:] = design.split_shared(shared)
        matrices, step.sender_effects[:], step.receiver_effects[:] = design.split_own(own)
        step.connection.reshape(flat)[:, entries] = matrices
        return result


def _idle_directions(gauge: Gauge) -> Array:
    """``(n k, count)``: the changes of one side's positions that other parameters can undo."""
    return np.kron(gauge.basis.T, np.eye(len(gauge.idle)))[:, gauge.idle.T.ravel()]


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
