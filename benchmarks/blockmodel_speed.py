"""The section of ``speed.py`` on embeddings: beside graspologic, and with a million nodes."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import header, private_gigabytes, row, watched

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

    header("method", "nodes", "layers", "graspologic, s", "mlnet, s", "ratio", "sine of the angle")
    for method, n, n_layers in JOBS:
        graphs = np.array(Design(np.array([INDEFINITE] * n_layers)).draw(n, 0))
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, f"{method}.npy"), graphs)
            subprocess.run([python, __file__, path], check=True)
            with np.load(path.with_suffix(".npz")) as theirs:
                slow, reference = theirs["seconds"], theirs["positions"]
        fast, positions = best_of(lambda: own(method, graphs))  # noqa: B023
        sine = np.sin(subspace_angles(positions, reference).max())
        row(method, n, n_layers, f"{slow:.3f}", f"{fast:.3f}", f"{slow / fast:.1f}", f"{sine:.0e}")


def million():
    from mlnet.blockmodels import SpectralEmbedding, sample_blockmodel

    n, held = 10**6, private_gigabytes()

    def step(name, job):
        before, (seconds, peak, result) = private_gigabytes(), watched(job)
        row(name, f"{seconds:.1f}", f"{before - held + peak:.2f}")
        return result

    header("a million nodes, ten million edges", "seconds", "peak GB, with the graph")
    labels = np.random.default_rng(0).permutation(np.arange(n) % RANK)
    matrix = (4 + 48 * np.eye(RANK)) / n
    graph = step("draw", lambda: sample_blockmodel(labels, matrix, sparse=True, rng=0))
    results = step("embed", lambda: SpectralEmbedding(graph, RANK).fit())
    found = step("cluster", lambda: results.cluster(RANK))
    step("one node's region", lambda: results.position_region(0).contains(results.positions.loc[1]))
    step("summary", results.summary)
    right = np.bincount(RANK * found + labels).reshape(RANK, RANK).max(axis=1).sum()
    print(f"\n{graph.nnz // 2:,} edges; {n - right} nodes misclustered")


if __name__ == "__main__":
    # `compare` runs this in graspologic's own environment.
    path = Path(sys.argv[1])
    graphs = np.load(path)
    seconds, positions = best_of(lambda: peer(path.stem, graphs))
    np.savez(path.with_suffix(".npz"), seconds=seconds, positions=positions)
