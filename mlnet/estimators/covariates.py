"""Refuse covariates whose coefficients the data cannot determine."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.estimators.form import Form
from mlnet.estimators.separation import Sample
from mlnet.families import Gaussian, likelihood_for
from mlnet.inference.bias import parameter_score
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point, Surface
from mlnet.predictor.structure import Structure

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
        effects, varying = (
            "sender and receiver",
            "within a layer it varies only by sender and by receiver",
        )
        if sample.source.pair_effects:
            effects, varying = (
                "sender, receiver and pair",
                "it varies only by pair, and within a layer by sender and by receiver",
            )
        raise CovariateError(
            np.flatnonzero(absorbed).tolist(),
            f"the {effects} effects absorb {{}}: {varying}, or not at all; drop it",
        )
    values, vectors = np.linalg.eigh(within / np.sqrt(np.outer(left, left)))
    if values[0] < COLLINEAR:
        raise CovariateError(
            np.flatnonzero(np.abs(vectors[:, 0]) > 1e-4).tolist(),
            "the covariates {} are collinear, given the effects; drop one",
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
    """The covariates' sums of squares, and their Gram matrix after least squares on the effects."""
    source, (n_layers, *n_nodes) = sample.source, sample.source.shape
    bare = replace(source, covariates=(), offset=None, trials=None, dtype=np.float64)
    nothing = (
        np.zeros(shape)
        for shape in [
            *((0, n) for n in n_nodes),
            (n_layers, 0, 0),
            *((n_layers, n) for n in n_nodes),
            source.n_dummies,
        ]
    )
    point = Point(
        *Form((0, 0)).problem(
            sample._replace(source=bare), likelihood_for(Gaussian()), Structure(*nothing)
        )
    )

    def residuals(covariate: Array) -> Surface:
        score = parameter_score(point, lambda cells: cells.weights() * cells.tile.cut(covariate))
        fitted = point.problem.predictor.factors(
            -solve(point, score, relative=1e-3 * NOTHING_LEFT)[0]
        )
        return Surface.at(replace(bare, offset=covariate), point.problem.likelihood, fitted)

    surfaces = list(map(residuals, source.covariates))

    def products(cells: Cells) -> Terms:
        rest = [surface.eta(surface.source.cells(cells.tile)) for surface in surfaces]
        raw = [np.sum(cells.weights() * cells.tile.cut(x) ** 2) for x in source.covariates]
        return (), raw + [
            np.vdot(a, b) for a in [cells.weigh(x.copy()) for x in rest] for b in rest
        ]

    raw, within = np.split(margins(bare, products)[1], [len(surfaces)])
    return raw, within.reshape(len(surfaces), len(surfaces))
