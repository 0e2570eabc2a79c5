"""Each estimate's error as a sum over cells of an influence times the cell's score."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.arrow import Arrow
from mlnet.optimize.point import Surface


class Directions(NamedTuple):
    """``q`` changes of the linear predictor, one for each estimate.

    Attributes
    ----------
    thin : (T or 1, q or 1, width, n) each
    coef : (q, p), optional
        The weights of the covariates.
    """

    thin: Sides
    coef: Array | None = None

    def on(self, cells: Cells, transpose: bool = False) -> Array:
        """Their values on a tile, ``(T, q, rows, columns)``, or with the last two swapped."""
        tile = cells.tile
        if transpose:
            values = Sides(self.thin.columns, self.thin.rows).product(tile.mirror)
        else:
            values = self.thin.product(tile)
        if self.coef is not None and self.coef.size:
            covariates = np.stack(cells.covariates, axis=1)
            extra = np.einsum("qp,tpij->tqij", self.coef.astype(values.dtype), covariates)
            values += extra.swapaxes(2, 3) if transpose else extra
        return values

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        """``(q, rows, columns)``: their values times the scores, summed over the layers."""
        rows, columns = cells.tile.senders(self.thin.rows), cells.tile.receivers(self.thin.columns)
        if self.coef is not None or min(len(rows), len(columns)) > 1 or len(scores) == 1:
            return np.einsum("tqij,tij->qij", self.on(cells), scores)
        # One side is the same in all layers, so each node of the other needs one small product.
        fixed_rows = len(rows) == 1
        (fixed,), varying = (rows, columns) if fixed_rows else (columns, rows)
        by_node = np.ascontiguousarray(scores.mT if fixed_rows else scores).swapaxes(0, 1)
        factors = np.ascontiguousarray(varying.transpose(3, 1, 2, 0))
        sums = factors.reshape(len(factors), -1, factors.shape[-1]) @ by_node
        sums = sums.reshape(*factors.shape[:3], by_node.shape[-1])
        errors = np.einsum("nqwm,qwm->qnm", sums, fixed)
        return errors.mT if fixed_rows else errors


class Blocks(NamedTuple):
    """One matrix for each layer, ``(T, k1 k2, ...)``, and one for each node, ``(n, k, ...)``."""

    connection: Array
    sender: Array
    receiver: Array


class Exact(NamedTuple):
    """What the exact covariance needs.

    ``direct`` is the influence on a layer's matrix on the maximum's own axes, and ``gains`` take
    errors from there to the reported estimates.
    """

    arrow: Arrow
    direct: Directions
    gains: Blocks


@dataclass(frozen=True, eq=False)
class Influence:
    """What a covariance needs to know of an estimator.

    Attributes
    ----------
    surface
        The fit whose residuals stand in for the scores.
    connection
        The influence of a cell on its own layer's matrix, with the coefficients held fixed.
    sender, receiver
        Its influence on the positions of its own two nodes, likewise.
    leverage
        Thin factors of the variance of the fitted predictor, or one leverage for all cells.
    information : (T, k1 k2), (n, k1) and (n, k2)
        One over the model's variance of each entry and each coordinate, at unit dispersion.
    coef, response
        A cell's influence on the coefficients, and how the other estimates move with those.
        A matrix that is common to all layers counts as further coefficients.
    unseen
        The mean square of errors that the scores do not show, such as a penalty's pull.
    jackknife_scores : (T, n, n)
        Scores that are corrected for the leverage of whole pairs.
    centred, normalised
        Whether the positions are centred, and whether their axes come from the matrices.
    receiver_surface
        The fit whose residuals stand behind the receivers' positions, if it is another one.
    balanced : (T,) bool
        The layers whose matrices are reported less their mean, as pair effects absorb that.
    """

    surface: Surface
    connection: Directions
    sender: Directions
    receiver: Directions
    leverage: Sides | float
    information: Blocks
    coef: Directions | None = None
    response: Blocks | None = None
    unseen: Blocks | None = None
    exact: Exact | None = None
    jackknife_scores: Array | None = None
    centred: bool = True
    normalised: bool = True
    receiver_surface: Surface | None = None
    balanced: Array | None = None

    def of_layers(self, layers: Array) -> "Influence":
        """As much of it as the matrices of some layers need."""
        share, scores = self.leverage, self.jackknife_scores
        return replace(
            self,
            surface=self.surface.select(layers),
            connection=Directions(self.connection.thin.select(layers)),
            leverage=share.select(layers) if isinstance(share, Sides) else share,
            jackknife_scores=None if scores is None else scores[layers],
        )
