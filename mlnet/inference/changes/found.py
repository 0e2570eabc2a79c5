"""What a search for breaks returns. Dates are positions in the series."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mlnet._typing import Array
from mlnet.inference.changes.shapes import Shape

#: The likelihood ratio by which a date in a 95% interval may trail the best (Siegmund, 1988).
DATE_MARGIN = -2 * np.log(1 - np.sqrt(0.95))


class Break(NamedTuple):
    """The first point that has moved, with a 95% interval, and the test given the other breaks."""

    date: int
    shape: Shape
    earliest: int
    latest: int
    statistic: float
    pvalue: float


class Found(NamedTuple):
    """Breaks in order of their dates, and the test that there is none.

    ``path`` is the statistic at each date that was tried.
    """

    breaks: list[Break]
    statistic: float
    pvalue: float
    path: Array


class Shift(NamedTuple):
    """How far a break moves each column. The covariance is ``errors' errors``."""

    values: Array
    errors: Array
    df: float

    @property
    def bse(self) -> Array:
        return np.linalg.norm(self.errors, axis=0)


class Search(Protocol):
    """The tests that each null hypothesis offers. A regime has at least ``min_size`` points."""

    def one(self, min_size: int) -> Found:
        """The best single break, whether or not it is significant."""

    def at(self, dates: Sequence[int]) -> Found:
        """The joint test of breaks at known dates, which are in increasing order."""

    def several(self, min_size: int, max_breaks: int, alpha: float, n_series: int = 1) -> Found:
        """The significant breaks, when ``n_series`` such searches share the level ``alpha``."""

    def shifts(self, breaks: Sequence[Break]) -> list[Shift]:
        """The size of each break, given the others."""


def profiles(count: int, breaks: Sequence[Break]) -> Array:
    """``(count, breaks)``: the share of each break that is done at each point."""
    columns = [each.shape.profiles(count, np.array([each.date])) for each in breaks]
    return np.hstack([np.zeros((count, 0)), *columns])


def date_interval(dates: Array, statistics: Array) -> tuple[int, int]:
    """The first and the last date whose statistic comes close enough to the best."""
    close = dates[statistics >= statistics.max() - DATE_MARGIN]
    return int(close.min()), int(close.max())
