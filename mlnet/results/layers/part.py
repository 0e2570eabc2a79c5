"""A part of the model, seen as a few numbers in each layer. Tests over layers take any part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from mlnet._typing import Array
from mlnet.data.labels import as_text, label_number
from mlnet.data.times import label_times, require_unambiguous
from mlnet.errors import Refusal
from mlnet.inference.changes.found import Shift
from mlnet.inference.changes.series import Series
from mlnet.results.fit import FittedModel

#: The most columns that a figure shows of one part.
MAX_SHOWN = 4
NEEDS_DATA = "It needs the data, and these results were saved without them."


class EffectSize(NamedTuple):
    """The size of a change, with a 95% interval. A ``relative`` one is printed in percent."""

    value: float
    interval: tuple[float, float]
    relative: bool

    @classmethod
    def with_error(cls, value: float, bse: float, df: float) -> "EffectSize":
        """With Student's interval."""
        margin = float(special.stdtrit(df, 0.975) * bse)
        return cls(float(value), (float(value - margin), float(value + margin)), False)

    def formatted(self, value: float) -> str:
        return f"{value:.1%}" if self.relative else f"{value:.3g}"

    def as_movement(self) -> str:
        """Such as "fell by 20% (15% to 25%)"."""
        if self.value >= 0:
            return f"rose by {self}"
        low, high = self.interval
        return f"fell by {EffectSize(-self.value, (-high, -low), self.relative)}"

    def __str__(self) -> str:
        if np.isnan(self.value):
            return ""
        return "{} ({} to {})".format(*map(self.formatted, (self.value, *self.interval)))


class Regimes(NamedTuple):
    """The positions in the model of the layers before and after a change."""

    before: Array
    after: Array


class Part(ABC):
    """The layers that have a usable cell, in their sequence, and this part's estimates in them.

    Attributes
    ----------
    name, noun, measure
        What ``on=`` calls the part, what a sentence calls it, and what its effect size measures.
    axis_label
        What a figure calls its values.
    order
        The positions of those layers in the model.
    values : (T, q)
        In all layers of the model.
    stems
        The names of the ``q`` columns.
    units : (q,) or float
        What the columns are divided by, to make them comparable.
    variances : (T,)
        The sampling variance of a layer's estimates in those units, summed over the columns.
    max_components
        The most directions in which a break is looked for.
    untestable
        The reason, if no test can be made.
    caveat
        What a test leaves out.
    """

    name: str
    noun: str
    measure: str
    axis_label: str
    units: Array | float = 1.0
    max_components: int | None = None
    untestable: str | None = None
    caveat = ""

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted, self.model, self.labels = fitted, fitted.model, fitted.model.layers
        sequence, active = fitted.model.network.sequence, fitted.sample.layers
        self.order = np.flatnonzero(active) if sequence is None else sequence[active[sequence]]
        if len(self.order) < 2:
            raise ValueError("layers cannot be compared: there is only one")
        self.stems: list[str] = []
        self.values, self.variances = np.zeros((len(active), 0)), np.zeros(len(active))

    @abstractmethod
    def size(self, shift: Shift, regimes: Regimes) -> EffectSize:
        """The size of a break, as ``measure`` defines it."""

    @abstractmethod
    def describe(self, shift: Shift, regimes: Regimes) -> str:
        """What a break did, as the predicate of a sentence about ``noun``."""

    def details(self, shift: Shift, regimes: Regimes) -> str:
        """Any further sentences about a break."""
        return ""

    def carrier(self, regimes: Regimes) -> str:
        """A sentence that names a node which carries a break, if one does."""
        return ""

    def without_movers(
        self, shift: Shift, estimate: Callable[["Part"], Shift]
    ) -> tuple[Shift, Sequence[str]] | None:
        """A break without a few nodes whose moves could pass for it, and their names.

        ``estimate`` fits the same break to other values of this part.
        """
        return None

    def shown(self, shifts: Sequence[Shift]) -> Array:
        """The columns for a figure: those that the breaks move most, or that vary most."""
        moves = np.array([shift.values for shift in shifts]) if shifts else self.values[self.order]
        moves = (moves if shifts else moves - moves.mean(axis=0)) / self.units
        return np.sort(np.argsort(-np.sum(moves**2, axis=0), kind="stable")[:MAX_SHOWN])

    def sampling_covariance(self, mix: sparse.csr_array, contrast: Array) -> tuple[Array, float]:
        """That of the columns in each ``(B, T)`` sum of layers, and the df of one contrast."""
        raise Refusal(
            f"null='constant' is not offered for {self.noun}, which the model leaves free in each "
            "layer; use 'stationary' or 'drift'"
        )

    def number(self, label: Any) -> int:
        """The position of a layer that has a usable cell, from its label or the label's text."""
        number = label_number(self.labels, label, "layer")
        if not self.fitted.sample.layers[number]:
            raise ValueError(f"layer {label} has no usable cell to test")
        return number

    def numbers(self, labels: Any) -> Array:
        """Those of one label or of several, each once. Layers without one are an error."""
        several = isinstance(labels, Iterable) and not isinstance(labels, str | tuple)
        several = several or (isinstance(labels, tuple) and labels not in self.labels)
        numbers = np.array(
            [self.number(label) for label in (labels if several else [labels])], dtype=int
        )
        if not len(numbers) or len(set(numbers)) < len(numbers):
            raise ValueError("a group must name at least one layer, and each layer once")
        return numbers

    def position(self, label: Any) -> int:
        """A layer's place in `order`."""
        if not len(found := np.flatnonzero(self.order == self.number(label))):
            raise ValueError(f"layer {label} has no estimate of {self.noun}")
        return int(found[0])

    def of_layers(self, order: Array) -> Self:
        """The same part in some of its layers."""
        view = copy(self)
        view.order = order
        return view

    def require_order(self, what: str) -> None:
        if not self.model.ordered:
            require_unambiguous(self.labels)
            raise ValueError(
                f"{what} needs layers that form a sequence; label them with numbers or dates, or "
                "give the model layers in their order and ordered=True"
            )

    def aligned(self, data: Any, argument: str) -> pd.DataFrame:
        """A table with one row for each layer of `order`, found by label wherever it has labels."""
        table = pd.DataFrame(data)
        names = np.array(self.fitted.layout.layers)[self.order]
        unlabelled = table.index.equals(pd.RangeIndex(len(table))) and table.index.name is None
        # Labels in the index come first, then those in a column, and row numbers last.
        for column in [*[None] * (not unlabelled), *(table.columns if table.shape[1] > 1 else [])]:
            text = pd.Index(as_text(table.index if column is None else pd.Index(table[column])))
            if text.is_unique and (rows := text.get_indexer(names)).min() >= 0:
                return table.iloc[rows].rename_axis(columns=column)
        if unlabelled and len(table) == len(self.labels):
            return table.iloc[self.order]
        raise ValueError(
            f"{argument} must have a row for each layer, with the layer's label in its index or in "
            f"a column; the labels run {', '.join(names[:3])}, ..."
        )

    def series(self, controls: Any = None) -> Series:
        """The layers of `order` as a time series."""
        regressors = np.zeros((len(self.order), 0))
        if controls is not None:
            table = self.aligned(controls, "controls")
            # The column that holds the labels is no control.
            table = table.loc[:, table.columns != table.columns.name]
            if table.isna().any(axis=None):
                raise ValueError(
                    f"controls has a missing value in {table.columns[table.isna().any()][0]!r}"
                )
            regressors = pd.get_dummies(table, drop_first=True).to_numpy(dtype=float)
        times = label_times(self.labels, self.order)
        values = self.values[self.order] / self.units
        return Series(values, times, self.variances[self.order], regressors)
