"""From two fitted unfoldings to positions and connection matrices, and the influence on those."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, margins
from mlnet.inference.influence import Blocks, Directions, Influence
from mlnet.optimize.point import Point, Surface
from mlnet.predictor.blocks import invert, invert_stack, reciprocal, stack, unpack, with_ones
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure, leading_directions, side_by_side
from mlnet.predictor.unfolding import Unfolded, UnfoldingBlocks

#: A factor that is all noise has no curvature left, and keeps this share so as to stay finite.
LEAST_CURVATURE = 0.05


class Mode(NamedTuple):
    """An unfolding at its maximum.

    Attributes
    ----------
    live : (T, n) bool
        Its columns that have cells.
    loading_variance : (d - 1, d - 1, n)
    score_variance : (T, d, d, n)
        Inverse informations.
    """

    fit: Unfolded
    live: Array
    loading_variance: Array
    score_variance: Array


def fuse(fits: Sequence[Unfolded], modes: Sequence[Mode], rank: tuple[int, int]) -> Structure:
    """Positions from the singular vectors of the centred fits, sharpened once on each other.

    The matrices are the mean of what the two unfoldings give, so that reversing every edge
    transposes them exactly. Both ``fits`` have standardised loadings.
    """
    positions = []
    for (loadings, scores), mode, k in zip(fits, modes, rank, strict=True):
        slopes = scores[:, :-1]
        mean = gram(slopes, _regression(loadings[:0], mode.live))
        centred = side_by_side((slopes - mean) * mode.live[:, None])
        positions.append(leading_directions(centred, k) @ loadings)

    def cores() -> list[Array]:
        return [
            gram(fit.scores, _regression(other, mode.live))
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


def _regression(positions: Array, live: Array) -> Array:
    """``(T, k + 1, n)``: takes a row over the live nodes to its fit on positions and a constant."""
    design = with_ones(positions) * live[:, None]
    return invert_stack(gram(design)) @ design


def loading_variance(point: Point, blocks: UnfoldingBlocks, leverage: float) -> Array:
    """The inverse curvature of the profile likelihood in each node's loadings.

    The scores are noisy regressors, so the plain information overstates it by their variance.
    """

    def squared_scores(cells: Cells) -> tuple[Sequence[Array], Sequence[float]]:
        return [np.square(point.residuals(cells)[0])], ()

    width, _, n_nodes = blocks.loadings.inverse.shape
    first, second = np.triu_indices(width)
    probe = blocks.predictor.orient(
        np.zeros((1, 0, n_nodes)), blocks.score_variance[:, first, second]
    )
    (sums,), _ = margins(point.problem.source, squared_scores, [Sides(*probe)])
    noise = unpack(blocks.predictor.orient(*sums)[0].sum(axis=0))
    signal = blocks.predictor.orient(*point.information[:2])[0][:, :-1, :-1].sum(axis=0)
    sizes, axes = np.linalg.eigh(np.moveaxis(invert(signal), -1, 0) / (1 - leverage))
    root = axes * np.sqrt(np.maximum(sizes, 0))[:, None]
    shares, axes = np.linalg.eigh(root.swapaxes(1, 2) @ np.moveaxis(noise, -1, 0) @ root)
    factor = root @ axes / np.sqrt(np.maximum(1 - shares, LEAST_CURVATURE))[:, None]
    return np.moveaxis(gram(factor), 0, -1)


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


def fusion_influence(
    surface: Surface, structure: Structure, modes: Sequence[Mode], leverage: float
) -> Influence:
    """A cell moves the scores of its column in each unfolding, and the loadings of its row."""
    dtype = surface.source.dtype
    n_layers, k1, k2 = structure.connection.shape
    loadings, steps, own = [], [], []
    layer_variance = np.zeros((n_layers, k1, k2))
    for mode, axes, other, subscripts in zip(
        modes,
        _axes(structure, modes),
        structure.positions[::-1],
        ("tadn,tbn->tabdn", "tbdn,tan->tabdn"),
        strict=True,
    ):
        response = np.einsum("ac,tcdn->tadn", axes, mode.score_variance[:, :-1]).astype(dtype)
        weights = _regression(other, mode.live)[:, :-1].astype(dtype) / 2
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
    )
