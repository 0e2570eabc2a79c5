"""The sup-Wald test (Andrews, 1993) for a step in a series that is otherwise exactly constant."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.inference.changes.critical_values import N_DRAWS
from mlnet.inference.changes.found import Break, Found, Shift, date_interval
from mlnet.inference.changes.series import Series, simulated_pvalue
from mlnet.inference.changes.shapes import STEP
from mlnet.inference.wald import wald_pvalue
from mlnet.predictor.blocks import invert_stack

_CONTROLLED = "the controls hold the very step that is to be tested; drop that control"


def step_contrasts(series: Series, dates: Array, within: slice = slice(None)) -> Array:
    """``(dates, B)``: take the points to the least-squares step at each date, given controls."""
    count = len(series.times)
    steps, fixed = STEP.profiles(count, dates)[within], series.fixed_design()[within]
    steps -= fixed @ np.linalg.lstsq(fixed, steps)[0]
    contrasts, sizes = np.zeros((len(dates), count)), np.sum(steps**2, axis=0)
    contrasts[:, within] = (steps / np.where(sizes > 1e-9, sizes, np.inf)).T
    if not contrasts.any():
        raise Refusal(_CONTROLLED)
    return contrasts


def joint_contrasts(series: Series, dates: Sequence[int]) -> Array:
    """`step_contrasts` for steps at all the dates at once."""
    steps, contrasts = STEP.profiles(len(series.times), np.array(dates)), []
    for index, date in enumerate(dates):
        controls = np.column_stack([series.controls, np.delete(steps, index, axis=1)])
        contrasts.append(step_contrasts(series._replace(controls=controls), np.array([date]))[0])
    return np.array(contrasts)


class ConstantSearch:
    """The Wald tests, as a `Search`.

    The series has a ``(B q, B q)`` covariance, with ``df`` degrees of freedom.
    """

    def __init__(self, series: Series, covariance: Array, df: float, seed: int) -> None:
        self._series, self._df = series, df
        self._count, self._width = series.values.shape
        self._covariance = covariance.reshape(2 * series.values.shape)
        spread = np.sqrt(np.diag(covariance)).clip(1e-150)
        # A small ridge, since the covariance may be singular or computed in single precision.
        root = np.linalg.cholesky(
            covariance / np.outer(spread, spread) + 1e-4 * np.eye(len(spread))
        )
        normal = np.random.default_rng(seed).standard_normal((len(spread), N_DRAWS))
        self._draws = (spread[:, None] * root @ normal).reshape(self._count, -1)

    def one(self, min_size: int, start: int = 0, stop: int | None = None) -> Found:
        """The best step in a stretch of the series."""
        stop = self._count if stop is None else stop
        dates = np.arange(start + min_size, stop - min_size + 1)
        contrasts = step_contrasts(self._series, dates, slice(start, stop))
        path, precisions = self._statistics(contrasts)
        pvalue = float(wald_pvalue(path.max(), self._width, self._df))
        if len(dates) > 1:
            draws = (contrasts @ self._draws).reshape(len(dates), self._width, -1)
            largest = np.sum(draws * (precisions @ draws), axis=1).max(axis=0)
            pvalue = simulated_pvalue(special.chdtri(self._width, pvalue), largest)
        statistic, interval = float(path.max()), date_interval(dates, path)
        best = Break(int(dates[path.argmax()]), STEP, *interval, statistic, pvalue)
        return Found([best], statistic, pvalue, path)

    def at(self, dates: Sequence[int]) -> Found:
        contrasts = joint_contrasts(self._series, dates)
        path = self._statistics(contrasts)[0]
        pvalues = wald_pvalue(path, self._width, self._df)
        breaks = [
            Break(date, STEP, date, date, float(statistic), float(pvalue))
            for date, statistic, pvalue in zip(dates, path, pvalues, strict=True)
        ]
        steps = (contrasts @ self._series.values).ravel()
        covariance = np.einsum("dasb,es->daeb", self._against_points(contrasts), contrasts)
        joint = float(steps @ invert_stack(covariance.reshape(1, len(steps), -1))[0] @ steps)
        return Found(breaks, joint, float(wald_pvalue(joint, len(steps), self._df)), path)

    def several(self, min_size: int, max_breaks: int, alpha: float, n_series: int = 1) -> Found:
        """Binary segmentation: split at the strongest break, for as long as one is significant."""
        edges = [0, self._count]
        while len(edges) < max_breaks + 2:
            tests = [self.one(min_size, a, b) for a, b in pairwise(edges) if b - a >= 2 * min_size]
            significant = [each for each in tests if each.pvalue <= alpha / n_series / len(tests)]
            if not significant:
                break
            strongest = max(significant, key=lambda each: each.statistic)
            edges = sorted([*edges, strongest.breaks[0].date])
        breaks = []
        for index in range(1, len(edges) - 1):
            breaks += self.one(min_size, edges[index - 1], edges[index + 1]).breaks
            edges[index] = breaks[-1].date
        return self.one(min_size)._replace(breaks=breaks)

    def shifts(self, breaks: Sequence[Break]) -> list[Shift]:
        """Least squares on the steps."""
        if not breaks:
            return []
        contrasts = joint_contrasts(self._series, [each.date for each in breaks])
        sizes, axes = np.linalg.eigh(self._covariances(contrasts))
        roots = (axes * np.sqrt(sizes.clip(0))[:, None]).mT
        steps = contrasts @ self._series.values
        return [Shift(step, root, self._df) for step, root in zip(steps, roots, strict=True)]

    def _against_points(self, contrasts: Array) -> Array:
        """``(dates, q, B, q)``: the covariance of each step with each point."""
        return np.tensordot(contrasts, self._covariance, 1)

    def _covariances(self, contrasts: Array) -> Array:
        return np.einsum("dasb,ds->dab", self._against_points(contrasts), contrasts)

    def _statistics(self, contrasts: Array) -> tuple[Array, Array]:
        """Each step's Wald statistic, and the inverse of its covariance."""
        steps, precisions = (
            contrasts @ self._series.values,
            invert_stack(self._covariances(contrasts)),
        )
        return np.einsum("da,dab,db->d", steps, precisions, steps), precisions
