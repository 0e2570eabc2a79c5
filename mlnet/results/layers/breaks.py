"""Lasting breaks in one part of the model: the test for one, and the search for several."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlnet.arguments import checked_alpha
from mlnet.data.labels import as_text
from mlnet.errors import Refusal
from mlnet.inference.changes.found import Found, Search
from mlnet.report.summary import Summary, Table
from mlnet.results.hypothesis import with_reasons
from mlnet.results.layers.part import EffectSize, Part, Regimes
from mlnet.results.layers.report import Difference, Report, format_number, format_pvalue
from mlnet.results.layers.timeline import (
    MAX_BREAKS,
    NOT_TESTED,
    NULLS,
    DatedBreak,
    Options,
    Timeline,
)
from mlnet.results.layers.view import LayerView, shuffled_blocks

#: The columns of a table of breaks, as they are printed.
HEADER = ["from", "earliest", "latest", "layers", "size (95% interval)", "P"]


class BreakTest(Difference):
    """The test for a lasting break in one part of the model.

    Attributes
    ----------
    statistic, pvalue : float
        The largest value of ``path``, or the joint statistic of several known dates; its p-value.
    df : int
        The number of entries that are compared.
    reason : str or None
        Why the test cannot be made, if its p-value is NaN.
    date : label
        The first layer that has moved; ``None`` if no test can be made.
    date_interval : (label, label)
        A 95% interval, if the date was unknown.
    width : int
        The number of layers that the break takes; 1 for a step.
    effect_size : float
        The size of the break, net of any drift.
    effect_size_interval : (float, float)
        A 95% interval for it.
    measure : str
        What the size measures.
    table : DataFrame
        As in `Breaks`, with a row for each known date or for the best one. Of several known dates,
        ``date``, ``width`` and ``effect_size`` are those of the one with the strongest evidence.
    path : Series
        The statistic at each candidate date: a likelihood ratio, or Wald's under ``"constant"``.
    seasons : list of str
        The cycles that were found and taken out.

    Notes
    -----
    Under ``"constant"`` this is the sup-Wald test for a step, with the sampling covariance of the
    estimates. Under the other nulls the layers are a Gaussian time series, whose serial correlation
    is estimated with and without the break, and the break may be a step, a ramp or geometric
    adjustment. Critical values are simulated. The date's interval holds the dates whose statistic
    is within ``-2 log(1 - sqrt(0.95))`` of the largest, as in Siegmund.

    References
    ----------
    Andrews, D. W. K. (1993). Tests for parameter instability and structural change with unknown
    change point. *Econometrica* 61, 821-856.

    Siegmund, D. (1988). Confidence sets in change-point problems. *International Statistical
    Review* 56, 31-48.
    """

    def __init__(self, part: Part, at: Any, trim: float, options: Options) -> None:
        super().__init__(part)
        if not 0 <= trim < 0.5:
            raise ValueError(f"trim must lie in [0, 0.5); got {trim}")
        known = [] if at is None else sorted(map(part.position, part.labels[part.numbers(at)]))
        if 0 in known:
            raise ValueError(f"a break at {part.labels[part.order[0]]} has no layer before it")
        self._line = line = Timeline(part, options, known)
        self._known = np.searchsorted(line.starts, known).tolist()
        self._margin = max(1, int(trim * line.count))
        dates = self._known or list(range(self._margin, line.count - self._margin + 1))
        self.null, self.measure = NULLS[options.null].format(part.noun), part.measure
        self.reason, self.seasons = line.reason, line.seasons
        found = NOT_TESTED if self.reason else self._run(line.search)
        self._dated = line.dated(found.breaks)
        self.table = _table(self._dated)
        self.path = pd.Series(np.nan if self.reason else found.path, line.labels(dates))
        self.path.name = "statistic"

        if self.reason:
            nothing = EffectSize(np.nan, (np.nan, np.nan), False)
            self._conclude(np.nan, np.nan, nothing, part.order[:1], part.order[1:])
            self.date = line.labels(dates).tolist()[0] if known else None
            self.width = self.date_interval = None
            return
        best = max(self._dated, key=lambda each: each.found.statistic)
        self._conclude(found.statistic, found.pvalue, best.size, *best.regimes)
        self.date, self.width = best.date, best.width
        self.date_interval = None if known else (best.earliest, best.latest)
        self.reason = _why_no_pvalue(found)

    def _run(self, search: Search) -> Found:
        return search.at(self._known) if self._known else search.one(self._margin)

    @cached_property
    def nulls(self) -> pd.DataFrame:
        """The ``statistic``, ``pvalue`` and ``date`` under each null.

        If a test cannot be made its row is NaN, and a further column gives the ``reason``.
        """
        rows: dict[str, tuple[Any, ...]] = {}
        reasons: list[str | None] = []
        for null in NULLS:
            try:
                found = self._run(self._line.search_under(null))
                best = max(found.breaks, key=lambda each: each.statistic)
                rows[null] = found.statistic, found.pvalue, self._line.labels([best.date])[0]
                reasons.append(_why_no_pvalue(found))
            except Refusal as refusal:
                rows[null] = np.nan, np.nan, None
                reasons.append(f"{refusal}.")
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
        line = self._line
        points = max(1, round(block * line.count / len(self._view.order)))
        orders = shuffled_blocks(line.count, draws, points if block > 0 else block, rng)
        pvalues = [
            np.nan if line.reason else self._run(line.search_under(line.options.null, order)).pvalue
            for order in orders
        ]
        return pd.Series(pvalues, name="pvalue")

    def summary(self) -> Summary:
        line, noun, tables = self._line, self._view.noun, []
        figures: dict[str, object] = {"Null": line.options.null} | self._figures
        figures["P-value"] = format_pvalue(self.pvalue)
        if len(self._dated) > 1:
            figures.popitem()
            tables.append(Table(list(map(printed, self._dated)), HEADER))
        elif self._dated:
            figures["First layer that has moved"] = label_text(self.date)
            if self.date_interval:
                figures["95% interval for it"] = " to ".join(map(label_text, self.date_interval))
            figures["Layers that the break takes"] = self.width
        rows = [
            [
                null,
                format_number(statistic),
                format_pvalue(pvalue),
                "" if date is None else label_text(date),
            ]
            for null, statistic, pvalue, date, *_ in self.nulls.itertuples()
        ]
        tables.append(Table(rows, ["Null", "statistic", "P", "date"]))
        remarks = [
            f'"{null}": {words.format(noun)}.'
            for null, words in NULLS.items()
            if null != line.options.null
        ]
        reasons = self.nulls.get("reason", {})
        remarks += [f'"{null}" cannot be tested: {why}' for null, why in reasons.items() if why]
        when = ["an unknown date", "a known date", "known dates"][min(len(self._known), 2)]
        if self.pvalue <= 0.05:
            remarks.append(line.part.carrier(Regimes(*self._sides)))
        remarks += [f"The size is {self.measure}.", line.remark]
        return self._summary(f"Test for a lasting break at {when}", figures, tables, remarks)


class Breaks(Report):
    """Several lasting breaks in one part of the model.

    Attributes
    ----------
    breaks : list
        For each, the first layer that has moved.
    intervals : list of (label, label)
        A 95% interval for each date.
    widths : list of int
        The number of layers that each takes; 1 for a step.
    regimes : array
        The mean from each break to the next, and before the first: ``(k1, k2)`` matrices for the
        connection, and otherwise rows of the part's estimates.
    table : DataFrame
        By date: ``earliest``, ``latest``, ``width``, the ``effect_size`` net of any drift with the
        ``lower`` and ``upper`` end of a 95% interval, and the ``pvalue`` given the other breaks.
    measure : str
        What the size measures.
    statistic, pvalue : float
        The test for any break, which has to reject for one to be reported.
    reason : str or None
        Why the test cannot be made, if its p-value is NaN.
    seasons : list of str
        The cycles that were found and taken out.

    Notes
    -----
    Under ``"constant"`` the dates come from binary segmentation with the sup-Wald test. Under the
    other nulls they come from stepwise selection on the likelihood of `BreakTest`, with a penalty
    for each further break. Each break is then estimated again, given the others.
    """

    def __init__(
        self,
        line: Timeline,
        min_size: int | None,
        max_breaks: int | None,
        alpha: float,
        n_parts: int = 1,
    ) -> None:
        super().__init__(part := line.part)
        found = line.find(min_size, max_breaks, checked_alpha(alpha), n_parts)
        self.line, self.dated = line, line.dated(found.breaks)
        self.null, self.measure = NULLS[line.options.null].format(part.noun), part.measure
        self.statistic, self.pvalue = found.statistic, found.pvalue
        self.reason, self.seasons = line.reason or _why_no_pvalue(found), line.seasons
        self.capped = len(found.breaks) == (max_breaks or MAX_BREAKS)
        self.breaks = [each.date for each in self.dated]
        self.intervals = [(each.earliest, each.latest) for each in self.dated]
        self.widths, self.table = [each.width for each in self.dated], _table(self.dated)
        values = part.fitted.connection if isinstance(part, LayerView) else part.values
        self.regimes = np.array([values[each].mean(axis=0) for each in line.regimes(found.breaks)])

    def summary(self) -> Summary:
        figures = {
            "Null": self.line.options.null,
            "P-value for any break": format_pvalue(self.pvalue),
            "Breaks": len(self.breaks),
        }
        remarks = [
            f"The size is {self.measure}." * bool(self.breaks),
            *(
                f"A break begins at {label_text(each.date)}. {note}"
                for each in self.dated
                if (note := self.line.part.carrier(each.regimes))
            ),
            self.line.passed_over,
            self.line.remark,
            "There may be more: raise max_breaks." * self.capped,
        ]
        table = Table(list(map(printed, self.dated)), HEADER)
        return self._summary(f"Lasting breaks in {self._view.noun}", figures, [table], remarks)


def printed(each: DatedBreak) -> list[str]:
    """A row under `HEADER`."""
    dates = map(label_text, (each.date, each.earliest, each.latest))
    return [*dates, str(each.width), str(each.size), format_pvalue(each.found.pvalue)]


def label_text(label: Any) -> str:
    """A label as it is printed: a day has no time."""
    return as_text(pd.Index([label], tupleize_cols=False))[0]


def _table(breaks: Sequence[DatedBreak]) -> pd.DataFrame:
    rows = [
        (b.earliest, b.latest, b.width, b.size.value, *b.size.interval, b.found.pvalue)
        for b in breaks
    ]
    dates = pd.Index([each.date for each in breaks], name="date", tupleize_cols=False)
    columns = ["earliest", "latest", "width", "effect_size", "lower", "upper", "pvalue"]
    return pd.DataFrame(rows, dates, columns)


def _why_no_pvalue(found: Found) -> str | None:
    if not np.isnan(found.pvalue):
        return None
    return "The sampling covariance is singular, or has too few degrees of freedom."
