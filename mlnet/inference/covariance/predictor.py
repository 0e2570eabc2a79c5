"""What the error in the coefficients adds to the variance of the fitted predictor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import gathered
from mlnet.inference.covariance.blocks import Contrasts
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.influence.base import Directions, Influence
from mlnet.inference.influence.varying_scores import VaryingScores, linear_directions


def coefficient_variances(
    covariance: Sandwich, covariates: Sequence[Array], places: Array | None
) -> Array:
    """``x' V x`` in every cell, for conditioned covariates less all that the other parameters fit.

    With ``places`` in the flattened cells, the covariates and the result have a value for each.
    """
    influence, source = covariance.influence, covariance.influence.surface.source
    weights = np.linalg.inv(influence.conditioning.basis)
    nothing = np.zeros(0, dtype=int), sparse.csr_array((len(weights), 0))
    matrix = covariance.of_contrasts(Contrasts(weights, *nothing))
    # A cell meets one coefficient of each covariate, or else the row of zeros that is added here.
    columns = source.slopes(np.arange(len(matrix)) + 1) - 1
    columns = np.broadcast_to(columns, (source.shape[0], len(covariates)))
    matrix = np.pad(matrix, (0, 1))
    middle, parts = matrix[columns[:, :, None], columns[:, None]], _partialled(influence)
    with_pairs, of_pairs = _through_pair_effects(influence, matrix)

    if places is not None:
        layer, sender, receiver = np.unravel_index(places, source.shape)
        values = np.hstack(
            [_at_places(part, source, places, covariates) @ mix for part, mix in parts]
        )
        variance = np.zeros(len(places))
        for a, own in enumerate(values.T):
            variance += own * np.vecdot(middle[layer, a], values)
            variance += 2 * own * with_pairs[columns[layer, a], sender, receiver]
        return variance + of_pairs[sender, receiver]

    def kernel(cells: Cells) -> Array:
        layers, rows, receivers = cells.tile
        values = np.concatenate([np.moveaxis(p.on(cells), 1, -1) @ mix for p, mix in parts], -1)
        half = values @ middle[layers, None]
        half += 2 * np.moveaxis(with_pairs[columns[layers], rows, receivers], 1, -1)
        return np.vecdot(half, values) + of_pairs[rows, receivers]

    return gathered(replace(source, covariates=tuple(covariates)), kernel)


def _partialled(influence: Influence) -> list[tuple[Directions, Array]]:
    """Functions of the cells, with the matrices that turn them into the partialled covariates."""
    directions, free = linear_directions(influence)
    assert directions.coef is not None and influence.blockwise is not None
    # A cell's influence on the coefficients is their model variance times its partialled
    # covariates, so the inverse of that variance gives the partialled covariates back.
    precision = np.linalg.inv(directions.coef[: len(free)] @ free.T)
    precision = np.pad(precision, ((0, len(directions.coef) - len(free)), (0, 0)))
    parts = [(directions, precision[:, : influence.surface.source.n_common])]
    if isinstance(scores := influence.blockwise.directions, VaryingScores):
        parts.append((scores.residuals, np.eye(len(scores.kept))))
    return parts


def _through_pair_effects(influence: Influence, matrix: Array) -> tuple[Array, Array]:
    """Pair effects move with varying coefficients: the covariance with each, and the variance."""
    source, shared = influence.surface.source, influence.blockwise
    assert shared is not None
    if not isinstance(shared.directions, VaryingScores) or shared.directions.pairs is None:
        zeros = np.broadcast_to(0.0, (len(matrix), *source.shape[1:]))
        return zeros, zeros[0]
    shifts, varying = shared.directions.pairs.shifts, slice(source.n_common, source.n_coef)
    products = shifts @ matrix[varying]
    return np.moveaxis(products, -1, 0), np.vecdot(products[..., varying], shifts)


def _at_places(
    directions: Directions, source: Source, places: Array, covariates: Sequence[Array]
) -> Array:
    """``(len(places), q)``: the directions, in cells that may occur more than once."""
    assert directions.coef is not None
    layer, sender, receiver = np.unravel_index(places, source.shape)
    leading = source.shape[0], len(directions.coef)
    slopes = np.broadcast_to(source.slopes(directions.coef), (*leading, len(covariates)))
    rows, columns = (np.broadcast_to(s, (*leading, *s.shape[2:])) for s in directions.low_rank)
    values = np.zeros((len(places), leading[1]))
    for number, x in enumerate(covariates):
        values += slopes[layer, :, number] * x[:, None]
    for width in range(rows.shape[2]):
        values += rows[layer, :, width, sender] * columns[layer, :, width, receiver]
    return values
