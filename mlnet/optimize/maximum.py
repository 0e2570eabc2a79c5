"""What an estimator returns."""

from typing import NamedTuple

from mlnet.optimize.point import Point


class Maximum(NamedTuple):
    """The best maximum that was found, and how the search for it went.

    Attributes
    ----------
    points
        One for each likelihood that the estimator maximises: the joint one, or that of each
        unfolding. The two unfoldings of an undirected network are the same, and stand once.
    iterations
        The most Newton steps that one of them took.
    penalty
        The largest that one of them needed.
    shortfalls
        For each start, how far below the best it ended, in log-likelihood over dispersion.
    """

    points: tuple[Point, ...]
    converged: bool
    iterations: int
    penalty: float = 0.0
    shortfalls: tuple[float, ...] = (0.0,)
