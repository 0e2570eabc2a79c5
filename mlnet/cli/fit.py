"""``mlnet fit``: read a file, fit it, and print or write the results."""

import argparse
import sys
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import mlnet
from mlnet import families
from mlnet.arguments import near_matches
from mlnet.cli import output
from mlnet.cli.inputs import (
    add_covariance_options,
    add_file_options,
    covariance_options,
    read_table,
)
from mlnet.cli.variables import formula_variables, with_columns
from mlnet.data.cells import as_codes
from mlnet.data.columns import column

FAMILIES = {
    "gaussian": families.Gaussian,
    "poisson": families.Poisson,
    "binomial": families.Binomial,
    "tweedie": families.Tweedie,
    "negative-binomial": families.NegativeBinomial,
    "gamma": lambda link=None: families.Gamma(link or families.links.Log()),
    "inverse-gaussian": lambda link=None: families.InverseGaussian(link or families.links.Log()),
}
LINKS = {
    name.lower(): getattr(families.links, name)
    for name in ("Identity", "Log", "Logit", "Probit", "CLogLog", "LogLog", "Cauchy", "Sqrt")
} | {"inverse": families.links.InversePower, "inverse-squared": families.links.InverseSquared}
#: The option that fixes a family's parameter, and that parameter's keyword.
PARAMETERS = {
    "tweedie": ("var_power", "var_power"),
    "negative-binomial": ("overdispersion", "alpha"),
}
PAIR_EFFECTS = {"ordered": True, "symmetric": "symmetric"}
#: The clusters that need no column.
CLUSTERS = ("pair", "ordered pair", "sender", "receiver", "layer")
EXAMPLE = """example:
  mlnet fit trade.csv --formula "trade ~ np.log(dist) + rta" --sender exporter \\
      --receiver importer --layer year --rank 2 --family poisson --test "L[1994] = L[1995]"
"""


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "fit",
        help="fit a table of edges and print the summary",
        description="Fit the multilayer latent space model to a table with one row for each edge.",
        usage="%(prog)s FILE --formula FORMULA --rank K [options]",
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    parser.add_argument("file", metavar="FILE", help="delimited text, Parquet, Stata or Excel")

    add = parser.add_argument_group("the model").add_argument
    add("--formula", required=True, help='such as "y ~ x" or "y ~ 1"; it is run as Python code')
    add("--rank", required=True, type=ranks, metavar="K", help="K, K1,K2 or auto; 0 is gravity")
    for role in ("sender", "receiver"):
        add(f"--{role}", default=role, metavar="COLUMN", help="default: %(default)s")
    add("--layer", metavar="COLUMN", help="default: layer; without that column, a cross-section")
    kinds = f"{', '.join(FAMILIES)}; or one for each layer, joined by commas; default: gaussian"
    add("--family", type=family_names, default="gaussian", metavar="NAME", help=kinds)
    add("--link", choices=LINKS, type=str.lower, help="default: the family's usual one")
    add("--var-power", type=float, metavar="P", help="of tweedie; default: estimated")
    add(
        "--overdispersion", type=float, metavar="A", help="of negative-binomial; default: estimated"
    )
    add("--varying", action="extend", nargs="+", metavar="TERM", help="a coefficient in each layer")
    add("--degree-rank", type=ranks, metavar="K", help="factors in the effects; default: free")
    add("--pair-effects", nargs="?", choices=PAIR_EFFECTS, help="default kind: ordered")
    add("--common-connection", action="store_true", help="one matrix for all layers")
    add("--mode3", action="store_true", help="the estimator for many more layers than nodes")
    add("--offset", metavar="COLUMN", help="added to the linear predictor")
    add("--exposure", metavar="COLUMN", help="its logarithm is added to the linear predictor")
    add("--weights", metavar="COLUMN", help="a row's variance is divided by its weight")
    add("--trials", metavar="COLUMN", help="for binomial counts")

    add = parser.add_argument_group("the table").add_argument
    add("--directed", action=argparse.BooleanOptionalAction, help="default: unless it is symmetric")
    add("--bipartite", action="store_true", help="senders and receivers are different nodes")
    add("--self-loops", action="store_true", help="count the rows from a node to itself")
    add("--absent", choices=["zero", "missing"], help="what a cell without a row is")
    add("--duplicates", choices=["raise", "sum"], default="raise", help="for a repeated cell")
    add("--layers", nargs="+", metavar="LABEL", help="all the layers, as a sequence in this order")

    add = add_file_options(parser)
    add("--names", nargs="+", metavar="COLUMN", help="the columns, if it has no header")
    add("--sheet", metavar="NAME", help="of a workbook that has several")

    add = parser.add_argument_group("the fit").add_argument
    add("--method", choices=["joint", "fusion", "published"], help="default: by --degree-rank")
    add("--no-bias-correction", action="store_true", help="report the plain maximum")
    add("--penalty", type=float, metavar="C", help="default: none, unless the estimates diverge")
    add("--n-starts", type=int, metavar="N", help="starting values; default: as many as needed")
    add("--maxiter", type=int, default=200, metavar="N", help="default: %(default)s")
    add("--jobs", type=int, metavar="N", help="threads; default: one for each core")
    add("--save", type=Path, metavar="FILE", help="write the results, for mlnet report")
    add_covariance_options(parser, "dyadic")
    output.add_options(parser)


def with_default_kind(argv: Sequence[str]) -> list[str]:
    """Give a bare ``--pair-effects`` its kind, so that it does not take the file's name for one."""
    return [
        f"{word}=ordered" if word == "--pair-effects" and after not in PAIR_EFFECTS else word
        for word, after in zip_longest(argv, argv[1:])
    ]


def family_names(text: str) -> list[str]:
    names = [name.strip() for name in text.lower().split(",")]
    for name in (name for name in names if name not in FAMILIES):
        raise argparse.ArgumentTypeError(f"unknown family {name!r}; {near_matches(name, FAMILIES)}")
    return names


def ranks(text: str) -> Any:
    if text == "auto":
        return text
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def run(arguments: argparse.Namespace) -> None:
    output.check_writable(arguments.save, [arguments.file, arguments.nodes])
    report = output.Output(arguments)
    results = _fit(arguments)
    # What took longest is written first, so that a mistyped test does not lose it.
    if arguments.save:
        results.save(arguments.save)
    report.give(results)


def _fit(arguments: argparse.Namespace) -> mlnet.LSMResults:
    def given(*names: str) -> dict[str, Any]:
        return {name: getattr(arguments, name) for name in names}

    ends = given("sender", "receiver")
    covariance, family = covariance_options(arguments), _family(arguments)
    table = read_table(arguments.file, arguments, **ends, **given("names", "sheet"))
    if arguments.layer is None and any(str(name).casefold() == "layer" for name in table):
        arguments.layer = "layer"
    named = [*given(*ends, "layer", "offset", "exposure", "trials", "weights").values()]
    named += [name for name in arguments.cluster or () if name not in CLUSTERS]
    table = with_columns(table, [*filter(None, named), *formula_variables(arguments.formula)])
    options = given("layer", "rank", "degree_rank", "common_connection", "offset")
    options |= given(
        "exposure", "trials", "directed", "bipartite", "self_loops", "absent", "duplicates"
    )
    options |= given("varying", "weights")
    options["pair_effects"] = PAIR_EFFECTS.get(arguments.pair_effects, False)
    if arguments.layers:
        if arguments.layer is None:
            raise ValueError("--layers orders the labels of a column; name that with --layer")
        table[arguments.layer] = as_codes(column(table, arguments.layer, "layer"))
        options |= {"layers": arguments.layers, "ordered": True}
    model = (mlnet.Mode3LSM if arguments.mode3 else mlnet.MultilayerLSM).from_formula(
        arguments.formula, table, **ends, **options, family=family
    )
    return model.fit(
        arguments.method,
        **covariance,
        bias_correction=not arguments.no_bias_correction,
        **given("penalty", "n_starts", "maxiter"),
        rng=arguments.seed,
        n_jobs=arguments.jobs,
        disp=sys.stderr.isatty(),
    )


def _family(arguments: argparse.Namespace) -> Any:
    """One family, or a list with one for each layer."""
    keywords: dict[str, dict[str, float]] = {name: {} for name in arguments.family}
    for name, (option, keyword) in PARAMETERS.items():
        if (value := getattr(arguments, option)) is not None:
            if name not in keywords:
                raise ValueError(f"--{option.replace('_', '-')} needs --family {name}")
            keywords[name][keyword] = value
    link = [LINKS[arguments.link]()] if arguments.link else []
    chosen = [FAMILIES[name](*link, **keywords[name]) for name in arguments.family]
    return chosen if len(chosen) > 1 else chosen[0]
