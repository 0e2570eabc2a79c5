"""What a fit says about single nodes."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from mlnet.arguments import flag
from mlnet.engine.sweep import serial_blas
from mlnet.errors import WITHOUT_DATA, Refusal
from mlnet.results import node_figures, node_paths
from mlnet.results.hypothesis import WaldTest
from mlnet.results.interface.estimates import Estimates
from mlnet.results.layers.breaks import Breaks, label_text
from mlnet.results.layers.timeline import Options, Timeline
from mlnet.results.layers.view import without_matrices
from mlnet.results.node_influence import layer_contrast, node_influence
from mlnet.results.regions import SIDES, Region, side_number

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
        movers: bool = True,
    ) -> "Axes":
        """Draw the nodes in two dimensions, with confidence ellipses, and the moves as arrows.

        Only as many ellipses are drawn as stay legible. The other nodes are hollow.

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
        movers : bool
            Show the eight clearest moves that `find_movers` finds on this side, if the layers are a
            sequence and the data are at hand. With pair effects a move has no direction on these
            axes, and the node is ringed.

        Returns
        -------
        Axes
        """
        nodes = self._positions(side)
        found = node_paths.dated_moves(self.fitted, side) if flag(movers, "movers") else None
        path_of = None if self.model.pair_effects else partial(self.node_path, side=side)
        return node_figures.positions(
            nodes, self.model.directed, dimensions, groups, labels, alpha, ax, found, path_of
        )

    def node_path(self, node: Any, side: str = "sender", alpha: float = 0.05) -> pd.DataFrame:
        """A node's position in each layer.

        Parameters
        ----------
        node : label
        side : {"sender", "receiver"}
        alpha : float
            Each interval covers with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By layer: ``position``, ``bse``, ``lower`` and ``upper``, each with a column for each
            dimension. NaN in the layers where the node has too few partners.

        Notes
        -----
        The node's cells in layer ``t`` are regressed on ``L_t phi_j`` and a constant, under the
        model's family and with the rest of the fit held fixed. The errors are the HC3 sandwich over
        its partners. A weak normal prior about the common position keeps sparse layers finite.

        Pair effects absorb the mean matrix, and with it the unit in which a move is measured. The
        path is then ``L_t' theta_it``: the slopes of the node's linear predictor on its partners'
        positions, less their mean over the layers.
        """
        return node_paths.node_path(self.fitted, node, side_number(side), alpha)

    def plot_node_path(
        self, node: Any, side: str = "sender", alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw `node_path`, and mark the node's move if `find_movers` finds one on this side.

        Parameters
        ----------
        node, side, alpha
            As in `node_path`.
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        path, found = self.node_path(node, side, alpha), node_paths.dated_moves(self.fitted, side)
        role = side if self.model.directed else ""
        ylabel = "Slope on the partners' positions" if self.model.pair_effects else "Position"
        return node_figures.node_path(path, found, node, role, ylabel, ax)

    def find_movers(
        self, side: str = "both", between: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Find the nodes that moved further than nodes ordinarily wander, and date their moves.

        Parameters
        ----------
        side : {"both", "sender", "receiver"}
            ``"both"`` tests a node as a sender, as a receiver and as both at once.
        between : (a, b), optional
            Two layers, or two lists of layers, to compare. They need no order. By default every
            date is tried that has two layers before it and two after.
        alpha : float
            The false discovery rate.

        Returns
        -------
        DataFrame
            By node, strongest evidence first. In a bipartite network each side has its own rows.

            ``date``, ``earliest``, ``latest``
                The first layer that has moved, and a 95% interval for it; or else ``b``.
            ``size``
                The root mean square, over the partners, of the change in the linear predictor.
            ``pvalue``, ``pvalue_adj``, ``reject``
                For the node, allowing for the search; Benjamini and Hochberg's adjustment; and
                whether that is at most ``alpha``.
            ``towards``, ``away_from``
                The three partners with which the move gains most, and loses most, relative to the
                noise in those edges.
            ``width``, ``side``
                The number of layers that the move takes, and the test that found it.
            ``reason``
                Only if some node cannot be tested. Its p-value is then NaN.

        Notes
        -----
        Without a move, a node's slopes on its partners' positions are a random walk plus noise. The
        variances are the node's own, shrunk towards those of the other nodes. What all nodes do
        together is a change in the connection matrix, and no move. A node that moved more than once
        is listed with one move: the most likely, unless another is half as large again.

        References
        ----------
        de Jong, P. and Penzer, J. (1998). Diagnosing shocks in time series. *Journal of the
        American Statistical Association* 93, 796-806.

        Smyth, G. K. (2004). Linear models and empirical Bayes methods for assessing differential
        expression in microarray experiments. *Statistical Applications in Genetics and Molecular
        Biology* 3(1).
        """
        return node_paths.find_movers(self.fitted, side, between, alpha)

    def node_influence(self) -> pd.DataFrame:
        """What leaving out each node would do to each coefficient and to each break.

        Returns
        -------
        DataFrame
            By node, the most influential first. A coefficient's column holds its estimate without
            the node, less that with it. Each break that `find_breaks` finds has a column such as
            ``break[1990]``, with the proportional change in the norm of the difference between the
            mean matrices on its two sides; -1 means that nothing is left. ``refitted`` marks the
            rows that are no approximation. A row is NaN if the model is not identified without it.

        Notes
        -----
        All rows start as first-order approximations, from the influence of the node's pairs. For
        the dozen or so nodes that may matter, Newton's method then goes from the present estimates
        to the nearest maximum without the node. The bias correction, the penalty and any variance
        power are held as they are.
        """
        if self.sample.source.dropped:
            raise Refusal(WITHOUT_DATA)
        contrasts = {}
        if (
            self.model.ordered
            and self.sample.layers.sum() > 1
            and not without_matrices(self.fitted)
        ):
            for each in Breaks(Timeline(self._view, Options()), None, None, 0.05).dated:
                contrasts[f"break[{label_text(each.date)}]"] = layer_contrast(
                    self.fitted, *each.regimes
                )
        with serial_blas():
            return node_influence(self.fitted, self.covariance, contrasts)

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
