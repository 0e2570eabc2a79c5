"""Time mlnet's whole fits, standard errors included, beside its peers' point estimates.

pip install ".[benchmark]"
MLNET_DATA=folder python benchmarks/speed.py [SECTION ...] [--repeats 3] [--graspologic PYTHON]
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path

import blockmodel_speed
import numpy as np
import pandas as pd
import peers
import workflow
from measure import header, race, row, watched

import mlnet
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links

RANK, DEGREE_RANK = 3, 2
KEYS = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
METHODS = {"fusion": DEGREE_RANK, "joint": None}
GLMPCA = partial(peers.both_unfoldings, peers.glmpca, rank=RANK + DEGREE_RANK + 1)


def gcp(objective, linearize):
    fit = partial(peers.gcp, objective, linearize)
    return partial(peers.both_unfoldings, fit, rank=RANK + DEGREE_RANK + 1)


PEERS = {
    Poisson: {"fastglmpca": GLMPCA, "pyttb": gcp("POISSON_LOG", lambda y: np.log(y + 0.5))},
    Binomial: {"pyttb": gcp("BERNOULLI_LOGIT", lambda y: 4 * y - 2)},
    Gaussian: {"tensorly": partial(peers.tucker, rank=RANK)},
}


def fitted(data, formula=None, cls=mlnet.MultilayerLSM, fit_kwds=None, **options):
    model = cls.from_formula(formula, data, **KEYS, **options) if formula else cls(data, **options)
    results = model.fit(**fit_kwds or {})
    assert results.converged and results.bse.notna().any()
    return results


def simulated(n, n_layers, family, **options):
    options = {"rank": RANK, "degree_rank": DEGREE_RANK, "rng": 1} | options
    return mlnet.simulate(n, n_layers, family=family, **options)


def quality(data, result):
    """The mean deviance, and the root mean square error of the linear predictor."""
    eta = result() if callable(result) else result.predict(which="linear")
    left, right = data.truth.structure.factors.low_rank
    used = ~np.eye(eta.shape[1], dtype=bool) & np.isfinite(eta)
    deviance = data.family.deviance(data.endog[used], data.family.link.inverse(eta[used] * 1.0))
    return (
        f"{deviance / used.sum():.4f}",
        f"{np.sqrt(np.mean((eta - left.mT @ right)[used] ** 2)):.3f}",
    )


def real(name):
    return pd.read_csv(Path(os.environ["MLNET_DATA"], name, "edges.csv.gz"))


def unfoldings(arguments):
    header("family", "job", "seconds", "fastest peer / this", "peak GB", "deviance", "error")
    for family, others in PEERS.items():
        data = simulated(400, 50, family())
        own = partial(fitted, rank=RANK, family=family())
        jobs = {name: partial(fit, data.endog) for name, fit in others.items()}
        jobs |= {f"mlnet, {m}": partial(own, data.endog, degree_rank=r) for m, r in METHODS.items()}
        jobs["mlnet, joint, from a table"] = partial(own, data.to_frame(), "y ~ 1")
        runs = race(jobs, arguments.repeats)
        fastest = min(runs[name].seconds for name in others)
        for name, (seconds, peak, result) in runs.items():
            figures = f"{seconds:.2f}", f"{fastest / seconds:.1f}", f"{peak:.2f}"
            row(family.__name__, name, *figures, *quality(data, result))


def gravity(arguments):
    header(
        "data", "pair effects", "pyfixest, s", "mlnet, s", "ratio", "peak GB", "largest gap, s.e."
    )
    trade = real("agtpa_gravity").query("sender != receiver").assign(dist=lambda t: np.log(t.dist))
    made = mlnet.simulate(317, 20, rank=0, family=Poisson(), level=1, coef=[0.3, -0.2], rng=0)
    cases = [
        ("agtpa_gravity", trade, ["dist", "cntg", "lang", "clny", "rta"], ["rta"]),
        ("2 million rows", made.to_frame().rename(columns={"y": "value"}), *[["x1", "x2"]] * 2),
    ]
    plain = {"bias_correction": False, "cov_kwds": {"use_correction": False}}
    for name, table, *formulas in cases:
        ends = np.sort(pd.concat([table.sender, table.receiver]).factorize()[0].reshape(2, -1), 0)
        table = table.assign(pair=ends[0] * (ends.max() + 1) + ends[1])
        for pairs, covariates in zip((False, True), formulas, strict=True):
            options = {"rank": 0, "family": Poisson(), "pair_effects": pairs, "fit_kwds": plain}
            jobs = {
                "peer": partial(peers.fixest, table, covariates, pairs),
                "own": partial(fitted, table, f"value ~ {' + '.join(covariates)}", **options),
            }
            peer, own = race(jobs, arguments.repeats * (1 + 2 * (len(table) < 10**6))).values()
            gap = np.abs(
                np.subtract(peer.result, [own.result.params, own.result.bse]) / peer.result[1]
            )
            times = (f"{run.seconds:.3f}" for run in (peer, own))
            peaks = f"{peer.gigabytes:.2f} and {own.gigabytes:.2f}"
            row(name, pairs, *times, f"{peer.seconds / own.seconds:.1f}", peaks, f"{gap.max():.0e}")


def families(arguments):
    header("family", "method", "40 nodes, 10 layers", "300 nodes, 20 layers", "from a table")
    cases = [(Gaussian(), {}), (Poisson(), {"level": 1}), (Binomial(), {})]
    cases += [(Binomial(links.Probit()), {}), (Binomial(links.CLogLog()), {})]
    cases += [(NegativeBinomial(alpha=0.5), {"level": 1}), (Gamma(links.Log()), {"scale": 0.5})]
    cases += [(Tweedie(links.Log(), 1.5), {"level": 1})]
    cases += [(Poisson(links.Sqrt()), {"level": 6, "strength": 0.3})]
    methods = {"joint": {}, "fusion": {"degree_rank": 1}}
    methods["published"] = {"degree_rank": 1, "fit_kwds": {"method": "published"}}
    methods["mode3"] = {"degree_rank": 1, "cls": mlnet.Mode3LSM}
    for number, (family, design) in enumerate(cases):
        small, large = (
            simulated(*size, family, rank=2, degree_rank=1, **design)
            for size in ((40, 10), (300, 20))
        )
        for method in list(methods)[: 4 if number < 3 else 1]:
            own = partial(fitted, rank=2, family=family, **methods[method])
            jobs = [partial(own, small.endog), partial(own, large.endog)]
            jobs.append(partial(own, large.to_frame(), "y ~ 1"))
            name = f"{type(family).__name__}, {type(family.link).__name__}"
            row(name, method, *(_seconds_unless_refused(job) for job in jobs))


def _seconds_unless_refused(job):
    try:
        return f"{min(timeit.repeat(job, number=1, repeat=2)):.2f}"
    except mlnet.Refusal:
        return "refused"


def networks(arguments):
    header("network", "family", "starts", "seconds", "peak GB", "log-likelihood")
    for name in ("agtpa_gravity", "bikeshare_sf_daily", "enron_monthly", "lazega"):
        family = Binomial() if name == "lazega" else Poisson()
        seconds, peak, results = watched(
            partial(fitted, real(name), "value ~ 1", rank=2, family=family)
        )
        figures = f"{seconds:.1f}", f"{peak:.2f}", f"{results.llf:.1f}"
        row(name, type(family).__name__, len(results.plan.shortfalls), *figures)


def refits(arguments):
    header("job, Poisson at 200 nodes and 20 layers", "seconds")
    data = simulated(200, 20, Poisson())
    own = partial(fitted, rank=RANK, family=Poisson())
    results = own(data.endog)
    draw, warm = results.simulate(rng=0), {"start_params": results, "n_starts": 1}
    study = partial(mlnet.monte_carlo, results, 10, power_draws=0, n_jobs=1, disp=False)
    jobs = {
        "refit of a draw from the fit": partial(own, draw),
        "the same, warm": partial(own, draw, fit_kwds=warm),
        "10 Monte Carlo draws, one core": study,
        "the same, with warm_start": partial(study, warm_start=True),
        'rank="auto"': partial(own, data.endog, rank="auto"),
    }
    for name, run in race(jobs, 2).items():
        row(name, f"{run.seconds:.2f}")


def tables(arguments):
    header("rows", "labels", "from_formula, s", "peak GB", "pivot_table, s")
    for n_layers in (5, 50):
        table = mlnet.simulate(
            400, n_layers, rank=0, family=Poisson(), coef=[0.3], rng=0
        ).to_frame()
        names, table = (
            np.array([f"C{k:03}" for k in range(400)]),
            table.sample(frac=1, random_state=0),
        )
        for kind in ("str", "object"):
            text = table.assign(
                **{end: pd.array(names[table[end]], kind) for end in ("sender", "receiver")}
            )
            text = text.astype(dict.fromkeys(("sender", "receiver"), kind))
            jobs = {
                "own": partial(mlnet.MultilayerLSM.from_formula, "y ~ x1", text, **KEYS, rank=2),
                "pivot": partial(text.pivot_table, "y", ["layer", "sender"], "receiver"),
            }
            own, pivot = race(jobs, 2).values()
            row(
                f"{len(text):,}",
                kind,
                f"{own.seconds:.2f}",
                f"{own.gigabytes:.2f}",
                f"{pivot.seconds:.2f}",
            )


def startup(arguments):
    header("in a new process", "seconds")
    script = "import statsmodels.genmod.generalized_linear_model, time; t = time.perf_counter()"
    importing = [sys.executable, "-c", f"{script}; import mlnet; print(time.perf_counter() - t)"]
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode cached.
        cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        times = [float(subprocess.check_output(importing, env=cached)) for _ in range(5)]
        row("import mlnet, after statsmodels' GLM", f"{min(times):.2f}")
        for n, n_layers in ((60, 20), (320, 20)):
            table = simulated(n, n_layers, Poisson(), coef=[0.3]).to_frame()
            table.to_csv(path := Path(folder, "edges.csv"), index=False)
            command = [sys.executable, "-m", "mlnet", "fit", path, "--formula", "y ~ x1"]
            command += ["--rank", str(RANK), "--family", "poisson"]
            run = watched(partial(subprocess.check_output, command, env=cached))
            row(f"mlnet fit, {len(table):,} rows of CSV", f"{run.seconds:.1f}")


def large(arguments):
    values = np.random.default_rng(0).random(16_000)
    exp = (
        min(timeit.repeat(partial(np.exp, values, values.copy()), number=1000))
        / 16e6
        * 1600**2
        * 100
    )
    header("family", "method", "input, GB", "seconds", f"over one exp ({exp:.3f} s)", "peak GB")
    for family in PEERS:
        y = simulated(1600, 100, family()).endog
        for method, degree_rank in METHODS.items():
            seconds, peak, _ = watched(
                partial(fitted, y, rank=RANK, family=family(), degree_rank=degree_rank)
            )
            figures = f"{seconds:.1f}", f"{seconds / exp:.0f}", f"{peak:.2f}"
            row(family.__name__, method, f"{y.nbytes / 1e9:.2f}", *figures)


def streamed(arguments):
    import dask.array
    import zarr
    from distributed import Client, LocalCluster

    header("Poisson, 1,600 nodes, 200 layers, 4.1 GB", "seconds", "peak GB", "largest gap, s.e.")
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "y.npy"), simulated(1600, 200, Poisson()).endog.astype(float))
        mapped, own = np.load(path, mmap_mode="r"), partial(fitted, rank=RANK, family=Poisson())
        stored = zarr.create_array(Path(folder, "y.zarr"), data=mapped, chunks=(1, 1600, 1600))
        first = watched(partial(own, mapped))

        def report(name, run, compared=True):
            gap = ((run.result.params - first.result.params) / first.result.bse).abs().max()
            row(
                name, f"{run.seconds:.0f}", f"{run.gigabytes:.2f}", f"{gap:.0e}" if compared else ""
            )

        report("memory-mapped, joint", first, False)
        report(
            "memory-mapped, fusion", watched(partial(own, mapped, degree_rank=DEGREE_RANK)), False
        )
        report("Zarr, joint", watched(partial(own, stored)))
        workers = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        with LocalCluster(host="127.0.0.1", **workers) as cluster, Client(cluster):
            report("Dask, two workers, joint", watched(partial(own, dask.array.from_zarr(stored))))


def after(arguments):
    workflow.table()


def blockmodels(arguments):
    if arguments.graspologic:
        blockmodel_speed.compare(arguments.graspologic)
    blockmodel_speed.million()


SECTIONS = [unfoldings, gravity, families, networks, refits, tables, startup, after, large]
SECTIONS += [streamed, blockmodels]


def main():
    sections = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--graspologic", metavar="PYTHON", help="an interpreter that has it")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for name in arguments.sections or sections:
        print(f"\n{name}")
        sections[name](arguments)


if __name__ == "__main__":
    main()
