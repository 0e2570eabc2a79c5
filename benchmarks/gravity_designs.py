"""The robustness checks of a gravity paper: symmetric pair effects, and weights."""

from dataclasses import replace
from functools import partial

import noises
import numpy as np
from setting import ANSWERED, Setting

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson

N, T = 40, 8
#: They are the same in every draw, and range over a factor of about twenty.
WEIGHTS = np.random.default_rng(0).lognormal(0, 0.75, (T, N, N))


def symmetric(rng, family, rank, n=N, n_layers=T, noise=None, strength=0.5):
    """The matrices swing around a mean that is not zero, and that the effects cannot absorb."""
    scores = rng.standard_normal((n_layers, 2, 2)) * [[1, 0.2], [0.2, 0.6]]
    matrices = strength * (np.diag([1, 0.7]) + 0.7 * scores)[:, :rank, :rank]
    options = {"family": family, "level": 2, "coef": [0.3], "noise": noise}
    truth = mlnet.simulate(n, n_layers, connection=matrices, rng=rng, **options).truth
    structure, effects = truth.structure, rng.normal(0, 0.35, (n, n))
    mean = structure.connection.mean(axis=0)
    effects = effects + effects.T + structure.sender.T @ mean @ structure.receiver
    structure = structure._replace(connection=structure.connection - mean)
    return replace(truth, structure=structure, pair_effects=effects).draw(rng)


def lasting_lognormal(mean, rng):
    """Each direction of a pair has a factor of its own in all layers, which the effects leave."""
    lasting = noises.lognormal(np.ones(mean.shape[1:]), rng, deviation=0.3)
    return noises.lognormal(mean * lasting, rng, deviation=0.5)


def averages(mean, rng):
    """The weights are right: each cell is a mean of as many observations as its weight says."""
    return mean + rng.standard_normal(mean.shape) / np.sqrt(WEIGHTS)


def weighted(rng, family, rank, level, noise=None):
    matrices = np.tile(np.diag([0.5, 0.35])[:rank, :rank], (T, 1, 1))
    options = {"family": family, "level": level, "coef": [0.3], "noise": noise}
    return mlnet.simulate(N, T, connection=matrices, rng=rng, **options)


def settings():
    def row(name, design, family, rank, model, size=(N, T), **options):
        draw = partial(design, family=family, rank=rank, **options)
        kwds, label = {"model_kwds": model}, f"{name}, rank {rank} {size}"
        if rank:
            return Setting("E", label, type(family).__name__, "joint", lambda: draw, 50, kwds)
        kwds["power_draws"] = 0
        labels = "E", label, type(family).__name__, "joint"
        return Setting(*labels, lambda: draw, 400, kwds, ANSWERED, ["covariates", "unanswered"])

    name, model = "symmetric pair effects", {"pair_effects": "symmetric"}
    small = {"size": (30, 5), "n": 30, "n_layers": 5, "noise": lasting_lognormal}
    yield row(f"{name}, lasting asymmetry", symmetric, Poisson(), 0, model, **small)
    yield row(name, symmetric, Poisson(), 2, model)
    gaussian = {"noise": noises.autoregressive, "strength": 1.0}
    yield row(f"{name}, AR(1) 0.8", symmetric, Gaussian(), 2, model, **gaussian)

    model = {"weights": WEIGHTS}
    yield row("weights, inverse variances", weighted, Gaussian(), 2, model, level=0, noise=averages)
    yield row("weights, unrelated to the variance", weighted, Poisson(), 2, model, level=2)
    yield row("weights, unrelated to the variance", weighted, Binomial(), 0, model, level=0)
