"""What a fit says about single nodes."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from mlnet.results import figures
from mlnet.results.hypothesis import WaldTest
from mlnet.results.interface.estimates import Estimates
from mlnet.results.regions import SIDES, Region

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class NodeMethods(Estimates):
    """What a fit says about single nodes."""

    @property
    def sender_positions(self) -> pd.DataFrame:
        """``Theta``, nodes by dimension."""
        return self._positions("sender").table

    @property
    def receiver_positions(self) -> pd.DataFrame:
        """``Phi``, nodes by dimension."""
        return self._positions("receiver").table

    @property
    def sender_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``sender_positions``."""
        return self._positions("sender").bse

    @property
    def receiver_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``receiver_positions``."""
        return self._positions("receiver").bse

    def position_cov(self, node: Any, side: str = "sender") -> pd.DataFrame:
        """The covariance matrix of one node's position.

        Parameters
        ----------
        node : label
        side : {"sender", "receiver"}

        Returns
        -------
        DataFrame
            Dimension by dimension; NaN if the node has no usable cell.
        """
        return self._positions(side).cov(node)

    def position_conf_int(
        self, alpha: float = 0.05, side: str = "sender"
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A confidence interval for each coordinate of one side's positions.

        Parameters
        ----------
        alpha : float
            Each interval covers with probability ``1 - alpha``.
        side : {"sender", "receiver"}

        Returns
        -------
        lower, upper : DataFrame
            Nodes by dimension.
        """
        return self._positions(side).conf_int(alpha)

    def position_region(
        self, node: Any, alpha: float = 0.05, side: str = "sender", dimensions: Any = None
    ) -> Region:
        """The Wald confidence ellipsoid for a node's position.

        Parameters
        ----------
        node : label
        alpha : float
            The region covers with probability ``1 - alpha``.
        side : {"sender", "receiver"}
        dimensions : sequence of int, optional
            The coordinates, counted from 1; by default all.

        Returns
        -------
        Region
        """
        return self._positions(side).region(node, alpha, dimensions)

    def compare_nodes(self, a: Any, b: Any, side: str = "sender") -> WaldTest:
        """Test that two nodes have the same position, in the dimensions clear of the noise.

        Parameters
        ----------
        a, b : label
        side : {"sender", "receiver"}

        Returns
        -------
        WaldTest
            With a NaN p-value and a ``reason`` if no dimension is clear.
        """
        return self._positions(side).compare(a, b)

    def plot_positions(
        self,
        side: str = "sender",
        dimensions: tuple[int, int] = (1, 2),
        groups: Any = None,
        labels: bool = True,
        alpha: float | None = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the nodes in two dimensions, with confidence ellipses.

        Parameters
        ----------
        side : {"sender", "receiver"}
        dimensions : (int, int)
            Counted from 1.
        groups : Series, dict or sequence, optional
            Colours the nodes; by label, or in the model's order.
        labels : bool
            Name the nodes, from the outside in, wherever a name covers no other.
        alpha : float or None
            Each ellipse covers with probability ``1 - alpha``. ``None`` leaves them out.
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        nodes = self._positions(side)
        return figures.positions(nodes, self.model.directed, dimensions, groups, labels, alpha, ax)

    def positions_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A tidy table of the positions.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            ``side``, ``node``, ``dimension``, ``position``, ``bse``, ``lower`` and ``upper``.
        """
        sides = SIDES[: 1 + self.model.directed]
        parts = {side: self._positions(side).tidy(alpha) for side in sides}
        return pd.concat(parts, names=["side", "node", "dimension"]).reset_index()
