"""Tests that two layers have exactly the same matrix: one pair, all neighbours, or all pairs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, near_matches
from mlnet.inference.changes.jumps import jump_pvalues
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.inference.wald import wald_pvalue
from mlnet.predictor.blocks import invert_stack, reciprocal
from mlnet.report.summary import Summary, Table
from mlnet.results.hypothesis import why_untestable, with_reasons
from mlnet.results.layers.report import Difference, format_number
from mlnet.results.layers.view import LayerView

#: All pairs are compared only if the layers have no more entries than this in all.
MAX_PAIRED_ENTRIES = 6000
#: A correlation matrix with a smaller eigenvalue is singular.
MIN_EIGENVALUE = 1e-10
EXACTLY_EQUAL = "the two layers have exactly the same connection matrix"


class Differences(NamedTuple):
    """Between pairs of layers: the estimates ``(pairs, q)``, their covariances and their df."""

    values: Array
    spread: VarianceBlocks
    df: Array

    @classmethod
    def between(
        cls, view: LayerView, first: Array, second: Array, entrywise: bool
    ) -> "Differences":
        """Single entries depend on the axes, and carry the error in those."""
        count, shape = len(first), (len(first), len(view.labels))
        mix = sparse.csr_array(
            (
                np.repeat([-1.0, 1.0], count),
                (np.tile(np.arange(count), 2), np.append(first, second)),
            ),
            shape,
        )
        spread, df = view.covariance.of_combinations(mix, view.entries, rotation_error=entrywise)
        return cls(view.values[second] - view.values[first], spread, df)

    def joint(self) -> tuple[Array, Array]:
        """The Wald statistics and their p-values; NaN where a covariance is singular."""
        count, width = self.values.shape
        if not width:
            return np.full(count, np.nan), np.full(count, np.nan)
        blocks, scale = self.spread.blocks, reciprocal(np.sqrt(self.spread.variance))
        least = np.linalg.eigvalsh(blocks * scale[:, :, None] * scale[:, None])[:, 0]
        statistics = np.einsum("pa,pab,pb->p", self.values, invert_stack(blocks), self.values)
        statistics = np.where(least > MIN_EIGENVALUE, statistics, np.nan)
        return statistics, wald_pvalue(statistics, width, self.df)

    def reasons(self, view: LayerView, statistics: Array, pvalues: Array) -> list[str | None]:
        """Why each test that has no p-value cannot be made."""
        reasons: list[str | None] = [None] * len(pvalues)
        for pair in np.flatnonzero(np.isnan(pvalues)):
            reasons[pair] = view.untestable or why_untestable(
                statistics[pair], len(view.entries), self.df[pair]
            )
        return reasons

    def separate(self) -> tuple[Array, Array]:
        """Each entry's t-statistic and p-value."""
        tvalues = self.values / np.sqrt(self.spread.variance)
        return tvalues, 2 * special.stdtr(self.entry_df, -np.abs(tvalues))

    @property
    def entry_df(self) -> Array:
        return np.where(np.isfinite(self.df)[:, None], self.spread.df, np.inf)


class LayerComparison(Difference):
    """The test that two layers have exactly the same connection matrix.

    Attributes
    ----------
    statistic, pvalue : float
        The Wald test of the whole matrix.
    df : int
        The number of entries that are compared.
    reason : str or None
        Why the test cannot be made, if its p-value is NaN.
    effect_size : float
        The norm of the difference over that of the mean matrix; with pair effects, the norm alone.
    effect_size_interval : (float, float)
        A 95% interval for it.
    entries : DataFrame
        The paper's (25) to (27): each entry's ``difference``, second less first, with its ``bse``,
        ``tvalue`` and ``pvalue``, and whether Bonferroni's rule would ``reject`` it.
    reject : bool
        Whether that rule rejects any entry.

    Notes
    -----
    For the difference ``d`` between the two vectors of entries, the statistic is
    ``d' Var(d)^-1 d``. ``Var(d)`` includes the covariance between the layers.
    """

    def __init__(self, view: LayerView, a: Any, b: Any, alpha: float) -> None:
        super().__init__(view)
        first, second = (np.array([view.number(label)]) for label in (a, b))
        if first == second:
            raise ValueError(f"compare_layers needs two different layers; got {a!r} twice")
        self._names = [view.fitted.layout.layers[each[0]] for each in (first, second)]
        self.null = f"layers {' and '.join(self._names)} have exactly the same connection matrix"
        whole, single = (Differences.between(view, first, second, each) for each in (False, True))
        mean = view.values[[first[0], second[0]]].mean(axis=0)
        size = view.effect_size(whole.values[0], whole.spread.blocks[0], whole.df[0], mean)
        statistics, pvalues = whole.joint()
        self._conclude(statistics[0], pvalues[0], size, first, second)
        (self.reason,) = whole.reasons(view, statistics, pvalues)
        tvalues, pvalues = single.separate()
        columns = {
            "difference": single.values,
            "bse": np.sqrt(single.spread.variance),
            "tvalue": tvalues,
            "pvalue": pvalues,
        }
        self.entries = pd.DataFrame(
            {name: values[0] for name, values in columns.items()}, view.stems
        )
        self.entries["reject"] = self.entries.pvalue * self.df < checked_alpha(alpha)
        self.reject, self._alpha = bool(self.entries.reject.any()), alpha

    def summary(self) -> Summary:
        rows = [
            [name, *map(format_number, figures), "yes" * reject]
            for name, *figures, reject in self.entries.itertuples()
        ]
        table = Table(rows, ["", "difference", "std err", "t", "P>|t|", "Bonferroni"])
        outcome = "rejects" if self.reject else "does not reject"
        verdict = f"Entry by entry, Bonferroni's rule {outcome} it at {self._alpha:g}."
        return self._summary(
            f"Layer {self._names[1]} against {self._names[0]}", self._figures, [table], [verdict]
        )


def adjacent_tests(
    view: LayerView, differences: Differences, alpha: float, correction: str | None, entrywise: bool
) -> pd.DataFrame:
    """See `LSMResults.adjacent_tests`."""
    statistics, pvalues = differences.joint()
    if entrywise and len(view.entries):
        tvalues, each = differences.separate()
        statistics, pvalues = (
            np.abs(tvalues).max(axis=1),
            np.minimum(each.min(axis=1) * len(view.entries), 1),
        )
    table = _tests(view, view.order[:-1], view.order[1:], statistics, pvalues, alpha, correction)
    table["unusual"] = table.reject
    if len(view.entries):
        standing_out = np.nan_to_num(jump_pvalues(view.series(), differences.spread.blocks), nan=1)
        table["unusual"] &= _adjusted(standing_out, alpha, correction) < alpha
    table = with_reasons(table, differences.reasons(view, statistics, pvalues))
    table.attrs["null"] = EXACTLY_EQUAL
    return table.set_axis(view.labels[view.order[1:]].rename("layer"))


def pairwise_tests(view: LayerView, alpha: float, correction: str | None) -> pd.DataFrame:
    """See `LSMResults.pairwise_tests`."""
    order, width, covariance = view.order, len(view.entries), view.covariance
    if (size := len(order) * max(width, 4)) > MAX_PAIRED_ENTRIES:
        raise ValueError(
            f"{len(order):,} layers with {size:,} entries are too many to compare in pairs, and "
            f"the limit is {MAX_PAIRED_ENTRIES:,} entries; use adjacent_tests or compare_groups"
        )
    count = len(order)
    each = sparse.eye_array(len(view.labels), format="csr")[order]
    matrix = covariance.of_contrasts(view.contrasts(each), rotation_error=False).reshape(
        count, width, count, width
    )
    a, b = np.triu_indices(count, 1)
    blocks = matrix[a, :, a] + matrix[b, :, b] - matrix[a, :, b] - matrix[b, :, a]
    # A pair gets the degrees of freedom of its worse layer, each against the one before it.
    df = covariance.of_combinations(
        each - each[np.r_[1, : count - 1]], view.entries, rotation_error=False
    )[1]
    values = view.values[order[b]] - view.values[order[a]]
    differences = Differences(values, VarianceBlocks(blocks, 0 * values), np.minimum(df[a], df[b]))
    statistics, pvalues = differences.joint()
    table = _tests(view, order[a], order[b], statistics, pvalues, alpha, correction)
    table = with_reasons(table, differences.reasons(view, statistics, pvalues))
    table.attrs["null"] = EXACTLY_EQUAL
    return table.set_axis(
        pd.MultiIndex.from_arrays(
            [view.labels[order[a]], view.labels[order[b]]], names=["first", "second"]
        )
    )


def layer_distances(view: LayerView) -> pd.DataFrame:
    """See `LSMResults.layer_distances`."""
    if len(view.order) > (limit := MAX_PAIRED_ENTRIES // 2):
        raise ValueError(
            f"{len(view.order):,} layers are too many for distances; the limit is {limit:,}"
        )
    values, labels = view.values[view.order], view.labels[view.order]
    distances = [view.relative_norm(values - one, (values + one) / 2) for one in values]
    return pd.DataFrame(np.array(distances), labels, labels)


def _tests(
    view: LayerView,
    first: Array,
    second: Array,
    statistics: Array,
    pvalues: Array,
    alpha: float,
    correction: str | None,
) -> pd.DataFrame:
    adjusted, one, other = (
        _adjusted(pvalues, checked_alpha(alpha), correction),
        view.values[first],
        view.values[second],
    )
    return pd.DataFrame(
        {
            "statistic": statistics,
            "pvalue": pvalues,
            "pvalue_adj": adjusted,
            "reject": adjusted < alpha,
            "effect_size": view.relative_norm(other - one, (one + other) / 2),
        }
    )


def _adjusted(pvalues: Array, alpha: float, correction: str | None) -> Array:
    from statsmodels.stats.multitest import multipletests, multitest_methods_names

    if correction is None:
        return pvalues
    names = {name: name for name in [*multitest_methods_names, "bonferroni", "holm", "sidak"]} | {
        "fdr": "fdr_bh"
    }
    if correction not in names:
        raise ValueError(f"unknown correction {correction!r}; {near_matches(correction, names)}")
    adjusted, made = pvalues.copy(), ~np.isnan(pvalues)
    if made.any():
        adjusted[made] = multipletests(pvalues[made], alpha, names[correction])[1]
    return adjusted
