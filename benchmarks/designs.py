"""The rows of the calibration grid."""

import os
from functools import partial

import flow_designs
import gravity_designs
import noises
import numpy as np
import real_designs
from setting import SAFE_SIDE, Setting

import mlnet
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links

FAMILIES = {"Gaussian": Gaussian, "Poisson": Poisson, "logit": Binomial}
OTHER_FAMILIES = {
    "probit": {"family": Binomial(links.Probit())},
    "cloglog": {"family": Binomial(links.CLogLog()), "level": -0.5},
    "binomial, 5 trials": {"family": Binomial(), "trials": 5, "strength": 0.35},
    "negative binomial": {"family": NegativeBinomial(alpha=0.5)},
    "negative binomial, estimated": {"family": NegativeBinomial(alpha=0.5)},
    "Gamma": {"family": Gamma(links.Log())},
    "Tweedie 1.5": {"family": Tweedie(links.Log(), 1.5)},
    "log-log (generic)": {"family": Binomial(links.LogLog()), "level": 0.5},
    "Gamma, inverse (generic)": {"family": Gamma(), "level": 5, "strength": 0.2, "scale": 0.02},
    "by layer": {
        "family": [Gaussian(), Poisson(), Binomial(), Gamma(links.Log()), Binomial(links.Probit())]
        * 4,
        "scale": np.geomspace(0.25, 2, 20),
    },
}
STRENGTH = {"Gaussian": 1.0, "Poisson": 0.35, "logit": 0.7}
PAPER = {"signs": [1, 0.7, 0.45], "degree_rank": 2}


def base(n, n_layers, family, rng, **options):
    distribution = OTHER_FAMILIES.get(family) or {"family": FAMILIES[family]()}
    return mlnet.simulate(n, n_layers, rng=rng, **distribution, **options)


def diagonal(n, n_layers, family, rng, signs, **options):
    """Connection matrices with the given diagonal, plus noise on it alone or on every entry."""
    k, everywhere = len(signs), options.pop("noise_everywhere", 0.0)
    matrices = (signs + 0.1 * rng.standard_normal((n_layers, k)))[:, None] * np.eye(k)
    matrices += everywhere * rng.standard_normal(matrices.shape)
    return base(n, n_layers, family, rng, connection=STRENGTH[family] * matrices, **options)


def late_entry(n, n_layers, family, rng):
    """A fifth of the cells are missing: a quarter of the nodes enter late, the rest at random."""
    entry = np.where(np.arange(n) < n // 4, rng.integers(1, n_layers // 2, n), 0)
    away = np.arange(n_layers)[:, None] < entry
    missing = away[:, :, None] | away[:, None, :]
    missing |= rng.random(missing.shape) < 1 - 0.8 / (1 - missing.mean())
    return base(n, n_layers, family, rng, missing=missing)


def rows(group, name, methods, draw, *shape, families=FAMILIES, draws=50, kwds=None, **options):
    for family in families:
        for method in methods:
            design = partial(draw, *shape, family, **options)
            model = {"degree_rank": None if method == "joint" else options.get("degree_rank")}
            if family.endswith("estimated"):
                model["family"] = NegativeBinomial()
            keywords = (kwds or {}) | {"model_kwds": model | (kwds or {}).get("model_kwds", {})}
            if method == "mode3":
                keywords["model"] = mlnet.Mode3LSM
            size = " x ".join(map(str, np.atleast_1d(shape[0])))
            label = f"{name} ({size}, {shape[1]})"
            yield Setting(
                group, label, family, method, lambda design=design: design, draws, keywords
            )


def settings():
    both, joint = ["fusion", "joint"], ["joint"]
    yield from rows("A", "the paper's design", both, diagonal, 400, 50, **PAPER)
    correlated = {"rank": 3, "degree_rank": 2, "degree_correlation": 0.7}
    yield from rows("A", "correlated degree loadings", both, base, 200, 50, **correlated)
    yield from rows("A", "degree effects of full rank", joint, base, 200, 50, rank=3)
    indefinite = {"signs": [1, -0.7], "noise_everywhere": 0.12, "directed": False}
    yield from rows(
        "A", "undirected, indefinite", joint, diagonal, 120, 10, draws=200, **indefinite
    )
    yield from rows("A", "20% missing, late entry", joint, late_entry, 120, 10, draws=200)
    yield from rows("A", "covariates", joint, base, 120, 10, draws=400, coef=[0.3, -0.2])
    raw = {
        "kwds": {"fit_kwds": {"bias_correction": False}, "power_draws": 0},
        "families": ["logit"],
    }
    for setting in rows("-", "no bias correction", both, diagonal, 400, 50, **PAPER, **raw):
        setting.bands = {}
        yield setting
    yield from group_b(both, joint)
    if "MLNET_DATA" in os.environ:
        yield from real_designs.settings()
    yield from group_c(joint)
    yield from group_d(joint)
    yield from flow_designs.settings()
    yield from gravity_designs.settings()


def group_b(both, joint):
    # With three layers a draw gives one test.
    once = {"draws": 400, "kwds": {"power_draws": 50}}
    yield from rows("B", "few layers", joint, base, 200, 3, **once)
    logit = {"families": ["logit"]}
    yield from rows("B", "small, 20% density", joint, base, 70, 3, **once, level=-1.62, **logit)
    yield from rows("B", "sparse, 6% density", joint, base, 150, 20, level=-3.2, **logit)
    yield from rows(
        "B", "sparse, 6% density", joint, base, 150, 20, level=-2.9, families=["Poisson"]
    )
    for name, family, noise in [
        ("AR(1) 0.8, reciprocity 0.7", "Gaussian", noises.autoregressive),
        ("heteroskedastic nodes", "Gaussian", noises.heteroskedastic),
        ("five times Poisson variance", "Poisson", noises.overdispersed),
        ("persistent pairs", "Poisson", noises.persistent_counts),
    ]:
        options = {"families": [family], "degree_rank": 2, "noise": noise}
        yield from rows("B", name, both, base, 120, 20, **options)
    for true, fitted, families in [
        (3, 2, ["Gaussian", "logit"]),
        (2, 3, ["Gaussian", "Poisson"]),
        (2, 4, ["Gaussian"]),
    ]:
        kwds = {"model_kwds": {"rank": fitted}, "power_draws": 0}
        options = {"rank": true, "degree_rank": 2, "families": families, "kwds": kwds}
        for setting in rows(
            "B", f"rank {true} fitted with {fitted}", both, base, 80, 20, **options
        ):
            setting.bands = {}
            yield setting
    too_high = {"model_kwds": {"rank": 3}, "power_draws": 0}
    options = {"families": ["Gaussian"], "noise": noises.autoregressive, "kwds": too_high}
    yield from rows("B", "rank 2 fitted with 3, AR(1) 0.8", joint, base, 80, 20, **options)


def group_c(joint):
    yield from rows("C", "many layers", ["mode3", "joint"], base, 30, 1500, degree_rank=2)
    yield from rows("C", "bipartite", joint, base, (150, 60), 20)
    yield from rows("C", "other families", joint, base, 120, 20, families=OTHER_FAMILIES)
    common = {"common_connection": True, "draws": 200, "kwds": {"power_draws": 0}}
    yield from rows(
        "C", "common matrix", joint, base, 120, 10, families=["Poisson", "logit"], **common
    )
    none = {"degree_rank": 0, "families": ["Poisson", "logit"]}
    yield from rows("C", "no degree effects", ["fusion"], base, 120, 20, **none)
    yield from rows("C", "no degree effects", ["mode3"], base, 30, 200, **none)
    some = ["probit", "negative binomial, estimated", "Gamma", "by layer"]
    yield from rows("C", "other families", ["fusion"], base, 120, 20, degree_rank=2, families=some)
    # The conditions of group B for the mode-3 estimator, with its degree rank left to the data.
    counts = {"families": ["Poisson"], "kwds": {"model_kwds": {"degree_rank": None}}}
    for name, options in [
        ("few edges", {"degree_rank": 1, "level": -3.5, "strength": 0.6}),
        (
            "persistent pairs",
            {"degree_rank": 1, "noise": noises.persistent_counts, "strength": 0.6},
        ),
        ("degree effects of full rank", {}),
    ]:
        yield from rows("B", name, ["mode3"], base, 30, 200, **counts, **options)


def swinging(n, n_layers, family, rng, size, **options):
    """Pair effects absorb the mean matrix, so the matrices need to vary by ``size`` around it."""
    scores = rng.standard_normal((n_layers, 2, 2)) * [[1, 0.2], [0.2, 0.6]]
    matrices = STRENGTH[family] * (np.diag([1, 0.7]) + size * scores)
    return base(n, n_layers, family, rng, connection=matrices, pair_effects=True, **options)


def group_d(joint):
    options = {"coef": [0.3], "size": 0.7}
    yield from rows("D", "pair effects", joint, swinging, 120, 20, **options)
    memory = {"families": ["Gaussian"], "noise": noises.autoregressive}
    yield from rows("D", "pair effects, AR(1) 0.8", joint, swinging, 120, 20, **options, **memory)
    once = {"kwds": {"power_draws": 0}, "size": 0}
    constant = [
        *rows(
            "D", "pair effects, constant L", joint, swinging, 120, 20, families=["Poisson"], **once
        ),
        *rows(
            "D", "pair effects, constant L, AR(1) 0.8", joint, swinging, 120, 20, **once, **memory
        ),
    ]
    for setting in constant:
        # No dimension is left to be estimated, so it is right to make no test.
        setting.quantities, setting.bands = ["size", "unanswered"], SAFE_SIDE
        yield setting
