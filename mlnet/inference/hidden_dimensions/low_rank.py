"""How nearly a covariate has low rank, and so how much of a latent term it can take up."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.margins import Terms, margins, unit_probe
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Directions
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import invert, matrix_power, reciprocal, squares, stack, unpack
from mlnet.predictor.factors import gram

#: Gives the weights of a tile's cells.
Weight = Callable[[Cells], Array]

POWER_STEPS = 6
#: Alternating between rows and columns converges at once under weights that are nearly a product.
BACKFITTING_STEPS = 2
#: Covariates with different leading dimensions are found in turn, up to this many sets of them.
MAX_ROUNDS = 3


def exposed(
    fitted: FittedPredictor, partialled: Directions, sample: Sample, known: Sides, n_unclear: int
) -> Iterator[tuple[Array, Array]]:
    """Combinations of covariates that have nearly low rank, and how large a multiple could hide.

    Parameters
    ----------
    partialled
        ``q`` combinations of the covariates, less all that the fit's other parameters explain.
    known : (k, n) each
        The positions in the clear dimensions, and a constant if there are degree effects.

    Yields
    ------
    mix : (m, q)
        Each row gives a function of unit norm in the metric of the weights.
    multiples : (m,)
        In standard errors.
    """
    source, coef = fitted.source, partialled.coef
    assert coef is not None
    edge = sum(np.sqrt(active.sum()) for active in sample.nodes)
    # This much of any matrix lies in its leading dimensions, and says nothing of its structure.
    chance = n_unclear * edge**2 / np.prod([active.sum() for active in sample.nodes])

    def weight(cells: Cells) -> Array:
        return fitted.residuals(cells)[1]

    product = _ProductWeights(source, weight)
    rest = _residuals(source, product, coef, known)
    mix = matrix_power(_products(source, product, rest), -0.5)
    start = sample.random_bases(n_unclear, (0, 0, 4))
    for _ in range(MAX_ROUNDS):
        mix, shares, leading = _leading_dimensions(source, product, rest, mix, start)
        if not (found := shares > chance).any():
            return
        left = _residuals(source, weight, mix[found] @ coef, Sides(*map(stack, known, leading)))
        sizes = np.sqrt(np.vecdot(mix @ _products(source, weight, partialled), mix))[found]
        norms = np.sqrt(np.diag(_products(source, weight, left))) / sizes
        odds = (shares[found] - chance) / np.maximum(1 - shares[found], 1e-6)
        multiples = edge * np.sqrt(n_unclear * odds.clip(0, 1)) / np.maximum(norms, 1e-3)
        yield mix[found] / sizes[:, None], multiples
        if not len(mix := mix[~found]):
            return


class _ProductWeights:
    """A layer's weight times a sender's and a receiver's. Unlike others, these preserve rank."""

    def __init__(self, source: Source, weight: Weight) -> None:
        (sums,), _ = margins(source, lambda cells: ([weight(cells)], ()), [unit_probe(source)])
        self.nodes = Sides(*(side.sum(axis=0) / side.sum() for side in sums))
        by_layer = sums.rows.sum(axis=2, keepdims=True)
        factors = Sides(by_layer * self.nodes.rows, self.nodes.columns[None])
        self._weight, self._factors = weight, factors.astype(source.dtype)

    def __call__(self, cells: Cells) -> Array:
        return self._factors.product(cells.tile) * (self._weight(cells) > 0)


def _products(source: Source, weight: Weight, functions: Directions) -> Array:
    """Their weighted sums of squares and products."""

    def kernel(cells: Cells) -> Terms:
        values = functions.on(cells) * np.sqrt(weight(cells))[:, None]
        return (), gram(values.reshape(*values.shape[:2], -1)).sum(axis=0).ravel()

    totals = margins(source, kernel)[1]
    return totals.reshape(round(len(totals) ** 0.5), -1)


def _residuals(source: Source, weight: Weight, coef: Array, positions: Sides) -> Directions:
    """Combinations of covariates, less each row's and column's regression on its partners."""
    probe = Sides(positions.rows[None], positions.columns[None])
    (information,), _ = margins(
        source, lambda cells: ([weight(cells)], ()), [Sides(*map(squares, probe))]
    )
    inverses = [invert(unpack(side)) for side in information]
    slopes = [np.zeros((len(side), len(coef), *side.shape[2:])) for side in inverses]

    def current() -> Directions:
        factors = stack(-slopes[0], positions.rows), stack(positions.columns, -slopes[1])
        return Directions(Sides(*factors).astype(source.dtype), coef)

    def weighted(rest: Directions, cells: Cells) -> Terms:
        return list(rest.on(cells).swapaxes(0, 1) * weight(cells)), ()

    for side in (0, 1) * BACKFITTING_STEPS:
        sums = margins(source, partial(weighted, current()), [probe] * len(coef))[0]
        slopes[side] += np.einsum("tabn,qtbn->tqan", inverses[side], [own[side] for own in sums])
    return current()


def _leading_dimensions(
    source: Source, weight: _ProductWeights, functions: Directions, mix: Array, bases: Sides
) -> tuple[Array, Array, Sides]:
    """The singular vectors, common to all layers, that hold most of any combination of functions.

    The rows of ``mix`` give orthonormal combinations, and power iterations start from ``bases``.
    Returns new combinations, the share of each that those dimensions hold, and the dimensions.
    """

    def kernel(cells: Cells) -> Terms:
        values = np.tensordot(mix.astype(source.dtype), functions.on(cells), (1, 1))
        return list(values * np.sqrt(weight(cells))), ()

    count = len(bases.rows)
    for _ in range(POWER_STEPS):
        sums = margins(source, kernel, [Sides(*(side[None] for side in bases))] * len(mix))[0]
        cores = np.reshape([gram(bases.rows, each.rows) for each in sums], (len(mix), -1))
        shares, combinations = np.linalg.eigh(gram(cores))
        leading = (np.tensordot(combinations[:, -1], side, 1) for side in zip(*sums, strict=True))
        stacked = (side.reshape(-1, side.shape[-1]) for side in leading)
        bases = Sides(*(np.linalg.svd(side, full_matrices=False)[2][:count] for side in stacked))
    scales = (reciprocal(np.sqrt(side)) for side in weight.nodes)
    return combinations.T @ mix, shares, Sides(*map(np.multiply, bases, scales))
