"""``mlnet fit``: read a file, fit it, and print or write the results."""

import argparse
import io
import sys
from functools import partial
from pathlib import Path
from typing import Any

import mlnet
from mlnet import families
from mlnet.arguments import checked_alpha
from mlnet.cli.messages import in_options
from mlnet.cli.variables import formula_variables, with_columns
from mlnet.data.cells import as_codes
from mlnet.data.columns import column
from mlnet.report.export import write_csv
from mlnet.report.summary import Summary

FAMILIES = {
    "gaussian": families.Gaussian,
    "poisson": families.Poisson,
    "binomial": families.Binomial,
    "tweedie": families.Tweedie,
    "negative-binomial": families.NegativeBinomial,
    "gamma": lambda link=None: families.Gamma(link or families.links.Log()),
}
LINKS = {
    name.lower(): getattr(families.links, name)
    for name in ("Identity", "Log", "Logit", "Probit", "CLogLog", "Sqrt")
}
FORMATS = {
    ".txt": Summary.as_text,
    ".html": Summary.as_html,
    ".tex": Summary.as_latex,
    ".csv": Summary.as_csv,
}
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
    parser.set_defaults(run=run, reword=partial(in_options, parser))
    parser.add_argument("file", metavar="FILE", help="delimited text, Parquet, Stata or Excel")

    add = parser.add_argument_group("the model").add_argument
    add("--formula", required=True, help='such as "y ~ x" or "y ~ 1"; it is run as Python code')
    add("--rank", required=True, type=ranks, metavar="K", help="K, K1,K2 or auto; 0 is gravity")
    for role in ("sender", "receiver"):
        add(f"--{role}", default=role, metavar="COLUMN", help="default: %(default)s")
    add("--layer", metavar="COLUMN", help="default: layer; without that column, a cross-section")
    add("--family", choices=FAMILIES, type=str.lower, default="gaussian", help="default: gaussian")
    add("--link", choices=LINKS, type=str.lower, help="default: the family's own; log for gamma")
    add("--var-power", type=float, metavar="P", help="of tweedie; default: estimated")
    add("--degree-rank", type=ranks, metavar="K", help="factors in the effects; default: free")
    add("--pair-effects", action="store_true", help="one effect for each ordered pair")
    add("--common-connection", action="store_true", help="one matrix for all layers")
    add("--mode3", action="store_true", help="the estimator for many more layers than nodes")
    add("--offset", metavar="COLUMN", help="added to the linear predictor")
    add("--exposure", metavar="COLUMN", help="its logarithm is added to the linear predictor")
    add("--trials", metavar="COLUMN", help="for binomial counts")

    add = parser.add_argument_group("the table").add_argument
    add("--directed", action=argparse.BooleanOptionalAction, help="default: unless it is symmetric")
    add("--bipartite", action="store_true", help="senders and receivers are different nodes")
    add("--self-loops", action="store_true", help="count the rows from a node to itself")
    add("--absent", choices=["zero", "missing"], help="what a cell without a row is")
    add("--duplicates", choices=["raise", "sum"], default="raise", help="for a repeated cell")
    add("--layers", nargs="+", metavar="LABEL", help="all the layers, as a sequence in this order")

    add = parser.add_argument_group("the file, where it does not speak for itself").add_argument
    add("--names", nargs="+", metavar="COLUMN", help="the columns, if it has no header")
    add("--sep", metavar="CHARACTER", help="what separates the fields")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    add("--sheet", metavar="NAME", help="of a workbook that has several")

    add = parser.add_argument_group("the fit").add_argument
    add("--method", choices=["joint", "fusion", "published"], help="default: by --degree-rank")
    add("--cov-type", choices=["dyadic", "pair", "HC0", "nonrobust"], help="default: dyadic")
    add("--cluster", nargs="+", metavar="COLUMN", help="cluster the errors by one column or two")
    add("--no-bias-correction", action="store_true", help="report the plain maximum")
    add("--maxiter", type=int, default=200, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
    add("--jobs", type=int, metavar="N", help="threads; default: one for each core")

    add = parser.add_argument_group("the output").add_argument
    add("--alpha", type=float, default=0.05, help="of the intervals; default: %(default)s")
    add("--test", action="append", default=[], metavar="NULL", help="a Wald test; may be repeated")
    add("--breaks", action="store_true", help="look for lasting breaks")
    add("--summary", type=Path, metavar="FILE", help=f"write it as {', '.join(FORMATS)}")
    add("--tables", type=Path, metavar="FOLDER", help="write the estimates and tests as CSV")
    add("--figures", type=Path, metavar="FOLDER", help="write the figures as PNG")
    add("--save", type=Path, metavar="FILE", help="write the results, for mlnet.load")


def ranks(text: str) -> Any:
    if text == "auto":
        return text
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def run(arguments: argparse.Namespace) -> None:
    _check_outputs(arguments)
    results = _fit(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(summary := results.summary(arguments.alpha), flush=True)
    # What took longest is written first, so that a mistyped test does not lose it.
    if arguments.save:
        results.save(arguments.save)
    if path := arguments.summary:
        path.write_text(FORMATS[path.suffix.lower()](summary), encoding="utf-8")
    if arguments.tables:
        _write_tables(results, arguments.tables, arguments.alpha)
    if arguments.figures:
        _write_figures(results, arguments.figures, arguments.alpha)
    for null in arguments.test:
        print(f"\n{results.wald_test(null)}")
    if arguments.breaks:
        print(f"\n{results.find_breaks()}")


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Before the fit, which may be long."""
    checked_alpha(arguments.alpha)
    if arguments.summary and arguments.summary.suffix.lower() not in FORMATS:
        raise ValueError(f"--summary must end in one of {', '.join(FORMATS)}")
    for path in filter(None, (arguments.summary, arguments.save)):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: it must be a file in a folder that exists")
        if path.exists() and path.samefile(arguments.file):
            raise ValueError(f"writing {path} would destroy the input")
    for folder in filter(None, (arguments.tables, arguments.figures)):
        folder.mkdir(parents=True, exist_ok=True)


def _fit(arguments: argparse.Namespace) -> mlnet.LSMResults:
    def given(*names: str) -> dict[str, Any]:
        return {name: getattr(arguments, name) for name in names}

    ends = given("sender", "receiver")
    table = mlnet.read_edges(
        arguments.file, **ends, **given("names", "sep", "decimal", "encoding", "sheet")
    )
    table.index += 1  # Errors then count the rows below the header as a reader would.
    if arguments.layer is None and any(str(name).casefold() == "layer" for name in table):
        arguments.layer = "layer"
    named = [*given(*ends, "layer", "offset", "exposure", "trials").values()]
    named += [name for name in arguments.cluster or () if name not in CLUSTERS]
    table = with_columns(table, [*filter(None, named), *formula_variables(arguments.formula)])
    options = given("layer", "rank", "degree_rank", "pair_effects", "common_connection", "offset")
    options |= given(
        "exposure", "trials", "directed", "bipartite", "self_loops", "absent", "duplicates"
    )
    if arguments.layers:
        if arguments.layer is None:
            raise ValueError("--layers orders the labels of a column; name that with --layer")
        table[arguments.layer] = as_codes(column(table, arguments.layer, "layer"))
        options |= {"layers": arguments.layers, "ordered": True}
    link = [LINKS[arguments.link]()] if arguments.link else []
    power = {} if arguments.var_power is None else given("var_power")
    if power and arguments.family != "tweedie":
        raise ValueError("--var-power needs --family tweedie")
    family = FAMILIES[arguments.family](*link, **power)
    model = (mlnet.Mode3LSM if arguments.mode3 else mlnet.MultilayerLSM).from_formula(
        arguments.formula, table, **ends, **options, family=family
    )
    covariance = given("cov_type")
    if arguments.cluster:
        if arguments.cov_type:
            raise ValueError("--cluster and --cov-type exclude each other")
        covariance = {"cov_type": "cluster", "cov_kwds": {"groups": arguments.cluster}}
    return model.fit(
        arguments.method,
        **covariance,
        bias_correction=not arguments.no_bias_correction,
        maxiter=arguments.maxiter,
        rng=arguments.seed,
        n_jobs=arguments.jobs,
        disp=sys.stderr.isatty(),
    )


def _varies_over_layers(results: mlnet.LSMResults) -> bool:
    clear, common = results.clear_entries.any(), results.layout.common
    return bool(clear and not common and results.sample.layers.sum() > 1)


def _write_tables(results: mlnet.LSMResults, folder: Path, alpha: float) -> None:
    tables = {"params": results.to_frame(alpha).rename_axis("name").reset_index()}
    if any(results.rank):
        tables["positions"] = results.positions_frame(alpha)
    if _varies_over_layers(results) and results.model.ordered:
        tables["adjacent_tests"] = results.adjacent_tests(alpha).rename_axis("layer").reset_index()
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")


def _write_figures(results: mlnet.LSMResults, folder: Path, alpha: float) -> None:
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    varies = _varies_over_layers(results)
    drawn = {
        "connection": varies,
        "differences": varies and results.model.ordered,
        "positions": results.rank[0] > 1,
    }
    for name, draw in [("scree", results.plot_scree)] + [
        (name, partial(getattr(results, f"plot_{name}"), alpha=alpha))
        for name in drawn
        if drawn[name]
    ]:
        draw()
        pyplot.savefig(folder / f"{name}.png", dpi=150)
        pyplot.close()
