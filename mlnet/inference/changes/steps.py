"""The likelihood ratio test for level shifts in a serially correlated series.

After the constant, any trend and the controls are projected out, the eigenvectors of a random
walk's covariance also diagonalise that of a random walk plus noise, and nearly that of an AR(1)
process. Each error model is then a vector of variances, its spectrum, and generalised least squares
is weighted least squares. The series is rotated into uncorrelated components. For each, the
likelihood is maximised over a grid of spectra, with and without the shifts. Critical values are
simulated under several error models, and the largest p-value is reported.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.inference.changes.series import Series, simulated_pvalue, step_design

N_DRAWS = 999
DRAWS_AT_ONCE = 37
#: The likelihood ratio by which a date in a 95% interval may trail the best (Siegmund, 1988).
DATE_MARGIN = -2 * np.log(1 - np.sqrt(0.95))


class Segmentation(NamedTuple):
    """Breaks as positions in the series, an interval for each, and the test for any."""

    dates: list[int]
    intervals: list[tuple[int, int]]
    statistic: float
    pvalue: float


class StepModel:
    """The part of the test that depends only on the times, the controls and the candidate dates."""

    def __init__(self, series: Series, drifting: bool, dates: Array) -> None:
        (count, self._width), times, self.dates = series.values.shape, series.times, dates
        root = np.sqrt(series.noise_with_outliers())[:, None]
        fixed = np.column_stack(
            [np.ones(count), series.controls, *[times - times.mean()] * drifting]
        )
        free = (
            linalg.null_space((fixed / root / np.linalg.norm(fixed, axis=0).clip(1e-300)).T) / root
        )
        if free.shape[1] < self._width + 3:
            raise Refusal(
                f"{count} layers are too few to learn how {self._width} entries vary without a "
                f"break; that needs {count - free.shape[1] + self._width + 3}. Lower the rank, or "
                "use null='constant'"
            )
        walk, axes = np.linalg.eigh(
            free.T @ np.minimum.outer(times - times[0], times - times[0]) @ free
        )
        self.df = float(len(walk) - 1)
        self._projection = (free @ axes).T
        self._steps = self._projection @ step_design(count, dates)

        walk = walk.clip(1e-12)
        autocorrelations = (0.4, 0.7) if drifting else (0.2, 0.4, 0.6, 0.8)
        spectra = [
            np.ones_like(walk),
            *(1 / ((1 - rho) ** 2 + rho / walk) for rho in autocorrelations),
        ]
        if drifting:
            spectra += [1 + ratio * walk for ratio in np.geomspace(10 / count**2, 3, 7)] + [walk]
        # With equal determinants, the best spectrum is the one with the least sum of squares.
        logs = np.log(spectra)
        self._weights = np.exp(logs.mean(axis=1, keepdims=True) - logs)
        self._nulls = self._weights[[0, -4, -1] if drifting else [0, -1]] ** -0.5
        self._weighted = self._steps.T * self._weights[:, None]
        self._gram = self._weighted @ self._steps

    def path(self, values: Array, others: Sequence[int] = ()) -> Array:
        """The likelihood ratio for a step at each date, beside those at some other dates."""
        fit = self._fit(values)
        for date in others:
            fit.add(np.searchsorted(self.dates, [date]))
        return fit.ratios()[0]

    def step(self, values: Array, date: int) -> tuple[Array, Array]:
        """The estimate of one step, and its covariance."""
        fit, at = self._fit(values), np.searchsorted(self.dates, date)
        own = fit.residual_squares()[0, :, :, at].argmin(axis=0), np.arange(self._width)
        information = fit.information[0, own[0], at]
        size = fit.scores[0, *own, at] / information
        variance = fit.residual_squares()[0, *own, at] / self.df / information
        back = np.linalg.inv(fit.directions[0])
        return size @ back, back.T @ (variance[:, None] * back)

    def null_ratios(self, seed: int, max_breaks: int = 1, min_size: int = 1) -> Array:
        """``(nulls, draws, max_breaks)``: simulated ratios for the best 1, 2, ... steps."""
        rng, shape = np.random.default_rng(seed), (DRAWS_AT_ONCE, len(self._steps), self._width)
        weighted, gram = self._weighted.astype(np.float32), self._gram.astype(np.float32)

        def draws(null: Array) -> Array:
            values = (rng.standard_normal(shape) * null[:, None]).astype(np.float32)
            return _Fit(values, self._weights, weighted, gram).greedy(
                self.dates, max_breaks, min_size
            )[0]

        return np.array(
            [
                np.vstack([draws(null) for _ in range(N_DRAWS // DRAWS_AT_ONCE)])
                for null in self._nulls
            ]
        )

    def segment(
        self, values: Array, max_breaks: int, min_size: int, alpha: float, seed: int
    ) -> Segmentation:
        """Test for any break and, if that rejects, choose their number by penalised likelihood."""
        # Each break uses up a degree of freedom, and its date about as much again.
        max_breaks = int(np.clip((self.df - self._width) // 3, 1, max_breaks))
        null = self.null_ratios(seed, max_breaks, min_size)
        ratios, picks = (
            each[0] for each in self._fit(values).greedy(self.dates, max_breaks, min_size)
        )
        # A double maximum test: the ratio for each number of breaks over its own critical value.
        critical = np.quantile(null, 1 - alpha, axis=1, method="higher").max(axis=0)
        statistic = float(np.max(ratios / critical))
        pvalue = simulated_pvalue(statistic, np.max(null / critical, axis=-1))
        penalty = np.quantile(null[..., 0], 1 - alpha / 2, axis=1).max()
        count = (pvalue <= alpha) * (1 + np.argmax(ratios - penalty * np.arange(max_breaks)))
        dates = self.dates[picks[:count]].tolist()
        intervals = {}
        for index in [*range(len(dates))] * 2:
            others = dates[:index] + dates[index + 1 :]
            apart = np.all(np.abs(np.subtract.outer(self.dates, others)) >= min_size, axis=1)
            path = np.where(apart, self.path(values, others), -np.inf)
            dates[index] = int(self.dates[path.argmax()])
            intervals[index] = date_interval(self.dates, path)
        order = np.argsort(dates)
        return Segmentation(sorted(dates), [intervals[i] for i in order], statistic, pvalue)

    def _fit(self, values: Array) -> "_Fit":
        return _Fit((self._projection @ values)[None], self._weights, self._weighted, self._gram)


def date_interval(dates: Array, path: Array) -> tuple[int, int]:
    """The first and the last date whose statistic comes close enough to the best."""
    close = dates[path >= path.max() - DATE_MARGIN]
    return int(close[0]), int(close[-1])


class _Fit:
    """Weighted least squares on steps, for a batch of series and all spectra at once.

    Attributes
    ----------
    squares : (batch, spectra, q)
    scores, information : (batch, spectra, q, dates) and (batch, spectra, dates)
        The score and the information of a further step at each date.
    """

    def __init__(self, values: Array, weights: Array, weighted: Array, gram: Array) -> None:
        batch, size, width = values.shape
        wide = values.astype(float)
        white, smooth = (wide.mT @ (weight[:, None] * wide) for weight in weights[[0, -1]])
        jitter = 1e-12 * np.einsum("baa->ba", white)[..., None] * np.eye(width)
        root = np.linalg.inv(np.linalg.cholesky(white + jitter + 1e-300 * np.eye(width)))
        self.directions = root.mT @ np.linalg.eigh(root @ smooth @ root.mT)[1]
        values = (wide @ self.directions).astype(values.dtype)
        self.squares = weights.astype(values.dtype) @ values**2
        scores = values.mT.reshape(-1, size) @ weighted.reshape(-1, size).T
        self.scores = scores.reshape(batch, width, *weighted.shape[:2]).swapaxes(1, 2).copy()
        self.information = np.tile(np.einsum("gdd->gd", gram), (batch, 1, 1))
        self._gram, self._floor = gram, 1e-5 * self.information + np.finfo(values.dtype).tiny
        self._size, self._start = size, np.log(self.squares.min(axis=1)).sum(axis=-1)
        self._taken: list[Array] = []

    def residual_squares(self) -> Array:
        """The sums of squares that a further step at each date would leave."""
        explained = np.square(self.scores)
        explained /= np.maximum(self.information, self._floor)[:, :, None]
        return np.subtract(self.squares[..., None], explained, out=explained)

    def ratios(self) -> Array:
        """``(batch, dates)``: the likelihood ratio of the steps so far and one more."""
        log_squares = np.log(self.residual_squares().min(axis=1).clip(1e-30))
        return self._size * (self._start[:, None] - log_squares.sum(axis=1))

    def add(self, picks: Array) -> None:
        """Fit a step at one date for each series."""
        each = np.arange(len(picks))
        root = np.sqrt(np.maximum(self.information, self._floor)[each, :, picks])[..., None]
        overlap = self._gram[:, picks].swapaxes(0, 1)
        for earlier in self._taken:
            overlap = overlap - earlier * earlier[each, :, picks, None]
        self._taken.append(overlap / root)
        explained = self.scores[each, :, :, picks] / root
        self.squares -= explained**2
        self.scores -= self._taken[-1][:, :, None] * explained[..., None]
        self.information -= self._taken[-1] ** 2

    def greedy(self, dates: Array, max_breaks: int, min_size: int) -> tuple[Array, Array]:
        """Forward selection of steps.

        Returns the likelihood ratio after each step and the date added, both
        ``(batch, max_breaks)``.
        """
        allowed, ratios = np.ones((len(self.squares), len(dates)), dtype=bool), []
        picks: list[Array] = []
        for count in range(max_breaks):
            if count:
                self.add(picks[-1])
                allowed &= np.abs(dates - dates[picks[-1], None]) >= min_size
            path = np.where(allowed, self.ratios(), -np.inf)
            ratios.append(path.max(axis=1))
            picks.append(path.argmax(axis=1))
        return np.column_stack(ratios), np.column_stack(picks)
