"""The ways in which a break may unfold, and the candidates that a search compares."""

from collections.abc import Iterable
from math import ceil, log
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array


class Shape(NamedTuple):
    """A ramp of ``length`` equal increments or, with a ``rate``, geometric adjustment.

    The ``rate`` is the share of the remaining gap that is still open one point later.
    """

    length: int = 1
    rate: float = 0.0

    @property
    def width(self) -> int:
        """The points that a ramp takes, or that geometric adjustment takes to go 90% of the way."""
        return ceil(log(0.1) / log(self.rate)) if self.rate else self.length

    @property
    def span(self) -> int:
        """The points that the break would take at its initial speed."""
        return round(1 / (1 - self.rate)) if self.rate else self.length

    def profiles(self, count: int, dates: Array) -> Array:
        """``(count, dates)``: the share of the break done. A date is the first point that moves."""
        moves = (np.arange(1, count + 1)[:, None] - dates).clip(0)
        return 1 - self.rate**moves if self.rate else np.minimum(moves / self.length, 1)


STEP = Shape()
SHAPES = (
    *(Shape(length) for length in (1, 2, 3, 4, 5, 6, 8, 10, 12)),
    *(Shape(rate=rate) for rate in (0.5, 0.7, 0.8, 0.9)),
)
#: The likelihood ratio that a gradual break must gain over a step: Akaike's price for a parameter,
#: and as much again because the best of several shapes is taken.
GRADUAL_PENALTY = 4.0


class Candidates:
    """Every shape at every one of some dates, in a series of ``count`` points.

    A gradual break may take a quarter of the series, since a slower one cannot be told from drift,
    and must leave ``margin`` points from its last move on.

    Attributes
    ----------
    dates, spans, penalties : (C,)
    shapes : list of Shape
    profiles : (count, C)
    """

    def __init__(self, count: int, dates: Iterable[int], margin: int = 1) -> None:
        every = np.fromiter(dates, int)
        fitting = {
            shape: every[every + shape.span - 1 <= count - margin]
            for shape in SHAPES
            if shape == STEP or shape.span <= count / 4
        }
        self.dates = np.concatenate(list(fitting.values()))
        self.shapes = [shape for shape, own in fitting.items() for _ in own]
        self._kinds = np.repeat(np.arange(len(fitting)), list(map(len, fitting.values())))
        self.spans = np.array([shape.span for shape in self.shapes])
        self.penalties = GRADUAL_PENALTY * (self.spans > 1)
        self.profiles = np.hstack([shape.profiles(count, own) for shape, own in fitting.items()])

    @classmethod
    def anywhere(cls, count: int, min_size: int) -> "Candidates":
        """Those that leave ``min_size`` points at each end."""
        return cls(count, range(min_size, count - min_size + 1), min_size)

    def clear_of(self, picks: Iterable[int], min_size: int, echoes: Array) -> Array:
        """Mark those that start ``min_size`` points from each pick, and overlap no pick or echo.

        ``echoes`` is `Series.echoes`.
        """
        ends = self.dates + np.maximum(self.spans, min_size)
        clear = np.ones(len(ends), dtype=bool)
        for pick in picks:
            date = self.dates[pick]
            clear &= (self.dates >= ends[pick]) | (ends <= date)
            echoed = np.cumsum(np.r_[0, echoes[date : date + self.spans[pick]].any(axis=0)])
            clear &= echoed[self.dates + self.spans] == echoed[self.dates]
        return clear

    def penalties_beside(self, picks: Iterable[int]) -> Array:
        """A shape is paid for once, since a series tends to adjust to every break alike."""
        return self.penalties * ~np.isin(self._kinds, self._kinds[list(picks)])

    def best_by_date(self, ratios: Array) -> Array:
        """The largest of the candidates' ratios at each distinct date."""
        dates, which = np.unique(self.dates, return_inverse=True)
        best = np.full(len(dates), -np.inf)
        np.maximum.at(best, which, ratios)
        return best
