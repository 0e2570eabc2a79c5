"""The analyses that follow a fit, and the options that ask for them."""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mlnet
from mlnet.cli.inputs import read_table
from mlnet.cli.variables import formula_variables, with_columns
from mlnet.data.columns import column
from mlnet.data.labels import as_text, label_number
from mlnet.report.tables import MAX_ROWS, TableReport
from mlnet.results.totals import PARTS
from mlnet.results.traits import rows_of_nodes

#: Each of these options means nothing without one of the others.
NEEDS = {
    "on": ["at"],
    "between": ["movers"],
    "groups": ["change", "scenario"],
    "scenario_layers": ["scenario"],
    "nodes": ["groups", "traits"],
}


class Analysis(NamedTuple):
    """What is printed and, if it has a name, what is written as a table and as a figure."""

    shown: Any
    name: str | None = None
    table: pd.DataFrame | None = None


def add_options(parser: argparse.ArgumentParser) -> None:
    layers = "LAYERS are one label, labels joined by commas, or FIRST..LAST."
    add = parser.add_argument_group("what changed", layers).add_argument
    add("--breaks", action="store_true", help="look for lasting changes in every part of the model")
    add("--at", nargs="+", metavar="LABEL", help="test for breaks at these known dates")
    add("--on", metavar="PART", help="for --at: connection (default), volume, degrees or a term")
    add("--robustness", action="store_true", help="--breaks at other ranks, families, pair effects")
    add("--change", nargs=2, metavar="LAYERS", help="the change in the total flow, in percent")
    sides = ["both", "sender", "receiver"]
    add("--movers", nargs="?", const="both", choices=sides, help="look for nodes that moved")
    add("--between", nargs=2, metavar="LAYERS", help="for --movers: compare just these")
    add("--test", action="append", default=[], metavar="NULL", help="a Wald test; may be repeated")

    add = parser.add_argument_group("what the estimates mean").add_argument
    add("--percent", action="store_true", help="the coefficients as effects in percent")
    scenario = "the total flow under, say, rta=0 or dist=dist/2; it is run as Python code"
    add("--scenario", action="extend", nargs="+", metavar="NAME=VALUE", help=scenario)
    add("--scenario-layers", metavar="LAYERS", help="add up only these; default: all")
    add("--traits", metavar="FORMULA", help='regress the positions on --nodes, as in "~ region"')

    add = parser.add_argument_group("the nodes").add_argument
    add("--nodes", metavar="FILE", help="a table with one row for each node")
    add("--node", default="node", metavar="COLUMN", help="its labels; default: %(default)s")
    add("--nodes-sheet", metavar="NAME", help="of a workbook that has several")
    add("--groups", metavar="COLUMN", help="of --nodes; splits --change and --scenario")


class Analyses:
    """Those that the options ask for. Whatever can be checked before the fit is checked here."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        needs = [*NEEDS.items(), ("groups", ["nodes"]), ("traits", ["nodes"])]
        for option, others in needs:
            if getattr(arguments, option) and not any(getattr(arguments, o) for o in others):
                raise ValueError(f"--{option.replace('_', '-')} needs --{' or --'.join(others)}")
        for text in (text for text in arguments.scenario or () if "=" not in text):
            raise ValueError(f"--scenario takes NAME=VALUE, such as rta=0; got {text!r}")
        self._nodes = _read_nodes(arguments) if arguments.nodes else None

    def of(self, results: mlnet.LSMResults) -> Iterator[Analysis]:
        """One after the other, so that each is printed as soon as it is done."""
        arguments, alpha, seed = self._arguments, self._arguments.alpha, self._arguments.seed
        for null in arguments.test:
            yield Analysis(results.wald_test(null))
        if arguments.percent:
            table = results.percent_effects(alpha=alpha).rename_axis("covariate")
            note = "The change in a logarithm is a rise of 1% in its argument."
            yield _tabulated("percent_effects", TableReport(table, "Effects in percent", [note]))
        if arguments.breaks:
            yield _tabulated("changes", results.find_changes(alpha=alpha, rng=seed))
        if arguments.at:
            dates = arguments.at if len(arguments.at) > 1 else arguments.at[0]
            yield Analysis(results.break_test(dates, on=arguments.on or "connection", rng=seed))
        if arguments.robustness:
            yield _tabulated("robustness", mlnet.changes_by_specification(results, alpha=alpha))
        if arguments.change:
            yield self._group_change(results)
        if arguments.movers:
            yield self._movers(results)
        if arguments.scenario:
            layers = arguments.scenario_layers and _layers(results, arguments.scenario_layers)
            changes, groups = _scenario(results, arguments.scenario), self._groups(results)
            yield _tabulated("scenario", results.counterfactual(changes, groups, layers, alpha))
        if arguments.traits:
            for side in ("sender", "receiver")[: 1 + results.model.directed]:
                report = results.regress_positions(arguments.traits, self._nodes, side, alpha)
                yield _tabulated(f"{side}_traits", report)

    def _group_change(self, results: mlnet.LSMResults) -> Analysis:
        first, second = texts = self._arguments.change
        a, b = (_layers(results, text) for text in texts)
        table = results.group_change(a, b, self._groups(results), self._arguments.alpha)
        shown = table.filter(["percent", "lower", "upper", "pvalue", *PARTS, "observed", "reason"])
        title = f"Change in the fitted total from {first} to {second}, in percent"
        note = "Degrees, covariates and connection add up to the change; --tables has their errors."
        return Analysis(TableReport(shown, title, [note]), "group_change", table)

    def _movers(self, results: mlnet.LSMResults) -> Analysis:
        arguments = self._arguments
        between = arguments.between and tuple(_layers(results, t) for t in arguments.between)
        table = results.find_movers(arguments.movers, between, arguments.alpha).rename_axis("node")
        for partners in ("towards", "away_from"):
            table[partners] = table[partners].map(_joined, na_action="ignore")
        found = table[table.reject].drop(columns="reject")
        lead = (
            f"{len(found):,} of {len(table):,} nodes moved, at a false discovery rate of "
            f"{arguments.alpha:g}."
        )
        if table.pvalue.isna().all():
            lead = f"No node can be tested for a move. {table.reason.iloc[0]}"
        if found.empty:
            return Analysis(lead, "movers", table)
        shown = found.head(MAX_ROWS).drop(
            columns=["pvalue", "away_from", "reason"], errors="ignore"
        )
        notes = [lead, "--tables writes more columns, and a row for every node."]
        return Analysis(TableReport(shown, "Nodes that moved", notes), "movers", table)

    def _groups(self, results: mlnet.LSMResults) -> Any:
        if self._nodes is None or not self._arguments.groups:
            return None
        sides = tuple(
            rows_of_nodes(self._nodes, nodes)[self._arguments.groups].set_axis(nodes)
            for nodes in results.model.network.nodes
        )
        return sides if results.model.bipartite else sides[0]


def _tabulated(name: str, report: Any) -> Analysis:
    return Analysis(report, name, report.table)


def _joined(labels: list[Any]) -> str:
    return ", ".join(map(str, labels))


def _read_nodes(arguments: argparse.Namespace) -> pd.DataFrame:
    """The table of nodes, indexed by their labels."""
    try:
        options = {"sender": arguments.node, "sheet": arguments.nodes_sheet}
        table = read_table(arguments.nodes, arguments, **options)
        wanted = [*filter(None, [arguments.groups]), *formula_variables(arguments.traits or "")]
        table = with_columns(table, wanted)
        if arguments.groups:
            column(table, arguments.groups, "groups")
        for name in (name for name in wanted if name in table and name != arguments.node):
            _check_spelling(table[name])
    except ValueError as error:
        # The reader's advice names the options for a file of edges.
        text = arguments.reword(str(error)).replace("--sender", "--node")
        raise ValueError(f"--nodes: {text.replace('--sheet', '--nodes-sheet')}") from error
    return table.set_index(arguments.node, drop=False)


def _check_spelling(cells: pd.Series) -> None:
    """Refuse a category that is typed in two ways, which would silently split it."""
    if cells.dtype.kind != "O":
        return
    labels = pd.Series(cells.dropna().unique()).astype(str)
    keys = labels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if (repeated := keys.duplicated(keep=False)).any():
        first, second, *_ = labels[keys == keys[repeated.idxmax()]]
        raise ValueError(f"column {cells.name} has both {first!r} and {second!r}; spell it one way")


def _layers(results: mlnet.LSMResults, text: str) -> list[Any]:
    """The labels that ``A``, ``A,B`` or ``A..B`` stands for."""
    labels, sequence = results.model.layers, results.model.network.sequence
    if text in as_text(labels) or ".." not in text:
        names = [text] if text in as_text(labels) else map(str.strip, text.split(","))
        return [labels[label_number(labels, name, "layer")] for name in names]
    ordered = labels[np.arange(len(labels)) if sequence is None else sequence]
    first, last = (label_number(ordered, end.strip(), "layer") for end in text.split("..", 1))
    if first > last:
        raise ValueError(f"the range {text} runs backwards")
    return list(ordered[first : last + 1])


def _scenario(results: mlnet.LSMResults, assignments: list[str]) -> dict[str, Any]:
    """The new value of each variable: a constant, or an expression in the table's columns."""
    table, changes = results.model.table, {}
    for name, _, value in (text.partition("=") for text in assignments):
        try:
            changes[name.strip()] = eval(value, {"np": np}, {} if table is None else dict(table))
        except Exception as error:
            raise ValueError(f"cannot evaluate --scenario at {value!r}: {error}") from error
    return changes
