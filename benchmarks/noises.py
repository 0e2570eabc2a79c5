"""Responses that keep the model's mean and break its other assumptions."""

import numpy as np
from scipy import special


def autoregressive(mean, rng, memory=0.8, reciprocity=0.7):
    shocks = rng.standard_normal(mean.shape)
    angle = np.arcsin(reciprocity) / 2
    errors = np.cos(angle) * shocks + np.sin(angle) * shocks.swapaxes(1, 2)
    for t in range(1, len(errors)):
        errors[t] = memory * errors[t - 1] + np.sqrt(1 - memory**2) * errors[t]
    return mean + errors


def heteroskedastic(mean, rng):
    """Each node has a log-normal factor in its standard deviation, as sender and as receiver."""
    factors = np.exp(0.4 * rng.standard_normal((2, mean.shape[1])))
    spread = np.outer(*factors)
    return mean + spread / np.sqrt(np.mean(spread**2)) * rng.standard_normal(mean.shape)


def overdispersed(mean, rng, ratio=5):
    return rng.poisson(rng.gamma(mean / (ratio - 1), ratio - 1))


def persistent_counts(mean, rng, variance=0.5):
    """Each ordered pair has its own gamma factor in all layers."""
    return rng.poisson(mean * rng.gamma(1 / variance, variance, mean.shape[1:]))


def gamma(mean, rng, power, dispersion, persistence):
    """Variance ``dispersion * mean^power``; a Gaussian copula correlates a pair's layers."""
    lasting, passing = rng.standard_normal(mean.shape[1:]), rng.standard_normal(mean.shape)
    quantiles = special.ndtr(np.sqrt(persistence) * lasting + np.sqrt(1 - persistence) * passing)
    scale = dispersion * mean ** (power - 1)
    return scale * special.gammaincinv(mean / scale, quantiles)


def lognormal(mean, rng, deviation=1.5):
    return mean * np.exp(deviation * rng.standard_normal(mean.shape) - deviation**2 / 2)


def flipped(mean, rng, ratios):
    """Real residuals, as ``ratios`` to their means, with the sign of each pair drawn anew.

    They are cut off at the size of the mean, since a flow cannot be negative.
    """
    signs = np.triu(rng.choice([-1, 1], mean.shape[1:]))
    return mean * (1 + (signs + np.triu(signs, 1).T) * np.clip(ratios, -1, 1))
