"""Each layer in the axes of a joint embedding, and tests that two layers are alike."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from mlnet._typing import Array
from mlnet.predictor.blocks import matrix_function
from mlnet.spectral.graphs import Graphs
from mlnet.spectral.layer_estimates import LayerEstimates
from mlnet.spectral.residuals import Residuals, outer_rows
from mlnet.spectral.rows import Rows, distance
from mlnet.spectral.spectrum import decompose


class Scores:
    """``S_l = U' A_l V`` for orthonormal bases of the senders' and the receivers' positions."""

    def __init__(self, sides: list[Rows]) -> None:
        self._sides, self.graphs = (sides[0], sides[-1]), sides[0].graphs
        self._whiten = [_inverse_root(side.positions.T @ side.positions) for side in self._sides]
        self.left, self.right = (
            side.positions @ whiten for side, whiten in zip(self._sides, self._whiten, strict=True)
        )
        self.raw = self.left.T @ self.graphs.times(self.right)
        self._residuals = [sides[0].residuals(layer) for layer in range(len(self.raw))]

    def estimates(self, entries: Array) -> LayerEstimates:
        """The given entries of each flattened matrix, without bias."""

        def between(first: int, second: int) -> Array:
            own, other = self._residuals[first], self._residuals[second]
            return own.form_covariance(other, self.left, self.right)[np.ix_(entries, entries)]

        return LayerEstimates(self.corrected.reshape(len(self.raw), -1)[:, entries], between)

    @cached_property
    def corrected(self) -> Array:
        """The matrices less the bias of the survey's Theorem 25 and that of a missing diagonal.

        The bases are estimated from the same edges. Their correlation with a layer's noise inflates
        its scores, and their distance from the true bases attenuates them.
        """
        residuals = self._residuals
        by_column = np.sqrt([each.transposed.sum_squares for each in residuals])[..., None]
        by_row = np.sqrt([each.sum_squares for each in residuals])[..., None]
        diagonals = np.array([each.diagonal for each in residuals])[..., None]
        cross_terms, inflations = [], []
        for side, whiten, spread in zip(
            self._sides, self._whiten, (by_column, by_row), strict=True
        ):
            errors = side.influence @ whiten * spread
            shared = np.tensordot(side.correlation, errors, 1)
            cross_terms.append(shared * spread)
            noise = np.sum(errors.mT @ shared, axis=0)
            inflations.append(_inverse_root(np.eye(len(noise)) - noise, minimum=0.25))
        overfitting = cross_terms[0].mT @ self.right + self.left.T @ cross_terms[1]
        filled = self.raw - overfitting + self.left.T @ (diagonals * self.right)
        return inflations[0] @ filled @ inflations[1]

    def difference(self, first: int, second: int, entries: Array) -> float:
        """The Wald statistic for equal scores. Their biases are then equal too, and are left in."""
        layers = self.graphs.layers
        change = replace(self.graphs, layers=[layers[first] - layers[second]], binary=False)
        under_null = Residuals(change, self.left[:, :0], self.right[:, :0])
        covariance = under_null.form_covariance(under_null, self.left, self.right)
        gap = (self.raw[first] - self.raw[second]).ravel()
        return distance(gap[entries], covariance[np.ix_(entries, entries)])


def _inverse_root(matrix: Array, minimum: float = 1e-300) -> Array:
    return matrix_function(matrix, lambda values: values.clip(minimum) ** -0.5)


def row_changes(pair: Graphs, basis: Array, nodes: Array | slice) -> tuple[Array, Array, Array]:
    """For each node, the statistic of its edges' change along a basis, with its null moments.

    Under the null each difference of two edges is as likely negative as positive. Given their
    sizes the mean and the variance are exact, and different nodes are uncorrelated.
    """
    change = sparse.csr_array(pair.layers[0][nodes] - pair.layers[1][nodes])
    rank, squares = basis.shape[1], change**2
    outer = outer_rows(basis, basis)
    spread = (squares @ outer).reshape(-1, rank, rank)
    inverse, moves = np.linalg.pinv(spread, rtol=1e-10, hermitian=True), change @ basis
    owners = np.repeat(np.arange(len(moves)), np.diff(squares.indptr))
    leverage = squares.data * sum(
        entry[owners] * column[squares.indices]
        for entry, column in zip(inverse.reshape(len(moves), -1).T, outer.T, strict=True)
    )
    mean = np.bincount(owners, leverage, len(moves))
    variance = 2 * (mean - np.bincount(owners, leverage**2, len(moves)))
    return np.einsum("ia,iab,ib->i", moves, inverse, moves), mean, variance


def log_pvalue_of_row_changes(pair: Graphs, rank: int) -> float:
    """The log p-value of all nodes' `row_changes` together, in a basis from the layers' sum."""
    basis = decompose(pair.layers[0] + pair.layers[1], rank, pair.symmetric, tol=1e-6).right
    total, mean, variance = (part.sum() for part in row_changes(pair, basis, slice(None)))
    if variance <= 1e-9 * mean:
        return 0.0
    return log_chi2_tail(total * 2 * mean / variance, 2 * mean**2 / variance)


def log_chi2_tail(statistic: float, df: float) -> float:
    """The logarithm of the chi-square tail, which stays finite where the tail underflows."""
    if tail := special.chdtrc(df, statistic):
        return float(np.log(tail))
    return float((df / 2 - 1) * np.log(statistic / 2) - statistic / 2 - special.gammaln(df / 2))
