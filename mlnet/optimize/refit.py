"""Refit the degree effects with the rest of the predictor held fixed."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Source
from mlnet.families import Likelihood
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Problem
from mlnet.predictor.effects import DegreeEffects, Levels
from mlnet.predictor.structure import Structure


def refit_effects(
    source: Source,
    likelihood: Likelihood,
    structure: Structure,
    start: Sequence[Array] | None = None,
) -> Structure:
    """Re-estimate free degree effects, with the rest of the predictor as an offset.

    Under a canonical link the fitted means then add up to the observed totals of each node in each
    layer. Without a ``start`` for the effects, only each layer's intercept is refitted.
    """
    factors = structure.factors
    predictor = Levels(factors) if start is None else DegreeEffects(factors)
    params = np.zeros(predictor.size) if start is None else predictor.join(start)
    # These are the default limits of a fit, in double and in single precision.
    stopping = Stopping(maxiter=200, tol=1e-9 if source.dtype is np.float64 else 1e-3)
    fitted = maximize(Problem(source, likelihood, predictor), params, stopping).point.factors
    return structure._replace(sender_effects=fitted.row, receiver_effects=fitted.column)
