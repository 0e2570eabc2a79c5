"""The table of the nodes that moved, for latent space models and embeddings alike."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, one_of
from mlnet.data.labels import label_number
from mlnet.data.times import label_times, require_unambiguous
from mlnet.inference.changes import moves
from mlnet.inference.changes.node_series import NodeSeries
from mlnet.inference.changes.series import MAX_POINTS
from mlnet.predictor.blocks import reciprocal
from mlnet.results.hypothesis import with_reasons
from mlnet.results.regions import SIDES

#: How many partners a row names in each direction.
N_PARTNERS = 3
#: What is ordinary cannot be learnt from fewer nodes than this.
MIN_NODES = 5
NODES_AT_ONCE = 500
COLUMNS = ["date", "earliest", "latest", "size", "pvalue", "pvalue_adj", "reject"]
COLUMNS += ["towards", "away_from", "width", "side"]


class Partners(NamedTuple):
    """Those at the other end of some nodes' edges.

    Attributes
    ----------
    positions : (k, m)
        With a mean square of one in each dimension.
    present : (T, m)
    weights
        Takes some nodes to the ``(nodes, m)`` information in their edges.
    centred
        Whether what a node gains with all partners alike is its degree, and no move.
    """

    labels: pd.Index
    positions: Array
    present: Array
    weights: Callable[[Array], Array]
    centred: bool


class Side(NamedTuple):
    """The senders or the receivers: in each layer, their slopes on their partners' positions."""

    labels: pd.Index
    series: NodeSeries
    partners: Partners


class Layers(NamedTuple):
    """The labels of a model's layers, their sequence if they have one, and which are in use."""

    labels: pd.Index
    sequence: Array | None
    used: Array

    @property
    def ordered(self) -> bool:
        return self.sequence is not None

    @property
    def order(self) -> Array:
        """The positions of the layers in use."""
        order = np.arange(len(self.used)) if self.sequence is None else self.sequence
        return order[self.used[order]]

    @property
    def times(self) -> Array | None:
        return label_times(self.labels, self.order) if self.ordered else None

    def places(self, labels: Any) -> Array:
        """Where in `order` one layer is, or each of a list."""
        several = isinstance(labels, Iterable) and not isinstance(labels, str | tuple)
        several = several or (isinstance(labels, tuple) and labels not in self.labels)
        numbers = [label_number(self.labels, x, "layer") for x in (labels if several else [labels])]
        for number in set(numbers) - set(self.order):
            raise ValueError(f"layer {self.labels[number]} has no usable cell to test")
        return np.flatnonzero(np.isin(self.order, numbers))


def chosen_sides(side: str, directed: bool) -> dict[str, int]:
    """The names and numbers of the sides that ``side`` asks for. An undirected network has one."""
    one_of(side, ("both", *SIDES), "side")
    if not directed:
        return {"both": 0}
    return {name: number for number, name in enumerate(SIDES) if side in (name, "both")}


def find_movers(
    sides: dict[str, Side],
    layers: Layers,
    between: Any,
    alpha: float,
    *,
    bipartite: bool = False,
    untestable: str | None = None,
) -> pd.DataFrame:
    """See `LSMResults.find_movers`. ``sides`` are by name; ``untestable`` says why no node is."""
    checked_alpha(alpha)
    test = _Search(layers) if between is None else _Comparison(layers, between)
    groups = [{name: side} for name, side in sides.items()] if bipartite else [sides]
    table = pd.concat([_test_nodes(test, group, untestable) for group in groups])
    tested, adjusted = table.pvalue.notna().to_numpy(), np.full(len(table), np.nan)
    adjusted[tested] = stats.false_discovery_control(table.pvalue[tested])
    table = table.assign(pvalue_adj=adjusted, reject=adjusted <= alpha).rename_axis("node")
    table = table.sort_values(["pvalue", "unadjusted"], kind="stable")
    return with_reasons(table[COLUMNS], table.reason.tolist())


class _Search:
    """The test at an unknown date. Long series are averaged over runs of layers."""

    too_few = f"It needs {2 * moves.MIN_LAYERS} layers with enough partners to place the node."

    def __init__(self, layers: Layers) -> None:
        if (times := layers.times) is None:
            require_unambiguous(layers.labels)
            raise ValueError(
                "moves at unknown dates need layers that form a sequence; label them with numbers "
                "or dates, or compare two of them with between=(a, b)"
            )
        self.layers, self._length = layers, -(-len(times) // MAX_POINTS)
        self._runs = np.arange(len(times)) // self._length
        self._times = times[:: self._length] / self._length

    def testable(self, series: NodeSeries) -> Array:
        return series.averaged(self._runs).present.sum(axis=0) >= 2 * moves.MIN_LAYERS

    def run(self, series: NodeSeries) -> moves.Moves:
        found = moves.search(series.averaged(self._runs), self._times, seed=0)
        return found._replace(
            date=found.date * self._length,
            earliest=found.earliest * self._length,
            latest=np.minimum((found.latest + 1) * self._length, len(self._runs)) - 1,
            width=1 + (found.width - 1) * self._length,
        )

    def both_ends(self, present: Array, dates: Array) -> Array:
        """``(dates, m)``: the partners that are present before a date, and from it on."""
        first, last = present.argmax(axis=0), len(present) - 1 - present[::-1].argmax(axis=0)
        return present.any(axis=0) & (first < dates[:, None]) & (last >= dates[:, None])


class _Comparison:
    """The test between two given layers, or lists of layers."""

    too_few = "It needs enough partners to place the node on both sides of the comparison."

    def __init__(self, layers: Layers, between: Any) -> None:
        if not isinstance(between, tuple | list) or len(between) != 2:
            raise ValueError(f"between must be a pair of layers, or of lists; got {between!r}")
        self.layers, self._ends = layers, [layers.places(end) for end in between]
        if not all(map(len, self._ends)) or np.isin(self._ends[0], self._ends[1]).any():
            raise ValueError(f"between needs different layers on its two sides; got {between!r}")

    def testable(self, series: NodeSeries) -> Array:
        return self.both_ends(series.present, np.zeros(1))[0]

    def run(self, series: NodeSeries) -> moves.Moves:
        first, second = self._ends
        contrast, points = np.zeros(len(self.layers.order)), np.arange(len(self.layers.order))
        contrast[first], contrast[second] = -1, 1
        if not self.layers.ordered:
            points = np.concatenate([np.flatnonzero(contrast == 0), first, second])
        shift, pvalue = moves.compare(series.take(points), self.layers.times, contrast[points])
        date, width = np.full(len(pvalue), second[0]), np.full(len(pvalue), np.nan)
        return moves.Moves(date, date, date, width, shift, pvalue, 1 + 0 * pvalue, 0 * pvalue)

    def both_ends(self, present: Array, dates: Array) -> Array:
        """``(1, m)``: the partners that are present on both sides."""
        return np.all([present[end].any(axis=0) for end in self._ends], axis=0)[None]


def _test_nodes(
    test: _Search | _Comparison, sides: dict[str, Side], untestable: str | None
) -> pd.DataFrame:
    """One row for each node. With two sides, the best of three tests: of each, and of both."""
    members = list(sides.values())
    candidates = {name: [side] for name, side in sides.items()}
    if len(sides) == 2:
        candidates["both"] = members
    nodes, reason = pd.RangeIndex(len(members[0].labels)), untestable or test.too_few
    tables = []
    for name, group in candidates.items():
        series = group[0].series.joined(group[1].series) if len(group) == 2 else group[0].series
        if untestable or not all(side.series.values.size for side in group):
            continue
        tested = np.flatnonzero(test.testable(series))
        if len(tested) >= MIN_NODES:
            found = test.run(series.of_nodes(tested))
            tables.append(_rows(test, group, tested, found).assign(side=name))
        elif len(tested):
            reason = f"It needs {MIN_NODES} nodes that can be tested, to learn what is ordinary."
    if tables:
        table = pd.concat(tables)
        n_tests = table.groupby(level=0).side.transform("size")
        table = table.assign(chance=table.chance / n_tests, shuffled=table.shuffled * n_tests)
        table["pvalue"] = np.maximum(table.unadjusted / table.chance, table.shuffled)
        table = table.sort_values(["pvalue", "unadjusted"], kind="stable")
        table = table[~table.index.duplicated()].copy()
        fields = (table[name].to_numpy() for name in ("unadjusted", "chance", "shuffled", "df"))
        table["pvalue"] = moves.node_pvalues(*fields)
    else:
        table = pd.DataFrame(columns=[*COLUMNS, "unadjusted"], dtype=float)
    table = table.reindex(nodes).set_axis(members[0].labels)
    return table.assign(reason=np.where(table.pvalue.isna(), reason, ""))


def _rows(
    test: _Search | _Comparison, sides: Sequence[Side], nodes: Array, found: moves.Moves
) -> pd.DataFrame:
    """The moves with their labels. ``found.shift`` has the sides one after the other."""
    labels = test.layers.labels[test.layers.order]
    shifts = np.split(found.shift, [len(sides[0].partners.positions)])[: len(sides)]
    named: list[list[list[Any]]] = [[], []]
    for start in range(0, len(nodes), NODES_AT_ONCE):
        part = slice(start, start + NODES_AT_ONCE)
        gains = sum(
            _gains(side.partners, nodes[part], shift[:, part])
            * test.both_ends(side.partners.present, found.date[part])
            for side, shift in zip(sides, shifts, strict=True)
        )
        for lists, sign in zip(named, (1, -1), strict=True):
            lists += _largest(sign * np.asarray(gains), sides[0].partners.labels)
    dates = {name: labels[getattr(found, name)] for name in ("date", "earliest", "latest")}
    columns = {name: pd.array(each.tolist()) for name, each in dates.items()} | {
        "size": np.linalg.norm(found.shift, axis=0) / np.sqrt(len(sides)),
        "df": len(found.shift),
        "chance": found.chance,
        "shuffled": found.shuffled,
        "unadjusted": found.unadjusted,
        "towards": named[0],
        "away_from": named[1],
        "width": pd.array(found.width, "Int64"),
    }
    return pd.DataFrame(columns, nodes)


def _gains(partners: Partners, nodes: Array, shifts: Array) -> Array:
    """``(nodes, m)``: what a move adds to each edge's predictor, over that edge's noise.

    Without the noise, the smallest partners would always lead, as they have the oddest positions.
    """
    weights, changes = partners.weights(nodes), shifts.T @ partners.positions
    if partners.centred:
        changes -= (np.sum(weights * changes, axis=1) * reciprocal(weights.sum(axis=1)))[:, None]
    return changes * np.sqrt(weights)


def _largest(gains: Array, labels: pd.Index) -> list[list[Any]]:
    """For each row, the labels of its largest positive entries."""
    count, names = min(N_PARTNERS, gains.shape[1]), labels.tolist()
    best = np.argpartition(-gains, count - 1, axis=1)[:, :count]
    return [
        [names[j] for j in sorted(columns, key=lambda j: -row[j]) if row[j] > 0]
        for row, columns in zip(gains, best, strict=True)
    ]
