"""Lasting changes in every part of the model at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlnet.arguments import checked_alpha, near_matches
from mlnet.errors import Refusal
from mlnet.report.summary import Summary, Table
from mlnet.results import figures
from mlnet.results.hypothesis import with_reasons
from mlnet.results.layers.breaks import Breaks, label_text
from mlnet.results.layers.part import Part
from mlnet.results.layers.report import Printed, format_pvalue
from mlnet.results.layers.timeline import NULLS, DatedBreak, Options, Timeline

COLUMNS = ["part", "date", "earliest", "latest", "width", "size", "pvalue"]


class _Change(NamedTuple):
    """A break in one part, with its p-value adjusted for the number of parts."""

    part: Part
    dated: DatedBreak
    pvalue: float
    #: The interval for its date, as positions in the sequence of layers.
    interval: tuple[int, int]


class Changes(Printed):
    """The lasting changes in all parts of a model, as `LSMResults.find_changes` returns them.

    Attributes
    ----------
    table : DataFrame
        A row for each change: its ``part``; its ``date``, the first layer that has moved, with the
        ``earliest`` and ``latest`` of a 95% interval; its ``width`` in layers; its ``size``; and
        its ``pvalue``, adjusted for the number of parts. Further columns give the ``lower`` and
        ``upper`` end of a 95% interval for the size, what the size is a ``measure`` of, and the
        ``event``, the date in ``breaks`` under which the change is counted.
    breaks : list
        The distinct dates. One event that shows in several parts counts once.
    tests : DataFrame
        By part: the ``statistic`` and adjusted ``pvalue`` for any break, the number of ``changes``
        and the ``seasons`` that were taken out. If a part cannot be tested its p-value is NaN, and
        a further column gives the ``reason``.
    pvalue : float
        For a change in any part.
    reason : str or None
        Why no part can be tested, if that p-value is NaN.
    null : str
        The null hypothesis in words.

    Notes
    -----
    Each part is searched as by `LSMResults.find_breaks`, at the level ``alpha`` over the number of
    parts that can be tested (Bonferroni). Changes in different parts are one event if the intervals
    for their dates are less than a regime apart. The event takes the date with the narrowest
    interval, and among those the one with the strongest evidence.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        options: Options,
        min_size: int | None,
        max_breaks: int | None,
        alpha: float,
    ) -> None:
        if options.null == "constant":
            raise Refusal(
                "find_changes needs null='drift' or 'stationary', since the model leaves the "
                "volume free in each layer; find_breaks takes null='constant' for other parts"
            )
        lines = [Timeline(part, options) for part in parts]
        n_tested = max(sum(not line.reason for line in lines), 1)
        self._alpha, self.null = checked_alpha(alpha), NULLS[options.null].format("each part")
        self._searches = [Breaks(line, min_size, max_breaks, alpha, n_tested) for line in lines]

        def adjusted(pvalue: float) -> float:
            return float(np.minimum(pvalue * n_tested, 1))

        place = parts[0].position
        changes = [
            _Change(
                line.part,
                each,
                adjusted(each.found.pvalue),
                (place(each.earliest), place(each.latest)),
            )
            for line, search in zip(lines, self._searches, strict=True)
            for each in search.dated
        ]
        self._events = sorted(
            _events(changes, lines[0].min_layers(min_size)),
            key=lambda event: place(event[0].dated.date),
        )
        self.breaks = [event[0].dated.date for event in self._events]
        self.table = pd.DataFrame(
            [_row(change, event[0]) for event in self._events for change in event],
            columns=[*COLUMNS, "lower", "upper", "measure", "event"],
        )
        rows = [
            (each.statistic, adjusted(each.pvalue), len(each.breaks), ", ".join(each.seasons))
            for each in self._searches
        ]
        names = pd.Index([part.name for part in parts], name="part")
        self.tests = with_reasons(
            pd.DataFrame(rows, names, ["statistic", "pvalue", "changes", "seasons"]),
            [each.reason for each in self._searches],
        )
        self.pvalue = float(self.tests.pvalue.min())
        self.reason = self._searches[0].reason if np.isnan(self.pvalue) else None

    def of(self, part: str) -> Breaks:
        """The search in one part, at the level that it was given.

        Parameters
        ----------
        part : str

        Returns
        -------
        Breaks
        """
        names = list(self.tests.index)
        if part not in names:
            raise ValueError(f"unknown part {part!r}; {near_matches(part, names)}")
        return self._searches[names.index(part)]

    def summary(self) -> Summary:
        rows = [
            [
                change.part.name,
                *map(label_text, (change.dated.date, change.dated.earliest, change.dated.latest)),
                str(change.dated.width),
                change.dated.size.formatted(change.dated.size.value),
                format_pvalue(change.pvalue),
            ]
            for event in self._events
            for change in event
        ]
        header = ["part", "from", "earliest", "latest", "layers", "size", "P"]
        tables = [Table(rows, header, "Lasting changes")] * bool(rows)
        lead = [self._headline(), *map(_paragraph, self._events), self._unchanged()]
        return Summary(tables, self._notes(), [paragraph for paragraph in lead if paragraph])

    def _headline(self) -> str:
        part, count = self._searches[0].line.part, len(self.breaks)
        first, last = map(label_text, part.labels[part.order[[0, -1]]])
        span = f"the {len(part.order)} layers from {first} to {last}"
        if self.reason:
            return f"The test cannot be made on {span}."
        found = {0: "No lasting change was", 1: "One lasting change was"}
        return f"{found.get(count, f'{count} lasting changes were')} found in {span}."

    def _unchanged(self) -> str:
        quiet = [
            f"{each.line.part.noun} (p = {pvalue:.2f})"
            for each, pvalue in zip(self._searches, self.tests.pvalue, strict=True)
            if not each.breaks and not each.reason
        ]
        return f"No break stands out in {_listed(quiet, 'or')}." if quiet else ""

    def _notes(self) -> list[str]:
        notes = [
            f"H0: {self.null}. The chance of any false alarm is {self._alpha:g}, and p-values are "
            "adjusted for the number of parts. Intervals are at 95%."
        ]
        seasons: dict[str, list[str]] = {}
        for search in self._searches:
            part = search.line.part
            if search.reason:
                notes.append(f"{_capitalised(part.noun)} cannot be tested. {search.reason}")
                continue
            notes.append(f"The size for {part.name} is {part.measure}." * bool(search.breaks))
            notes += [search.line.passed_over, part.caveat]
            notes.append(
                f"{_capitalised(part.noun)} may have more: raise max_breaks." * search.capped
            )
            for cycle in search.seasons:
                seasons.setdefault(cycle, []).append(part.name)
        notes += [
            f"A seasonal pattern by {cycle} was taken out of {_listed(names, 'and')}."
            for cycle, names in seasons.items()
        ]
        if empty := np.count_nonzero(~part.fitted.sample.layers):
            notes.append(f"Layers without a usable cell are left out: {empty}.")
        return [note for note in notes if note]

    def plot(self, ax: Any = None) -> Any:
        """Draw each part over the layers, with the breaks that were fitted to it.

        Seasons and controls are taken out. A part with many series shows the few that moved most.
        Shading runs from the first layer that has moved to the last that the break takes.

        Parameters
        ----------
        ax : array of Axes, optional
            One for each part that was tested.

        Returns
        -------
        array of Axes
        """
        if self.reason:
            raise Refusal(f"there is nothing to draw. {self.reason}")
        return figures.changes([each for each in self._searches if not each.reason], ax)


def _events(changes: Sequence[_Change], min_size: int) -> list[list[_Change]]:
    """Group the changes. Each group starts with the one that is dated best."""
    events: list[list[_Change]] = []
    for change in sorted(changes, key=lambda each: (np.ptp(each.interval), each.pvalue)):
        open_events = [e for e in events if all(other.part is not change.part for other in e)]
        nearest = min(open_events, key=lambda event: _apart(change, event[0]), default=None)
        if nearest and _apart(change, nearest[0]) < min_size:
            nearest.append(change)
        else:
            events.append([change])
    return events


def _apart(one: _Change, other: _Change) -> int:
    """The layers between the intervals for two dates; negative if they overlap."""
    return max(one.interval[0] - other.interval[1], other.interval[0] - one.interval[1])


def _row(change: _Change, leader: _Change) -> tuple[Any, ...]:
    part, each = change.part, change.dated
    dates, size = (each.date, each.earliest, each.latest), each.size
    return (
        *(part.name, *dates, each.width, size.value, change.pvalue),
        *(*size.interval, part.measure, leader.dated.date),
    )


def _paragraph(event: Sequence[_Change]) -> str:
    sentences, date = [], event[0].dated.date
    for part, each, pvalue, _ in event:
        pace = "at once" if each.width == 1 else f"over {each.width} layers"
        start = "" if each.date == date else f" from {label_text(each.date)}"
        evidence = "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:.3f}"
        did = part.describe(each.shift, each.regimes)
        sentences += [f"{_capitalised(part.noun)} {did}, {pace}{start} ({evidence})."]
        sentences += [part.details(each.shift, each.regimes), part.carrier(each.regimes)]
    return f"From {label_text(date)}: " + " ".join(filter(None, sentences))


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def _listed(items: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
