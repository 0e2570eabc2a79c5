"""Tests for lasting breaks in a series that drifts, or varies around one level."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.inference.changes import critical_values
from mlnet.inference.changes.components import DF_PER_TERM, reduced
from mlnet.inference.changes.critical_values import NullDistribution, Problem, best_shapes
from mlnet.inference.changes.found import Break, Found, Shift, date_interval
from mlnet.inference.changes.likelihood import ErrorModel, ShiftLikelihood
from mlnet.inference.changes.series import Series
from mlnet.inference.changes.shapes import Candidates
from mlnet.inference.changes.sup_wald import joint_contrasts


class BreakSearch:
    """The likelihood ratio tests, as a `Search`.

    Parameters
    ----------
    series
    drifting
        Without a break the series is a random walk plus noise, perhaps with a trend. Otherwise it
        is stationary.
    seed
        For the simulated critical values.
    max_components
        A series with more columns than this, or than its length can bear, is tested on its
        leading components.
    """

    def __init__(
        self, series: Series, drifting: bool, seed: int, max_components: int | None = None
    ) -> None:
        self._series, count = series, len(series.times)
        if count < min_points(series, drifting):
            raise Refusal(f"{count} points are too few to learn how they vary without a break")
        tested = reduced(series, drifting, max_components)
        self._model = ErrorModel(tested, drifting, tested.noise_with_outliers())
        self._values = self._model.projection @ tested.values
        self._problem = Problem(count, series.n_controls, tested.values.shape[1], drifting, seed)

    def one(self, min_size: int) -> Found:
        null = critical_values.at_unknown_date(self._problem, min_size)
        selection = self._selection(Candidates.anywhere(self._problem.length, min_size), min_size)
        best = selection.describe(selection.extended(()), 0, null)
        return Found([best], best.statistic, best.pvalue, selection.path(()))

    def at(self, dates: Sequence[int]) -> Found:
        joint_contrasts(self._series, dates)
        if len(dates) > self._model.size - self._problem.width:
            raise Refusal(f"{self._problem.length} layers are too few for {len(dates)} breaks")
        candidates = Candidates(self._problem.length, dates)
        selection = self._selection(candidates, None)
        statistic, shapes = best_shapes(selection.fit, candidates)
        picks = selection.refined(tuple(shapes[:, 0]))
        breaks = [
            selection.describe(picks, index, critical_values.at_known_dates(self._problem, (date,)))
            for index, date in enumerate(dates)
        ]
        null = critical_values.at_known_dates(self._problem, tuple(dates))
        path = np.array([each.statistic for each in breaks])
        return Found(breaks, statistic.item(), null.pvalue(statistic.item()), path)

    def several(self, min_size: int, max_breaks: int, alpha: float, n_series: int = 1) -> Found:
        """Test for any break by the largest ratio per break, so that one cannot mask another.

        If that rejects, each break after the first must gain the critical value at that level, or
        at ``alpha / 2`` if that is less.
        """
        null = critical_values.at_unknown_date(self._problem, min_size)
        selection = self._selection(Candidates.anywhere(self._problem.length, min_size), min_size)
        bearable = (self._model.size - self._problem.width) // DF_PER_TERM
        sets = selection.best_sets(int(np.clip(bearable, 1, max_breaks)))
        ratios, counts = np.array(list(map(selection.ratio, sets[1:]))), np.arange(1, len(sets))
        statistic = float(np.max(ratios / counts))
        best = counts[np.argmax(ratios - counts * null.critical_value(alpha / max(n_series, 2)))]
        picks = sets[best] if null.pvalue(statistic) <= alpha / n_series else ()
        breaks = [selection.describe(picks, index, null) for index in range(len(picks))]
        return Found(sorted(breaks), statistic, null.pvalue(statistic), selection.path(()))

    def shifts(self, breaks: Sequence[Break]) -> list[Shift]:
        """Generalised least squares on every column of the series, so net of any drift."""
        if not breaks:
            return []
        model = self._model
        regressors = model.projection @ profiles(self._problem.length, breaks)
        fit = model.regress(model.projection @ self._series.values, regressors)
        df = model.size - len(breaks)
        return [
            Shift(coef, fit.residuals * np.sqrt(variances / df), df)
            for coef, variances in zip(fit.coef, fit.unscaled_variances, strict=True)
        ]

    def _selection(self, candidates: Candidates, min_size: int | None) -> "_Selection":
        regressors = self._model.projection @ candidates.profiles
        fit = ShiftLikelihood(self._values[None], regressors, self._model.weights)
        return _Selection(fit, candidates, min_size, self._series.echoes())


def profiles(count: int, breaks: Sequence[Break]) -> Array:
    """``(count, breaks)``: the share of each break that is done at each point."""
    columns = [each.shape.profiles(count, np.array([each.date])) for each in breaks]
    return np.hstack([np.zeros((count, 0)), *columns])


def min_points(series: Series, drifting: bool) -> int:
    """The fewest that leave a degree of freedom beside the controls, any trend and a break."""
    return series.n_controls + drifting + 3


def fitted_path(series: Series, drifting: bool, breaks: Sequence[Break], shifts: Array) -> Array:
    """``(B, q)``: the breaks, of sizes ``(breaks, q)``, on the level and trend that they leave."""
    moves, times = profiles(len(series.times), breaks) @ shifts, series.times
    trend = (times - times.mean())[:, None] * drifting
    design = np.column_stack([trend, series.fixed_design()])
    rest = series.values - moves
    return moves + rest.mean(axis=0) + trend * np.linalg.lstsq(design, rest)[0][0]


Picks = tuple[int, ...]


class _Selection:
    """Chooses among candidates, which are given by their positions.

    Without a ``min_size`` the dates are known, and only the shapes are chosen.
    """

    def __init__(
        self, fit: ShiftLikelihood, candidates: Candidates, min_size: int | None, echoes: Array
    ) -> None:
        self.fit, self._candidates, self._min_size, self._echoes = fit, candidates, min_size, echoes
        self._ratios_beside: dict[Picks, Array] = {}

    def ratio(self, picks: Picks) -> float:
        """The penalised likelihood ratio of some breaks: the sum of their gains in turn."""
        return float(sum(self._beside(picks[:index])[pick] for index, pick in enumerate(picks)))

    def path(self, others: Picks) -> Array:
        return self._candidates.best_by_date(self._beside(others))

    def _beside(self, others: Picks) -> Array:
        """What each candidate gains beside these breaks."""
        if (others := tuple(sorted(others))) not in self._ratios_beside:
            fit = self.fit.given(np.array([others])) if others else self.fit
            self._ratios_beside[others] = fit.ratios()[0] - self._candidates.penalties_beside(
                others
            )
        return self._ratios_beside[others]

    def _alternatives(self, picks: Picks, index: int) -> Array:
        """What each candidate gains in place of one pick; minus infinity where none may be."""
        candidates, others = self._candidates, _without(picks, index)
        allowed = (
            candidates.dates == candidates.dates[picks[index]]
            if self._min_size is None
            else candidates.clear_of(others, self._min_size, self._echoes)
        )
        return np.where(allowed, self._beside(others), -np.inf)

    def extended(self, picks: Picks) -> Picks:
        """With the best further break, if there is room for one."""
        allowed = self._candidates.clear_of(picks, self._min_size or 1, self._echoes)
        best = int(np.argmax(np.where(allowed, self._beside(picks), -np.inf)))
        return self.refined((*picks, best)) if allowed.any() else picks

    def refined(self, picks: Picks) -> Picks:
        """Choose each break again, given the others, until none changes."""
        seen = set()
        while picks not in seen:
            seen.add(picks)
            for index in range(len(picks)):
                best = int(self._alternatives(picks, index).argmax())
                picks = (*picks[:index], best, *picks[index + 1 :])
        return picks

    def best_sets(self, max_breaks: int) -> list[Picks]:
        """The best 0, 1, 2, ... breaks, by forward selection and then backward elimination."""
        sets: list[Picks] = [()]
        while len(sets) <= max_breaks and (more := self.extended(sets[-1])) != sets[-1]:
            sets.append(more)
        for count in range(len(sets) - 1, 1, -1):
            fewer = max((_without(sets[count], index) for index in range(count)), key=self.ratio)
            sets[count - 1] = max(sets[count - 1], self.refined(fewer), key=self.ratio)
        return sets

    def describe(self, picks: Picks, index: int, null: NullDistribution) -> Break:
        """One of the picks, with its interval and its test given the others."""
        dates, pick = self._candidates.dates, picks[index]
        gains = self._alternatives(picks, index)
        interval, gain = date_interval(dates, gains), float(gains[pick])
        return Break(
            int(dates[pick]), self._candidates.shapes[pick], *interval, gain, null.pvalue(gain)
        )


def _without(picks: Picks, index: int) -> Picks:
    return picks[:index] + picks[index + 1 :]
