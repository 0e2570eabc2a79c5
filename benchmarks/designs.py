"""The rows of the calibration grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson

FAMILIES = {"Gaussian": Gaussian, "Poisson": Poisson, "logit": Binomial}
STRENGTH = {"Gaussian": 1.0, "Poisson": 0.35, "logit": 0.7}
ANSWERED = {"power": (0.85, 1.0), "unanswered": (0.0, 0.02)}


@dataclass
class Setting:
    """``design()`` gives the first argument of `mlnet.monte_carlo`, and ``kwds`` the others."""

    group: str
    name: str
    family: str
    method: str
    design: Callable
    draws: int = 50
    kwds: dict = field(default_factory=dict)
    bands: dict = field(default_factory=lambda: ANSWERED)


def base(n, n_layers, family, rng, **options):
    return mlnet.simulate(n, n_layers, family=FAMILIES[family](), rng=rng, **options)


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
            model = {"degree_rank": 2 if method == "fusion" else None}
            keywords = (kwds or {}) | {"model_kwds": model | (kwds or {}).get("model_kwds", {})}
            label = f"{name} ({shape[0]}, {shape[1]})"
            yield Setting(
                group, label, family, method, lambda design=design: design, draws, keywords
            )


def settings():
    both, joint = ["fusion", "joint"], ["joint"]
    paper = {"signs": [1, 0.7, 0.45], "degree_rank": 2}
    yield from rows("A", "the paper's design", both, diagonal, 400, 50, **paper)
    correlated = {"rank": 3, "degree_rank": 2, "degree_correlation": 0.7}
    yield from rows("A", "correlated degree loadings", both, base, 200, 50, **correlated)
    yield from rows("A", "degree effects of full rank", joint, base, 200, 50, rank=3)
    indefinite = {"signs": [1, -0.7], "noise_everywhere": 0.12, "directed": False}
    yield from rows(
        "A", "undirected, indefinite", joint, diagonal, 120, 10, draws=200, **indefinite
    )
    yield from rows("A", "20% missing, late entry", joint, late_entry, 120, 10, draws=200)
    yield from rows("A", "covariates", joint, base, 120, 10, draws=400, coef=[0.3, -0.2])
    raw = {"kwds": {"fit_kwds": {"bias_correction": False}}, "families": ["logit"]}
    for setting in rows("-", "no bias correction", both, diagonal, 400, 50, **paper, **raw):
        setting.bands = {}
        yield setting
