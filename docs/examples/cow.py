"""Section 4.2 of the paper, on your own copy of the Correlates of War trade file.

python docs/examples/cow.py Dyadic_COW_4.0.csv [STATES]

The paper takes the log of every flow plus 1e-8, so a flow that is missing, or a state that does
not exist yet, becomes a zero of -18.4. States that enter or leave then look like a change of
structure. The second fit leaves those cells out, and the third is mlnet's default for flows.
"""

import sys
from itertools import pairwise

import numpy as np
import pandas as pd

import mlnet

FIRST_YEAR, LAST_YEAR, RANK, ALPHA = 1965, 2014, 3, 0.05
KEYS = {"sender": "exporter", "receiver": "importer", "layer": "year"}


def active_panel(path, n_states):
    """A row for each year and ordered pair of the states with the most trade in a mean year."""
    flows = mlnet.read_cow(path).query(f"{FIRST_YEAR} <= year <= {LAST_YEAR}")
    exports, imports = (
        flows.groupby([side, "year"]).flow.sum().rename_axis(["state", "year"])
        for side in ("exporter", "importer")
    )
    states = (exports + imports).groupby("state").mean().nlargest(n_states).index
    cells = pd.MultiIndex.from_product([states, states, flows.year.unique()], names=KEYS.values())
    return flows.set_index(list(KEYS.values())).flow.reindex(cells).reset_index()


def change_points(results):
    """The years in which some entry differs from the year before, by (27) and Bonferroni."""
    years, found = results.model.layers, []
    for before, year in pairwise(years):
        test = results.t_test(f"L[{year}] - L[{before}]")
        if np.min(test.pvalue) < ALPHA / np.size(test.pvalue):
            found.append(int(year))
    return found


def main(path, n_states=100):
    panel = active_panel(path, int(n_states))
    fits = {}
    for title, flow in (
        ("Missing as zero, as in the paper", panel.flow.fillna(0)),
        ("Missing left out", panel.flow),
    ):
        model = mlnet.MultilayerLSM.from_formula(
            "np.log(flow + 1e-8) ~ 1", panel.assign(flow=flow), **KEYS, rank=RANK, degree_rank=1
        )
        fits[title] = model.fit("published", cov_type="nonrobust")
    model = mlnet.MultilayerLSM.from_formula(
        "flow ~ 1", panel, **KEYS, rank=RANK, family=mlnet.families.Poisson()
    )
    fits["Missing left out, Poisson, default options"] = model.fit()

    found = {title: change_points(results) for title, results in fits.items()}
    for title, results in fits.items():
        print(f"{title}\n{results.summary()}\nChange points: {found[title]}\n")
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
