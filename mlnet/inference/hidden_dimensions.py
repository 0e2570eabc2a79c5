"""The bias that a dimension too weak to be detected could leave in a coefficient.

A covariate of nearly low rank, such as distance, can take up most of a weak latent term. What is
left in the residuals is then below the noise edge, and no estimator can recover it. Following
Armstrong, Weidner and Zeleneev (2022), the intervals allow for the largest such bias.

Let ``u`` dimensions be fitted but not clear, and let a covariate's own ``u`` leading dimensions
hold the share ``q`` of it. A hidden term lies within the noise edge ``sqrt(n1) + sqrt(n2)`` of a
multiple of the covariate. That multiple is then at most
``edge sqrt(u / (1 - q)) min(1, sqrt(q / (1 - q)))`` standard errors.
"""

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.margins import Terms, margins, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Directions, Influence
from mlnet.predictor.blocks import matrix_power
from mlnet.predictor.factors import gram

POWER_STEPS = 8
#: Covariates with different leading dimensions are found in turn, up to this many sets of them.
MAX_ROUNDS = 3


def hidden_bias(influence: Influence, sample: Sample, n_unclear: int) -> Array:
    """``(p, m)``: the bound on the conditioned coefficients' bias, in each of ``m`` directions."""
    fitted, count = influence.surface, len(influence.conditioning.basis)
    bounds = [np.zeros((count, 0))]
    if influence.blockwise is None or not (count and n_unclear):
        return bounds[0]
    directions, source = influence.blockwise.directions, fitted.source
    assert isinstance(directions, Directions) and directions.coef is not None
    variance = directions.coef[:count]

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

        def errors(cells: Cells, mix: Array = mix[found]) -> Terms:
            values = np.tensordot(mix, directions.on(cells)[:, :count], (1, 1))
            return list(values * fitted.residuals(cells)[0]), ()

        spreads = [np.linalg.norm(each) for each in margins_and_pairs(source, errors, [])[2]]
        left = np.maximum(1 - shares[found], 1e-6)
        multiples = edge * np.sqrt(
            n_unclear / left * np.minimum((shares[found] - chance) / left, 1)
        )
        bounds.append(variance @ mix[found].T * multiples * spreads)
        if not len(mix := mix[~found]):
            break
    return np.hstack(bounds)
