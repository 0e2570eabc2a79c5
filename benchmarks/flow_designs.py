"""Small panels of flows on which errors clustered by pair alone are too sure."""

from dataclasses import replace
from functools import partial

import noises
import numpy as np
from setting import ANSWERED, Setting

import mlnet
from mlnet.families import Poisson

N, T = 40, 8
CONNECTION = np.tile(np.diag([0.5, 0.35]), (T, 1, 1))


def counts(rng, **options):
    return mlnet.simulate(N, T, family=Poisson(), level=2, rng=rng, **options)


def changed(simulation, rng, **fields):
    return replace(simulation.truth, **fields).draw(rng)


def wobbling(rng, share):
    """Every position departs from its place in each layer, by a share of the positions' spread."""
    simulation = counts(rng, connection=CONNECTION)
    truth = simulation.truth.structure

    def noise(mean, rng):
        sender, receiver = (z + share * rng.standard_normal((T, *z.shape)) for z in truth.positions)
        usual = truth.sender.T @ truth.connection @ truth.receiver
        return rng.poisson(mean * np.exp(sender.mT @ truth.connection @ receiver - usual))

    return changed(simulation, rng, noise=noise)


def varying_slopes(rng):
    simulation = counts(rng, connection=CONNECTION, coef=[0.3])

    def noise(mean, rng):
        return rng.poisson(mean * np.exp(rng.normal(0, 0.15, (N, 1)) * simulation.exog["x1"]))

    return changed(simulation, rng, noise=noise)


def heavy_tails(rng):
    return counts(rng, rank=0, noise=noises.lognormal)


def latent_covariate(rng, strength):
    """The covariate is a multiple of the latent term, plus a little noise."""
    simulation = counts(rng, connection=np.tile(strength * np.eye(2), (T, 1, 1)), coef=[0.3])
    truth = simulation.truth.structure
    x = truth.sender.T @ truth.receiver + 0.3 * rng.standard_normal((T, N, N))
    return changed(simulation, rng, exog={"x1": x})


def hidden_in_distance(rng, strength):
    """A weak latent term lies in the coordinates that distance is measured in."""
    simulation = counts(rng, connection=np.tile(strength * np.eye(2), (T, 1, 1)), coef=[-0.8])
    truth = simulation.truth.structure
    z = truth.sender
    x = np.log(np.linalg.norm(z[:, :, None] - z[:, None], axis=0) + np.eye(N))
    return changed(simulation, rng, structure=truth._replace(receiver=z), exog={"x1": x[None]})


def three_way(rng):
    """Gravity with pair effects, and errors with a constant coefficient of variation."""
    noise = partial(noises.lognormal, deviation=np.sqrt(np.log(2)))
    options = {"rank": 0, "coef": [0.3], "pair_effects": True, "noise": noise}
    return mlnet.simulate(30, 5, family=Poisson(), rng=rng, **options)


def settings():
    def row(name, design, draws, quantities, bands=ANSWERED, size=(N, T), **kwds):
        label = f"{name} {size}"
        return Setting(
            "E", label, "Poisson", "joint", lambda: design, draws, kwds, bands, quantities
        )

    for share in (0, 0.1, 0.2, 0.3):
        name, design = f"positions wobble by {share:.0%}", partial(wobbling, share=share)
        yield row(name, design, 100, ["size", "power", "unanswered"])
    once = {"draws": 400, "quantities": ["covariates"], "power_draws": 0}
    yield row("slopes vary by sender", varying_slopes, **once)
    name = "lognormal noise, rank 0 fitted with 2"
    too_high = {"model_kwds": {"rank": 2}, "power_draws": 0}
    # There is no dimension, so it is right to make no test.
    yield row(name, heavy_tails, 50, ["unanswered"], {"unanswered": (0.9, 1.0)}, **too_high)
    resembling = once | {"draws": 100, "bands": {"covariates": (0.9, 1.0)}}
    for name, design, strengths in [
        ("covariate like the latent term", latent_covariate, (0.5, 0.1)),
        ("term hidden in distance", hidden_in_distance, (0.15, 0.05)),
    ]:
        for strength in strengths:
            yield row(f"{name}, L = {strength} I", partial(design, strength=strength), **resembling)
    yield row("three-way gravity", three_way, size=(30, 5), **once)
    by_pair = {"fit_kwds": {"cov_type": "pair"}}
    yield row("three-way gravity, clustered by pair", three_way, size=(30, 5), **once, **by_pair)
