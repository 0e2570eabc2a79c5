"""The fitted matrices as a sample of layers."""

from collections.abc import Iterable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.labels import as_text, label_number
from mlnet.data.times import label_times, require_unambiguous
from mlnet.inference.changes.series import Series
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.wald import wald_radius
from mlnet.predictor.blocks import reciprocal
from mlnet.results import notes
from mlnet.results.fit import FittedModel


class EffectSize(NamedTuple):
    """The norm of a difference over that of the mean matrix, with a 95% interval."""

    value: float
    interval: tuple[float, float]
    relative: bool

    def __str__(self) -> str:
        if np.isnan(self.value):
            return ""
        value, low, high = (
            f"{v:.1%}" if self.relative else f"{v:.3g}" for v in (self.value, *self.interval)
        )
        return f"{value} ({low} to {high})"


class LayerView:
    """The layers that have a matrix, in their sequence, and the entries that can be tested.

    Attributes
    ----------
    order
        The positions of those layers in the model.
    entries, stems
        The entries' positions in a flattened matrix, and their names.
    values : (T, q)
        Their estimates in all layers of the model.
    untestable : str or None
        If there is no such entry, the reason why no test can be made.
    """

    def __init__(self, fitted: FittedModel, covariance: Sandwich) -> None:
        self.fitted, self.covariance, self.model = fitted, covariance, fitted.model
        model, layout = fitted.model, fitted.layout
        if model.form.common or not any(fitted.rank):
            cause = (
                "common_connection=True has one matrix"
                if model.form.common
                else "rank=0 has no matrix"
            )
            raise ValueError(f"layers cannot be compared: a model with {cause}")
        sequence, active = model.network.sequence, fitted.sample.layers
        self.order = np.flatnonzero(active) if sequence is None else sequence[active[sequence]]
        if len(self.order) < 2:
            raise ValueError("layers cannot be compared: there is only one")
        self.labels, self.entries = model.layers, layout.entries[fitted.clear_entries]
        self.stems = [
            stem for stem, clear in zip(layout.stems, fitted.clear_entries, strict=True) if clear
        ]
        self.values = fitted.connection.reshape(len(active), -1)[:, self.entries]
        self.untestable = None if len(self.entries) else notes.unclear(fitted)
        rows, columns = np.divmod(self.entries, fitted.rank[1])
        # An undirected entry off the diagonal stands for two.
        self._sizes = np.sqrt(1 + (rows != columns) * (not model.directed))

    def number(self, label: Any) -> int:
        """The position of a layer that has a matrix, from its label or the label's text."""
        number = label_number(self.labels, label, "layer")
        if not self.fitted.sample.layers[number]:
            raise ValueError(f"layer {label} has no usable cell to test")
        return number

    def numbers(self, labels: Any) -> Array:
        """Those of one label or of several, each once. Layers without a matrix are an error."""
        several = isinstance(labels, Iterable) and not isinstance(labels, str | tuple)
        several = several or (isinstance(labels, tuple) and labels not in self.labels)
        numbers = np.array(
            [self.number(label) for label in (labels if several else [labels])], dtype=int
        )
        if not len(numbers) or len(set(numbers)) < len(numbers):
            raise ValueError("a group must name at least one layer, and each layer once")
        return numbers

    def of_layers(self, order: Array) -> "LayerView":
        """The same view of some of its layers."""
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
        # Model-based variances, since an error that persists in a pair does not set layers apart.
        variances = self.fitted.model_based_variances[self.order][:, self.entries].sum(axis=1)
        times = label_times(self.labels, self.order)
        return Series(self.values[self.order], times, variances, regressors)

    def relative_norm(self, difference: Array, mean: Array) -> Array:
        """The effect size ``|difference| / |mean|``, along the last axis.

        With pair effects the mean matrix is not identified, and the norm is not divided by it.
        """
        if self.untestable:
            return np.full(difference.shape[:-1], np.nan)
        norms = np.linalg.norm(difference * self._sizes, axis=-1)
        if self.model.pair_effects:
            return norms
        return norms * reciprocal(np.asarray(np.linalg.norm(mean * self._sizes, axis=-1)))

    def effect_size(
        self, difference: Array, covariance: Array, df: float, mean: Array
    ) -> EffectSize:
        """The effect size, with an interval from projecting the confidence ellipsoid."""
        relative = not self.model.pair_effects
        if not len(difference):
            return EffectSize(np.nan, (np.nan, np.nan), relative)
        scaled, spread = difference * self._sizes, covariance * np.outer(self._sizes, self._sizes)
        norm, radius = (
            max(float(np.linalg.norm(scaled)), 1e-300),
            wald_radius(0.05, len(scaled), df),
        )
        low = (
            max(1 - radius * np.sqrt(scaled @ spread @ scaled) / norm**2, 0) if norm > 1e-100 else 0
        )
        high = 1 + radius * np.sqrt(np.linalg.eigvalsh(spread)[-1]) / norm
        value = float(self.relative_norm(difference, mean))
        return EffectSize(value, (float(value * low), float(value * high)), relative)


def shuffled_blocks(count: int, draws: int, block: int, rng: Any) -> list[Array]:
    """Random orders of ``count`` layers, in which runs of ``block`` layers stay together."""
    if not (draws >= 1 and 1 <= block <= count // 2):
        raise ValueError(f"a placebo needs a draw, and a block of 1 to {count // 2} layers")
    blocks, rng = np.split(np.arange(count), range(block, count, block)), np.random.default_rng(rng)
    return [np.concatenate([blocks[i] for i in rng.permutation(len(blocks))]) for _ in range(draws)]
