"""Tests for lasting breaks in a series that drifts, or varies around one level."""

from collections.abc import Callable, Sequence

import numpy as np

from mlnet.errors import Refusal
from mlnet.inference.changes import critical_values
from mlnet.inference.changes.components import DF_PER_TERM, reduced
from mlnet.inference.changes.critical_values import Problem, best_shapes
from mlnet.inference.changes.found import Break, Found, Shift, profiles
from mlnet.inference.changes.likelihood import ErrorModel, ShiftLikelihood
from mlnet.inference.changes.selection import Selection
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
        self._models = [
            ErrorModel(each, drifting, each.noise_with_outliers()) for each in tested.variants()
        ]
        self._model, self._values = self._models[0], tested.values
        self._problem = Problem(count, series.n_controls, tested.values.shape[1], drifting, seed)

    def one(self, min_size: int) -> Found:
        null = critical_values.at_unknown_date(self._problem, min_size)
        candidates = Candidates.anywhere(self._problem.length, min_size)

        def search(selection: Selection) -> tuple[Found, float]:
            best = selection.describe(selection.extended(()), 0, null)
            return Found([best], best.statistic, best.pvalue, selection.path()), best.statistic

        return self._unless_smooth(search, candidates, min_size)

    def at(self, dates: Sequence[int]) -> Found:
        joint_contrasts(self._series, dates)
        if len(dates) > self._model.size - self._problem.width:
            raise Refusal(f"{self._problem.length} layers are too few for {len(dates)} breaks")
        candidates = Candidates(self._problem.length, dates)
        joint = critical_values.at_known_dates(self._problem, tuple(dates))
        nulls = [critical_values.at_known_dates(self._problem, (date,)) for date in dates]

        def search(selection: Selection) -> tuple[Found, float]:
            in_turn = tuple(best_shapes(selection.fits[0], candidates)[1][:, 0])
            picks, statistic = selection.refined(in_turn), selection.ratio(in_turn)
            breaks = [selection.describe(picks, index, null) for index, null in enumerate(nulls)]
            path = np.array([each.statistic for each in breaks])
            return Found(breaks, statistic, joint.pvalue(statistic), path), statistic

        return self._unless_smooth(search, candidates, None)

    def several(self, min_size: int, max_breaks: int, alpha: float, n_series: int = 1) -> Found:
        """Test for any break by the largest ratio per break, so that one cannot mask another.

        If that rejects, each break after the first must gain the critical value at that level, or
        at ``alpha / 2`` if that is less.
        """
        null = critical_values.at_unknown_date(self._problem, min_size)
        candidates = Candidates.anywhere(self._problem.length, min_size)
        bearable = (self._model.size - self._problem.width) // DF_PER_TERM
        price = null.critical_value(alpha / max(n_series, 2))

        def search(selection: Selection) -> tuple[Found, float]:
            sets = selection.best_sets(int(np.clip(bearable, 1, max_breaks)))
            ratios, further = np.array(list(map(selection.ratio, sets))), np.arange(len(sets))
            statistic = float(np.max(ratios / (1 + further)))
            best, pvalue = int(np.argmax(ratios - further * price)), null.pvalue(statistic)
            picks = sets[best] if pvalue <= alpha / n_series else ()
            breaks = [selection.describe(picks, index, null) for index in range(len(picks))]
            found = Found(sorted(breaks), statistic, pvalue, selection.path())
            return found, ratios[best] - best * price

        return self._unless_smooth(search, candidates, min_size)

    def _unless_smooth(
        self,
        search: Callable[[Selection], tuple[Found, float]],
        candidates: Candidates,
        min_size: int | None,
    ) -> Found:
        """Search, and if a smooth trend alone gains more than the breaks do, again beside one.

        Without this a slow curve is cut into ramps. If smooth trends were always allowed for, they
        would explain away real ramps.
        """
        echoes, plain, smooth = self._series.echoes(), [], []
        for model in self._models:
            projected = (
                model.projection @ self._values[None],
                model.projection @ candidates.profiles,
            )
            plain.append(ShiftLikelihood(*projected, model.weights))
            smooth.append(ShiftLikelihood(*projected, model.with_smooth))
        found, gain = search(Selection(plain, candidates, min_size, echoes))
        if plain[0].deviance()[0] - smooth[0].deviance()[0] > max(gain, 0):
            return search(Selection(smooth, candidates, min_size, echoes))[0]
        return found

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


def min_points(series: Series, drifting: bool) -> int:
    """The fewest that leave a degree of freedom beside the controls, any trend and a break."""
    return series.n_controls + drifting + 3
