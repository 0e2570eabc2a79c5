"""Confidence regions for a node's position, and the arguments that ask for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import one_of

SIDES = ("sender", "receiver")


class Region(NamedTuple):
    """A confidence ellipsoid: the points with ``(x - center)' cov^-1 (x - center) <= radius^2``.

    Attributes
    ----------
    center : Series
    cov : DataFrame
    radius : float
    """

    center: pd.Series
    cov: pd.DataFrame
    radius: float

    def contains(self, point: Any) -> bool:
        """Whether a point lies in the region.

        Parameters
        ----------
        point : array_like
            One coordinate for each dimension of the region.

        Returns
        -------
        bool
        """
        gap = _gap(point, self.center)
        return bool(gap @ np.linalg.solve(self.cov, gap) <= self.radius**2)

    def boundary(self, points: int = 100) -> Array:
        """The outline of a region in two dimensions.

        Parameters
        ----------
        points : int

        Returns
        -------
        (points, 2) array
        """
        if len(self.center) != 2:
            raise ValueError(
                "only a region in two dimensions has an outline; pass dimensions=(1, 2)"
            )
        angles = np.linspace(0, 2 * np.pi, points)
        circle = self.radius * np.column_stack([np.cos(angles), np.sin(angles)])
        sizes, axes = np.linalg.eigh(self.cov)
        return self.center.to_numpy() + circle * np.sqrt(sizes.clip(0)) @ axes.T


class ScoreRegion:
    """A confidence region from inverting a score test, with the variance at the tested point.

    Like Wilson's interval for a proportion, it is not symmetric.

    Attributes
    ----------
    center : Series
    cov : DataFrame
    radius : float
        Together, the Wald ellipsoid that approximates the region.

    References
    ----------
    Wilson, E. B. (1927). Probable inference, the law of succession, and statistical inference.
    *Journal of the American Statistical Association* 22, 209-212.
    """

    def __init__(self, ellipse: Region, statistic: Callable[[Array], float]) -> None:
        self.center, self.cov, self.radius = self._ellipse = ellipse
        self._statistic = statistic

    def contains(self, point: Any) -> bool:
        """Whether a point lies in the region.

        Parameters
        ----------
        point : array_like
            One coordinate for each dimension of the region.

        Returns
        -------
        bool
        """
        return self._statistic(_gap(point, self.center)) <= self.radius**2

    def boundary(self, points: int = 100) -> Array:
        """The outline of a region in two dimensions.

        Parameters
        ----------
        points : int

        Returns
        -------
        (points, 2) array
        """
        from scipy.optimize import brentq

        def excess(stretch: float, ray: Array) -> float:
            return self._statistic(stretch * ray) - self.radius**2

        center, far = self.center.to_numpy(), 50
        return center + np.array(
            [
                ray * (brentq(excess, 0, far, (ray,), 1e-6) if excess(far, ray) > 0 else far)
                for ray in self._ellipse.boundary(points) - center
            ]
        )

    def __repr__(self) -> str:
        return f"Score{self._ellipse!r}"


def _gap(point: Any, center: pd.Series) -> Array:
    if np.shape(point) != center.shape:
        raise ValueError(f"the point must have {len(center)} coordinates; got {point!r}")
    return np.asarray(point, dtype=float) - center.to_numpy()


def side_number(side: str) -> int:
    """0 for the senders and 1 for the receivers."""
    return SIDES.index(one_of(side, SIDES, "side"))


def chosen_dimensions(dimensions: Any, available: Any, plane: bool = False) -> list[int]:
    """Some of the available dimensions, by default all; exactly two for a ``plane``."""
    chosen = list(available if dimensions is None else dimensions)
    distinct = len(set(chosen) & set(available))
    if not chosen or distinct < len(chosen) or (plane and distinct != 2):
        count = "two" if plane else "some"
        raise ValueError(f"dimensions must be {count} of {list(available)}; got {dimensions}")
    return chosen
