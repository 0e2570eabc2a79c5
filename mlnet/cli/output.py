"""Print the results of a fit, and write them as files."""

import argparse
import io
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import mlnet
from mlnet.arguments import checked_alpha
from mlnet.cli import analyses
from mlnet.report.export import write_csv
from mlnet.report.summary import Summary

FORMATS = {".txt": "as_text", ".html": "as_html", ".tex": "as_latex", ".csv": "as_csv"}


def add_options(parser: argparse.ArgumentParser) -> None:
    analyses.add_options(parser)
    add = parser.add_argument_group("the output").add_argument
    add("--alpha", type=float, default=0.05, help="of intervals and tests; default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="of every random draw; default: 0")
    add("--summary", type=Path, metavar="FILE", help=f"write it as {', '.join(FORMATS)}")
    add("--tables", type=Path, metavar="FOLDER", help="write the estimates and analyses as CSV")
    add("--figures", type=Path, metavar="FOLDER", help="write the figures as PNG")


class Output:
    """All that the options ask for. They are checked at once, since the fit may be long."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        checked_alpha(arguments.alpha)
        self._arguments = arguments
        self._format = format_of(arguments.summary, FORMATS, "--summary")
        check_writable(arguments.summary, [arguments.file, arguments.nodes])
        self._analyses = analyses.Analyses(arguments)
        for folder in filter(None, (arguments.tables, arguments.figures)):
            folder.mkdir(parents=True, exist_ok=True)

    def give(self, results: mlnet.LSMResults) -> None:
        """Print and write it."""
        arguments = self._arguments
        show(summary := self._reworded(results.summary(arguments.alpha)))
        if arguments.summary:
            arguments.summary.write_text(getattr(summary, self._format)(), encoding="utf-8")
        if arguments.tables:
            self._write_tables(_tables(results, arguments.alpha))
        if arguments.figures:
            self._write_figures(_figures(results, arguments.alpha))
        for shown, name, table in self._analyses.of(results):
            show(f"\n{self._reworded(shown.summary()) if _has_notes(shown) else shown}")
            if name and arguments.tables:
                self._write_tables({name: table})
            if name and arguments.figures and hasattr(shown, "plot"):
                self._write_figures({name: shown.plot})

    def _reworded(self, summary: Summary) -> Summary:
        summary.notes = list(map(self._arguments.reword, summary.notes))
        return summary

    def _write_tables(self, tables: Mapping[str, pd.DataFrame]) -> None:
        for name, table in tables.items():
            path = self._arguments.tables / f"{name}.csv"
            check_writable(path, [self._arguments.file, self._arguments.nodes])
            write_csv(table.reset_index(drop=None in table.index.names), path)

    def _write_figures(self, figures: Mapping[str, Callable[[], Any]]) -> None:
        from matplotlib import pyplot

        pyplot.switch_backend("agg")
        for name, draw in figures.items():
            draw()
            pyplot.savefig(self._arguments.figures / f"{name}.png", dpi=150)
            pyplot.close()


def show(report: object) -> None:
    """Print at once, with an escape for any letter that the terminal lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(report, flush=True)


def format_of(path: Path | None, formats: Mapping[str, str], option: str) -> str:
    """The name of the method that gives the text for this file."""
    if (suffix := path.suffix.lower() if path else ".txt") not in formats:
        raise ValueError(f"{option} must end in one of {', '.join(formats)}")
    return formats[suffix]


def check_writable(path: Path | None, inputs: Iterable[str | None]) -> None:
    """Refuse a file that cannot be written, or must not be."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: it must be a file in a folder that exists")
    if path.exists() and any(map(path.samefile, filter(None, inputs))):
        raise ValueError(f"writing {path} would destroy the input")


def _has_notes(report: Any) -> bool:
    return hasattr(report, "summary") and isinstance(report.summary(), Summary)


def _varies_over_layers(results: mlnet.LSMResults) -> bool:
    clear, common = results.clear_entries.any(), results.layout.common
    return bool(clear and not common and results.sample.layers.sum() > 1)


def _tables(results: mlnet.LSMResults, alpha: float) -> dict[str, pd.DataFrame]:
    tables = {"params": results.to_frame(alpha).rename_axis("name")}
    if any(results.rank):
        tables["positions"] = results.positions_frame(alpha)
    if _varies_over_layers(results) and results.model.ordered:
        tables["adjacent_tests"] = results.adjacent_tests(alpha).rename_axis("layer")
    return tables


def _figures(results: mlnet.LSMResults, alpha: float) -> dict[str, Callable[[], Any]]:
    varies = _varies_over_layers(results)
    drawn = {
        "connection": varies,
        "differences": varies and results.model.ordered,
        "positions": results.rank[0] > 1,
    }
    figures: dict[str, Callable[[], Any]] = {"scree": results.plot_scree}
    for name in filter(drawn.get, drawn):
        figures[name] = partial(getattr(results, f"plot_{name}"), alpha=alpha)
    # A term is code, which makes no name for a file.
    for number, term in enumerate(results.layout.varying, 1):
        figures[f"coef_path_{number}"] = partial(results.plot_coef_path, term, alpha=alpha)
    return figures
