"""The Gaussian likelihood of level shifts in a serially correlated series.

After the constant, any trend and the controls are projected out, the eigenvectors of a random
walk's covariance also diagonalise that of a random walk plus noise, and nearly that of an AR(1)
process. Each error model is then a vector of variances, its spectrum, and generalised least squares
is weighted least squares. The likelihood is maximised over a grid of spectra, with and without a
shift. Either all columns share a spectrum and have any covariance, which gives Wilks' lambda, or
they are rotated into uncorrelated components, each with a spectrum of its own.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.inference.changes.series import Series

#: A regressor is collinear with others if they leave less than this share of its sum of squares.
COLLINEAR = 1e-5


class Regression(NamedTuple):
    """Generalised least squares for each of ``q`` columns on the same ``c`` regressors.

    Attributes
    ----------
    coef, unscaled_variances : (c, q)
        The variances are those of errors with unit variance.
    residuals : (N, q)
        Whitened.
    total : (q,)
        The whitened sum of squares before the regression.
    """

    coef: Array
    unscaled_variances: Array
    residuals: Array
    total: Array


class ErrorModel:
    """The covariances over time that a series may have without a break.

    Parameters
    ----------
    series
        Only its times and controls are read.
    drifting
        Allow for a trend and a random walk.
    noise : (B,)
        The relative variances of the points.

    Attributes
    ----------
    projection : (N, B)
        Takes a series to the coordinates in which the covariances are diagonal.
    weights : (spectra, N)
        The reciprocals of their diagonals, white noise first and a random walk, if any, last.
    with_smooth : (spectra, N)
        If drifting, these also hold smooth trends: integrated random walks plus noise.
    """

    def __init__(self, series: Series, drifting: bool, noise: Array) -> None:
        count, times, root = len(series.times), series.times, np.sqrt(noise)[:, None]
        fixed = np.column_stack(
            [np.ones(count), series.controls, *[times - times.mean()] * drifting]
        )
        fixed = fixed / root / np.linalg.norm(fixed, axis=0).clip(1e-300)
        free = linalg.null_space(fixed.T) / root
        self.size = free.shape[1]
        elapsed = times - times[0]
        walk, axes = np.linalg.eigh(free.T @ np.minimum.outer(elapsed, elapsed) @ free)
        self.projection = (free @ axes).T

        walk = walk.clip(1e-12)
        autocorrelations = (0, 0.4, 0.7) if drifting else (0, 0.2, 0.4, 0.6, 0.8)
        spectra = [1 / ((1 - rho) ** 2 + rho / walk) for rho in autocorrelations]
        smooth = []
        if drifting:
            ratios = np.geomspace(10 / count**2, 3, 7)
            spectra += [*(1 + ratio * walk for ratio in ratios), walk]
            smooth = [1 + (ratio * walk) ** 2 for ratio in ratios[2::2]]
        self.weights = _weights(spectra)
        self.with_smooth = _weights([spectra[0], *smooth, *spectra[1:]])

    def regress(self, values: Array, regressors: Array) -> Regression:
        """Each column under the spectrum with the highest restricted likelihood (REML).

        Both arguments are in the coordinates of ``projection``.
        """
        weights = self.with_smooth
        weighted = weights[:, None] * regressors.T
        information, scores = weighted @ regressors, weighted @ values
        inverse = np.linalg.inv(information)
        coef, total = inverse @ scores, weights @ values**2
        squares = np.maximum(total - np.sum(coef * scores, axis=1), 1e-14 * total + 1e-300)
        deviance = (self.size - regressors.shape[1]) * np.log(squares)
        best = np.argmin(deviance + np.linalg.slogdet(information)[1][:, None], axis=0)
        columns = np.arange(values.shape[1])
        coef = coef[best, :, columns].T
        residuals = (values - regressors @ coef) * np.sqrt(weights[best].T)
        return Regression(
            coef, np.einsum("gcc->cg", inverse)[:, best], residuals, total[best, columns]
        )


class ShiftLikelihood:
    """Weighted least squares on candidate shifts, for a batch of series and all spectra at once.

    Parameters
    ----------
    values : (batch, N, q)
    regressors : (N, C)
        Both in the coordinates of an `ErrorModel`. The work is done in the regressors' precision.
    weights : (spectra, N)
    """

    def __init__(self, values: Array, regressors: Array, weights: Array) -> None:
        self._df = values.shape[1]
        self._regressors, self._weights = regressors, weights.astype(regressors.dtype)
        self._squares = _with_jitter(values.mT[:, None] @ (weights[..., None] * values[:, None]))
        self._scores = self._products(values.mT.astype(regressors.dtype))
        self._information = (self._weights @ regressors**2)[None]
        self._floor = COLLINEAR * self._information + np.finfo(regressors.dtype).tiny
        self._overlaps: dict[int, Array] = {}

    def _products(self, vectors: Array) -> Array:
        """``(batch, spectra, m, C)``: weighted products of ``(batch, m, N)`` with regressors."""
        weighted = vectors[:, None] * self._weights[:, None]
        products = weighted.reshape(-1, len(self._regressors)) @ self._regressors
        return products.reshape(*weighted.shape[:-1], -1)

    def _rotated(self) -> tuple[Array, Array, Array, Array]:
        """A rotation to uncorrelated components, and of their cross-products under each spectrum:
        the Cholesky factor, the diagonal and the determinant.
        """
        rotation = _uncorrelated(self._squares)[:, None]
        squares = rotation.mT @ self._squares @ rotation
        roots, own = np.linalg.cholesky(squares), np.einsum("bgaa->bga", squares)
        return rotation, roots, own, np.prod(np.einsum("bgaa->bga", roots) ** 2, axis=-1)

    def deviance(self) -> Array:
        """``(batch,)``: without a further shift. Only the first and last spectra set its zero."""
        _, _, own, determinants = self._rotated()
        return self._df * np.log(
            np.minimum(own.min(axis=1).prod(axis=-1), determinants.min(axis=1))
        )

    def ratios(self) -> Array:
        """``(batch, C)``: the likelihood ratio for each candidate, beside any that are `given`."""
        rotation, roots, own, determinants = self._rotated()
        scores = self._scores / np.sqrt(np.maximum(self._information, self._floor))[:, :, None]
        dtype, least = scores.dtype, np.finfo(scores.dtype).eps
        explained = np.square(rotation.mT.astype(dtype) @ scores)
        left = np.subtract(own.astype(dtype)[..., None], explained, out=explained)
        separate = left.min(axis=1).clip(least).prod(axis=1)
        whitened = np.linalg.solve(roots, rotation.mT).astype(dtype) @ scores
        wilks = (1 - np.einsum("bgac,bgac->bgc", whitened, whitened)).clip(least)
        shared = np.min(determinants.astype(dtype)[..., None] * wilks, axis=1)
        return self.deviance()[:, None] - self._df * np.log(np.minimum(separate, shared))

    def given(self, picks: Array) -> "ShiftLikelihood":
        """The likelihood once ``(batch, k)`` of the candidates are fitted."""
        if new := [pick for pick in np.unique(picks) if pick not in self._overlaps]:
            rows = self._products(self._regressors.T[None, new])[0].swapaxes(0, 1)
            self._overlaps.update(zip(new, rows, strict=True))
        overlaps = np.array([[self._overlaps[pick] for pick in own] for own in picks]).swapaxes(
            1, 2
        )
        gram, scores = (
            np.take_along_axis(each, picks[:, None, None], -1).astype(float)
            for each in (overlaps, self._scores)
        )
        whiten = np.linalg.inv(np.linalg.cholesky(_with_jitter(gram)))
        explained = scores @ whiten.mT
        overlaps = whiten.astype(overlaps.dtype) @ overlaps
        result = copy(self)
        result._df = self._df - picks.shape[1]
        result._squares = self._squares - explained @ explained.mT
        result._scores = self._scores - explained.astype(overlaps.dtype) @ overlaps
        result._information = self._information - np.einsum("bgkc,bgkc->bgc", overlaps, overlaps)
        return result


def _weights(spectra: list[Array]) -> Array:
    """With equal determinants, the best spectrum is the one with the least sum of squares."""
    logs = np.log(spectra)
    return np.exp(logs.mean(axis=1, keepdims=True) - logs)


def _with_jitter(matrices: Array) -> Array:
    """Cross-products that have a Cholesky factor even if their columns are collinear."""
    jitter = 1e-12 * np.einsum("...aa->...", matrices) + 1e-300
    return matrices + jitter[..., None, None] * np.eye(matrices.shape[-1])


def _uncorrelated(squares: Array) -> Array:
    """``(batch, q, q)``: directions that are orthogonal under the first and the last spectrum."""
    root = np.linalg.inv(np.linalg.cholesky(squares[:, 0]))
    return root.mT @ np.linalg.eigh(root @ squares[:, -1] @ root.mT)[1]
