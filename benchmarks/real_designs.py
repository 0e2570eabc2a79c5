"""Rows whose truth is the fit of a real network, from the folder that MLNET_DATA names."""

import os
from functools import cache, partial
from pathlib import Path

import noises
import numpy as np
import pandas as pd
from setting import Setting

import mlnet
from mlnet.families import Poisson, Tweedie

KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
GRAVITY = "value ~ np.log(dist) + cntg + lang + clny + rta"


@cache
def real_fit(name, formula, family, rows=None, **options):
    table = pd.read_csv(Path(os.environ["MLNET_DATA"], name, "edges.csv.gz"))
    table = table.query(rows) if rows else table
    model = mlnet.MultilayerLSM.from_formula(formula, table, **KEYS, family=family(), **options)
    return model.fit()


def trade_fit(pair_effects=False):
    if pair_effects:
        return real_fit("agtpa_gravity", "value ~ rta", Tweedie, rank=1, pair_effects=True)
    return real_fit("agtpa_gravity", GRAVITY, Poisson, rank=2)


def trade_noise(fit, power, persistence):
    """Gamma noise with the Pearson dispersion of the fit."""
    means = fit.predict()
    used = ~np.eye(len(fit.model.nodes), dtype=bool) & (means > 0)
    flows, means = fit.model.endog[used], means[used]
    dispersion = np.sum((flows - means) ** 2 / means ** (power - 1)) / means.sum()
    if power == 1:
        dispersion = np.mean((flows - means) ** 2 / means)
    return partial(noises.gamma, power=power, dispersion=dispersion, persistence=persistence)


def trade_settings():
    cases = [(Poisson, False, (1, 1.5, 2)), (Tweedie, False, (1.5, 2)), (Tweedie, True, (1.5,))]
    for family, pair_effects, powers in cases:
        design = partial(trade_fit, pair_effects)
        for persistence in (0.0, 0.8):
            for power in powers:
                name = f"trade, variance mu^{power}" + ", persistent" * bool(persistence)
                name += ", pair effects" * pair_effects + " (69, 21)"
                noise = partial(trade_noise, power=power, persistence=persistence)
                kwds = {"model_kwds": {"family": family()}}
                yield Setting("F", name, family.__name__, "joint", design, 50, kwds, noise=noise)


def clustered_settings():
    """The two other covariances that gravity papers report."""
    noise = partial(trade_noise, power=1.5, persistence=0.0)
    two_way = {"fit_kwds": {"cov_type": "cluster", "cov_kwds": {"groups": ("sender", "receiver")}}}
    name, kwds = "trade, variance mu^1.5, two-way clusters (69, 21)", two_way | {"power_draws": 0}
    yield Setting("F", name, "Poisson", "joint", trade_fit, 50, kwds, noise=noise)
    options = {"rows": "sector == 'MANUF'", "rank": 0, "pair_effects": True}
    design = partial(real_fit, "sector_trade", "value ~ fta", Poisson, **options)
    name, kwds = "Weidner and Zylkin's example, by pair (65, 5)", {"fit_kwds": {"cov_type": "pair"}}
    yield Setting("F", name, "Poisson", "joint", design, 400, kwds, noise=noise)


def own_residuals(fit):
    means = fit.predict()
    ratios = np.divide(fit.model.endog, means, out=np.ones_like(means), where=means > 0) - 1
    return partial(noises.flipped, ratios=np.nan_to_num(ratios))


def settings():
    yield from trade_settings()
    yield from clustered_settings()
    for name, data, formula in [
        ("US travel, own residuals (52, 156)", "us_travel_weekly", "value ~ np.log(dist)"),
        ("refugees, own residuals (208, 36)", "refugees", "value ~ 1"),
    ]:
        design = partial(real_fit, data, formula, Tweedie, rank=1)
        yield Setting("F", name, "Tweedie", "joint", design, 50, noise=own_residuals)
