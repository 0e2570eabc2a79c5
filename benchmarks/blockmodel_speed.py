"""Time the embeddings beside graspologic, and one graph of a million nodes.

python benchmarks/blockmodel_speed.py --peer PYTHON   # an interpreter that has graspologic
python benchmarks/blockmodel_speed.py --million
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RANK, REPEATS = 3, 5
JOBS = [("adjacency", 400, 1), ("adjacency", 3000, 1), ("mase", 400, 50), ("mase", 1500, 6)]
JOBS += [("omnibus", 400, 16), ("omnibus", 200, 50)]


def best_of(job):
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - started)
    return min(times), result


def peer(method, graphs):
    """Point estimates. graspologic's filled-in diagonal is turned off, to embed the same matrix."""
    from graspologic import embed

    options = {"n_components": RANK, "diag_aug": False}
    if method == "adjacency":
        return embed.AdjacencySpectralEmbed(**options).fit_transform(graphs[0])
    if method == "mase":
        return embed.MultipleASE(scaled=False, **options).fit(graphs).latent_left_
    return embed.OmnibusEmbed(**options).fit_transform(graphs).mean(axis=0)


def own(method, graphs):
    """The estimates, and one node's covariance."""
    from mlnet.blockmodels import MultilayerEmbedding, SpectralEmbedding

    single = method == "adjacency"
    model = (
        SpectralEmbedding(graphs[0], RANK) if single else MultilayerEmbedding(graphs, RANK, method)
    )
    results = model.fit()
    results.position_cov(0)
    return results.positions.to_numpy()


def compare(python):
    from blockmodel_designs import INDEFINITE, Design
    from scipy.linalg import subspace_angles

    print("| method | nodes | layers | graspologic, s | mlnet, s | ratio | sine of the angle |")
    print("|---" * 7 + "|")
    for method, n, n_layers in JOBS:
        graphs = np.array(Design(np.array([INDEFINITE] * n_layers)).draw(n, 0))
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, f"{method}.npy"), graphs)
            subprocess.run([python, __file__, "--as-peer", path], check=True)
            with np.load(path.with_suffix(".npz")) as theirs:
                slow, reference = theirs["seconds"], theirs["positions"]
        fast, positions = best_of(lambda: own(method, graphs))  # noqa: B023
        sine = np.sin(subspace_angles(positions, reference).max())
        figures = f"{slow:.3f} | {fast:.3f} | {slow / fast:.1f} | {sine:.0e}"
        print(f"| {method} | {n} | {n_layers} | {figures} |", flush=True)


def million():
    from mlnet.blockmodels import SpectralEmbedding, sample_blockmodel

    n, last = 10**6, time.perf_counter()

    def report(step):
        nonlocal last
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"| {step} | {time.perf_counter() - last:.1f} | {peak:.2f} |", flush=True)
        last = time.perf_counter()

    print("| step | seconds | peak so far, GB |\n|---|---|---|")
    labels = np.random.default_rng(0).permutation(np.arange(n) % RANK)
    graph = sample_blockmodel(labels, (4 + 48 * np.eye(RANK)) / n, sparse=True, rng=0)
    report(f"draw {graph.nnz // 2:,} edges")
    results = SpectralEmbedding(graph, RANK).fit()
    report("embed")
    table = np.zeros((RANK, RANK))
    np.add.at(table, (results.cluster(RANK), labels), 1)
    report(f"cluster, {1 - table.max(axis=1).sum() / n:.2%} wrong")
    results.position_region(0).contains(results.positions.loc[1])
    report("one node's region")
    results.summary()
    report("summary")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--million", action="store_true")
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if path := arguments.as_peer:
        graphs = np.load(path)
        seconds, positions = best_of(lambda: peer(path.stem, graphs))
        np.savez(path.with_suffix(".npz"), seconds=seconds, positions=positions)
    elif arguments.million:
        million()
    else:
        compare(arguments.peer)


if __name__ == "__main__":
    main()
