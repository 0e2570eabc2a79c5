"""How often ``rank="auto"`` finds the true rank, on groups A and B of the grid and on pure noise.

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

FIRST_ROWS = r"A (the paper's|correlated|degree effects)"


def one_draw(truths, rng):
    """The chosen rank less the true one, on each side."""
    truth = truths(rng)
    keywords = truth.model_kwds | {"rank": "auto", "degree_rank": None}
    model = mlnet.MultilayerLSM(truth.draw(rng).endog, truth.exog, **keywords)
    return np.subtract(model.choose_ranks(n_jobs=1).form.rank, truth.model_kwds["rank"])


def chosen_settings():
    """Both methods get the same rank, as it is chosen with free degree effects."""
    for setting in settings():
        wanted = setting.group == "B" or re.match(FIRST_ROWS, f"{setting.group} {setting.name}")
        if (
            wanted
            and setting.method == "joint"
            and not re.search("rank 2 fitted with 4", setting.name)
        ):
            yield setting
    yield from rows("-", "pure noise", ["joint"], base, 120, 20, rank=0)
    yield from rows(
        "-",
        "persistent noise",
        ["joint"],
        base,
        120,
        20,
        rank=0,
        families=["Poisson"],
        noise=noises.persistent_counts,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--draws", type=int, default=50)
    arguments, started = parser.parse_args(), time.perf_counter()
    print("| group | setting | family | right | too low | too high |\n" + "|---" * 6 + "|")
    for setting in chosen_settings():
        labels = [setting.group, re.sub(r" fitted with \d", "", setting.name), setting.family]
        if not re.search(arguments.pattern, " ".join(labels)):
            continue
        truths = truths_of(setting.design(), setting.kwds.get("noise"))
        seeds = np.random.default_rng(0).spawn(arguments.draws)
        excess = np.array(Parallel(-1)(delayed(one_draw)(truths, seed) for seed in seeds))
        high = (excess > 0).any(axis=1)
        shares = [~excess.any(axis=1), excess.any(axis=1) & ~high, high]
        print("| " + " | ".join(labels + [f"{np.mean(s):.0%}" for s in shares]) + " |", flush=True)
    print(f"\n{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
