"""Size and power of the tests with the layer as the sampling unit, on simulated and real networks.

MLNET_DATA=folder python benchmarks/breaks.py [series | networks | persistent | real | groups]
"""

import argparse
import os
import time
from copy import copy
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

import mlnet
from mlnet.families import Binomial, Poisson, Tweedie
from mlnet.inference.changes import critical_values
from mlnet.inference.changes.search import BreakSearch
from mlnet.inference.changes.series import Series
from mlnet.results.layers.changes import Changes
from mlnet.results.layers.comparisons import Differences, adjacent_tests
from mlnet.results.layers.groups import group_test
from mlnet.results.layers.timeline import Options
from mlnet.results.layers.view import LayerView, shuffled_blocks

KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
AUTOCORRELATIONS = {"white noise": 0, "AR(1) 0.7": 0.7, "random walk": 1}
REAL = {
    "agtpa_gravity": ("value ~ np.log(dist) + cntg + lang + clny + rta", {"family": Poisson()}),
    "us_travel_weekly": ("value ~ np.log(dist)", {"family": Tweedie()}),
    "un_votes": ("value ~ 1", {"family": Binomial(), "trials": "trials", "directed": False}),
    "bikeshare_sf_daily": ("value ~ 1", {"family": Poisson()}),
    "enron_monthly": ("value ~ 1", {"family": Poisson()}),
    "refugees": ("value ~ 1", {"family": Tweedie()}),
}


def rates(function, draws, *arguments):
    seeds = np.random.default_rng(0).spawn(draws)
    return pd.DataFrame([function(*arguments, seed) for seed in seeds]).mean().squeeze()


def row(*cells):
    text = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(text) + " |", flush=True)


def header(*names):
    print("\n| " + " | ".join(names) + " |\n" + "|---" * len(names) + "|")


def ramp(count, date, width):
    return np.clip((np.arange(count) - date + 1) / width, 0, 1)


def wandering(kind, shape, rng):
    """Series along the first axis, whose innovations have unit variance."""
    noise = rng.standard_normal((50 + shape[0], *shape[1:]))
    if kind == "smooth curve":
        times = np.linspace(0, 1.2, shape[0])[:, None] + rng.random(shape[1:])
        return noise[50:] + 30 * np.sin(2 * np.pi * times)
    if kind == "walk with momentum":
        return wandering("AR(1) 0.7", shape, rng).cumsum(axis=0)
    return signal.lfilter([1], [1, -AUTOCORRELATIONS[kind]], noise, axis=0)[50:]


def breaks_in(values, drifting=True):
    count = len(values)
    plain = Series(values, np.arange(count, dtype=float), np.zeros(count), np.zeros((count, 0)))
    return BreakSearch(plain, drifting, 0).several(min(3, count // 3), 5, 0.05).breaks


def one_break(kind, count, size, width, drifting, rng):
    """Whether any is found; just one, dated within two layers; and whether its interval covers."""
    values, date = wandering(kind, (count, 4), rng), count // 2
    values[:, 0] += size * ramp(count, date, width)
    found = breaks_in(values, drifting)
    if len(found) != 1:
        return bool(found), False, np.nan
    return True, abs(found[0].date - date) <= 2, found[0].earliest <= date <= found[0].latest


def series(draws):
    """`find_breaks` on four entries, which it sees only as a series."""
    header("without the break", "layers", "null", "false alarms", "step of 6", "12 over 4 layers")
    designs = [(kind, count, True) for kind in AUTOCORRELATIONS for count in (21, 60)]
    designs += [("random walk", 8, True), ("AR(1) 0.7", 60, False)]
    designs += [("smooth curve", 21, True), ("walk with momentum", 21, True)]
    for kind, count, drifting in designs:
        seeds = np.random.default_rng(1).spawn(draws)
        size = np.mean(
            [bool(breaks_in(wandering(kind, (count, 4), each), drifting)) for each in seeds]
        )
        powers = [
            rates(one_break, draws // 4, kind, count, *shape, drifting)[0]
            for shape in ((6, 1), (12, 4))
        ]
        row(kind, count, "drift" if drifting else "stationary", size, *powers)
    header("break in a random walk of 40", "found", "alone and dated within 2", "interval covers")
    for size, width in ((18, 4), (12, 4), (8, 1)):
        row(
            f"{size} over {width}",
            *rates(one_break, draws // 2, "random walk", 40, size, width, True),
        )


def shifted_network(width, rng):
    """A shift of 120 standard errors in one entry of 21 layers."""
    path = np.tile(np.diag([1.0, 0.7]), (21, 1, 1))
    path[:, 0, 0] += 120 / 40 * ramp(21, 10, width)
    data = mlnet.simulate(40, 21, connection=path, rng=rng)
    found = mlnet.MultilayerLSM(data.endog, rank=2).fit(n_jobs=1).find_breaks()
    return bool(found.breaks), found.breaks == [10] and found.widths == [width]


def drifting_network(rng):
    """Poisson flows in which the volume, the degrees, a coefficient and the matrix all walk."""
    n, count = 20, 30

    def walk(step, *shape):
        return step * rng.standard_normal((count, *shape)).cumsum(axis=0)

    positions, x = rng.standard_normal((2, n, 1)), rng.standard_normal((count, n, n))
    eta = 2 + walk(0.05, 1, 1) + walk(0.05, n, 1) + walk(0.05, 1, n)
    eta = eta + (0.2 + walk(0.02, 1, 1)) * x
    eta = eta + (0.5 + walk(0.02, 1, 1)) * (positions[0] @ positions[1].T)
    options = {"rank": 1, "family": Poisson(), "varying": ["x"]}
    model = mlnet.MultilayerLSM(rng.poisson(np.exp(eta)), {"x": x}, **options)
    return bool(model.fit(n_jobs=1).find_changes().breaks)


def seasonal_network(dates, season, rng):
    """Poisson flows with a season in the volume and in the degrees, beside a walk."""
    count, pattern = len(dates), np.asarray(season(dates), float)[:, None, None]
    walk = 0.02 * wandering("random walk", (count, 1, 1), rng)
    eta = 2 + walk - walk[0] + pattern * rng.normal(0.5, 0.3, (15, 1)) + rng.normal(0, 0.3, 15)
    model = mlnet.MultilayerLSM(rng.poisson(np.exp(eta)), rank=0, family=Poisson(), layers=dates)
    return bool(model.fit(n_jobs=1).find_changes().breaks)


def networks(draws):
    header("120 standard errors over", "found", "with the right date and width")
    for width in (1, 3):
        row(width, *rates(shifted_network, draws // 10, width))
    header("no break", "false alarms of find_changes")
    row("every part walks", rates(drifting_network, draws))
    for name, frequency, count, season in [
        ("48 months, with a summer", "MS", 48, lambda dates: dates.month.isin([6, 7, 8])),
        ("3 years of weeks, with a wave", "W", 156, lambda d: np.sin(d.day_of_year / 58.13)),
        ("8 weeks of days, with weekends", "D", 56, lambda dates: dates.day_of_week >= 5),
    ]:
        dates = pd.date_range("2019", periods=count, freq=frequency)
        row(name, rates(seasonal_network, draws, dates, season))


def covering(found, true, count):
    """The length-weighted mean, over the true regimes, of the best Jaccard overlap."""
    ours, theirs = (list(map(set, np.split(np.arange(count), each))) for each in (found, true))
    return sum(len(a) * max(len(a & b) / len(a | b) for b in ours) for a in theirs) / count


def persistent_edges(directed, rank, rng):
    """The design of Madrid Padilla, Yu and Priebe (2022), with edges that adjust gradually."""
    blocks = np.arange(100) * 3 // 100
    within = blocks[:, None] == blocks
    chances, endog = [np.where(within, 0.5, 0.3), np.where(within, 0.45, 0.2)], []
    for t in range(100):
        fresh = rng.random(within.shape) < chances[t // 25 % 2]
        endog.append(np.where(rng.random(within.shape) < 0.9, endog[-1], fresh) if t else fresh)
    endog = np.array(endog) if directed else np.triu(endog, 1) | np.triu(endog, 1).mT
    found = mlnet.MultilayerLSM(endog, rank=rank, family=Binomial()).fit(n_jobs=1).find_changes()
    return covering(found.breaks, [25, 50, 75], 100), len(found.breaks) == 3


def persistent(draws):
    header("edges", "rank", "draws", "covering", "three breaks")
    for directed in (True, False):
        for rank, count in ((0, draws // 5), (2, draws // 40)):
            kind = "directed" if directed else "undirected"
            row(kind, rank, count, *rates(persistent_edges, count, directed, rank))


def real_fit(name):
    table = pd.read_csv(Path(os.environ["MLNET_DATA"], name, "edges.csv.gz"))
    formula, options = REAL[name]
    table = table[table.sender != table.receiver]
    return mlnet.MultilayerLSM.from_formula(formula, table, **KEYS, rank=2, **options).fit(n_jobs=1)


def shuffled_alarm(parts, rng):
    """The same estimates, dealt to the layers at random.

    A break in the matrix is not checked against the nodes that moved, which needs the layers in
    their own order and could only remove alarms.
    """
    layers, shuffled = parts[0].order, list(map(copy, parts))
    source = np.arange(len(parts[0].labels))
    source[layers] = rng.permutation(layers)
    for part in shuffled:
        part.values, part.variances = part.values[source], part.variances[source]
        if part.name == "connection":
            part.without_movers = lambda *_: None
    return bool(Changes(shuffled, Options(), None, None, 0.05).breaks)


def real(draws):
    header("network", "fit, s", "find_changes, s", "false alarms when shuffled", "breaks")
    for name in REAL:
        critical_values.at_unknown_date.cache_clear()
        started = time.process_time()
        results = real_fit(name)
        fitted = time.process_time()
        changes = results.find_changes()
        times = f"{fitted - started:.1f}", f"{time.process_time() - fitted:.1f}"
        parts = [changes.of(name).line.part for name in changes.tests.index]
        alarms = rates(shuffled_alarm, draws, parts)
        row(name, *times, alarms, ", ".join(map(str, changes.breaks)))


def raised(results, layers, size):
    """The layers of a fit, with ``L1_1`` raised in some."""
    view = LayerView(results.fitted, results.covariance)
    view.values[layers, 0] += size
    return view


def groups_of_layers(draws):
    """Placebos for `compare_groups` and `adjacent_tests`."""
    trade = real_fit("agtpa_gravity")
    bikes, mice = real_fit("bikeshare_sf_daily"), mlnet.datasets.mice.load_pandas()
    brains = mlnet.MultilayerLSM(
        mice.endog, rank=2, family=Poisson(), layers=mice.layers.index
    ).fit()
    genotype, rng = mice.layers.genotype.to_numpy(), np.random.default_rng(0)
    weekend = pd.to_datetime(bikes.model.layers).day_of_week >= 5
    weekdays, years = np.flatnonzero(~weekend), np.arange(21)

    def halves(layers, block=1):
        (order,) = shuffled_blocks(len(layers), 1, block, rng)
        return np.split(layers[order], [len(layers) // 2])

    def report(name, test, spread, step):
        size, power = (
            np.mean([test(height) <= 0.05 for _ in range(count)])
            for height, count in ((0, draws), (step * spread, draws // 5))
        )
        print(f"| {name} | {size:.3f} | {step} | {power:.2f} |".replace(" 0.", " ."), flush=True)

    def groups(results, draw):
        def test(step):
            first, second = draw()
            return group_test(raised(results, second, step), first, second, 0).pvalue

        return test

    def spread(results, layers):
        return results.connection[layers, 0, 0].std()

    print("| placebo | size | step | power |\n" + "|---" * 4 + "|")
    by_genotype = [np.flatnonzero(genotype == each) for each in np.unique(genotype)]
    within = np.mean([spread(brains, each) for each in by_genotype])
    for name, test, unit in [
        (
            "random halves of the weekdays",
            groups(bikes, lambda: halves(weekdays)),
            spread(bikes, weekdays),
        ),
        (
            "random blocks of 20 weekdays",
            groups(bikes, lambda: halves(weekdays, 20)),
            spread(bikes, weekdays),
        ),
        (
            "four mice against four of one genotype",
            groups(brains, lambda: halves(by_genotype[rng.integers(4)])),
            within,
        ),
        ("random sets of years", groups(trade, lambda: halves(years)), spread(trade, years)),
        ("random blocks of 3 years", groups(trade, lambda: halves(years, 3)), spread(trade, years)),
    ]:
        report(name, test, unit, 1 if "week" in name else 4)
    for name, results, block in (("years", trade, 1), ("weeks", bikes, 7)):
        orders = shuffled_blocks(len(results.model.layers), draws, block, rng)
        alarms = np.mean([any_unusual(results, order) for order in orders])
        print(f"{name} shuffled, any unusual change: {alarms:.3f}")

    days, labels = bikes.model.layers, brains.model.layers
    print(
        bikes.compare_groups(days[~weekend], days[weekend]),
        bikes.break_test(controls=weekend),
        sep="\n",
    )
    print(
        brains.compare_groups(labels[genotype != "BTBR"], labels[genotype == "BTBR"]),
        trade.break_test(),
        sep="\n",
    )


def any_unusual(results, order):
    view = LayerView(results.fitted, results.covariance).of_layers(order)
    differences = Differences.between(view, order[:-1], order[1:], entrywise=False)
    return adjacent_tests(view, differences, 0.05, "holm", False).unusual.any()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {
        "series": series,
        "networks": networks,
        "persistent": persistent,
        "real": real,
        "groups": groups_of_layers,
    }
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        started = time.process_time()
        parts[name](arguments.draws)
        print(f"\n{time.process_time() - started:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
