"""``mlnet table``: set saved fits side by side."""

import argparse
from pathlib import Path
from typing import Any

import mlnet
from mlnet.cli import output
from mlnet.cli.report import load

FORMATS = {suffix: method for suffix, method in output.FORMATS.items() if suffix != ".csv"}


def add_command(commands: Any) -> None:
    parser = commands.add_parser("table", help="set saved fits side by side, as a paper has them")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="as written by mlnet fit --save")
    add("--keep", nargs="+", metavar="NAME", help="the parameters to show; default: the covariates")
    add(
        "--label",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "TEXT"),
        help="rename a row",
    )
    add("--digits", type=int, default=3, metavar="N", help="default: %(default)s")
    add("--output", type=Path, metavar="FILE", help=f"write it as {', '.join(FORMATS)}")


def run(arguments: argparse.Namespace) -> None:
    output.check_writable(arguments.output, arguments.files)
    method = output.format_of(arguments.output, FORMATS, "--output")
    options = {"keep": arguments.keep, "labels": dict(arguments.label), "digits": arguments.digits}
    output.show(table := mlnet.etable(map(load, arguments.files), **options))
    if arguments.output:
        arguments.output.write_text(getattr(table, method)(), encoding="utf-8")
