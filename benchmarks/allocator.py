"""CPU time and page faults of a fit, with and without mlnet's two hints to glibc's allocator.

Run ``python benchmarks/allocator.py`` on Linux. Each fit has a fresh process, as a hint lasts.
"""

import resource
import subprocess
import sys

import numpy as np
from measure import header, row

import mlnet

NODES, LAYERS = 500, 40


def disable_hints():
    from mlnet.engine import cluster, sweep

    sweep._raise_allocator_thresholds = cluster._reuse_temporaries = lambda: None


def usage():
    used = resource.getrusage(resource.RUSAGE_SELF)
    return np.array([used.ru_utime + used.ru_stime, used.ru_minflt])


def measure(endog, read_usage):
    model = mlnet.MultilayerLSM(endog, rank=2, family=mlnet.families.Poisson())
    before = read_usage()
    model.fit(n_jobs=2)
    return read_usage() - before


def run(where, hint):
    endog = mlnet.simulate(NODES, LAYERS, family=mlnet.families.Poisson(), rng=0).endog
    if where == "threads":
        if hint == "without":
            disable_hints()
        return measure(endog, usage)

    import dask.array
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        if hint == "without":
            client.run(disable_hints)
        chunks = [client.scatter(part) for part in np.split(endog, 4)]
        shape = (LAYERS // 4, NODES, NODES)
        parts = [dask.array.from_delayed(chunk, shape, endog.dtype) for chunk in chunks]
        return measure(dask.array.concatenate(parts), lambda: sum(client.run(usage).values()))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        seconds, faults = run(*sys.argv[1:])
        row(*sys.argv[1:], f"{seconds:.1f}", f"{faults:,.0f}")
    else:
        header("sweeps run on", "hint", "CPU seconds", "page faults")
        for where in ("threads", "dask"):
            for hint in ("with", "without"):
                subprocess.run([sys.executable, __file__, where, hint], check=True)
