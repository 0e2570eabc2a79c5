"""Coverage and power of group changes, counterfactual totals and regressions of positions.

python benchmarks/reporting.py [PATTERN] [--share S]
"""

import argparse
import re
import sys
from dataclasses import replace
from functools import partial
from itertools import product

import noises
import numpy as np
import pandas as pd
from calibration import cell
from scipy import special, stats

import mlnet
from mlnet.families import Binomial, Poisson, Tweedie
from mlnet.predictor.normalize import normalize, with_signs_of

PARTS = ["degrees", "covariates", "connection"]
COLUMNS = ["percent", *PARTS, "counterfactual", "trait", "size", "power", "unanswered"]
#: Those for small, sparse, dependent or uneven networks.
BANDS = dict.fromkeys(COLUMNS[:6], (0.92, 0.98))
BANDS |= {"size": (0.02, 0.09), "power": (0.75, 1), "unanswered": (0, 0.02)}


def true_terms(truth):
    """The covariates' term, the latent term, and the whole predictor."""
    at = truth.structure
    latent = at.sender.T @ at.connection @ at.receiver
    covariates = sum((c * x for c, x in zip(at.coef, truth.exog.values(), strict=True)), 0 * latent)
    effects = at.sender_effects[:, :, None] + at.receiver_effects[:, None]
    pairs = 0 if truth.pair_effects is None else truth.pair_effects
    return covariates, latent, covariates + latent + effects + pairs


def blocks(groups):
    pairs = ~np.eye(len(groups), dtype=bool)
    return [np.outer(groups == g, groups == h) & pairs for g, h in product([0, 1], repeat=2)]


def true_change(truth, groups):
    """From the first layer to the last."""
    *terms, eta = (term[[0, -1]] for term in true_terms(truth))
    before, after = truth.family.link.inverse(eta)
    slope, rows = (after - before) / (eta[1] - eta[0]), []
    for block in blocks(groups):
        changes = [after - before, *(slope * (term[1] - term[0]) for term in terms)]
        whole, *parts = (100 * each[block].sum() / before[block].sum() for each in changes)
        rows.append([whole, whole - sum(parts), *parts])
    return pd.DataFrame(rows, columns=["percent", *PARTS])


def true_counterfactual(truth, groups, scenario):
    eta = true_terms(truth)[2]
    moved = eta + truth.structure.coef[0] * (scenario - truth.exog["x1"])
    before, after = truth.family.link.inverse(eta), truth.family.link.inverse(moved)
    return [100 * (after[:, b].sum() / before[:, b].sum() - 1) for b in blocks(groups)]


def covered(table, truth):
    return np.mean((table.lower.to_numpy() <= truth) & (truth <= table.upper.to_numpy()))


def coverage(design, rng, cls=mlnet.MultilayerLSM, **options):
    """One draw's share of intervals that cover. The groups follow the first dimension."""
    data = design(rng=rng)
    truth, (n_layers, n, _) = data.truth, data.endog.shape
    results = cls(data.endog, data.exog, **truth.model_kwds | options).fit(n_jobs=1)
    leading = truth.structure.sender[:1].sum(axis=0) + rng.standard_normal(n)
    groups = 1 * (leading > np.median(leading))
    found, true = results.group_change(0, n_layers - 1, groups), true_change(truth, groups)
    rates = {"percent": covered(found, true.percent.to_numpy())}
    for part in (part for part in PARTS if found[f"{part}_bse"].any()):
        errors = np.abs(found[part].to_numpy() - true[part]) / found[f"{part}_bse"].to_numpy()
        rates[part] = np.mean(errors < stats.norm.isf(0.025))
    if data.exog:
        x = data.exog["x1"]
        scenario = np.minimum(x, np.median(x))
        table = results.counterfactual({"x1": scenario}, groups).table
        rates["counterfactual"] = covered(table, true_counterfactual(truth, groups, scenario))
    return rates


def traits(rng, gap):
    """The true positions are a multiple of a trait plus noise, and the nodes vary in size."""
    trait, sizes = rng.standard_normal((2, 40))
    connection = np.tile(np.diag([0.4, 0.4 - gap]), (8, 1, 1))
    truth = mlnet.simulate(40, 8, family=Poisson(), connection=connection, rng=rng).truth
    slopes, at = np.array([2.0, 0.0]), truth.structure
    raw = (slopes[:, None] * trait + rng.standard_normal((2, 40))) / np.sqrt(1 + slopes**2)[:, None]
    at = at._replace(sender=raw, sender_effects=at.sender_effects + sizes / 2 - 1)
    data = replace(truth, structure=at).draw(rng)
    results = mlnet.MultilayerLSM(data.endog, rank=2, family=Poisson()).fit(n_jobs=1)
    table = results.regress_positions("~ x", pd.DataFrame({"x": trait})).table.xs("x", level=1)
    # The slopes on the axes that the true positions have once they are normalised.
    true = with_signs_of(normalize(at, results.sample.nodes), results.estimate.structure)
    axes = np.linalg.lstsq((raw - raw.mean(axis=1, keepdims=True)).T, true.sender.T)[0]
    return {"trait": covered(table, (slopes / np.sqrt(1 + slopes**2) @ axes)[table.index - 1])}


def denser_block(rng):
    """Two blocks of 100; in the second layer the first has the density .53 in place of .5."""
    groups = np.repeat([0, 1], 100)
    chance = np.tile(np.where(groups[:, None] == groups, 0.5, 0.2), (2, 1, 1))
    chance[1, :100, :100] = 0.53
    edges = np.triu(rng.random(chance.shape) < chance, 1)
    model = mlnet.MultilayerLSM(edges | edges.mT, rank=1, family=Binomial())
    rejected = model.fit(n_jobs=1).group_change(0, 1, groups).pvalue < 0.05
    return {"power": rejected[0, 0], "size": rejected[[(0, 1), (1, 1)]].mean()}


def lasting(mean, rng):
    return noises.gamma(mean, rng, power=1.6, dispersion=1.0, persistence=0.7)


def fading(mean, rng):
    """The same variance, with a correlation of .5 between a pair's adjacent layers."""
    quantiles = special.ndtr(noises.autoregressive(0 * mean, rng, memory=0.5, reciprocity=0))
    return mean**0.6 * special.gammaincinv(mean**0.4, quantiles)


def flows(rng, noise=lasting, **options):
    """Uneven flows with the variance ``mean^1.6``."""
    data = mlnet.simulate(40, 8, family=Poisson(), level=3, coef=[0.3], rng=rng, **options)
    at, sizes = data.truth.structure, rng.standard_normal(40)
    at = at._replace(
        sender_effects=at.sender_effects + sizes, receiver_effects=at.receiver_effects + sizes
    )
    return replace(data.truth, structure=at, noise=noise).draw(rng)


def wobble(truth, rng):
    """In each layer, every position departs from its place by 20% of the positions' spread."""
    at = truth.structure
    sender, receiver = (z + 0.2 * rng.standard_normal((8, *z.shape)) for z in at.positions)
    return sender.mT @ at.connection @ receiver - true_terms(truth)[1]


def own_slopes(truth, rng):
    return rng.normal(0, 0.15, (40, 1)) * truth.exog["x1"]


def with_node_shocks(rng, shocks):
    """Counts whose pairs are dependent. What a shock does to a node's total is a degree effect."""
    truth = mlnet.simulate(40, 8, family=Poisson(), level=2, coef=[0.3], rng=rng).truth
    model = np.exp(true_terms(truth)[2]) * (1 - np.eye(40))
    actual, columns = model * np.exp(shocks(truth, rng)), np.ones((8, 40))
    for _ in range(50):
        rows = actual.sum(axis=2) / np.einsum("tij,tj->ti", model, columns)
        columns = actual.sum(axis=1) / np.einsum("tij,ti->tj", model, rows)
    at = truth.structure
    at = at._replace(
        sender_effects=at.sender_effects + np.log(rows),
        receiver_effects=at.receiver_effects + np.log(columns),
    )
    return replace(truth, structure=at, noise=lambda _, rng: rng.poisson(actual)).draw(rng)


def rows():
    def simulated(n, n_layers, **options):
        return partial(coverage, partial(mlnet.simulate, n, n_layers, **options))

    counts = {"family": Poisson(), "level": 1}
    yield "a denser block (200, 2)", 400, denser_block
    yield "Poisson (40, 8)", 60, simulated(40, 8, **counts, coef=[0.3])
    yield "Gaussian (40, 8)", 60, simulated(40, 8, level=8, coef=[0.3])
    binary = {"family": Binomial(), "level": -1, "directed": False, "coef": [0.3]}
    yield "logit, undirected (80, 6)", 60, simulated(80, 6, **binary)
    yield "fusion (60, 8)", 60, simulated(60, 8, **counts, degree_rank=1)
    mode3 = simulated(30, 40, **counts, degree_rank=1)
    yield "Mode3LSM (30, 40)", 60, partial(mode3, cls=mlnet.Mode3LSM)
    yield "flows, Poisson (40, 8)", 60, partial(coverage, flows)
    yield "flows, Tweedie (40, 8)", 60, partial(coverage, flows, family=Tweedie())
    # An error that lasts in a pair is part of its effect, so here the errors fade.
    with_pairs = partial(flows, rank=0, pair_effects=True, noise=fading)
    yield "flows, Poisson, rank 0 with pair effects (40, 8)", 120, partial(coverage, with_pairs)
    moving = np.linspace(-0.3, 0.3, 8).reshape(-1, 1, 1)
    with_pairs = partial(flows, rank=1, pair_effects=True, noise=fading, connection=moving)
    yield (
        "flows, Tweedie, rank 1 with pair effects (40, 8)",
        60,
        partial(coverage, with_pairs, family=Tweedie()),
    )
    for name, shocks in {"positions wobble": wobble, "slopes vary by sender": own_slopes}.items():
        yield f"{name} (40, 8)", 60, partial(coverage, partial(with_node_shocks, shocks=shocks))
    yield "a trait, dimensions of distinct strength (40, 8)", 120, partial(traits, gap=0.15)
    yield "a trait, dimensions of similar strength (40, 8)", 120, partial(traits, gap=0.05)


def rates(draw, count):
    outcomes = []
    for seed in range(count):
        try:
            outcomes.append(draw(rng=np.random.default_rng(seed)) | {"unanswered": 0})
        except mlnet.Refusal:
            outcomes.append({"unanswered": 1})
    table = pd.DataFrame(outcomes, dtype=float)
    return pd.DataFrame({"rate": table.mean(), "mc_error": table.sem(), "draws": table.count()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--share", type=float, default=1.0, help="of each row's number of draws")
    arguments, misses = parser.parse_args(), 0
    print("| design | draws | " + " | ".join(COLUMNS) + " |\n" + "|---" * (2 + len(COLUMNS)) + "|")
    for name, count, draw in rows():
        if re.search(arguments.pattern, name):
            table = rates(draw, count := max(2, round(arguments.share * count)))
            cells, missed = zip(*(cell(table, column, BANDS) for column in COLUMNS), strict=True)
            misses += sum(missed)
            print(f"| {name} | {count} | " + " | ".join(cells) + " |", flush=True)
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
