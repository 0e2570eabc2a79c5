"""The methods of the results that compare layers."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.results.layers import comparisons
from mlnet.results.layers.breaks import Breaks, BreakTest
from mlnet.results.layers.comparisons import Differences, LayerComparison
from mlnet.results.layers.groups import GroupComparison, LayerRegression
from mlnet.results.layers.view import LayerView
from mlnet.results.restrictions import RestrictionResults
from mlnet.seeds import seed_from


class LayerResults(RestrictionResults):
    """The part of `LSMResults` that compares layers. All tests use the clear dimensions only."""

    @cached_property
    def _view(self) -> LayerView:
        return LayerView(self)

    @cached_property
    def _adjacent(self) -> dict[str, Differences]:
        return {}

    def adjacent_differences(self, entrywise: bool) -> Differences:
        """Each layer less the one before, with errors for single entries or whole matrices."""
        view, key = self._view, "entrywise" if entrywise else "whole"
        view.require_order("a comparison of adjacent layers")
        if key not in self._adjacent:
            self._adjacent[key] = Differences.between(
                view, view.order[:-1], view.order[1:], entrywise
            )
        return self._adjacent[key]

    def compare_layers(self, a: Any, b: Any, alpha: float = 0.05) -> LayerComparison:
        """Test that two layers have exactly the same matrix, as a whole and entry by entry."""
        return LayerComparison(self._view, a, b, alpha)

    def adjacent_tests(
        self, alpha: float = 0.05, correction: str | None = "holm", entrywise: bool = False
    ) -> pd.DataFrame:
        """Test each layer for being exactly equal to the one before.

        Parameters
        ----------
        correction : str or None
            For the number of tests: any method of statsmodels' ``multipletests``, or ``"fdr"``.
        entrywise : bool
            Take the largest t-statistic of any entry, with Bonferroni's p-value, in place of the
            Wald test. With ``correction=None`` this is the paper's section 4.2.

        Returns
        -------
        DataFrame
            By the later layer: ``statistic``, ``pvalue``, ``pvalue_adj``, ``reject``,
            ``effect_size`` and ``unusual``. A change is unusual if it is rejected and also stands
            out from the other changes.
        """
        return comparisons.adjacent_tests(
            self._view, self.adjacent_differences(entrywise), alpha, correction, entrywise
        )

    def pairwise_tests(self, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
        """Test every pair of layers for being exactly equal; see `adjacent_tests`."""
        return comparisons.pairwise_tests(self._view, alpha, correction)

    def layer_distances(self) -> pd.DataFrame:
        """The effect size between every two layers."""
        view = self._view
        if len(view.order) > (most := comparisons.MAX_PAIRED_ENTRIES // 2):
            raise ValueError(
                f"{len(view.order):,} layers are too many for distances; the limit is {most:,}"
            )
        values, labels = view.values[view.order], view.labels[view.order]
        distances = [view.relative_norm(values - one, (values + one) / 2) for one in values]
        return pd.DataFrame(np.array(distances), labels, labels)

    def compare_groups(self, a: Any, b: Any, rng: Any = 0) -> GroupComparison | BreakTest:
        """Test that two lists of layers differ by no more than layers ordinarily vary.

        If one list comes wholly before the other in time, they are a break at a known date, and
        the result is that of `break_test` on their layers.
        """
        view = self._view
        return group_test(view, view.numbers(a), view.numbers(b), seed_from(rng))

    def regress_layers(self, formula: str, data: Any, rng: Any = 0) -> LayerRegression:
        """Regress the matrices on variables of the layers, with a joint test for each term.

        Parameters
        ----------
        formula : str
            Such as ``"~ weekend + holiday"``.
        data : DataFrame
            One row for each layer, with its label in the index or in a column. A table without
            labels must list the layers in the model's order.
        """
        return LayerRegression(
            self._view, formula, data, patsy.EvalEnvironment.capture(1), seed_from(rng)
        )

    def break_test(
        self,
        at: Any = None,
        null: str = "drift",
        trim: float = 0.15,
        controls: Any = None,
        rng: Any = 0,
    ) -> BreakTest:
        """Test for one lasting break.

        Parameters
        ----------
        at : label, optional
            The first layer of the new regime, if it is known.
        null : {"drift", "stationary", "constant"}
            What the matrices do without a break: a random walk plus noise, perhaps with a trend;
            stationary noise around one level; or nothing at all.
        trim : float
            The share of the layers at each end in which no break is looked for.
        controls : DataFrame, Series or array, optional
            Variables of the layers, such as a weekend dummy, matched as in `regress_layers`. A
            column that serves to match the layers is not a control.
        rng : seed or Generator
            For the simulated critical values.
        """
        return BreakTest(self._view, at, null, trim, controls, seed_from(rng))

    def find_breaks(
        self,
        null: str = "drift",
        min_size: int = 3,
        max_breaks: int | None = None,
        controls: Any = None,
        alpha: float = 0.05,
        rng: Any = 0,
    ) -> Breaks:
        """Date several lasting breaks. Where there is none, one is reported with chance ``alpha``.

        ``min_size`` is the fewest layers in a regime, and ``max_breaks`` is 5 by default. The other
        arguments are those of `break_test`.
        """
        return Breaks(self._view, null, min_size, max_breaks, controls, alpha, seed_from(rng))


def group_test(
    view: LayerView, first: Array, second: Array, seed: int
) -> GroupComparison | BreakTest:
    """The test that suits two groups of layers, given by their positions."""
    if shared := set(first) & set(second):
        raise ValueError(f"layer {view.labels[shared.pop()]} is in both groups")
    both = view.order[np.isin(view.order, [*first, *second])]
    changes = np.flatnonzero(np.diff(np.isin(both, second)))
    if view.results.model.ordered and len(changes) == 1:
        return BreakTest(
            view.of_layers(both), view.labels[both[changes[0] + 1]], "drift", 0, None, seed
        )
    return GroupComparison(view, first, second, seed)
