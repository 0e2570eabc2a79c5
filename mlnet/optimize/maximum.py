"""What an estimator returns."""

from typing import NamedTuple

from mlnet.optimize.point import Point


class Maximum(NamedTuple):
    """The best maximum that was found, and how the search for it went.

    Attributes
    ----------
    points
        One for each likelihood that the estimator maximises: the joint one, or that of each
        unfolding. The two unfoldings of an undirected network are equal, so it has one.
    iterations
        The largest number of Newton steps among them.
    penalty
        The largest ridge penalty among them.
    shortfalls
        For each start, the best log-likelihood minus its own, divided by the dispersion.
    """

    points: tuple[Point, ...]
    converged: bool
    iterations: int
    penalty: float = 0.0
    shortfalls: tuple[float, ...] = (0.0,)
