"""How nodes wander when they do not move: a random walk plus noise, with a prior from all nodes.

A node's series has the covariance ``C (x) Sigma``. ``Sigma`` is the covariance of one increment. It
has an inverse Wishart prior that is fitted to all nodes, as in limma (Smyth 2004). ``C`` is that of
a local level model, in which the walk has some share of the increments' variance and noise has the
rest. That share has a prior on a grid. The Kalman smoother gives the generalised least squares
estimate of a shift at every date in one pass (de Jong and Penzer 1998).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.inference.changes.node_series import ROUNDS, NodeSeries
from mlnet.predictor.blocks import apply, invert, matrix_power, reciprocal

#: The most degrees of freedom that the other nodes lend to a node's variance.
MAX_PRIOR_DF = 20
#: An increment, or a layer's distance from its neighbours, is an outlier beyond this multiple of
#: the node's median squared increment.
OUTLIER_RATIO = 6.0
#: A node whose increments have less than this share of its sampling variance does not vary.
ROUNDING = 1e-8
#: The variance of the first level, which stands for a flat prior.
DIFFUSE = 1e8


class Shifts(NamedTuple):
    """A shift that starts at each point, under each share of the walk.

    Attributes
    ----------
    scores : (T, shares, k, n)
    information : (T, shares, n)
        The estimate is their ratio.
    explained : (T, shares, n)
        The shift's share of the node's sums of squares and of the prior's: Pillai's trace.
    """

    scores: Array
    information: Array
    explained: Array


class Wandering:
    """The model of each node's series without a move. Every node needs two points.

    Parameters
    ----------
    series
    times : (T,) or None
        ``None`` for points without an order, which have no walk.

    Attributes
    ----------
    values : (T, k, n)
        Centred, and transformed by ``whitening`` and ``1 / scale`` to increments near unit size.
    walks, steps : (shares,) and (T - 1,)
        Their product is the variance of a step of the walk.
    noise : (T, shares, n)
        The variance of the noise, infinite where a node is absent.
    weights : (T, n)
        Each point's precision, were there no walk and no outlier.
    prior : (n,)
        The prior's sum of squares in every direction.
    squares : (shares, k, k, n)
        The node's generalised sums of squares, plus the prior's, on ``df`` degrees of freedom.
    log_posterior : (shares, n)
        Of the share, up to a constant, were there no move.
    """

    def __init__(self, series: NodeSeries, times: Array | None) -> None:
        present, self.width = series.present, series.values.shape[1]
        self.counts, self.whitening = present.sum(axis=0), _whitening(series.packed()[0])
        series = series._replace(values=self.whitening @ series.centred())
        sampling = reciprocal(series.precisions) / np.mean(np.linalg.eigvalsh(self.whitening) ** -2)
        typical = _median(sampling, present)
        relative = np.where(present, sampling / typical, 1)
        volatility = _volatility(series, relative)
        sizes, outliers = _sizes_and_outliers(series, volatility)
        variance = self._moderate(sizes, typical)
        self.scale = np.sqrt(variance)
        self.values = series.values / self.scale
        # A point with a large sampling error is noisier than its volatility says, and so is an
        # outlier. Sampling error can make up at most half the variance of an increment.
        unusual = np.minimum(typical / variance, 0.5) * (relative - volatility).clip(0)
        self.weights = present / (volatility / 2 + unusual)
        self._set_variances(times, present, volatility, unusual + outliers / variance)
        self._smooth()

    def _moderate(self, sizes: Array, sampling: Array) -> Array:
        """Set the prior, and return each node's variance of an increment, shrunk towards it."""
        own_df, totals = self.counts - 1, sizes.sum(axis=0)
        own = np.maximum(totals / own_df, ROUNDING * sampling)
        prior_df, expected = _variance_prior(own, sampling, own_df, self.width)
        # Calmer nodes must not vouch for one that is restless even without its largest increment.
        expected = np.maximum(expected, (totals - sizes.max(axis=0)) / np.maximum(own_df - 1, 1))
        self.df = prior_df + own_df
        variance = (prior_df * expected + own_df * own) / self.df
        self.prior = prior_df * expected / variance
        return variance

    def _set_variances(
        self, times: Array | None, present: Array, volatility: Array, extra: Array
    ) -> None:
        count = len(present)
        self.walks, gaps = np.zeros(1), np.zeros(count - 1)
        if times is not None:
            self.walks = np.array([0, *np.geomspace(min(4 / count**2, 0.05), 0.3, 5), 0.6, 1])
            gaps = np.diff(times)
        # The walk follows the layers' volatility, and not the node's, which its move may change.
        common = np.exp(np.sum(np.log(volatility), axis=1) * reciprocal(present.sum(axis=1)))
        self.steps = gaps * (common[1:] + common[:-1]) / 2
        walked = self.walks[:, None] * np.minimum(volatility, common[:, None])[:, None]
        noise = ((1 + ROUNDING) * volatility[:, None] - walked) / 2 + extra[:, None]
        self.noise = np.where(present[:, None], noise, np.inf)

    def _smooth(self) -> None:
        """Run the Kalman filter forwards and the disturbance smoother backwards."""
        count, n_shares, n_nodes = self.noise.shape
        level, spread = np.zeros((n_shares, self.width, n_nodes)), np.full((n_shares, 1), DIFFUSE)
        errors, precisions = np.empty((count, *level.shape)), np.empty(self.noise.shape)
        self._kept = kept = np.empty(self.noise.shape)
        for t, step in enumerate([*self.steps, 0]):
            errors[t], precisions[t] = self.values[t] - level, 1 / (spread + self.noise[t])
            kept[t] = 1 / (1 + spread / self.noise[t])
            level = level + (1 - kept[t])[:, None] * errors[t]
            spread = spread * kept[t] + step * self.walks[:, None]
        scores = errors * precisions[:, :, None]
        self.squares = np.einsum("tgan,tgbn->gabn", scores, errors)
        self.squares += np.eye(self.width)[..., None] * self.prior
        self._inverse = invert(self.squares)
        likelihood = self.width * np.log(np.where(precisions > 0, precisions, 1)).sum(axis=0)
        likelihood -= self.df * np.linalg.slogdet(np.moveaxis(self.squares, -1, 1))[1]
        self.log_posterior = _with_estimated_prior(likelihood / 2, self.scale)
        for t in range(count - 2, -1, -1):
            scores[t] += kept[t][:, None] * scores[t + 1]
            precisions[t] += kept[t] ** 2 * precisions[t + 1]
        self._scores, self._information = scores, precisions

    def shifts(self, widths: Sequence[int]) -> Iterator[Shifts]:
        """For each of the increasing widths, the shifts that take so many equal steps."""

        def following(values: Array) -> Array:
            return np.concatenate([values[1:], np.zeros_like(values[:1])])

        scores, information = self._scores, self._information
        # The covariance of the first step's score with the sum of the other steps' scores.
        overlap = np.zeros_like(information)
        for width in range(1, widths[-1] + 1):
            if width > 1:
                overlap = self._kept * following(self._information + overlap)
                scores = self._scores + following(scores)
                information = self._information + 2 * overlap + following(information)
            if width in widths:
                explained = np.sum(scores * apply(self._inverse, scores), axis=2)
                explained = np.minimum(explained * reciprocal(information), 1 - 1e-15)
                yield Shifts(scores / width, information / width**2, explained)

    def chi_square(self, ratio: Array) -> Array:
        """Bartlett's approximation, from a shift's explained over its residual sum of squares."""
        return (self.df - self.width / 2 - 1) * np.log1p(ratio)

    def posterior(self, explained: Array) -> Array:
        """``(..., shares, n)``: the log posterior of the share beside a shift, up to a constant."""
        return self.log_posterior - self.df / 2 * np.log1p(-explained)

    def share_weights(self, shifts: Shifts) -> Array:
        """``(T, shares, n)``: the posterior of the share, with a flat prior on the shift."""
        volume = self.width / 2 * np.log(shifts.information.clip(1e-300))
        return special.softmax(self.posterior(shifts.explained) - volume, axis=1)

    def original(self, shift: Array) -> Array:
        """A ``(..., k, n)`` shift in the units of the series."""
        return np.linalg.solve(self.whitening, shift * self.scale)


def _increments(packed: NodeSeries) -> tuple[Array, Array]:
    used = packed.present[1:]
    return np.diff(packed.values, axis=0) * used[:, None], used


def _whitening(packed: NodeSeries) -> Array:
    """Tyler's estimate of the increments' shape, to the power -1/2. No node can dominate it."""
    increments = np.moveaxis(_increments(packed)[0], 1, 0).reshape(packed.values.shape[1], -1)
    shape = identity = np.eye(len(increments))
    for _ in range(ROUNDS):
        lengths = np.sum(increments * np.linalg.solve(shape, increments), axis=0)
        shape = increments * reciprocal(lengths) @ increments.T
        shape = shape * len(shape) / max(np.trace(shape), 1e-300) + 1e-6 * identity
    return matrix_power(shape, -0.5)


def _between(values: Array, order: Array) -> Array:
    """The mean of ``(T, n)`` values at the two ends of each increment of a packed series."""
    packed = np.take_along_axis(values, order, axis=0)
    return (packed[1:] + packed[:-1]) / 2


def _volatility(series: NodeSeries, sampling: Array) -> Array:
    """``(T, n)``: a power of the relative sampling variance, fitted to the increments' sizes."""
    packed, order = series.packed()
    increments, used = _increments(packed)
    sizes, errors = (
        used * (logs - np.sum(logs * used, axis=0) / used.sum(axis=0))
        for logs in np.log([np.mean(increments**2, axis=1) + 1e-300, _between(sampling, order)])
    )
    return sampling ** np.clip(np.vdot(sizes, errors) / (np.vdot(errors, errors) + 1), 0, 1)


def _sizes_and_outliers(series: NodeSeries, volatility: Array) -> tuple[Array, Array]:
    """The squared increments, winsorised, and the further variance of each outlier."""
    packed, order = series.packed()
    increments, used = _increments(packed)
    sizes = np.mean(increments**2, axis=1) / _between(volatility, order)
    limit = OUTLIER_RATIO * _median(sizes, used)

    # A running median of five follows a step, but not a shock that lasts one or two layers.
    last = used.sum(axis=0)
    places = np.abs(np.arange(len(order))[:, None] + np.arange(-2, 3)[:, None, None])
    places = (last - np.abs(last - places)).clip(0)
    windows = np.take_along_axis(packed.values[None], places[:, :, None], axis=1)
    distances = np.mean((packed.values - np.median(windows, axis=0)) ** 2, axis=1)
    outliers = np.empty_like(distances)
    np.put_along_axis(outliers, order, distances, axis=0)
    return np.minimum(sizes, limit), outliers * (outliers > limit * volatility)


def _median(values: Array, used: Array) -> Array:
    """Along the first axis, of the values that are marked."""
    ordered, counts = np.sort(np.where(used, values, np.inf), axis=0), used.sum(axis=0)
    return np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), 0).mean(axis=0)


def _variance_prior(variance: Array, sampling: Array, df: Array, width: int) -> tuple[float, Array]:
    """The prior's degrees of freedom, and the variance that it expects of each node.

    That depends on the node's sampling variance. Over it, the variances have an F distribution,
    which is matched at its quartiles so that the nodes that move do not count.
    """
    logs, trend = np.log(variance), np.log(sampling) - np.log(sampling).mean()
    trend *= np.clip(trend @ logs / (trend @ trend + 1), 0, 1)
    choices = np.geomspace(width + 2, max(MAX_PRIOR_DF, width + 2), 20)
    quartiles = np.log(special.fdtri(width * np.median(df), choices, [[0.25], [0.5], [0.75]]))
    low, middle, high = np.quantile(logs - trend, [0.25, 0.5, 0.75])
    best = np.abs(quartiles[2] - quartiles[0] - (high - low)).argmin()
    return float(choices[best]), np.exp(trend + middle - quartiles[1, best])


def _with_estimated_prior(likelihood: Array, scale: Array) -> Array:
    """Add to ``(shares, n)`` log-likelihoods the log prior that EM finds.

    Restless nodes tend to walk more, so the prior is interpolated between one for the calmest node
    and one for the most restless. Each starts from half a node at each share.
    """
    rank = (np.argsort(np.argsort(scale)) + 0.5) / len(scale)
    ends, posterior = np.array([1 - rank, rank]) ** 3, likelihood
    for _ in range(ROUNDS):
        counts = 0.5 + special.softmax(posterior, axis=0) @ ends.T
        posterior = likelihood + np.log(counts @ ends)
    return posterior
