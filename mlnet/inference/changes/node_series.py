"""One short series for each node, and its preparation for the test of moves."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.predictor.blocks import invert_stack, reciprocal, with_ones

#: Rounds of reweighting in the robust estimates of this module.
ROUNDS = 6
#: A position is far out beyond this multiple of the radius that holds `BULK` of the nodes.
FAR_OUT, BULK = 2.5, 0.8


class NodeSeries(NamedTuple):
    """``k`` numbers for each of ``n`` nodes, at ``T`` points in time.

    Attributes
    ----------
    values : (T, k, n)
        Finite everywhere.
    precisions : (T, n)
        One over the mean sampling variance of the ``k`` numbers; zero where the node is absent.
    """

    values: Array
    precisions: Array

    @property
    def present(self) -> Array:
        return self.precisions > 0

    def take(self, points: Array) -> "NodeSeries":
        return NodeSeries(self.values[points], self.precisions[points])

    def of_nodes(self, nodes: Array) -> "NodeSeries":
        return NodeSeries(self.values[..., nodes], self.precisions[:, nodes])

    def joined(self, other: "NodeSeries") -> "NodeSeries":
        """Both series of each node as one, which is present where both are."""
        variances = (reciprocal(self.precisions) + reciprocal(other.precisions)) / 2
        return NodeSeries(
            np.concatenate([self.values, other.values], axis=1),
            reciprocal(variances) * (self.present & other.present),
        )

    def averaged(self, runs: Array) -> "NodeSeries":
        """Precision-weighted means of the points that have the same number in ``runs``."""
        member = sparse.csr_array((np.ones(len(runs)), (runs, np.arange(len(runs)))))
        totals = member @ (self.values * self.precisions[:, None]).reshape(len(runs), -1)
        precisions = member @ self.precisions
        shape = (-1, *self.values.shape[1:])
        return NodeSeries(totals.reshape(shape) * reciprocal(precisions)[:, None], precisions)

    def packed(self) -> tuple["NodeSeries", Array]:
        """With each node's absences moved to the end; and ``(T, n)``, the point each came from."""
        order = np.argsort(~self.present, axis=0, kind="stable")
        values = np.take_along_axis(self.values, order[:, None], axis=0)
        return NodeSeries(values, np.take_along_axis(self.precisions, order, axis=0)), order

    def centred(self) -> Array:
        """The values less each node's weighted mean."""
        weights = self.precisions * reciprocal(self.precisions.sum(axis=0))
        return self.values - np.einsum("tan,tn->an", self.values, weights)

    def regressed(self, design: Array, weights: Array) -> Array:
        """``(T, k, r)``: each layer's weighted regression on an ``(r, n)`` design."""
        weighted = design * weights[:, None]
        return self.values @ weighted.mT @ invert_stack(weighted @ design.T)

    def own_moves(self, positions: Array, matrices: Array) -> "NodeSeries":
        """From the nodes' departures from a fit, to the changes that are their own.

        The fit has ``(r, n)`` positions and ``(T, r, k)`` matrices.
        """
        seen, values = self.present.sum(axis=0) > 0, np.zeros_like(self.values)
        if seen.any():
            own, inside = self.of_nodes(seen), drawn_in(positions[:, seen], matrices)
            absorbed = (matrices - matrices.mean(axis=0)).mT @ (positions[:, seen] - inside)
            values[..., seen] = own._replace(values=own.values + absorbed).aligned(inside).values
        return self._replace(values=values)

    def aligned(self, positions: Array) -> "NodeSeries":
        """Less what all nodes share: each layer's regression of the values on ``(r, n)`` positions.

        That part belongs to the layer's matrix and to the partners' degree effects. Nodes count in
        inverse proportion to how much they vary, so that those who stay put set the frame.
        """
        design, variances = with_ones(positions), reciprocal(self.precisions)
        counts, values = self.present.sum(axis=0), self.centred()
        residuals = values
        for _ in range(ROUNDS):
            spread = np.sum(np.mean(residuals**2, axis=1) * self.present, axis=0)
            spread = spread * reciprocal(counts)
            # No node counts for much more than a typical one, or it would be fitted exactly.
            spread = spread + np.quantile(spread[counts > 0], 0.25)
            weights = self.present * reciprocal(spread + variances)
            fit = self._replace(values=values).regressed(design, weights) @ design
            residuals = self._replace(values=values - fit).centred()
        return self._replace(values=residuals)


def drawn_in(positions: Array, matrices: Array) -> Array:
    """``(r, n)`` positions, without what the fit has spent on describing a few nodes' moves.

    A dimension in which the ``(T, r, k)`` matrices have next to no mean describes change only, as
    all do beside pair effects. The fit can give one to a few nodes that move, by placing them far
    out. They are drawn in to the edge of the bulk, and the rest counts as their own move.
    """
    mean = matrices.mean(axis=0)
    changes = matrices - mean
    excess = np.zeros_like(positions)
    sizes, axes = np.linalg.eigh(np.mean(changes @ changes.mT, axis=0) - mean @ mean.T)
    steady, axes = with_ones(axes[:, sizes <= 0].T @ positions), axes[:, sizes > 0]
    if axes.size:
        points = axes.T @ positions
        bulk = np.ones(points.shape[1], dtype=bool)
        for _ in range(ROUNDS):
            # Concentration steps, as for least trimmed squares, given the other dimensions.
            gaps = points - points[:, bulk] @ np.linalg.pinv(steady[:, bulk]) @ steady
            scatter = gaps[:, bulk] @ gaps[:, bulk].T
            radii = np.sqrt(np.sum(gaps * (np.linalg.pinv(scatter) @ gaps), axis=0).clip(0))
            bulk = radii <= (edge := np.quantile(radii, BULK))
        excess = axes @ gaps * (radii - FAR_OUT * edge).clip(0) * reciprocal(radii)
    return positions - excess
