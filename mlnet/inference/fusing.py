"""From two fitted unfoldings to positions and connection matrices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import (
    invert,
    invert_stack,
    noise_inflation,
    unpack,
    with_ones,
)
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure, leading_directions, side_by_side
from mlnet.predictor.unfolding import Unfolded, UnfoldingBlocks


class Mode(NamedTuple):
    """An unfolding at its maximum.

    Attributes
    ----------
    active : (T, n) bool
        Its columns that have cells.
    loading_variance : (d - 1, d - 1, n)
        The inverse curvature of the profile likelihood.
    centred
        Whether it has the constant column.
    """

    fit: Unfolded
    active: Array
    loading_variance: Array
    centred: bool = True

    def regression(self, positions: Array) -> Array:
        """``(T, k + 1, n)``: takes a row of scores to its fit on positions and the constant."""
        design = with_ones(positions, self.centred) * self.active[:, None]
        return invert_stack(gram(design)) @ design


def fuse(fits: Sequence[Unfolded], modes: Sequence[Mode], rank: tuple[int, int]) -> Structure:
    """Positions from the singular vectors of the centred fits, sharpened once on each other.

    The matrices are the mean of what the two unfoldings give, so that reversing every edge
    transposes them exactly. Both ``fits`` have standardised loadings.
    """
    positions = []
    for (loadings, scores), mode, k in zip(fits, modes, rank, strict=True):
        slopes = scores[:, :-1]
        mean = gram(slopes, mode.regression(np.zeros((0, slopes.shape[-1]))))
        centred = side_by_side((slopes - mean) * mode.active[:, None])
        positions.append(leading_directions(centred, k) @ loadings)

    def cores() -> list[Array]:
        return [
            gram(fit.scores, mode.regression(other))
            for fit, other, mode in zip(fits, positions[::-1], modes, strict=True)
        ]

    axes = [
        leading_directions(side_by_side(core[:, :-1, :-1]), k)
        for core, k in zip(cores(), rank, strict=True)
    ]
    positions = [axis @ fit.loadings for axis, fit in zip(axes, fits, strict=True)]
    first, second = cores()
    level = (first[:, -1, -1:] + second[:, -1, -1:]) / 4
    return Structure(
        positions[0],
        positions[1],
        (axes[0] @ first[:, :-1, :-1] + (axes[1] @ second[:, :-1, :-1]).swapaxes(1, 2)) / 2,
        first[:, :-1, -1] @ fits[0].loadings + level,
        second[:, :-1, -1] @ fits[1].loadings + level,
        np.zeros(0),
    )


def loading_variance(
    point: Point, blocks: UnfoldingBlocks, leverage: float, regressor_noise: bool
) -> Array:
    """The inverse curvature of the profile likelihood in each node's loadings.

    The scores are noisy regressors, so the plain information overstates it by their variance.
    """

    def squared_scores(cells: Cells) -> Terms:
        return [np.square(point.residuals(cells)[0])], ()

    width, _, n_nodes = blocks.loadings.inverse.shape
    first, second = np.triu_indices(width)
    probe = blocks.predictor.orient(
        np.zeros((1, 0, n_nodes)), blocks.score_variance[:, first, second]
    )
    (sums,), _ = margins(point.problem.source, squared_scores, [Sides(*probe)])
    noise = unpack(blocks.predictor.orient(*sums)[0].sum(axis=0))
    signal = blocks.predictor.orient(*point.information[:2])[0][:, :-1, :-1].sum(axis=0)
    plain = np.moveaxis(invert((1 - leverage) * signal), -1, 0)
    inflation = noise_inflation(plain, regressor_noise * np.moveaxis(noise, -1, 0))
    return np.moveaxis(inflation @ plain, 0, -1)


def position_variances(structure: Structure, modes: Sequence[Mode]) -> Sides:
    """Each node's covariance at unit dispersion, ``(k, k, n)`` on each side."""
    return Sides(
        *(
            np.einsum("ac,cdn,bd->abn", axes, mode.loading_variance, axes)
            for mode, axes in zip(modes, position_axes(structure, modes), strict=True)
        )
    )


def position_axes(structure: Structure, modes: Sequence[Mode]) -> list[Array]:
    """Each side's positions in the coordinates of its loadings, ``(k, d - 1)``."""
    return [
        positions @ mode.fit.loadings.T / np.sum(positions[0] ** 2)
        for positions, mode in zip(structure.positions, modes, strict=True)
    ]
