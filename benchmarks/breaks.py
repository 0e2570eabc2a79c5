"""Size and power of the tests with the layer as the sampling unit, on simulated and real networks.

MLNET_DATA=folder python benchmarks/breaks.py [simulated | dating | placebos] [--draws N]
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import mlnet
from mlnet.families import Poisson
from mlnet.results.layers.breaks import Breaks, BreakTest
from mlnet.results.layers.comparisons import Differences, adjacent_tests
from mlnet.results.layers.groups import group_test
from mlnet.results.layers.view import LayerView, shuffled_blocks

KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
NULLS = ["constant", "stationary", "drift"]
#: The standard deviation of what each entry does from one layer to the next, beside estimation.
SPREAD = 0.04


def wandering(kind, n_layers, rng):
    shocks = SPREAD * rng.standard_normal((n_layers, 2, 2))
    if kind == "AR(1) 0.7":
        for t in range(1, n_layers):
            shocks[t] = 0.7 * shocks[t - 1] + np.sqrt(0.51) * shocks[t]
    return {"constant": 0 * shocks, "random walk": shocks.cumsum(axis=0)}.get(kind, shocks)


def fitted(path, n, rng):
    data = mlnet.simulate(n, len(path), connection=np.diag([1, 0.7]) + path, rng=rng)
    return mlnet.MultilayerLSM(data.endog, rank=2).fit(n_jobs=1)


def rejections(kind, n_layers, step, rng):
    """A step is in standard deviations of one entry's change between two layers."""
    path = wandering(kind, n_layers, rng)
    path[n_layers // 2 :, 0, 0] += step * np.sqrt(np.diff(path, axis=0).var() + 2 / 50**2)
    results = fitted(path, 50, rng)
    return [*(results.break_test().nulls.pvalue <= 0.05), bool(results.find_breaks().breaks)]


def simulated(draws):
    print("| L_t | T | " + " | ".join([*NULLS, "find_breaks"]) + " |\n" + "|---" * 6 + "|")
    for kind in ("constant", "AR(1) 0.7", "random walk"):
        for n_layers in (21, 60):
            size, power = (
                rates(rejections, count, kind, n_layers, step)
                for count, step in ((draws, 0), (draws // 8, 5))
            )
            cells = [
                f"{a:.3f} / {b:.2f}".replace("0.", ".") for a, b in zip(size, power, strict=True)
            ]
            print("| " + " | ".join([kind, str(n_layers), *cells]) + " |", flush=True)


def rates(function, draws, *arguments):
    seeds = np.random.default_rng(0).spawn(draws)
    return np.nanmean(Parallel(-1)(delayed(function)(*arguments, seed) for seed in seeds), axis=0)


def dated(step, rng):
    """Two breaks, each in standard deviations of one entry's estimate across the layers."""
    path, dates = wandering("white noise", 40, rng), [13, 27]
    for date in dates:
        path[date:, 0, 0] += step * np.hypot(SPREAD, 1 / 120) * rng.choice([-1, 1])
    found = fitted(path, 120, rng).find_breaks()
    covered = [
        low <= date <= high for date, (low, high) in zip(dates, found.intervals, strict=False)
    ]
    return (
        found.breaks == dates,
        len(found.breaks) == 2,
        np.mean(covered) if len(found.breaks) == 2 else np.nan,
    )


def dating(draws):
    print("| step | both dated exactly | two found | intervals cover |\n" + "|---" * 4 + "|")
    for step, count in ((8, draws // 2), (5, draws // 8)):
        print(
            f"| {step} | " + " | ".join(f"{rate:.3f}" for rate in rates(dated, count, step)) + " |",
            flush=True,
        )


def real_fit(name, formula):
    table = pd.read_csv(Path(os.environ["MLNET_DATA"], name, "edges.csv.gz"))
    return mlnet.MultilayerLSM.from_formula(formula, table, **KEYS, rank=2, family=Poisson()).fit()


def rearranged(results, order, shifted, size):
    """The layers of a fit, perhaps in another order, and ``L1_1`` raised in some."""
    view = LayerView(results.fitted, results.covariance)
    view.values[shifted if order is None else order[shifted], 0] += size
    if order is not None:
        view.order = order
    return view


def placebos(draws):
    trade = real_fit("agtpa_gravity", "value ~ np.log(dist) + cntg + lang + clny + rta")
    bikes, mice = real_fit("bikeshare_sf_daily", "value ~ 1"), mlnet.datasets.mice.load_pandas()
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
            for height, count in ((0, draws // 2), (step * spread, draws // 10))
        )
        print(f"| {name} | {size:.3f} | {step} | {power:.2f} |".replace(" 0.", " ."), flush=True)

    def groups(results, draw):
        def test(step):
            first, second = draw()
            return group_test(rearranged(results, None, second, step), first, second, 0).pvalue

        return test

    def shuffled(results, block, controls, kind):
        count = len(results.model.layers)

        def test(step):
            (order,) = shuffled_blocks(count, 1, block, rng)
            view = rearranged(results, order, slice(count // 2, None), step)
            if kind is Breaks:
                return Breaks(view, "drift", 3, None, controls, 0.05, 0).pvalue
            return BreakTest(view, None, "drift", 0.15, controls, 0).pvalue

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
        ("years shuffled, break_test", shuffled(trade, 1, None, BreakTest), spread(trade, years)),
        ("years shuffled, find_breaks", shuffled(trade, 1, None, Breaks), spread(trade, years)),
        (
            "weeks shuffled, break_test",
            shuffled(bikes, 7, weekend, BreakTest),
            spread(bikes, weekdays),
        ),
    ]:
        report(name, test, unit, 1 if "week" in name else 4)
    for name, results, block in (("years", trade, 1), ("weeks", bikes, 7)):
        orders = shuffled_blocks(len(results.model.layers), draws // 2, block, rng)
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
    parts = {"simulated": simulated, "dating": dating, "placebos": placebos}
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--draws", type=int, default=400)
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        started = time.perf_counter()
        parts[name](arguments.draws)
        print(f"\n{time.perf_counter() - started:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
