"""Table 1 and Figures 2 and 3 of the paper, with the default methods beside the published one.

python benchmarks/paper.py [--draws 50] [--figures docs/figures]
"""

import argparse
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from designs import FAMILIES, PAPER, diagonal
from joblib import Parallel, delayed
from scipy import stats

import mlnet

SETTINGS = [(family, 400, T) for family in FAMILIES for T in (50, 100)]
SETTINGS += [("logit", 800, 50)]
METHODS = ["published", "fusion", "joint"]
COVERED = ["Theta", "Phi", "L raw", "L corrected"]


def one_draw(family, n, n_layers, seed):
    """Each method's errors in the first dimension, for all nodes and layers."""
    data = diagonal(n, n_layers, family, np.random.default_rng([seed, n, n_layers]), **PAPER)
    records = []
    for method in METHODS if n == 400 else METHODS[:1]:
        degree_rank = None if method == "joint" else PAPER["degree_rank"]
        model = mlnet.MultilayerLSM(data.endog, rank=3, family=data.family, degree_rank=degree_rank)
        with warnings.catch_warnings(action="error"):
            results = model.fit(method, n_jobs=1)
        record, sign = {"family": family, "n": n, "T": n_layers, "method": method}, 1
        for name, side in (("Theta", "sender"), ("Phi", "receiver")):
            estimate, truth = (getattr(each, f"{side}_positions") for each in (results, data))
            signs = np.sign((estimate * truth).sum())
            error, sign = estimate - truth * signs, sign * signs[1]
            lower, upper = results.position_conf_int(side=side)
            record[name] = (error[1].abs() <= (upper - lower)[1] / 2).mean()
            record[f"z {name}"] = (error / getattr(results, f"{side}_positions_bse"))[1].to_numpy()
            record[f"error {name}"] = np.linalg.norm(error, axis=1).max()
        first = results.params.filter(like="L1_1[").index
        error = results.params[first] - sign * data.params[first]
        margin = results.conf_int()[1][first] - results.params[first]
        for name, errors in (("L corrected", error), ("L raw", error + results.bias[first])):
            record[name] = (errors.abs() <= margin).mean()
            record[f"z {name}"] = np.sign(results.params[first]) * errors / results.bse[first]
        records.append(record)
    return records


def print_table(draws):
    print("| family | n | T | method | " + " | ".join(COVERED) + " |\n" + "|---" * 8 + "|")
    for keys, group in draws.groupby(["family", "n", "T", "method"], sort=False):
        cells = [
            f"{group[c].mean():.3f} ({group[c].sem():.3f})".replace("0.", ".") for c in COVERED
        ]
        print("| " + " | ".join([*map(str, keys), *cells]) + " |")


def figure_2(draws):
    figure, grid = plt.subplots(
        2, 3, figsize=(10, 5), layout="constrained", sharey="col", width_ratios=[2, 2, 3]
    )
    for axes, name in zip(grid, ("Theta", "Phi"), strict=True):
        for ax, (family, own) in zip(axes, draws.groupby("family", sort=False), strict=True):
            for offset, method in enumerate(METHODS):
                groups = own[own.method == method].groupby(["n", "T"])[f"error {name}"]
                ax.boxplot(
                    [errors for _, errors in groups],
                    positions=np.arange(groups.ngroups) + 0.27 * (offset - 1),
                    widths=0.22,
                    patch_artist=True,
                    boxprops={"facecolor": f"C{offset}"},
                    medianprops={"color": "black"},
                    flierprops={"markersize": 3},
                    label=method,
                )
            sizes = own.groupby(["n", "T"]).groups
            ax.set_xticks(range(len(sizes)), [f"n = {n}\nT = {T}" for n, T in sizes])
            ax.set_title(family if name == "Theta" else "")
        axes[0].set_ylabel(rf"Largest error in a row of $\{name}$")
    grid[0, -1].legend(frameon=False)
    return figure


def figure_3(draws):
    figure, grid = plt.subplots(
        3, 3, figsize=(10, 6.5), layout="constrained", sharex=True, sharey=True
    )
    published, z = draws[draws.method == "published"], np.linspace(-4, 6, 200)
    for axes, (family, own) in zip(grid, published.groupby("family", sort=False), strict=True):
        own = own[own["T"] == own["T"].max()]
        for ax, name in zip(axes, ("Theta", "Phi", "L corrected"), strict=True):
            ax.hist(
                np.concatenate(own[f"z {name}"].tolist()),
                np.linspace(-4, 6, 51),
                density=True,
                color="0.75",
            )
            ax.plot(z, stats.norm.pdf(z), color="black", label="standard normal")
        shift = np.mean([*own["z L raw"]]) - np.mean([*own["z L corrected"]])
        axes[2].plot(z, stats.norm.pdf(z - shift), "--", color="C3", label="shifted by the bias")
        axes[0].set_ylabel(f"{family}\nn = {own['n'].max()}, T = {own['T'].max()}")
    for ax, title in zip(
        grid[0], (r"$\Theta_{i1}$", r"$\Phi_{i1}$", r"$[L_t]_{11}$, corrected"), strict=True
    ):
        ax.set_title(title)
    grid[0, -1].legend(frameon=False, fontsize="small")
    figure.supxlabel("Error over standard error")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    arguments, started = parser.parse_args(), time.perf_counter()
    jobs = (
        delayed(one_draw)(*setting, seed) for setting in SETTINGS for seed in range(arguments.draws)
    )
    draws = pd.DataFrame(record for records in Parallel(-1)(jobs) for record in records)
    print_table(draws)
    print(f"\n{time.perf_counter() - started:.0f} s", flush=True)
    arguments.figures.mkdir(parents=True, exist_ok=True)
    figure_2(draws).savefig(arguments.figures / "position-errors.png", dpi=90)
    figure_3(draws).savefig(arguments.figures / "studentized-errors.png", dpi=90)


if __name__ == "__main__":
    main()
