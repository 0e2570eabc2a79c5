"""The variance of the fitted predictor, as a sum over blocks of parameters.

Each block is refitted alone to the residuals, which are clustered by pair for what all layers
share. The covariances between blocks are left out: the regressors are nearly orthogonal.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, absorbed_sums, sweep
from mlnet.engine.tiles import whole_layers
from mlnet.inference.covariance.groups import cell_scores
from mlnet.inference.covariance.predictor import coefficient_variances
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.estimate import Estimate
from mlnet.inference.influence.base import Directions
from mlnet.predictor.blocks import invert_stack, reciprocal, stack
from mlnet.predictor.structure import Structure

Regressors = Callable[[Cells], Array]


class EffectPatterns(NamedTuple):
    """One side's effects of low rank: ``(T, r)`` scores and ``(r, n)`` loadings."""

    scores: Array
    loadings: Array


def predictor_variances(
    covariance: Sandwich,
    patterns: list[EffectPatterns] | None,
    covariates: Sequence[Array],
    places: Array | None = None,
) -> Array:
    """``(T, n1, n2)``, at conditioned covariates. Without ``patterns``, effects are free.

    With ``places`` in the flattened cells, the covariates and the result have a value for each.
    """
    influence, source = covariance.influence, covariance.influence.surface.source
    blocks = [influence.connection, influence.sender, influence.receiver]
    if patterns is not None:
        blocks = _factor_regressors(covariance.structure, patterns, influence.centred)

    def layer(cells: Cells) -> Array:
        values = blocks[0].on(cells)
        values = np.broadcast_to(values, (cells.tile.shape[0], *values.shape[1:]))
        return values + values.mT if source.symmetric else values

    total = np.zeros(source.shape)
    for regressors, axis in ((layer, "t"), (blocks[1].on, "i"), (blocks[2].on, "j")):
        for cells, values in _block_variances(covariance, regressors, axis):
            total[cells] += values
    if patterns is None:
        total += _effect_variances(covariance)
    total = total if places is None else total.ravel()[places]
    if influence.blockwise is None or not covariates:
        return total
    return total + coefficient_variances(covariance, covariates, places)


def absorbed_variance(estimate: Estimate, absorbed: AbsorbedEffects) -> Array:
    """That of each cell's absorbed effect, were the effect's cells independent."""
    fitted = estimate.influence.surface

    def weights(cells: Cells) -> list[Array]:
        return [fitted.residuals(Cells(fitted.source, cells.tile))[1]]

    (information,) = absorbed_sums(replace(fitted.source, absorbed=absorbed), weights)
    information = information * absorbed.multiplicity
    return absorbed.on_cells(estimate.plan.diagnostics.dispersion * reciprocal(information))


def _block_variances(
    covariance: Sandwich, regressors: Regressors, axis: str
) -> Iterator[tuple[slice, Array]]:
    """The blocks belong to the layers ``"t"``, the senders ``"i"`` or the receivers ``"j"``."""
    influence, source = covariance.influence, covariance.influence.surface.source
    tiles, clustered = whole_layers(source.shape, 24), covariance.grouping.clustered and axis != "t"

    def gram(first: Array, second: Array) -> Array:
        return np.einsum(f"taij,tbij->{axis}ab", first, second, optimize=True).astype(float)

    def sums(cells: Cells) -> tuple[Array, Array]:
        values = regressors(cells)
        errors = values * cell_scores(influence, covariance.grouping, cells, influence.surface)
        bread = gram(values * influence.surface.residuals(cells)[1][:, None], values)
        return bread, errors.sum(axis=0, keepdims=True) if clustered else gram(errors, errors)

    parts = (part for _, part in sweep(source, sums, tiles))
    if axis == "t":
        bread, meat = map(np.concatenate, zip(*parts, strict=True))
        meat *= source.cells_per_observation
    else:
        bread, meat = reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts)
        meat = gram(meat, meat) if clustered else meat
    inverse = invert_stack(bread)
    middle = inverse @ meat @ inverse

    def variance(cells: Cells) -> Array:
        values, own = regressors(cells), middle[cells.tile.layers] if axis == "t" else middle
        return np.einsum(f"taij,{axis}ab,tbij->tij", values, own, values, optimize=True)

    for tile, values in sweep(source, variance, tiles):
        yield tile.layers, values


def _effect_variances(covariance: Sandwich) -> Array:
    """Each free effect is a weighted mean of its cells. Both sides hold the level."""
    influence, source = covariance.influence, covariance.influence.surface.source

    def kernel(cells: Cells) -> Array:
        weight = influence.surface.residuals(cells)[1]
        squares = cell_scores(influence, covariance.grouping, cells, influence.surface)[:, 0] ** 2

        def of_mean(axis: tuple[int, ...]) -> Array:
            return (
                squares.sum(axis, keepdims=True) * reciprocal(weight.sum(axis, keepdims=True)) ** 2
            )

        return (of_mean((1,)) + of_mean((2,)) - of_mean((1, 2))).clip(0)

    return np.concatenate(
        [part for _, part in sweep(source, kernel, whole_layers(source.shape, 0))]
    )


def _factor_regressors(
    structure: Structure, patterns: list[EffectPatterns], centred: bool
) -> list[Directions]:
    """What each layer's, each sender's and each receiver's parameters multiply."""
    (sender, receiver), (k1, k2) = structure.positions, structure.connection.shape[1:]
    ones = [np.ones((1, side.shape[1])) for side in structure.positions]
    rows, columns = (
        stack(own.loadings, constant[: int(centred)])
        for own, constant in zip(patterns, ones, strict=True)
    )
    by_layer = Sides(
        stack(sender.repeat(k2, axis=0), rows, ones[0].repeat(len(columns), axis=0)),
        stack(np.tile(receiver, (k1, 1)), ones[1].repeat(len(rows), axis=0), columns),
    )
    own = [
        stack(side.connection @ side.receiver, pattern.scores[..., None] * constant)[:, :, None]
        for side, pattern, constant in zip(
            (structure, structure.transposed), patterns, ones[::-1], strict=True
        )
    ]
    return [
        Directions(Sides(*(side[None, :, None] for side in by_layer))),
        Directions(Sides(ones[0][None, None], own[0])),
        Directions(Sides(own[1], ones[1][None, None])),
    ]
