"""The sup-Wald test (Andrews, 1993) for a step in matrices that are otherwise exactly equal."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.inference.changes.series import Series, simulated_pvalue, step_design
from mlnet.inference.changes.steps import N_DRAWS, Segmentation, date_interval
from mlnet.inference.wald import wald_pvalue
from mlnet.predictor.blocks import invert_stack


class SupWald(NamedTuple):
    """At each date the statistic, the step and its covariance; and the p-value of the largest."""

    path: Array
    steps: Array
    covariances: Array
    pvalue: float


def step_contrasts(series: Series, dates: Array, within: slice = slice(None)) -> Array:
    """``(dates, B)``: take the points to the least-squares step at each date, given controls."""
    count = len(series.times)
    steps = step_design(count, dates)[within]
    fixed = np.column_stack([np.ones(count), series.controls])[within]
    steps -= fixed @ np.linalg.lstsq(fixed, steps)[0]
    contrasts, sizes = np.zeros((len(dates), count)), np.sum(steps**2, axis=0)
    contrasts[:, within] = (steps / np.where(sizes > 1e-9, sizes, np.inf)).T
    if not contrasts.any():
        raise Refusal("the controls hold the very step that is to be tested; drop that control")
    return contrasts


class ConstantNull:
    """The series with its ``(B q, B q)`` covariance, which has ``df`` degrees of freedom."""

    def __init__(self, series: Series, covariance: Array, df: float, seed: int) -> None:
        self._series, self.df = series, df
        count, width = series.values.shape
        self._covariance = covariance.reshape(count, width, count, width)
        spread = np.sqrt(np.diag(covariance))
        # A small ridge, since the covariance may be singular or computed in single precision.
        root = np.linalg.cholesky(
            covariance / np.outer(spread, spread) + 1e-4 * np.eye(len(spread))
        )
        normal = np.random.default_rng(seed).standard_normal((len(spread), N_DRAWS))
        self._draws = (spread[:, None] * root @ normal).reshape(count, -1)

    def test(self, dates: Array, within: slice = slice(None)) -> SupWald:
        """The test for a step at any of the dates, on a stretch of the series."""
        contrasts, width = step_contrasts(self._series, dates, within), self._series.values.shape[1]
        steps = contrasts @ self._series.values
        covariances = np.einsum(
            "dasb,ds->dab", np.tensordot(contrasts, self._covariance, 1), contrasts
        )
        precisions = invert_stack(covariances)
        path = np.einsum("da,dab,db->d", steps, precisions, steps)
        pvalue = wald_pvalue(path.max(), width, self.df)
        if len(dates) > 1:
            draws = (contrasts @ self._draws).reshape(len(dates), width, -1)
            largest = np.sum(draws * (precisions @ draws), axis=1).max(axis=0)
            pvalue = simulated_pvalue(special.chdtri(width, pvalue), largest[None])
        return SupWald(path, steps, covariances, float(pvalue))

    def segment(self, max_breaks: int, min_size: int, alpha: float) -> Segmentation:
        """Binary segmentation: split at the strongest break, for as long as one is significant."""
        count = len(self._series.times)

        def between(start: int, stop: int) -> tuple[Array, SupWald]:
            dates = np.arange(start + min_size, stop - min_size + 1)
            return dates, self.test(dates, slice(start, stop))

        edges, overall = [0, count], between(0, count)[1]
        while len(edges) < max_breaks + 2:
            tests = [between(a, b) for a, b in pairwise(edges) if b - a >= 2 * min_size]
            significant = [each for each in tests if each[1].pvalue <= alpha / len(tests)]
            if not significant:
                break
            dates, test = max(significant, key=lambda each: each[1].path.max())
            edges = sorted([*edges, int(dates[test.path.argmax()])])
        intervals = []
        for index in range(1, len(edges) - 1):
            dates, test = between(edges[index - 1], edges[index + 1])
            edges[index] = int(dates[test.path.argmax()])
            intervals.append(date_interval(dates, test.path))
        return Segmentation(edges[1:-1], intervals, float(overall.path.max()), overall.pvalue)
