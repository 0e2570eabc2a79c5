"""``mlnet demo``: fit the bundled networks."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

import mlnet
from mlnet.datasets import mice, trade


def add_command(commands: Any) -> None:
    parser = commands.add_parser("demo", help="fit the bundled networks and test for a change")
    parser.add_argument("dataset", nargs="?", choices=_DEMOS, help="only this one (default: both)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    for name in [arguments.dataset] if arguments.dataset else _DEMOS:
        _DEMOS[name]()


def _trade_demo() -> None:
    year = trade.BREAK_YEAR
    print(f"SIMULATED trade between 60 made-up countries, with a break planted in {year}\n")
    results = mlnet.MultilayerLSM.from_formula(
        "trade ~ np.log(dist) + rta",
        trade.load_pandas().data,
        sender="exporter",
        receiver="importer",
        layer="year",
        rank=2,
        family=mlnet.families.Poisson(),
    ).fit()
    _show(results, [(year - 2, year - 1), (year - 1, year)])
    print(results.break_test(), end="\n\n")


def _mice_demo() -> None:
    print("REAL connectomes of 32 mice (Wang et al. 2020), as log(1 + fibre count)\n")
    data = mice.load_pandas()
    labels = data.layers["genotype"] + " " + data.layers.index.str.removeprefix("sub-")
    results = mlnet.MultilayerLSM(
        np.log1p(data.endog), rank=2, nodes=data.nodes.index, layers=labels
    ).fit()
    first = labels.groupby(data.layers["genotype"]).first()
    _show(results, [(first["B6"], first["BTBR"])])


def _show(results: mlnet.LSMResults, pairs: Sequence[tuple[object, object]]) -> None:
    print(results.summary(), end="\n\n")
    for first, second in pairs:
        print(results.wald_test(f"L[{first}] = L[{second}]"), end="\n\n")


_DEMOS = {"trade": _trade_demo, "mice": _mice_demo}
