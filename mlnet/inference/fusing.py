"""From two fitted unfoldings to positions and connection matrices, and the influence on those."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.influence import Blocks, Directions, Influence
from mlnet.optimize.point import Point, Surface
from mlnet.predictor.blocks import (
    invert,
    invert_stack,
    noise_inflation,
    reciprocal,
    squares,
    stack,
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
    live : (T, n) bool
        Its columns that have cells.
    loading_variance : (d - 1, d - 1, n)
        The inverse curvature of the profile likelihood.
    centred
        Whether it has the constant column.
    """

    fit: Unfolded
    live: Array
    loading_variance: Array
    centred: bool = True

    def regression(self, positions: Array) -> Array:
        """``(T, k + 1, n)``: takes a row of scores to its fit on positions and the constant."""
        design = with_ones(positions, self.centred) * self.live[:, None]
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
        centred = side_by_side((slopes - mean) * mode.live[:, None])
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


def loading_variance(point: Point, blocks: UnfoldingBlocks, leverage: float) -> Array:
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
    return np.moveaxis(noise_inflation(plain, np.moveaxis(noise, -1, 0)) @ plain, 0, -1)


def position_variances(structure: Structure, modes: Sequence[Mode]) -> Sides:
    """Each node's covariance at unit dispersion, ``(k, k, n)`` on each side."""
    return Sides(
        *(
            np.einsum("ac,cdn,bd->abn", axes, mode.loading_variance, axes)
            for mode, axes in zip(modes, _axes(structure, modes), strict=True)
        )
    )


def _axes(structure: Structure, modes: Sequence[Mode]) -> list[Array]:
    """Each side's positions in the coordinates of its loadings, ``(k, d - 1)``."""
    return [
        positions @ mode.fit.loadings.T / np.sum(positions[0] ** 2)
        for positions, mode in zip(structure.positions, modes, strict=True)
    ]


def _score_variances(surface: Surface, modes: Sequence[Mode]) -> list[Array]:
    """The inverse information of each unfolding's columns, ``(T, d, d, n)``, at the fused fit.

    An unfolding's own weights lean towards its outliers, and would understate their influence.
    """
    probe = Sides(*(squares(with_ones(mode.fit.loadings[None], mode.centred)) for mode in modes))
    (sums,), _ = margins(surface.source, lambda cells: ([surface.residuals(cells)[1]], ()), [probe])
    return [invert(unpack(side).astype(surface.source.dtype)) for side in sums[::-1]]


def fusion_influence(
    surface: Surface, structure: Structure, modes: Sequence[Mode], leverage: float
) -> Influence:
    """A cell moves the scores of its column in each unfolding, and the loadings of its row."""
    dtype = surface.source.dtype
    n_layers, k1, k2 = structure.connection.shape
    loadings, own = [], []
    steps: list[Array] = []
    layer_variance = np.zeros((n_layers, k1, k2))
    for mode, score_variance, axes, other, subscripts in zip(
        modes,
        _score_variances(surface, modes),
        _axes(structure, modes),
        structure.positions[::-1],
        ("tadn,tbn->tabdn", "tbdn,tan->tabdn"),
        strict=True,
    ):
        response = np.einsum("ac,tcdn->tadn", axes.astype(dtype), score_variance[:, :-1])
        weights = mode.regression(other)[:, :-1].astype(dtype) / 2
        variance = np.einsum("tadn,ad->tan", response[:, :, :-1], axes) @ (2 * weights**2).swapaxes(
            1, 2
        )
        layer_variance += variance.swapaxes(1, 2) if steps else variance
        step = np.einsum(subscripts, response, weights)
        steps.append(step.reshape(n_layers, k1 * k2, *step.shape[-2:]))
        loadings.append(with_ones(mode.fit.loadings).astype(dtype))
        slopes = np.einsum("ac,cdn->adn", axes, mode.loading_variance)
        own.append(Sides(slopes[None], mode.fit.scores[:, None, :-1]).astype(dtype))
    node_information = (
        reciprocal(np.einsum("aan->na", v)) for v in position_variances(structure, modes)
    )
    return Influence(
        surface,
        Directions(Sides(stack(loadings[0], steps[1]), stack(steps[0], loadings[1]))),
        Directions(own[0]),
        Directions(Sides(own[1].columns, own[1].rows)),
        leverage,
        Blocks(reciprocal(layer_variance.reshape(n_layers, k1 * k2)), *node_information),
        centred=modes[0].centred,
    )


def loading_regressors(modes: Sequence[Mode]) -> list[Directions]:
    """What a sender's loadings multiply in each cell, and what a receiver's do."""
    ones = [np.ones((1, 1, 1, mode.fit.loadings.shape[1])) for mode in modes]
    scores = [mode.fit.scores[:, :-1, None] for mode in modes]
    return [Directions(Sides(ones[0], scores[0])), Directions(Sides(scores[1], ones[1]))]
