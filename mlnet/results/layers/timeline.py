"""A part of the model as a time series that is ready to be searched for breaks."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.labels import as_text
from mlnet.errors import Refusal
from mlnet.inference.changes.fitted import FittedPath, fitted_path
from mlnet.inference.changes.found import Break, Found, Search, Shift
from mlnet.inference.changes.moves import shift_pvalue
from mlnet.inference.changes.search import BreakSearch, min_points
from mlnet.inference.changes.seasons import with_seasons
from mlnet.inference.changes.sup_wald import ConstantSearch, step_contrasts
from mlnet.results.layers.calendar import seasonal_patterns
from mlnet.results.layers.part import EffectSize, Part, Regimes

NULLS = {
    "constant": "{} is exactly the same in every layer",
    "stationary": "{} varies around one level, with no lasting break",
    "drift": "{} drifts, perhaps with a trend, and has no lasting break",
}
#: The most breaks that are looked for, unless ``max_breaks`` says otherwise.
MAX_BREAKS = 5
#: The fewest layers in a regime, unless ``min_size`` says otherwise or the series is short.
MIN_SIZE = 3
NOT_TESTED = Found([], np.nan, np.nan, np.zeros(0))


class Options(NamedTuple):
    """The arguments that all tests for breaks share; see `LSMResults.break_test`."""

    null: str = "drift"
    controls: Any = None
    seasons: bool = True
    seed: int = 0


class DatedBreak(NamedTuple):
    """A break in the user's terms: labels for the dates, and layers for the width."""

    date: Any
    earliest: Any
    latest: Any
    width: int
    size: EffectSize
    shift: Shift
    regimes: Regimes
    found: Break


class Timeline:
    """A part's series, averaged over runs of layers if they are many, and less its seasons.

    A run starts at each of the ``boundaries``, which are positions in the part's order.

    Attributes
    ----------
    starts
        The position in that order of each point's first layer.
    seasons : list of str
        The cycles that were found and taken out.
    passed_over : str
        What `find` has to say of steps that only a few nodes' moves make.
    reason : str or None
        Why no test can be made.
    """

    def __init__(self, part: Part, options: Options, boundaries: Sequence[int] = ()) -> None:
        if options.null not in NULLS:
            raise ValueError(f"unknown null {options.null!r}; {near_matches(options.null, NULLS)}")
        part.require_order("a test for breaks")
        self.part, self.options, whole = part, options, part.series(options.controls)
        if part.untestable:
            whole = whole._replace(values=np.zeros((len(part.order), 1)))
        self.series, self._mix, self.starts = whole.binned(boundaries)
        self.count, self.seasons, self.passed_over = len(self.starts), [], ""
        if options.seasons and not self.why_not("drift"):
            patterns = seasonal_patterns(part.labels[part.order], whole.times)
            by_point = [self._mix @ pattern for _, pattern in patterns]
            self.series, shown = with_seasons(self.series, by_point, part.max_components)
            self.seasons = list(dict.fromkeys(patterns[index][0] for index in shown))
        self.reason = self.why_not(options.null)

    def why_not(self, null: str) -> str | None:
        """Why no test can be made under this null."""
        if self.part.untestable or null == "constant":
            return self.part.untestable
        if self.count < (needed := min_points(self.series, null == "drift")):
            return (
                f"{self.count} layers are too few to learn how they vary without a break; that "
                f"needs {needed}. null='constant' can compare fewer."
            )
        return "It is the same in every layer, given any controls." if self.series.is_flat else None

    @cached_property
    def search(self) -> Search:
        """The tests under the null that was asked for."""
        return self.search_under(self.options.null)

    def search_under(self, null: str, order: Array | None = None) -> Search:
        """The tests under any null, on the points in their own order or in another."""
        if reason := self.why_not(null):
            raise Refusal(reason.removesuffix("."))
        order, seed = np.arange(self.count) if order is None else order, self.options.seed
        series = self.series.take(order)
        if null != "constant":
            return BreakSearch(series, null == "drift", seed, self.part.max_components)
        (matrix, df), width = self._sampling, len(self.part.stems)
        rows = (order[:, None] * width + np.arange(width)).ravel()
        return ConstantSearch(series, matrix[np.ix_(rows, rows)], df, seed)

    @cached_property
    def _sampling(self) -> tuple[Array, float]:
        part = self.part
        mix = self._mix @ sparse.eye_array(len(part.labels), format="csr")[part.order]
        plain = self.series._replace(controls=self.series.controls[:, :0])
        halves = step_contrasts(plain, np.array([self.count // 2])) @ mix
        return part.sampling_covariance(mix, halves[0])

    def min_layers(self, min_size: int | None) -> int:
        """The fewest layers in a regime."""
        layers = len(self.part.order)
        if min_size is None:
            return min(MIN_SIZE, max(layers // 3, 2), layers // 2)
        if min_size < 1:
            raise ValueError(f"min_size must be at least 1; got {min_size}")
        if layers < 2 * min_size:
            raise ValueError(f"{layers} layers leave no room for two regimes of {min_size=}")
        return min_size

    def find(
        self, min_size: int | None, max_breaks: int | None, alpha: float, n_parts: int
    ) -> Found:
        """The breaks that are significant; see `LSMResults.find_breaks`."""
        if max_breaks is not None and max_breaks < 1:
            raise ValueError(f"max_breaks must be at least 1; got {max_breaks}")
        points = min(
            -(-self.min_layers(min_size) * self.count // len(self.part.order)), self.count // 2
        )
        if self.reason:
            return NOT_TESTED
        found = self.search.several(points, max_breaks or MAX_BREAKS, alpha, n_parts)
        return self._confirmed(found, alpha)

    def _confirmed(self, found: Found, alpha: float) -> Found:
        """Only the breaks that still show without a few nodes that moved."""

        def estimate(index: int, rest: Part) -> Shift:
            return Timeline(rest, self.options).search.shifts(found.breaks)[index]

        kept, pvalues, notes = [], [], []
        for index, each in enumerate(self.dated(found.breaks)):
            rest = self.part.without_movers(each.shift, partial(estimate, index))
            if rest is None or not (pvalue := shift_pvalue(rest[0])) > alpha:
                kept.append(each.found)
                continue
            pvalues.append(pvalue)
            notes.append(
                f"A step in {self.part.noun} at {as_text(self.labels([each.found.date]))[0]} is no "
                f"break, as it is gone without {', '.join(rest[1])}."
            )
        self.passed_over = " ".join([*notes, "See find_movers()."] if notes else [])
        return found._replace(
            breaks=kept, pvalue=min(pvalues) if notes and not kept else found.pvalue
        )

    def labels(self, dates: Any) -> pd.Index:
        """The first label of some points."""
        return self.part.labels[self.part.order[self.starts[dates]]]

    def layers(self, start: int, stop: int) -> Array:
        """The model's positions of the layers between two points."""
        edges = [*self.starts, len(self.part.order)]
        return self.part.order[edges[start] : edges[stop]]

    def regimes(self, breaks: Sequence[Break]) -> list[Array]:
        """The layers before the first break, and from each break to the next."""
        edges = [0, *(each.date for each in breaks), self.count]
        return [self.layers(*ends) for ends in pairwise(edges)]

    def dated(self, breaks: Sequence[Break]) -> list[DatedBreak]:
        """The breaks with their labels and sizes. Every reported size comes from here."""
        if not breaks:
            return []
        part, dated = self.part, []
        sides = pairwise(self.regimes(breaks))
        for each, shift, (before, after) in zip(
            breaks, self.search.shifts(breaks), sides, strict=True
        ):
            shift = Shift(shift.values * part.units, shift.errors * part.units, shift.df)
            regimes = Regimes(before, after)
            first, last = part.labels[self.layers(each.earliest, each.latest + 1)[[0, -1]]].tolist()
            # A step between two runs of layers is still a step.
            width = 1 + round((each.shape.width - 1) * len(part.order) / self.count)
            date, size = self.labels([each.date]).tolist()[0], part.size(shift, regimes)
            dated.append(DatedBreak(date, first, last, width, size, shift, regimes, each))
        return dated

    def fitted(self, breaks: Sequence[DatedBreak]) -> FittedPath:
        """`fitted_path` by layer, in the part's order and units."""
        part, found = self.part, [each.found for each in breaks]
        shifts = np.reshape([each.shift.values for each in breaks], (-1, len(part.stems)))
        paths = fitted_path(self.series, self.options.null == "drift", found, shifts / part.units)
        lengths = np.diff([*self.starts, len(part.order)])
        return FittedPath(*(np.repeat(each * part.units, lengths, axis=0) for each in paths))

    @property
    def remark(self) -> str:
        """What was done about seasons, if anything."""
        return f"Seasons were taken out: {' and '.join(self.seasons)}." * bool(self.seasons)
