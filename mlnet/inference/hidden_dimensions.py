"""The bias that a dimension too weak to be detected could leave in a coefficient.

A covariate of nearly low rank, such as distance, can take up most of a weak latent term. What is
left in the residuals is then below the noise edge, and no estimator can recover it. Following
Armstrong, Weidner and Zeleneev (2022), the intervals allow for the largest such bias.

Let ``u`` dimensions be fitted but not clear, and let a covariate's own ``u`` leading dimensions
hold the share ``q`` of it. A hidden term lies within the noise edge ``sqrt(n1) + sqrt(n2)`` of a
multiple of the covariate. That multiple is then at most
``edge sqrt(u / (1 - q)) min(1, sqrt(q / (1 - q)))`` standard errors.
"""

from collections.abc import Iterator

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.margins import Terms, margins, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, sweep
from mlnet.engine.tiles import by_pair_block
from mlnet.inference.influence.base import Directions, Influence
from mlnet.inference.influence.varying_scores import VaryingScores, linear_directions
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import matrix_power
from mlnet.predictor.factors import gram

POWER_STEPS = 8
#: Covariates with different leading dimensions are found in turn, up to this many sets of them.
MAX_ROUNDS = 3


def hidden_bias(influence: Influence, sample: Sample, n_unclear: int) -> Array:
    """``(p, m)``: the bound on the conditioned coefficients' bias, in each of ``m`` directions."""
    fitted, shared = influence.surface, influence.blockwise
    bounds = [np.zeros((len(influence.conditioning.basis), 0))]
    if shared is None or not (len(bounds[0]) and n_unclear):
        return bounds[0]
    directions, free = linear_directions(influence)
    assert directions.coef is not None
    for mix, multiples in _exposed(fitted, directions, len(free), sample, n_unclear):

        def errors(cells: Cells, mix: Array = mix) -> Terms:
            values = np.tensordot(mix, directions.on(cells)[:, : len(free)], (1, 1))
            return list(values * fitted.residuals(cells)[0]), ()

        spreads = [np.linalg.norm(each) for each in margins_and_pairs(fitted.source, errors, [])[2]]
        bounds.append((mix @ directions.coef[: len(free)]).T * multiples * spreads)
    if isinstance(shared.directions, VaryingScores):
        bounds.append(_varying_bounds(influence, shared.directions, sample, n_unclear))
    return np.hstack(bounds)


def _varying_bounds(
    influence: Influence, scores: VaryingScores, sample: Sample, n_unclear: int
) -> Array:
    """A hidden term may follow any path, so a covariate's multiple holds for all its contrasts."""
    fitted, shared, source = influence.surface, influence.blockwise, influence.surface.source
    assert shared is not None and scores.residuals.coef is not None
    multiples = np.zeros(len(scores.kept))
    for k in range(len(multiples)):
        rows, columns = (
            side[:, [k]] if side.shape[1] > 1 else side for side in scores.residuals[0]
        )
        single = Directions(Sides(rows, columns), scores.residuals.coef[[k]])
        multiples[k] = sum(own.item() for _, own in _exposed(fitted, single, 1, sample, n_unclear))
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


def _exposed(
    fitted: FittedPredictor, directions: Directions, count: int, sample: Sample, n_unclear: int
) -> Iterator[tuple[Array, Array]]:
    """Combinations of the first directions that have nearly low rank, and their multiples."""
    source = fitted.source
    if not count:
        return

    def partialled(cells: Cells, mix: Array) -> Array:
        """Combinations of the covariates, less all that the fit explains, times root weights."""
        values = np.tensordot(mix, directions.on(cells)[:, :count], (1, 1))
        return values * np.sqrt(fitted.residuals(cells)[1])

    def products(cells: Cells) -> Terms:
        values = partialled(cells, np.eye(count)).reshape(count, -1)
        return (), gram(values).ravel()

    mix = matrix_power(margins(source, products)[1].reshape(count, count), -0.5)
    n1, n2 = (active.sum() for active in sample.nodes)
    edge = np.sqrt(n1) + np.sqrt(n2)
    # This much of any matrix lies in its leading dimensions, and says nothing of its structure.
    chance = n_unclear * edge**2 / (n1 * n2)
    for _ in range(MAX_ROUNDS):

        def kernel(cells: Cells, mix: Array = mix) -> Terms:
            return list(partialled(cells, mix)), ()

        bases = sample.random_bases(n_unclear, (0, 0, 4))
        for _ in range(POWER_STEPS):
            probe = Sides(bases.rows[None], bases.columns[None])
            sums = margins(source, kernel, [probe] * len(mix))[0]
            cores = np.reshape([gram(bases.rows, each.rows) for each in sums], (len(mix), -1))
            shares, combinations = np.linalg.eigh(gram(cores))
            leading = (
                np.tensordot(combinations[:, -1], side, 1) for side in zip(*sums, strict=True)
            )
            stacked = (side.reshape(-1, side.shape[-1]) for side in leading)
            bases = Sides(
                *(np.linalg.svd(side, full_matrices=False)[2][:n_unclear] for side in stacked)
            )
        mix, found = combinations.T @ mix, shares > chance
        if not found.any():
            break
        left = np.maximum(1 - shares[found], 1e-6)
        multiples = edge * np.sqrt(
            n_unclear / left * np.minimum((shares[found] - chance) / left, 1)
        )
        yield mix[found], multiples
        if not len(mix := mix[~found]):
            break
