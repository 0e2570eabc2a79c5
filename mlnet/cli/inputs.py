"""The options that say how to read a file, and which covariance to use."""

import argparse
from collections.abc import Callable
from typing import Any

import pandas as pd

import mlnet


def add_file_options(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    """Add those that hold for every file, and return the way to add more to their group."""
    add = parser.add_argument_group("a file, where it does not speak for itself").add_argument
    add("--sep", metavar="CHARACTER", help="what separates the fields")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    return add


def read_table(path: str, arguments: argparse.Namespace, **options: Any) -> pd.DataFrame:
    """A file of edges or of nodes."""
    common = {name: getattr(arguments, name) for name in ("sep", "decimal", "encoding")}
    table = mlnet.read_edges(path, **common, **options)
    table.index += 1  # Errors then count the rows below the header as a reader would.
    return table


def add_covariance_options(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument_group("the standard errors").add_argument
    add("--cov-type", choices=["dyadic", "pair", "HC0", "nonrobust"], help=f"default: {default}")
    add("--cluster", nargs="+", metavar="COLUMN", help="cluster them by up to three columns")
    add("--no-small-sample-correction", action="store_true", help="the plain sandwich")


def covariance_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """``cov_type`` and ``cov_kwds``."""
    if arguments.cluster and arguments.cov_type:
        raise ValueError("--cluster and --cov-type exclude each other")
    cov_type = "cluster" if arguments.cluster else arguments.cov_type
    keywords = {"groups": arguments.cluster} if arguments.cluster else {}
    # The other two types have no such correction.
    if arguments.no_small_sample_correction and cov_type not in ("HC0", "nonrobust"):
        keywords["use_correction"] = False
    return {"cov_type": cov_type, "cov_kwds": keywords}
