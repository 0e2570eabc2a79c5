"""Lasting breaks: the test for one, and the search for several."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, near_matches
from mlnet.errors import Refusal
from mlnet.inference.changes.series import Series, simulated_pvalue
from mlnet.inference.changes.steps import N_DRAWS, Segmentation, StepModel, date_interval
from mlnet.inference.changes.sup_wald import ConstantNull, step_contrasts
from mlnet.report.summary import Summary, Table
from mlnet.results.hypothesis import why_untestable, with_reasons
from mlnet.results.layers.comparisons import entry_contrasts
from mlnet.results.layers.report import Difference, Report, format_number
from mlnet.results.layers.view import LayerView, shuffled_blocks

NULLS = {
    "constant": "the connection matrix is exactly the same in every layer",
    "stationary": "the connection matrix varies around one level, with no lasting break",
    "drift": "the connection matrix drifts, perhaps with a trend, and has no lasting break",
}
#: The most breaks that are looked for, unless ``max_breaks`` says otherwise.
MAX_BREAKS = 5


class _Outcome(NamedTuple):
    """The statistic at each date, the p-value of the largest, and the step there."""

    path: Array
    pvalue: float
    step: Array
    covariance: Array
    df: float


class _Timeline:
    """The layers as a time series, averaged over runs if they are many, with their labels."""

    def __init__(
        self, view: LayerView, null: str, controls: Any, seed: int, boundary: int | None = None
    ) -> None:
        if null not in NULLS:
            raise ValueError(f"unknown null {null!r}; {near_matches(null, NULLS)}")
        view.require_order("a test for breaks")
        self.view, self.seed, whole = view, seed, view.series(controls)
        if not len(view.entries):
            whole = whole._replace(values=np.zeros((len(view.order), 1)))
        self.series, self._mix, self.starts = whole.binned(boundary)

    def labels(self, dates: Any) -> pd.Index:
        return self.view.labels[self.view.order[self.starts[dates]]]

    def layers(self, start: int, stop: int) -> Array:
        """The model's positions of the layers between two points."""
        edges = [*self.starts, len(self.view.order)]
        return self.view.order[edges[start] : edges[stop]]

    def span(self, interval: tuple[int, int]) -> tuple[Any, Any]:
        """The first and the last label of an interval of points."""
        labels = self.view.labels[self.layers(interval[0], interval[1] + 1)]
        return labels[0], labels[-1]

    @cached_property
    def _sampling(self) -> tuple[Array, float]:
        view, covariance = self.view, self.view.covariance
        mix = self._mix @ sparse.eye_array(len(view.labels), format="csr")[view.order]
        plain = self.series._replace(controls=self.series.controls[:, :0])
        halves = sparse.csr_array(step_contrasts(plain, np.array([len(self.starts) // 2])) @ mix)
        df = covariance.of_combinations(halves, view.entries, rotation_error=False)[1][0]
        return covariance.of_contrasts(entry_contrasts(view, mix), rotation_error=False), df

    def constant(self, order: Array | None = None) -> ConstantNull:
        """The exact null, on the points in their own order or in another."""
        (matrix, df), width = self._sampling, len(self.view.entries)
        if order is None:
            return ConstantNull(self.series, matrix, df, self.seed)
        rows = (order[:, None] * width + np.arange(width)).ravel()
        return ConstantNull(self.series.take(order), matrix[np.ix_(rows, rows)], df, self.seed)


class BreakTest(Difference):
    """The test for one lasting break in the connection matrix.

    Attributes
    ----------
    statistic, pvalue : float
        The largest value of ``path``, and its p-value.
    df : int
        The number of entries that are compared.
    reason : str or None
        Why the test cannot be made, if its p-value is NaN.
    effect_size : float
        The norm of the difference over that of the mean matrix; with pair effects, the norm alone.
    effect_size_interval : (float, float)
        A 95% interval for it.
    date : label
        The first layer of the new regime; ``None`` if no dimension is clear of the noise.
    date_interval : (label, label)
        A 95% interval, if the date was unknown.
    path : Series
        The statistic at each candidate date: a likelihood ratio, or Wald's under ``"constant"``.

    Notes
    -----
    Under ``"constant"`` this is the sup-Wald test, with the sampling covariance of the matrices.
    Under the other nulls the layers are a Gaussian time series, whose serial correlation is
    estimated with and without the break. Critical values are simulated. The date's interval holds
    the dates whose statistic is within ``-2 log(1 - sqrt(0.95))`` of the largest, as in Siegmund.

    References
    ----------
    Andrews, D. W. K. (1993). Tests for parameter instability and structural change with unknown
    change point. *Econometrica* 61, 821-856.

    Siegmund, D. (1988). Confidence sets in change-point problems. *International Statistical
    Review* 56, 31-48.
    """

    def __init__(
        self, view: LayerView, at: Any, null: str, trim: float, controls: Any, seed: int
    ) -> None:
        super().__init__(view)
        if not 0 <= trim < 0.5:
            raise ValueError(f"trim must lie in [0, 0.5); got {trim}")
        boundary = None if at is None else int(np.flatnonzero(view.order == view.number(at))[0])
        if boundary == 0:
            raise ValueError(f"a break at {at!r} has no layer before it")
        self._line = line = _Timeline(view, null, controls, seed, boundary)
        count, min_points = len(line.starts), max(1, int(trim * len(line.starts)))
        self._dates = (
            np.arange(min_points, count - min_points + 1)
            if boundary is None
            else np.searchsorted(line.starts, [boundary])
        )
        self._kind, self._known, self.null = null, at is not None, NULLS[null]
        self._null_draws: dict[str, Array] = {}
        self._outcomes = {null: (outcome := self._outcome(null))}

        date = int(self._dates[outcome.path.argmax()])
        before, after = line.layers(0, date), line.layers(date, count)
        mean = (view.values[before].mean(axis=0) + view.values[after].mean(axis=0)) / 2
        size = view.effect_size(outcome.step, outcome.covariance, outcome.df, mean)
        self._conclude(outcome.path.max(), outcome.pvalue, size, before, after)
        if np.isnan(self.pvalue) and not self.reason:
            self.reason = why_untestable(self.statistic, self.df, outcome.df)
        self.date = line.labels([date])[0] if self.df or self._known else None
        self.date_interval = (
            None
            if self._known or not self.df
            else line.span(date_interval(self._dates, outcome.path))
        )
        self.path = pd.Series(outcome.path, line.labels(self._dates), name="statistic")

    def _outcome(self, null: str, order: Array | None = None) -> _Outcome:
        line, dates = self._line, self._dates
        if not len(self._view.entries):
            return _Outcome(np.nan * dates, np.nan, np.zeros(0), np.zeros((0, 0)), np.inf)
        if null == "constant":
            constant = line.constant(order)
            path, steps, covariances, pvalue = constant.test(dates)
            return _Outcome(
                path, pvalue, steps[path.argmax()], covariances[path.argmax()], constant.df
            )
        series: Series = line.series if order is None else line.series.take(order)
        step_contrasts(series, dates)
        model = StepModel(series, null == "drift", dates)
        if null not in self._null_draws:
            self._null_draws[null] = model.null_ratios(line.seed)[..., 0]
        path = model.path(series.values)
        step, covariance = model.step(series.values, dates[path.argmax()])
        return _Outcome(
            path, simulated_pvalue(path.max(), self._null_draws[null]), step, covariance, model.df
        )

    @cached_property
    def nulls(self) -> pd.DataFrame:
        """The ``statistic``, ``pvalue`` and ``date`` under each null.

        If a test cannot be made its row is NaN, and a further column gives the ``reason``.
        """
        rows: dict[str, tuple[Any, ...]] = {}
        reasons: list[str | None] = []
        for null in NULLS:
            try:
                path, pvalue, *_ = self._outcomes.get(null) or self._outcome(null)
                date = self._line.labels(self._dates)[path.argmax()] if self.df else None
                rows[null], reason = (path.max(), pvalue, date), self._view.untestable
            except Refusal as refusal:
                rows[null], reason = (np.nan, np.nan, None), f"{refusal}."
            reasons.append(reason)
        table = pd.DataFrame(
            rows.values(), list(rows), ["statistic", "pvalue", "date"], dtype=object
        )
        return with_reasons(table.astype({"statistic": float, "pvalue": float}), reasons)

    def placebo(self, draws: int = 200, block: int = 1, rng: Any = 0) -> pd.Series:
        """Repeat the test with the layers, and their controls, in random orders.

        Parameters
        ----------
        draws : int
        block : int
            Runs of this many consecutive layers stay together.
        rng : seed or Generator

        Returns
        -------
        Series
            One p-value for each draw. About 5% of them should fall below 0.05.
        """
        points = max(1, round(block * len(self._line.starts) / len(self._view.order)))
        orders = shuffled_blocks(len(self._line.starts), draws, points if block > 0 else block, rng)
        return pd.Series(
            [self._outcome(self._kind, order).pvalue for order in orders], name="pvalue"
        )

    def summary(self) -> Summary:
        figures: dict[str, object] = {"Null": self._kind, "First layer after the break": self.date}
        if self.date_interval:
            figures["95% interval for it"] = " to ".join(map(str, self.date_interval))
        rows = [
            [null, *map(format_number, (a, b)), "" if date is None else str(date)]
            for null, a, b, date, *_ in self.nulls.itertuples()
        ]
        remarks = [f'"{null}": {words}.' for null, words in NULLS.items() if null != self._kind]
        reasons = self.nulls.get("reason", {})
        remarks += [f'"{null}" cannot be tested: {why}' for null, why in reasons.items() if why]
        remarks.append(f"Simulated p-values are never below {1 / (1 + N_DRAWS):g}.")
        title = f"Test for a lasting break at {'a known' if self._known else 'an unknown'} date"
        return self._summary(
            title,
            figures | self._figures,
            [Table(rows, ["Null", "statistic", "P", "date"])],
            remarks,
        )


class Breaks(Report):
    """Several lasting breaks.

    Attributes
    ----------
    breaks : list
        The first layer of each new regime.
    intervals : list of (label, label)
        A 95% interval for each date.
    regimes : (len(breaks) + 1, k1, k2) array
        Each regime's mean matrix.
    table : DataFrame
        By date: ``earliest``, ``latest`` and the ``effect_size`` between the two regimes.
    statistic, pvalue : float
        The test for any break, which has to reject for one to be reported.
    reason : str or None
        Why the test cannot be made, if its p-value is NaN.

    Notes
    -----
    Under ``"constant"`` the dates come from binary segmentation with the sup-Wald test. Under the
    other nulls they come from forward selection on the likelihood of `BreakTest`, with a penalty
    for each further break. Each date is then estimated again, given the others.
    """

    def __init__(
        self,
        view: LayerView,
        null: str,
        min_size: int,
        max_breaks: int | None,
        controls: Any,
        alpha: float,
        seed: int,
    ) -> None:
        super().__init__(view)
        line = _Timeline(view, null, controls, seed)
        self.null, self._kind, count = NULLS[null], null, len(line.starts)
        if min_size < 1 or (max_breaks is not None and max_breaks < 1):
            raise ValueError("min_size and max_breaks must be at least 1")
        min_points = -(-min_size * count // len(view.order))
        if count < 2 * min_points:
            raise ValueError(
                f"{len(view.order)} layers leave no room for two regimes of min_size={min_size}"
            )
        limit, found = (
            min(max_breaks or MAX_BREAKS, count // min_points - 1),
            Segmentation([], [], np.nan, np.nan),
        )
        if len(view.entries) and null == "constant":
            found = line.constant().segment(limit, min_points, checked_alpha(alpha))
        elif len(view.entries):
            model = StepModel(
                line.series, null == "drift", np.arange(min_points, count - min_points + 1)
            )
            found = model.segment(line.series.values, limit, min_points, checked_alpha(alpha), seed)
        self.statistic, self.pvalue, self._capped = (
            found.statistic,
            found.pvalue,
            len(found.dates) == (max_breaks or MAX_BREAKS),
        )
        self.breaks, self.intervals = (
            line.labels(found.dates).tolist(),
            list(map(line.span, found.intervals)),
        )
        regimes = [line.layers(*ends) for ends in pairwise([0, *found.dates, count])]
        self.regimes = np.array([view.fitted.connection[each].mean(axis=0) for each in regimes])
        means = np.array([view.values[each].mean(axis=0) for each in regimes])
        self.table = pd.DataFrame(
            self.intervals, pd.Index(self.breaks, name="date"), ["earliest", "latest"]
        )
        self.table["effect_size"] = view.relative_norm(
            np.diff(means, axis=0), (means[1:] + means[:-1]) / 2
        )

    def summary(self) -> Summary:
        figures = {
            "Null": self._kind,
            "P-value for any break": format_number(self.pvalue),
            "Breaks": len(self.breaks),
        }
        rows = [[*map(str, dates), format_number(size)] for *dates, size in self.table.itertuples()]
        table = Table(rows, ["First layer after the break", "earliest", "latest", "effect size"])
        return self._summary(
            "Lasting breaks",
            figures,
            [table],
            ["There may be more: raise max_breaks." * self._capped],
        )
