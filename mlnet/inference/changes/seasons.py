"""Which seasonal patterns a series shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.inference.changes.components import reduced
from mlnet.inference.changes.likelihood import COLLINEAR, ErrorModel
from mlnet.inference.changes.series import Series
from mlnet.predictor.blocks import reciprocal

#: The chance that a series without seasons is given any.
SEASON_LEVEL = 0.01


class _Evidence(NamedTuple):
    """For one pattern. It is ``doubtful`` if Hannan and Quinn's criterion would leave it out."""

    doubtful: bool
    pvalue: float


def with_seasons(
    series: Series, patterns: Sequence[Array], max_components: int | None
) -> tuple[Series, list[int]]:
    """Add to the controls each pattern that the series shows, and list which ones those are.

    A pattern is a ``(B, c)`` block of regressors. The most significant is added in turn, by an
    F-test that allows for drift, with Bonferroni's correction for the patterns and the columns.
    The columns are those that a `BreakSearch` would test. Doubtful patterns come last.
    """
    chosen: list[int] = []
    while left := [index for index in range(len(patterns)) if index not in chosen]:
        tested = _with_largest_step(reduced(series, True, max_components))
        model = ErrorModel(tested, True, tested.noise_with_outliers())
        values = model.projection @ tested.values
        tests = [(_evidence(model, values, patterns[index]), index) for index in left]
        significant = [each for each in tests if each[0].pvalue * len(patterns) <= SEASON_LEVEL]
        if not significant:
            break
        evidence, index = min(significant)
        chosen.append(index)
        doubtful = bool(evidence.doubtful or series.n_doubtful) * patterns[index].shape[1]
        series = series._replace(
            controls=np.column_stack([series.controls, patterns[index]]),
            n_doubtful=series.n_doubtful + doubtful,
        )
    return series, sorted(chosen)


def _with_largest_step(series: Series) -> Series:
    """Control for the largest jump, since dummies seen for few cycles could fit a break instead."""
    jumps, known = np.diff(series.values, axis=0), np.diff(series.controls, axis=0)
    known = np.column_stack([np.ones(len(jumps)), known])
    squares = (jumps - known @ np.linalg.lstsq(known, jumps)[0]) ** 2
    largest = np.argmax(squares @ reciprocal(squares.sum(axis=0)))
    step = np.arange(len(series.values)) > largest
    return series._replace(controls=np.column_stack([series.controls, step]))


def _evidence(model: ErrorModel, values: Array, pattern: Array) -> _Evidence:
    basis, sizes, _ = np.linalg.svd(model.projection @ pattern, full_matrices=False)
    basis = basis[:, sizes**2 > COLLINEAR * np.sum(pattern**2, axis=0).max()]
    added, spare = basis.shape[1], model.size - basis.shape[1]
    # A pattern must repeat to be told from anything else, and must leave something to test.
    if not added or spare < max(added - 1, 3):
        return _Evidence(True, 1.0)
    fit = model.regress(values, basis)
    shares = np.sum(fit.residuals**2, axis=0) / fit.total.clip(1e-300)
    smallest = shares[fit.total > 0].min(initial=1).clip(max=1)
    return _Evidence(
        bool(smallest > np.log(model.size) ** (-2 * added / model.size)),
        float(special.betainc(spare / 2, added / 2, smallest) * values.shape[1]),
    )
