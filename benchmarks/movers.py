"""False discoveries and power of find_movers, and the accuracy of node_path and node_influence.

MLNET_DATA=folder python benchmarks/movers.py [part] [--draws N] [--rows TEXT]
"""

import argparse
import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import mlnet
from mlnet.blockmodels import MultilayerEmbedding
from mlnet.families import Binomial, Gaussian, Poisson, Tweedie
from mlnet.results import movers, node_paths

KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
GRAVITY = "value ~ np.log(dist) + cntg + lang + clny + rta"


class Design(NamedTuple):
    """Nodes that walk at random, each at its own pace, of which the first few also jump."""

    n: int = 60
    T: int = 30
    jump: float = 1.5
    drift: float = 0.05
    #: The standard deviation of the logarithm of the nodes' paces.
    unevenness: float = 0.5
    heavy_tails: bool = False
    one_date: bool = False
    family: type = Gaussian
    strength: float = 1.0
    level: float = 0.0
    #: The standard deviation of the matrices' entries between layers, and a break in the first.
    varying: float = 0.0
    matrix_break: float = 0.0
    directed: bool = True
    #: Whether the nodes move as receivers too.
    both: bool = False
    pair_effects: bool = False
    turnover: bool = False
    rank: int | str = 2
    embedding: str = ""

    def positions(self, n_movers, dates, rng):
        paces = self.drift * np.exp(self.unevenness * rng.normal(size=(self.n, 1)))
        shape = self.T, self.n, 2
        steps = rng.standard_t(5, shape) * 0.6**0.5 if self.heavy_tails else rng.normal(size=shape)
        path = rng.normal(size=shape[1:]) + np.cumsum(paces * steps, axis=0)
        angles = rng.uniform(0, 2 * np.pi, n_movers)
        jumps = self.jump * np.column_stack([np.cos(angles), np.sin(angles)])
        path[:, :n_movers] += (np.arange(self.T)[:, None] >= dates)[..., None] * jumps
        return path

    def draw(self, n_movers, rng):
        """The response, the movers' dates, and the senders' positions."""
        n, T = self.n, self.T
        dates = rng.integers(T // 5, T - T // 5 + 1, 1 if self.one_date else n_movers)
        senders = receivers = self.positions(n_movers, dates, rng)
        if self.directed:
            receivers = self.positions(n_movers * self.both, dates[: n * self.both], rng)
        noise = self.varying * rng.normal(size=(T, 2, 2))
        matrices = np.diag([1, 0.7]) + (noise + noise.mT) / 2**0.5
        matrices[T // 2 :, 0, 0] += self.matrix_break
        eta = self.level + self.strength * senders @ matrices @ receivers.mT
        if self.embedding:
            y = 1.0 * (rng.random(eta.shape) < np.clip(eta, 0, 1))
        else:
            effects = 0.3 * rng.normal(size=(2, T, n))
            eta += effects[0, :, :, None] + effects[int(self.directed), :, None]
            eta += self.pair_effects * 0.5 * rng.normal(size=(n, n))
            y = {
                Gaussian: lambda: eta + rng.normal(size=eta.shape),
                Poisson: lambda: 1.0 * rng.poisson(np.exp(eta)),
                Binomial: lambda: 1.0 * (rng.random(eta.shape) < special.expit(eta)),
            }[self.family]()
        if self.turnover:
            for node in range(n - n // 3, n):
                absent = (np.arange(T) < rng.integers(5, T - 5)) == node % 2
                y[absent, node], y[absent, :, node] = np.nan, np.nan
        return (y if self.directed else np.triu(y, 1) + np.triu(y, 1).mT), dates, senders

    def fit(self, y):
        if self.embedding:
            return MultilayerEmbedding(y, 3, self.embedding).fit()
        options = {"family": self.family(), "pair_effects": self.pair_effects}
        return mlnet.MultilayerLSM(y, rank=self.rank, **options).fit(n_jobs=1, n_starts=1)


GRAPHS = Design(n=150, level=0.5, strength=0.1)
DESIGNS = {
    "Gaussian": Design(),
    "drift .1": Design(drift=0.1),
    "drift .1, paces twice as uneven": Design(drift=0.1, unevenness=1),
    "no drift": Design(drift=0),
    "steps from t(5)": Design(heavy_tails=True),
    "undirected": Design(directed=False),
    "10 layers": Design(T=10),
    "Poisson": Design(family=Poisson, strength=0.35, level=1.5),
    "binary, moves on both sides": Design(family=Binomial, both=True),
    "a third enter or leave": Design(turnover=True),
    "matrices vary and break": Design(varying=0.1, matrix_break=0.5),
    "pair effects": Design(pair_effects=True, varying=0.3),
    "rank 3 for 2": Design(rank=3, one_date=True),
    "unfolded embedding": GRAPHS._replace(embedding="unfolded"),
    "omnibus embedding": GRAPHS._replace(embedding="omnibus", directed=False),
}


def simulated(draws, rows):
    print("| design | FDR | found and dated | date in interval | no mover: any |")
    for name, design in DESIGNS.items():
        if rows not in name:
            continue
        rng, outcomes, covered = np.random.default_rng(0), [], []
        for _ in range(draws):
            y, dates, _ = design.draw(5, rng)
            table = design.fit(y).find_movers().sort_index()
            true = table[:5]
            found = true.reject.to_numpy()
            dated = found & (np.abs(true.date.to_numpy(float) - dates) <= 1)
            covered += list(
                ((true.earliest <= dates + 0 * found) & (true.latest >= dates + 0 * found))[found]
            )
            alarm = design.fit(design.draw(0, rng)[0]).find_movers().reject.any()
            outcomes.append(
                [table.reject[5:].sum() / max(table.reject.sum(), 1), dated.mean(), alarm]
            )
        rate, power, size = np.mean(outcomes, axis=0)
        print(
            f"| {name} | {rate:.3f} | {power:.2f} | {np.mean(covered):.2f} | {size:.3f} |",
            flush=True,
        )


def paths(draws, rows):
    """The true paths are put on the fit's axes by an affine map from all nodes and layers."""
    print("| design | coverage of 95% intervals |")
    for name in ("Gaussian", "undirected", "Poisson", "binary, moves on both sides"):
        design, rng, covered = DESIGNS[name], np.random.default_rng(0), []
        for _ in range(max(draws // 20, 2)):
            y, _, truth = design.draw(5, rng)
            results = design.fit(y)
            table = pd.concat(map(results.node_path, range(design.n)))
            true = np.column_stack([truth.swapaxes(0, 1).reshape(-1, 2), np.ones(len(table))])
            true = true @ np.linalg.lstsq(true, table["position"])[0]
            covered.append(np.mean((table["lower"] <= true) & (true <= table["upper"])))
        print(f"| {name} | {np.mean(covered):.3f} |", flush=True)


def breaks(draws, rows):
    """The matrix is constant, so every break in it is false."""
    print(
        "| movers | break in the matrix | without the check for movers | break in the positions |"
    )
    one_date = Design(one_date=True)
    cases = {
        "none": (one_date, 0),
        "5 at one date, drift": (one_date, 5),
        "5 at one date, no drift": (one_date._replace(drift=0), 5),
        "5 at different dates": (Design(), 5),
        "15 at one date": (one_date, 15),
    }
    for name, (design, count) in cases.items():
        if rows not in name:
            continue
        rng, outcomes = np.random.default_rng(0), []
        for _ in range(draws):
            results = design.fit(design.draw(count, rng)[0])
            matrix, positions = (results.find_breaks(on=on) for on in ("connection", "positions"))
            unchecked = matrix.breaks or matrix.line.passed_over
            outcomes.append([bool(each) for each in (matrix.breaks, unchecked, positions.breaks)])
        print(
            "| {} | {:.3f} | {:.3f} | {:.3f} |".format(name, *np.mean(outcomes, axis=0)), flush=True
        )


@cache
def real_table(name):
    return pd.read_csv(Path(os.environ["MLNET_DATA"], name, "edges.csv.gz"))


REAL = {
    "un_votes": (
        "un_votes",
        "value ~ 1",
        {"family": Binomial(), "trials": "trials", "directed": False},
    ),
    "trade": ("agtpa_gravity", GRAVITY, {"family": Poisson()}),
    "trade, pair effects": (
        "agtpa_gravity",
        "value ~ rta",
        {"family": Tweedie(var_power=1.7), "pair_effects": True},
    ),
}


def real_fit(name, without=None):
    data, formula, options = REAL[name]
    table = real_table(data)
    table = table[(table.sender != without) & (table.receiver != without)]
    return mlnet.MultilayerLSM.from_formula(formula, table, **KEYS, rank=2, **options).fit(n_jobs=1)


def shuffled_alarms(results, draws):
    """The fit does not depend on the layers' order, so only the nodes' series are shuffled."""
    fitted, rng, alarms = results.fitted, np.random.default_rng(0), []
    layers, numbers = (
        node_paths.layers_of(fitted),
        movers.chosen_sides("both", results.model.directed),
    )
    sides = {name: node_paths.moving_side(fitted, number) for name, number in numbers.items()}
    for _ in range(draws):
        order = rng.permutation(len(layers.order))
        shuffled = {name: s._replace(series=s.series.take(order)) for name, s in sides.items()}
        alarms.append(movers.find_movers(shuffled, layers, None, 0.05).reject.any())
    return np.mean(alarms)


def real(draws, rows):
    for name in (name for name in REAL if rows in name):
        started = time.process_time()
        results, fitted = real_fit(name), time.process_time()
        table, seconds = results.find_movers(), time.process_time() - fitted
        print(f"{name}: {table.reject.sum()} of {len(table)} nodes moved")
        print(f"find_movers took {seconds:.2f} s, and the fit {fitted - started:.1f} s")
        print(table.head(12).to_string())
        print(
            f"any discovery with the layers shuffled: {shuffled_alarms(results, draws):.3f}\n",
            flush=True,
        )


def influence(draws, rows):
    """The five most influential nodes, against fits from scratch without each."""
    for name in (name for name in REAL if rows in name and "trade" in name):
        results = real_fit(name)
        started, table = time.process_time(), results.node_influence()
        print(f"{name}: {time.process_time() - started:.1f} s; in standard errors, ours and refits")
        terms = results.layout.covariates
        for node, row in table.head().iterrows():
            changes = (
                row[terms].astype(float),
                (real_fit(name, node).params - results.params)[terms],
            )
            print(
                node,
                *((each / results.bse[terms]).round(2).tolist() for each in changes),
                flush=True,
            )


def speed(draws, rows):
    print("| nodes | layers | fit, s | find_movers, s |")
    for n, T in [(100, 30), (200, 30), (400, 30), (800, 30), (100, 120), (100, 480)]:
        y = Design(n=n, T=T, drift=0.01).draw(5, np.random.default_rng(0))[0]
        started = time.process_time()
        results, fitted = mlnet.MultilayerLSM(y, rank=2).fit(n_jobs=1), time.process_time()
        results.find_movers()
        print(
            f"| {n} | {T} | {fitted - started:.2f} | {time.process_time() - fitted:.2f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (simulated, paths, breaks, real, influence, speed)}
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--rows", default="", help="only the rows whose names hold this text")
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        parts[name](arguments.draws, arguments.rows)
        print(f"{time.process_time():.0f} s\n")


if __name__ == "__main__":
    main()
