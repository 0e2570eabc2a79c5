"""``mlnet report``: print or write the results of a saved fit."""

import argparse
from typing import Any

import mlnet
from mlnet.cli import output
from mlnet.cli.inputs import add_covariance_options, add_file_options, covariance_options

EXAMPLE = """example:
  mlnet report trade.mlnet --breaks --nodes countries.csv --groups region --change 1986 2006
"""


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="report on a saved fit, without fitting it again",
        description="Print the summary of a saved fit, and any further analyses of it.",
        usage="%(prog)s FILE [options]",
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    parser.add_argument("file", metavar="FILE", help="as written by mlnet fit --save")
    add_covariance_options(parser, "that of the fit")
    output.add_options(parser)
    add_file_options(parser)


def run(arguments: argparse.Namespace) -> None:
    report, options = output.Output(arguments), covariance_options(arguments)
    results = load(arguments.file)
    if options["cov_type"] or options["cov_kwds"]:
        if results.cov_type == "cluster" and not options["cov_type"]:
            raise ValueError("--no-small-sample-correction needs this fit's --cluster again")
        results = results.get_robustcov_results(options["cov_type"], **options["cov_kwds"])
    report.give(results)


def load(path: str) -> mlnet.LSMResults:
    """The results of a latent space model."""
    if not isinstance(results := mlnet.load(path), mlnet.LSMResults):
        raise ValueError(f"{path} holds a {type(results).__name__}, which only Python can report")
    return results
