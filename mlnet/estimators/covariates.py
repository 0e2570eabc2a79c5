"""Refuse covariates whose coefficients the data cannot determine."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, Terms, margins, unit_probe
from mlnet.estimators.separation import Sample
from mlnet.optimize.demean import fit_effects
from mlnet.optimize.point import Point

#: The share of a covariate's sum of squares below which what is left of it is rounding error.
NOTHING_LEFT = 1e-13
COLLINEAR = 1e-10
#: A covariate separates once the fit leaves it this share of the information of a typical cell.
SEPARATED = 1e-7


class CovariateError(ValueError):
    """Says what is wrong with some covariates; the outer layer puts their names in."""

    def __init__(self, indices: Sequence[int], template: str) -> None:
        super().__init__(template.format(list(indices)))
        self.indices, self.template = indices, template


def check_identified(sample: Sample) -> Array:
    """Refuse absorbed and collinear covariates; return the Gram matrix of the demeaned ones."""
    raw, within = _demeaned_gram(sample)
    left = np.diag(within)
    if (absorbed := left <= NOTHING_LEFT * raw).any():
        raise CovariateError(
            np.flatnonzero(absorbed).tolist(),
            "the sender and receiver effects absorb {}: within a layer it varies only by sender "
            "and by receiver, or not at all; drop it",
        )
    values, vectors = np.linalg.eigh(within / np.sqrt(np.outer(left, left)))
    if values[0] < COLLINEAR:
        raise CovariateError(
            np.flatnonzero(np.abs(vectors[:, 0]) > 1e-4).tolist(),
            "the covariates {} are collinear, given the sender and receiver effects; drop one",
        )
    return within


def check_not_separated(point: Point, sample: Sample, within: Array, variance: Array) -> None:
    """Refuse coefficients on their way to infinity; ``variance`` is their inverse information."""
    typical_weight = point.total_weight / sample.counts.rows.sum()
    inflation = np.diag(variance) * typical_weight / np.diag(np.linalg.inv(within))
    if (separated := inflation > 1 / SEPARATED).any():
        raise CovariateError(
            np.flatnonzero(separated).tolist(),
            "{} separates the data: it predicts some cells perfectly, so its coefficient is "
            "infinite; drop it, and mark those cells as missing",
        )


def _demeaned_gram(sample: Sample) -> tuple[Array, Array]:
    source = sample.source
    count = len(source.covariates)

    def weighted(cells: Cells) -> Terms:
        values = [cells.weigh(x.copy()) for x in cells.covariates]
        return values, [np.vdot(a, b) for a, b in zip(values, cells.covariates, strict=True)]

    each, raw = margins(source, weighted, [unit_probe(source)] * count)
    sums = Sides(*(np.concatenate(side, axis=1) for side in zip(*each, strict=True)))
    totals = Sides(*(side[:, None] for side in sample.counts))
    tolerance = 1e-3 * NOTHING_LEFT * raw / source.shape[0]
    effects = fit_effects(source, Cells.weights, totals, sums, tolerance)

    def demeaned(cells: Cells) -> Terms:
        rows, columns = cells.tile.senders(effects.rows), cells.tile.receivers(effects.columns)
        rest = [
            x - rows[:, p, :, None] - columns[:, p, None, :] for p, x in enumerate(cells.covariates)
        ]
        weighed = [cells.weigh(x.copy()) for x in rest]
        return (), [np.vdot(a, b) for a in weighed for b in rest]

    return raw, margins(source, demeaned)[1].reshape(count, count)
