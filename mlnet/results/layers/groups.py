"""Groups of layers, and regressions on what is known about them. The layer is the sampling unit."""

from typing import Any

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.data.formula import build_design, parse, refuse_empty_terms
from mlnet.errors import Refusal
from mlnet.inference.changes.regression import TermTest, term_test
from mlnet.report.summary import Summary, Table
from mlnet.results.hypothesis import not_tested, with_reasons
from mlnet.results.layers.breaks import BreakTest
from mlnet.results.layers.report import Difference, Report, format_number
from mlnet.results.layers.timeline import Options
from mlnet.results.layers.view import LayerView, shuffled_blocks

REFERENCES = {
    "Hotelling": "Layers are taken to be independent (Hotelling's test, with unequal variances).",
    "cosine": "Layers may be correlated over time (cosine long-run variance).",
    "permutation": "Layers are too few for Hotelling's test, and are permuted instead.",
}


def _test(view: LayerView, layers: Array, design: Array, columns: slice, seed: int) -> TermTest:
    if not len(view.entries):
        nothing = np.zeros((len(design.T[columns]), 0))
        return TermTest(nothing, np.zeros((0, 0)), np.nan, np.inf, np.nan, "Hotelling")
    return term_test(view.values[layers], design, columns, view.model.ordered, seed)


def _reason(view: LayerView, test: TermTest) -> str | None:
    if not np.isnan(test.pvalue):
        return None
    return view.untestable or "The layers are too few: every permutation gives the same statistic."


class GroupComparison(Difference):
    """The test that two groups of layers have the same mean matrix, with layers as the sample.

    It is the test of a dummy variable in a `LayerRegression`.

    Attributes
    ----------
    statistic, pvalue : float
        The Wald test of the difference in means.
    df : int
        The number of entries that are compared.
    reason : str or None
        Why the test cannot be made, if its p-value is NaN.
    effect_size : float
        The norm of the difference over that of the mean matrix; with pair effects, the norm alone.
    effect_size_interval : (float, float)
        A 95% interval for it.
    reference : {"Hotelling", "cosine", "permutation"}
        Where the p-value comes from; see `LayerRegression`.
    means : (2, k1, k2) array
        Each group's mean matrix.
    """

    _view: LayerView
    null = "the two groups differ by no more than layers ordinarily vary"

    def __init__(self, view: LayerView, first: Array, second: Array, seed: int) -> None:
        super().__init__(view)
        self._layers, self._seed = view.order[np.isin(view.order, [*first, *second])], seed
        self._member = np.isin(self._layers, second)
        test = self._test(self._member)
        mean = (view.values[first].mean(axis=0) + view.values[second].mean(axis=0)) / 2
        size = view.effect_size(test.coef[0], test.covariance, test.df, mean)
        self._conclude(test.statistic, test.pvalue, size, first, second)
        self.reference, self.reason = test.reference, _reason(view, test)
        self.means = np.array(
            [view.fitted.connection[each].mean(axis=0) for each in (first, second)]
        )

    def _test(self, member: Array) -> TermTest:
        return _test(
            self._view,
            self._layers,
            np.column_stack([np.ones(len(member)), member]),
            slice(1, 2),
            self._seed,
        )

    def placebo(self, draws: int = 200, block: int = 1, rng: Any = 0) -> pd.Series:
        """Repeat the test with the layers assigned to the groups at random.

        Parameters
        ----------
        draws : int
        block : int
            Runs of this many consecutive layers stay together.
        rng : seed or Generator

        Returns
        -------
        Series
            One p-value for each draw. About 5% of them should fall below 0.05.
        """
        orders = shuffled_blocks(len(self._member), draws, block, rng)
        return pd.Series(
            [self._test(self._member[order]).pvalue for order in orders], name="pvalue"
        )

    def summary(self) -> Summary:
        sizes = {"Layers": " and ".join(str(len(side)) for side in self._sides)}
        return self._summary(
            "Comparison of two groups", sizes | self._figures, remarks=[REFERENCES[self.reference]]
        )


def group_test(
    view: LayerView, first: Array, second: Array, seed: int
) -> GroupComparison | BreakTest:
    """The test that suits two groups of layers, given by their positions."""
    if shared := set(first) & set(second):
        raise ValueError(f"layer {view.labels[shared.pop()]} is in both groups")
    both = view.order[np.isin(view.order, [*first, *second])]
    changes = np.flatnonzero(np.diff(np.isin(both, second)))
    if view.model.ordered and len(changes) == 1:
        date = view.labels[both[changes[0] + 1]]
        return BreakTest(view.of_layers(both), date, 0, Options(seed=seed))
    return GroupComparison(view, first, second, seed)


class LayerRegression(Report):
    """The least-squares regression of the connection matrices' entries on variables of the layers.

    Attributes
    ----------
    tests : DataFrame
        For each term, the joint test on all entries: ``statistic``, ``df``, ``pvalue``, the
        ``reference`` distribution, and the ``effect_size`` of its largest coefficient matrix with
        the ``lower`` and ``upper`` end of a 95% interval. If a test cannot be made, a further
        column gives the ``reason``.
    params, bse, pvalues : DataFrame
        Columns of the design by entry.

    Notes
    -----
    The covariance is HC2 for unordered layers (``"Hotelling"``), and the equal-weighted cosine
    estimator of the long-run variance for ordered ones (``"cosine"``). The Wald statistic is then
    referred to Hotelling's T-squared distribution. With too few layers for that, residuals are
    permuted as by Freedman and Lane (``"permutation"``).

    References
    ----------
    Lazarus, E., Lewis, D. J., Stock, J. H. and Watson, M. W. (2018). HAR inference: recommendations
    for practice. *Journal of Business & Economic Statistics* 36, 541-559.

    Freedman, D. and Lane, D. (1983). A nonstochastic interpretation of reported significance
    levels. *Journal of Business & Economic Statistics* 1, 292-298.
    """

    null = "given the other terms, a term moves the matrices no more than layers ordinarily vary"

    def __init__(
        self, view: LayerView, formula: str, data: Any, scope: patsy.EvalEnvironment, seed: int
    ) -> None:
        super().__init__(view)
        self.formula, table = formula, view.aligned(data, "data")
        sides = parse(formula, table, {})
        if sides.lhs_termlist or not sides.rhs_termlist:
            raise ValueError(f"the formula must have the form '~ x + z'; got {formula!r}")
        built = build_design(sides.rhs_termlist, table, np.ones(len(table), dtype=bool), scope)
        refuse_empty_terms(built, False)
        column_names = list(built.covariates)
        design = np.column_stack(list(built.covariates.values()))
        if not np.isfinite(design).all():
            raise ValueError("a term of the formula is missing or infinite in some layer")
        if np.linalg.matrix_rank(design) < design.shape[1] or design.shape[1] >= len(design):
            raise Refusal(
                f"the terms of {formula!r} are collinear, or too many for {len(design)} layers"
            )
        mean, rows = view.values[view.order].mean(axis=0), {}
        reasons = []
        for name, term in built.terms.items():
            first = column_names.index(term.columns[0])
            columns = slice(first, first + len(term.columns))
            if name != "Intercept":
                test = _test(view, view.order, design, columns, seed)
                reasons.append(_reason(view, test))
                largest = int(np.argmax(view.relative_norm(test.coef, mean)))
                own = slice(largest * len(mean), (largest + 1) * len(mean))
                size = view.effect_size(
                    test.coef[largest], test.covariance[own, own], test.df, mean
                )
                rows[name] = (
                    test.statistic,
                    test.coef.size,
                    test.pvalue,
                    test.reference,
                    size.value,
                    *size.interval,
                )
        names = ["statistic", "df", "pvalue", "reference", "effect_size", "lower", "upper"]
        self.tests = with_reasons(pd.DataFrame.from_dict(rows, "index", columns=names), reasons)
        ordered, shape = view.model.ordered, (design.shape[1], len(view.stems))
        single = [
            term_test(view.values[view.order][:, [entry]], design, slice(c, c + 1), ordered, seed)
            for c, entry in np.ndindex(shape)
        ]
        figures = np.reshape(
            [(t.coef.item(), np.sqrt(t.covariance.item()), t.pvalue) for t in single], (*shape, 3)
        )
        self.params, self.bse, self.pvalues = (
            pd.DataFrame(values, column_names, view.stems) for values in np.moveaxis(figures, -1, 0)
        )

    def summary(self) -> Summary:
        rows = [
            [
                term,
                f"{row.statistic:.2f}".replace("nan", ""),
                str(row.df),
                *map(format_number, (row.pvalue, row.effect_size, row.lower, row.upper)),
            ]
            for term, row in self.tests.iterrows()
        ]
        table = Table(rows, ["", "statistic", "df", "P", "effect size", "[0.025", "0.975]"])
        figures = {"Formula": self.formula, "Layers": len(self._view.order)}
        return self._summary(
            "Regression over layers",
            figures,
            [table],
            [REFERENCES[each] for each in self.tests.reference.unique()]
            + [not_tested(each) for each in set(self.tests.get("reason", ()))],
        )
