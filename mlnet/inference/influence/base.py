"""Each estimate's first-order error as a sum over cells: an influence times the cell's score.

An entry of a layer's matrix errs directly, through that layer's cells. It also errs through the
parameters that all layers share, which every cell moves.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from mlnet._typing import Array
from mlnet.design.covariates import Conditioning
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.leverage import Leverage
from mlnet.optimize.point import FittedPredictor


class CellFunctions(Protocol):
    """``q`` numbers for each cell, which are never stored for all cells at once."""

    def on(self, cells: Cells, transpose: bool = False) -> Array:
        """Their values on a tile, ``(T, q, rows, columns)``, or with the last two swapped."""

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        """``(q, rows, columns)``: their values times the scores, summed over the layers."""


class Directions(NamedTuple):
    """`CellFunctions` that have the form of a linear predictor.

    Attributes
    ----------
    low_rank : (T or 1, q or 1, width, n) each
        Two factors, whose product is taken over the width.
    coef : (q, p), optional
        The weights of the covariates, one for each of their coefficients.
    """

    low_rank: Sides
    coef: Array | None = None

    def on(self, cells: Cells, transpose: bool = False) -> Array:
        if transpose:
            values = Sides(*self.low_rank[::-1]).product(cells.tile.mirror)
        else:
            values = self.low_rank.product(cells.tile)
        if self.coef is not None and self.coef.size:
            covariates = np.stack(cells.covariates, axis=1)
            slopes = cells.source.slopes(self.coef.astype(values.dtype))
            slopes = slopes[cells.tile.layers] if len(slopes) > 1 else slopes
            extra = slopes @ covariates.reshape(*covariates.shape[:2], -1)
            extra = extra.reshape(*extra.shape[:2], *covariates.shape[2:])
            values += extra.swapaxes(2, 3) if transpose else extra
        return values

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        rows = cells.tile.senders(self.low_rank.rows)
        columns = cells.tile.receivers(self.low_rank.columns)
        if self.coef is not None or min(len(rows), len(columns)) > 1 or len(scores) == 1:
            return np.einsum("tqij,tij->qij", self.on(cells), scores)
        # One factor is the same in all layers, so each node of the other needs one small product.
        fixed_rows = len(rows) == 1
        (fixed,), varying = (rows, columns) if fixed_rows else (columns, rows)
        by_node = np.ascontiguousarray(scores.mT if fixed_rows else scores).swapaxes(0, 1)
        factors = np.ascontiguousarray(varying.transpose(3, 1, 2, 0))
        sums = factors.reshape(len(factors), -1, factors.shape[-1]) @ by_node
        sums = sums.reshape(*factors.shape[:3], by_node.shape[-1])
        errors = np.einsum("nqwm,qwm->qnm", sums, fixed)
        return errors.mT if fixed_rows else errors


class Blocks(NamedTuple):
    """One array for each layer, ``(T, k1 k2, ...)``, and one for each node, ``(n, k, ...)``."""

    connection: Array
    sender: Array
    receiver: Array


class SharedInfluence(NamedTuple):
    """The part of the errors that runs through ``S`` quantities which all layers share.

    Attributes
    ----------
    directions
        A cell's influence on those quantities.
    coef : (p, S)
    response : (T, k1 k2, S), (n, k1, S) and (n, k2, S)
        How the conditioned coefficients, and the other estimates, move with them.
    """

    directions: CellFunctions
    coef: Array
    response: Blocks


@dataclass(frozen=True, eq=False)
class Influence:
    """All that a covariance needs to know of an estimator.

    Attributes
    ----------
    surface
        The fit whose residuals stand in for the scores.
    connection
        A cell's direct influence on its own layer's matrix.
    sender, receiver
        Its direct influence on the positions of its own two nodes.
    leverage
        Its leverage, for the small-sample correction.
    information : (T, k1 k2), (n, k1) and (n, k2)
        One over the model's variance of each entry and each coordinate, at unit dispersion.
    conditioning
        The map from the user's covariates to those of ``surface``.
    blockwise
        The influence through the coefficients, and through a matrix that is common to all layers.
    exact
        The influence through those and through every position. It replaces ``blockwise``,
        ``sender`` and ``receiver``.
    extra_variance
        The mean square of errors that the scores do not show, such as a penalty's shrinkage.
    jackknife_scores : (T, n1, n2)
        Each pair's scores as they would be had the fit left that pair out.
    jackknife_share
        How much of the correction for leverage the linear parts of the error take. One half of
        ``(I - H)^-1 - I`` agrees with CR2's ``(I - H)^-1/2`` to first order, and is never less.
    centred, normalised
        Whether the positions are centred, and whether their axes are estimated from the matrices.
    receiver_surface
        The fit whose residuals stand behind the receivers' positions, if it is another one.
    centred_layers : (T,) bool
        The layers whose matrices are reported less their mean.
    hidden_bias : (p, m)
        Bounds on the conditioned coefficients' bias; see `mlnet.inference.hidden_dimensions`.
    free_combinations : (r, p)
        With varying coefficients, the shared directions are `VaryingScores`. Those that come before
        in ``blockwise`` are the influences on these combinations, with the others held fixed.
    """

    surface: FittedPredictor
    connection: Directions
    sender: Directions
    receiver: Directions
    leverage: Leverage
    information: Blocks
    conditioning: Conditioning
    blockwise: SharedInfluence | None = None
    exact: SharedInfluence | None = None
    extra_variance: Blocks | None = None
    jackknife_scores: Array | None = None
    jackknife_share: float = 1.0
    centred: bool = True
    normalised: bool = True
    receiver_surface: FittedPredictor | None = None
    centred_layers: Array | None = None
    hidden_bias: Array | None = None
    free_combinations: Array | None = None

    def of_layers(self, layers: Array) -> "Influence":
        """As much of it as the direct errors of some layers' matrices need."""
        scores = self.jackknife_scores
        return replace(
            self,
            surface=self.surface.select(layers),
            connection=Directions(self.connection.low_rank.select(layers)),
            leverage=self.leverage.select(layers),
            jackknife_scores=None if scores is None else scores[layers],
        )
