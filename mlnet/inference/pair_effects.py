"""What one effect for each ordered pair changes in the inference.

The pair effects are partialled out of the covariates exactly, and out of the positions by giving
the matrices a weighted mean of zero. What is left is treated as a model without them, whose
matrices are reported less their mean. That is exact where each cell's information is the product of
a factor for its pair and one for its layer.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.bias import parameter_score
from mlnet.inference.diagnostics import MOST_VARIANCE, Diagnostics
from mlnet.inference.estimate import Estimate
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.tucker import Tucker


def held_fixed(point: Point, coef_directions: Sequence[Array]) -> Point:
    """The same fit with the pair effects as an offset, and covariates that they leave alone."""
    problem, predictor, source = point.problem, point.problem.predictor, point.problem.source
    assert isinstance(predictor, Tucker)
    count, shape, weights = (
        len(source.covariates),
        (1, *source.shape[1:]),
        point.layer_weights.ravel(),
    )
    fitted = predictor.structure(point.params)
    mean = np.tensordot(weights / weights.sum(), fitted.connection, 1)
    at = fitted.with_mean_matrix_in_pairs(weights)
    moves = np.zeros((count, len(at.coef)))
    for move, direction in zip(moves, coef_directions, strict=True):
        # The pair effects follow a coefficient, and so do the positions that the matrices multiply.
        step = predictor.structure(direction)
        move[:] = (
            at._replace(connection=step.connection, coef=step.coef)
            .with_mean_matrix_in_pairs(weights)
            .coef
        )
        move[count:] += (
            step.sender.T @ mean @ at.receiver + at.sender.T @ mean @ step.receiver
        ).ravel()
    slopes = np.linalg.solve(moves[:, :count], moves[:, count:])
    offset = (at.coef[count:] - at.coef[:count] @ slopes).reshape(shape)
    source = replace(
        source,
        covariates=tuple(
            x + slope.reshape(shape) for x, slope in zip(source.covariates, slopes, strict=True)
        ),
        offset=offset if source.offset is None else source.offset + offset,
        pair_effects=False,
    )
    at = at._replace(coef=at.coef[:count])
    plain = Tucker(at, predictor.nodes, predictor.symmetric)
    return Point(replace(problem, source=source, predictor=plain), plain.join(at))


def dispersion(diagnostics: Diagnostics, pair_share: float, point: Point) -> float:
    """The diagnostics' dispersion, allowing for the share of the cells that pair effects use up."""
    known = point.problem.likelihood.known_variance
    return diagnostics.dispersion / (1 if known else 1 - pair_share)


def own_bias_score(point: Point, dispersion: float) -> Array:
    """The second-order score of the pair effects' own errors, which no flip of a pair shows.

    Under a log link it moves nothing but the pair effects.
    """
    source = point.problem.source
    variance = dispersion * reciprocal(point.information.pairs).reshape(1, *source.shape[1:])

    def pull(cells: Cells) -> Array:
        most = MOST_VARIANCE * point.surface.on(cells).unit ** 2
        shift = point.surface.bend(cells) * np.minimum(cells.tile.cut(variance), most) / 2
        return (-point.residuals(cells)[1] * shift).astype(source.dtype)

    return parameter_score(point, pull)


def set_apart(estimate: Estimate, point: Point) -> Estimate:
    """Take the pair effects out of the coefficients, and measure the serial correlation."""
    source, structure, raw = point.problem.source, estimate.structure, estimate.uncorrected
    count = len(source.covariates)
    return replace(
        estimate,
        structure=structure._replace(coef=structure.coef[:count]),
        uncorrected=raw._replace(coef=raw.coef[:count]),
        pair_effects=structure.coef[count:].reshape(source.shape[1:]),
        serial=Sides(
            *(_serial_inflation(point, side.connection) for side in (raw, raw.transposed))
        ),
    )


def _serial_inflation(point: Point, connection: Array) -> Array:
    """The variance of the residuals along each dimension's path, over that of independent ones."""
    paths = [
        np.linalg.svd(rows, full_matrices=False)[0][:, 0, None, None]
        for rows in connection.swapaxes(0, 1)
    ]

    def kernel(cells: Cells) -> Terms:
        pearson = point.pearson(cells)
        along = [cells.tile.cut(path) * pearson for path in paths]
        return along, [np.vdot(values, values) for values in along]

    _, independent, by_pair = margins_and_pairs(point.problem.source, kernel, [])
    return np.maximum([np.vdot(sums, sums) for sums in by_pair] * reciprocal(independent), 1)
