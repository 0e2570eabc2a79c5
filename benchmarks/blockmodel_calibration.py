"""Coverage, size and power of the blockmodel tools under default options.

python benchmarks/blockmodel_calibration.py [PATTERN] [--share S]
"""

import argparse
import re
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
from blockmodel_designs import (
    DESIGNS,
    LAYERED,
    SINGLE,
    truth,
    turn,
)
from joblib import Parallel, delayed
from scipy import stats
from scipy.optimize import linear_sum_assignment

from mlnet import Refusal
from mlnet import blockmodels as bm

NODES_PER_BLOCK = 20


def by_block(results, target, labels, rng, out, prefix="", **where):
    """Regions and ellipses of some nodes of each block."""
    positions = results.layer_positions(**where) if where else results.positions
    limit = stats.chi2.ppf(0.95, target.shape[1])
    for block in range(labels.max() + 1):
        for node in rng.choice(np.flatnonzero(labels == block), NODES_PER_BLOCK, replace=False):
            region, gap = (
                results.position_region(node, **where),
                target[node] - positions.iloc[node],
            )
            out[f"{prefix}region", block].append(region.contains(target[node]))
            out[f"{prefix}ellipse", block].append(gap @ np.linalg.solve(region.cov, gap) < limit)


def covered(interval, target, out, name):
    for entry, inside in enumerate((interval[0] <= target) & (target <= interval[1])):
        out[name, entry].append(inside)


def positions(name, kind, rng, out):
    design, n = DESIGNS[name], 600
    matrix, labels = kind.replace("one-step", "adjacency"), design.nodes(n)[0]
    results = bm.SpectralEmbedding(design.draw(n, rng), design.rank, matrix).fit(kind == "one-step")
    target = truth(name, n, matrix)[1]
    by_block(results, target @ turn(target, results.positions), labels, rng, out)
    for a in rng.choice(np.flatnonzero(np.diff(labels) == 0), 40):
        other = rng.choice(np.flatnonzero(labels != labels[a]))
        if not design.uneven:
            out["size", 0].append(results.compare_nodes(a, a + 1).pvalue < 0.05)
        for column, b in (("size, corrected", a + 1), ("power, corrected", other)):
            out[column, 0].append(results.compare_nodes(a, b, degree_corrected=True).pvalue < 0.05)


def eigenvalues(name, kind, rng, out):
    design, n, random = DESIGNS[name], 400, kind == "random memberships"
    labels = rng.choice(design.rank, n, p=design.shares) if random else None
    matrix = "adjacency" if random else kind
    results = bm.SpectralEmbedding(design.draw(n, rng, labels), design.rank, matrix).fit()
    table = results.eigenvalue_table(memberships="random" if random else "fixed")
    table, target = table.sort_values("sample"), np.sort(truth(name, n, matrix)[0])
    kept = slice(None, -1 if kind == "laplacian" else None)
    covered(table[["lower", "upper"]].to_numpy()[kept].T, target[kept], out, "coverage")


def joint(name, method, rng, out):
    design, n = DESIGNS[name], 400
    results = bm.MultilayerEmbedding(design.draw(n, rng), design.rank, method).fit()
    (target, own), labels = truth(name, n, method), design.nodes(n)[0]
    axes = turn(target, results.positions)
    by_block(results, target @ axes, labels, rng, out)
    if own is not None:
        by_block(results, own @ axes, labels, rng, out, "layer ", layer=0)
    for node in rng.choice(n, 20):
        out["node size", 0].append(results.compare_layers(0, 1, node).pvalue < 0.05)


def layers(name, method, rng, out):
    design, n = DESIGNS[name], 400
    graphs = design.draw(n, rng)
    results = bm.MultilayerEmbedding(graphs, design.rank, method).fit()
    bases = [np.eye(design.rank)[design.nodes(n)[0]] / np.sqrt(n * design.shares)] * 2
    for side, estimate in enumerate((results.positions, results.receiver_positions)):
        left, _, right = np.linalg.svd(estimate, full_matrices=False)
        bases[side] = bases[side] @ turn(bases[side], left @ right)
    target = bases[0].T @ design.expected(n)[0] @ bases[1]
    target = target.ravel() if design.directed else target[np.triu_indices(design.rank)]
    covered(results.conf_int().to_numpy()[: len(target)].T, target, out, "scores")
    out["size", 0].append(results.compare_layers(0, 1).pvalue < 0.05)
    if rng.random() < 0.25:
        # The alternative: one twentieth of the first block's edges are lost.
        lost = np.triu(rng.random((n // 2, n // 2)) < 0.05)
        graphs[1][: n // 2, : n // 2] *= ~(lost | lost.T)
        test = bm.MultilayerEmbedding(graphs, design.rank, method).fit().compare_layers(0, 1)
        out["power", 0].append(test.pvalue < 0.05)


def blocks(name, n, rng, out):
    design, n = DESIGNS[name], int(n)
    (labels, degrees), rank = design.nodes(n), 2 if name == "rank 2 of 3" else None
    try:
        model = bm.StochasticBlockModel(design.draw(n, rng), design.rank, design.uneven)
        results = model.fit(rank)
        interval = results.conf_int()
    except Refusal:
        return out["refused", 0].append(True)
    out["refused", 0].append(False)
    match = linear_sum_assignment(
        -np.eye(design.rank)[results.labels].T @ np.eye(design.rank)[labels]
    )[1]
    out["misclustered", 0].append(np.mean(match[results.labels] != labels))
    means = np.bincount(labels, degrees) / np.bincount(labels)
    target = (design.matrix * np.outer(means, means))[..., match, :][..., match]
    target = target.reshape(-1, design.rank**2)[:, results.layout.entries].ravel()
    covered(interval.to_numpy().T, target, out, "coverage")
    if rank:
        return out["size", 0].append(results.rank_test().pvalue < 0.05)
    for column, shift in (("size", 1), ("power", 1.02)):
        out[column, 0].append(
            results.wald_test((np.eye(len(target)), target * shift)).pvalue < 0.05
        )


def graph_tests(name, test, rng, out):
    design, n = DESIGNS[name], 300
    graph, other = design.draw(n, rng), design._replace(matrix=design.matrix / 2)

    def pvalue(wrong):
        count, seed = design.rank - wrong, rng.integers(2**32)
        if test == "goodness of fit":
            results = bm.StochasticBlockModel(graph, count, design.uneven).fit()
            return results.goodness_of_fit(rng=seed).pvalue
        if test != "memberships":
            return bm.rank_test(graph, count, test.split()[-1], rng=seed).pvalue
        moved = np.roll(design.nodes(n)[0], 2 * wrong)
        second = other.draw(n, rng, moved)
        return bm.membership_test(graph, second, design.rank, design.uneven, rng=seed).pvalue

    try:
        out["size", 0].append(pvalue(False) < 0.05)
        if rng.random() < 0.15:
            out["power", 0].append(pvalue(True) < 0.05)
    except Refusal:
        return out["refused", 0].append(True)
    out["refused", 0].append(False)


def subgraphs(name, kind, rng, out):
    design, n = DESIGNS[name], 400
    graph = design.draw(n, rng, rng.choice(design.rank, n, p=design.shares))
    steps, degrees = design.matrix * design.shares, design.matrix @ design.shares
    target = np.array([*(degrees ** [[1], [2]] @ design.shares), np.trace(steps @ steps @ steps)])
    first = int(kind == "per density")
    table = bm.subgraph_frequencies(graph, per_density=bool(first))[["lower", "upper"]]
    target = target / target[0] ** (first * np.arange(1, 4))
    covered(table.to_numpy()[first:].T, target[first:], out, "coverage")


def grid():
    """Each study, with its rows of a design, a variant and a number of graphs."""
    kinds = ["adjacency", "one-step", "laplacian", "random_walk"]
    methods = ["mase", "omnibus", "unfolded", "weighted", "heteropca"]
    plain, main = list(SINGLE)[:7], ["I(1)", "Pos(1)"]
    yield positions, [(s, k, 100) for k in kinds for s in (SINGLE if k == kinds[0] else plain)]
    rows = [(s, "adjacency") for s in [*SINGLE, "tied"]] + [(s, "laplacian") for s in plain]
    rows += [(s, "random memberships") for s in [*main, "I(0.3)"]]
    yield eigenvalues, [(*row, 1000) for row in rows]
    rows = [(s, m) for m in methods for s in LAYERED if (s, m) != ("directed counts", "omnibus")]
    rows = [(s, m) for s, m in rows if s != "60 sparse" or m in methods[2:]]
    yield joint, [(*row, 40) for row in rows]
    rows = [(s, m) for s, m in rows if m == "mase" or s in ("4 x I(1)", "4 x Pos(1)", "mixed(0.4)")]
    yield layers, [(*row, 400) for row in rows]
    rows = [(s, "400") for s in [*main, "I(0.3)", "counts", "directed", "persistent", "mixed(0.4)"]]
    rows += [
        (s, "600") for s in ["I(0.15)", "I(0.1)", "I(0.07)", "DC", "DC Pos(0.2)", "rank 2 of 3"]
    ]
    yield blocks, [(*row, 400) for row in [*rows, ("Pos(0.2)", "300")]]
    rows = [(s, "goodness of fit") for s in [*main, "degree 20", "Pos(0.2)", "DC"]]
    rows += [(s, "rank by bootstrap") for s in [*main, "I(0.4)", "degree 20", "Con", "DC"]]
    rows += [(s, "memberships") for s in [*main, "DC"]]
    yield graph_tests, [(*r, 200) for r in rows] + [(s, "rank by subsample", 1000) for s in main]
    yield subgraphs, [(s, k, 500) for k in ("plain", "per density") for s in [*main, "I(0.3)"]]


def run(study, name, variant, seeds):
    out = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            study(name, variant, np.random.default_rng(seed), out)
    return out


def figures(outs):
    """For each quantity its mean, with the range over blocks or entries."""
    rates = defaultdict(list)
    for key in dict.fromkeys(key for out in outs for key in out):
        rates[key[0]].append(np.mean([value for out in outs for value in out[key]]))
    texts = {
        name: f"{np.mean(each):.3f}" + f" ({min(each):.3f}, {max(each):.3f})" * (len(each) > 1)
        for name, each in rates.items()
    }
    return {name: re.sub(r"\b0\.", ".", text) for name, text in texts.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--share", type=float, default=1.0, help="of each row's number of graphs")
    arguments = parser.parse_args()
    for study, rows in grid():
        table = []
        for name, variant, draws in rows:
            if re.search(arguments.pattern, f"{study.__name__} {name} {variant}"):
                seeds = np.arange(draws := max(2, round(draws * arguments.share)))
                job = delayed(partial(run, study, name, variant))
                outs = Parallel(-1)(map(job, np.array_split(seeds, 8)))
                table.append({"setting": name, "of": variant, "graphs": str(draws)} | figures(outs))
        if columns := list(dict.fromkeys(column for row in table for column in row)):
            print(f"\n{study.__name__}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
            for row in table:
                print(f"| {' | '.join(row.get(column, '') for column in columns)} |", flush=True)


if __name__ == "__main__":
    main()
