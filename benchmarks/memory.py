"""Peak memory of a whole fit, beyond its input, at the paper's largest size (Linux only).

python benchmarks/memory.py [--n 1600] [--layers 100]
"""

import argparse
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor

import mlnet
from mlnet.families import Binomial, Poisson


def gigabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e9


def measure(n, n_layers, family, degree_rank):
    data = mlnet.simulate(n, n_layers, rank=3, degree_rank=2, family=family(), rng=0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    before = gigabytes("VmRSS")
    results = mlnet.MultilayerLSM(
        data.endog, rank=3, degree_rank=degree_rank, family=family()
    ).fit()
    assert results.converged and results.bse.notna().all()
    results.summary()
    return (
        f"| {family.__name__} | {results.method} | {data.endog.nbytes / 1e9:.2f} "
        f"| {gigabytes('VmHWM') - before:.2f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=1600)
    parser.add_argument("--layers", type=int, default=100)
    arguments = parser.parse_args()
    print("| family | method | input, GB | peak beyond it, GB |\n|---|---|---|---|")
    for family in (Poisson, Binomial):
        for degree_rank in (2, None):
            with ProcessPoolExecutor(1) as fresh:
                row = fresh.submit(measure, arguments.n, arguments.layers, family, degree_rank)
                print(row.result(), flush=True)


if __name__ == "__main__":
    main()
