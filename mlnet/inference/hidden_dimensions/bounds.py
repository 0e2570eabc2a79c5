"""The bias that a dimension too weak to be detected could leave in a coefficient.

A covariate of nearly low rank, such as distance, can take up most of a weak latent term. What is
left in the residuals is then below the noise edge, and no estimator can recover it. Following
Armstrong, Weidner and Zeleneev (2022), the intervals allow for the largest such bias.

Let ``u`` dimensions be fitted but not clear. Take the degree effects and the clear dimensions out
of a covariate. Its own ``u`` leading dimensions hold the share ``q`` of the rest, and leave ``r``.
A hidden term lies within the noise edge ``sqrt(n1) + sqrt(n2)`` of a multiple of the covariate, so
that multiple is at most ``edge sqrt(u) min(1, sqrt(q / (1 - q))) / |r|`` at unit dispersion.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.margins import Terms, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, sweep
from mlnet.engine.tiles import by_pair_block
from mlnet.inference.hidden_dimensions.low_rank import exposed
from mlnet.inference.influence.base import Directions, Influence
from mlnet.inference.influence.varying_scores import VaryingScores, linear_directions
from mlnet.predictor.blocks import matrix_power, with_ones
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure


def hidden_bias(influence: Influence, sample: Sample, structure: Structure, clear: Sides) -> Array:
    """``(p, m)``: the bound on the conditioned coefficients' bias, in each of ``m`` directions.

    ``clear`` marks the dimensions of each side's positions that stand clear of the noise.
    """
    n_unclear = max(int(np.count_nonzero(~side)) for side in clear)
    fitted, shared = influence.surface, influence.blockwise
    bounds = [np.zeros((len(influence.conditioning.basis), 0))]
    if shared is None or not (len(bounds[0]) and n_unclear):
        return bounds[0]
    directions, free = linear_directions(influence)
    assert directions.coef is not None
    known = (
        with_ones(z[own], influence.centred)
        for z, own in zip(structure.positions, clear, strict=True)
    )
    search = partial(exposed, fitted, sample=sample, known=Sides(*known), n_unclear=n_unclear)
    for mix, multiples in search(_some(directions, slice(len(free)))) if len(free) else ():

        def errors(cells: Cells, mix: Array = mix) -> Terms:
            values = np.tensordot(mix, directions.on(cells)[:, : len(free)], (1, 1))
            return list(values * fitted.residuals(cells)[0]), ()

        spreads = [np.linalg.norm(each) for each in margins_and_pairs(fitted.source, errors, [])[2]]
        bounds.append((mix @ directions.coef[: len(free)]).T * multiples * spreads)
    if isinstance(shared.directions, VaryingScores):
        bounds.append(_varying_bounds(influence, shared.directions, search))
    return np.hstack(bounds)


def _varying_bounds(
    influence: Influence,
    scores: VaryingScores,
    search: Callable[[Directions], Iterator[tuple[Array, Array]]],
) -> Array:
    """A hidden term may follow any path, so a covariate's multiple holds for all its contrasts."""
    fitted, shared, source = influence.surface, influence.blockwise, influence.surface.source
    assert shared is not None
    multiples = np.zeros(len(scores.kept))
    for k in range(len(multiples)):
        single = _some(scores.residuals, slice(k, k + 1))
        multiples[k] = sum(own.item() for _, own in search(single))
    if not multiples.any():
        return np.zeros((source.n_coef, 0))

    # The coefficients' errors, less the part that the bounds of the free combinations cover.
    loadings = shared.coef[:, source.n_common - source.n_coef :]
    loadings = loadings * multiples[np.nonzero(scores.kept)[0]]

    def squares(cells: Cells) -> Array:
        errors = scores._replace(before=None).through_layers(cells, fitted.residuals(cells)[0])
        return gram(errors.reshape(len(errors), -1).astype(float))

    tiles = by_pair_block(source.shape, 8, bipartite=True)
    covariance = sum((part for _, part in sweep(source, squares, tiles)), np.zeros(1))
    return loadings @ matrix_power(covariance, 0.5)


def _some(directions: Directions, chosen: slice) -> Directions:
    assert directions.coef is not None
    sides = (side[:, chosen] if side.shape[1] > 1 else side for side in directions.low_rank)
    return Directions(Sides(*sides), directions.coef[chosen])
