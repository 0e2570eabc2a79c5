"""How often ``rank="auto"`` finds the true rank, on the harder rows of the grid and on pure noise.

python benchmarks/ranks.py [PATTERN] [--draws 50]
"""

import argparse
import re
import time

import noises
import numpy as np
from designs import base, rows, settings
from joblib import Parallel, delayed

import mlnet
from mlnet.studies.monte_carlo import truths_of

ROWS = [
    r"small, 20% density",
    r"sparse, 6% density",
    r"AR\(1\) 0.8, reciprocity",
    r"persistent pairs",
    r"pair effects \(120",
    r"lognormal noise",
    r"trade, variance mu\^1.5(, persistent)?(, pair effects)? \(",
]


def one_draw(truths, family, rng):
    """Whether the chosen rank is right, too low, lower than what is clear, and too high."""
    truth = truths(rng)
    keywords = truth.model_kwds | {"degree_rank": None} | ({"family": family} if family else {})
    data, true = (truth.draw(rng).endog, truth.exog), np.array(keywords["rank"])
    model = mlnet.MultilayerLSM(*data, **keywords | {"rank": "auto"})
    # The rank is chosen before the fit, so the quickest fit will do.
    quickly = {
        "n_starts": 1,
        "bias_correction": False,
        "policy": mlnet.Policy(influence="blockwise"),
    }
    chosen = clear = np.array(model.fit(cov_type="HC0", n_jobs=1, **quickly).rank)
    if low := any(chosen < true):
        fit = mlnet.MultilayerLSM(*data, **keywords).fit(n_jobs=1)
        clear = np.array([side.sum() for side in fit.clear_dimensions])
    return all(chosen == true), low, any(chosen < clear), any(chosen > true)


def chosen_settings():
    for setting in settings():
        if setting.method == "joint" and re.match("|".join(ROWS), setting.name):
            yield setting
    yield from rows("-", "pure noise", ["joint"], base, 120, 20, rank=0)
    persistent = {"families": ["Poisson"], "noise": noises.persistent_counts}
    yield from rows("-", "persistent noise", ["joint"], base, 120, 20, rank=0, **persistent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--draws", type=int, default=50)
    arguments, started = parser.parse_args(), time.perf_counter()
    print("| setting | family | right | too low | below the clear ones | too high |")
    print("|---" * 6 + "|")
    for setting in chosen_settings():
        labels = [re.sub(r" fitted with \d", "", setting.name), setting.family]
        if not re.search(arguments.pattern, " ".join(labels)):
            continue
        given = setting.arguments()
        truths = truths_of(given["design"], given.get("noise"))
        family = given.get("model_kwds", {}).get("family")
        seeds = np.random.default_rng(0).spawn(arguments.draws)
        outcomes = Parallel(-1)(delayed(one_draw)(truths, family, seed) for seed in seeds)
        shares = [f"{share:.0%}" for share in np.mean(outcomes, axis=0)]
        print("| " + " | ".join(labels + shares) + " |", flush=True)
    print(f"\n{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
