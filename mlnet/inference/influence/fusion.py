"""The influence of each cell on the fused estimates."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.design.covariates import Conditioning
from mlnet.engine.margins import margins
from mlnet.engine.sweep import Sides
from mlnet.inference.fusing import Mode, position_axes, position_variances
from mlnet.inference.influence.base import Blocks, Directions, Influence
from mlnet.inference.leverage import Leverage
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import invert, reciprocal, squares, stack, unpack, with_ones
from mlnet.predictor.structure import Structure


def _score_variances(surface: FittedPredictor, modes: Sequence[Mode]) -> list[Array]:
    """The inverse information of each unfolding's columns, ``(T, d, d, n)``, at the fused fit.

    An unfolding's own weights lean towards its outliers, and would understate their influence.
    """
    probe = Sides(*(squares(with_ones(mode.fit.loadings[None], mode.centred)) for mode in modes))
    (sums,), _ = margins(surface.source, lambda cells: ([surface.residuals(cells)[1]], ()), [probe])
    return [invert(unpack(side).astype(surface.source.dtype)) for side in sums[::-1]]


def fusion_influence(
    surface: FittedPredictor, structure: Structure, modes: Sequence[Mode], leverage: Leverage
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
        position_axes(structure, modes),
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
        Conditioning.identity(surface.source),
        centred=modes[0].centred,
    )


def loading_regressors(modes: Sequence[Mode]) -> list[Directions]:
    """What a sender's loadings multiply in each cell, and what a receiver's do."""
    ones = [np.ones((1, 1, 1, mode.fit.loadings.shape[1])) for mode in modes]
    scores = [mode.fit.scores[:, :-1, None] for mode in modes]
    return [Directions(Sides(ones[0], scores[0])), Directions(Sides(scores[1], ones[1]))]
