"""Partial absorbed effects out of a fit, so that the rest of inference need not know of them.

They are partialled out of the covariates exactly, and out of the positions by giving the matrices
a weighted mean of zero. What is left is a model without them, whose matrices are reported less
their mean. For pair effects that is exact where each cell's information is the product of a factor
for its pair and one for its layer. Effects that cannot take up the mean matrix leave the matrices
as they are, and `BlockArrowInverse` partials them out of the positions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Cells
from mlnet.optimize.point import Point
from mlnet.policy import Policy
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.tucker import Tucker


def partial_out_absorbed(point: Point, coef_directions: Sequence[Array]) -> tuple[Point, Array]:
    """The same fit with the effects as an offset, and the ``(p, size)`` shifts of the covariates.

    ``coef_directions`` are the columns of the inverse Hessian that belong to the common
    coefficients. Covariates whose coefficients vary by layer are left as they are.
    """
    problem, predictor, source = point.problem, point.problem.predictor, point.problem.source
    assert isinstance(predictor, Tucker)
    absorbed, weights = source.absorbed, point.layer_weights.ravel()
    count, n_coef = source.n_common, source.n_coef
    fitted = predictor.structure(point.params)
    mean = np.tensordot(weights / weights.sum(), fitted.connection, 1)
    at = fitted.with_centred_connection(weights, absorbed) if absorbed.span_any_matrix else fitted
    moves = np.zeros((count, len(at.coef)))
    for move, direction in zip(moves, coef_directions, strict=True):
        # When a coefficient moves, so do the effects, and so does any mean latent term in them.
        step = predictor.structure(direction)
        if not absorbed.span_any_matrix:
            move[:] = step.coef
            continue
        moved = at._replace(connection=step.connection, coef=step.coef)
        move[:] = moved.with_centred_connection(weights, absorbed).coef
        move[n_coef:] += absorbed.spanning(
            step.sender.T @ mean @ at.receiver + at.sender.T @ mean @ step.receiver
        )
    shifts = np.linalg.solve(moves[:, :count], moves[:, n_coef:])
    offset = absorbed.on_cells(at.coef[n_coef:] - at.coef[:count] @ shifts)
    shifted = [x + absorbed.on_cells(s) for x, s in zip(source.covariates, shifts, strict=False)]
    source = replace(
        source,
        covariates=(*shifted, *source.covariates[count:]),
        offset=offset if source.offset is None else source.offset + offset,
        absorbed=AbsorbedEffects(),
    )
    at = at._replace(coef=at.coef[:n_coef])
    without = Tucker(at, predictor.nodes, predictor.symmetric)
    return Point(replace(problem, source=source, predictor=without), without.join(at)), shifts


def absorbed_bias_score(point: Point, dispersion: float, policy: Policy) -> Array:
    """The second-order score of the effects' own errors, were their cells independent.

    A pair's residuals sum to zero, so no sign flip of them shows this term. Under a log link it
    moves nothing but the effects.
    """
    source, fitted = point.problem.source, point.surface
    information = point.information.absorbed * source.absorbed.multiplicity
    variance = source.absorbed.on_cells(dispersion * reciprocal(information))

    def scores(cells: Cells) -> Array:
        limit = policy.max_predictor_variance * fitted.on(cells).unit ** 2
        shift = fitted.mean_curvature(cells) * np.minimum(cells.tile.cut(variance), limit) / 2
        return (-point.residuals(cells)[1] * shift).astype(source.dtype)

    return point.parameter_score(scores)
