"""What a fit says about how its layers differ."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import patsy

from mlnet.results import figures
from mlnet.results.changes import Change, largest_changes
from mlnet.results.interface.estimates import Estimates
from mlnet.results.layers import comparisons
from mlnet.results.layers.breaks import Breaks, BreakTest
from mlnet.results.layers.changes import Changes
from mlnet.results.layers.comparisons import Differences, LayerComparison
from mlnet.results.layers.groups import GroupComparison, LayerRegression, group_test
from mlnet.results.layers.part import Part
from mlnet.results.layers.parts import Parts
from mlnet.results.layers.timeline import Options, Timeline
from mlnet.seeds import seed_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class LayerMethods(Estimates):
    """What a fit says about how its layers differ."""

    def compare_layers(self, a: Any, b: Any, alpha: float = 0.05) -> LayerComparison:
        """Test that two layers have exactly the same matrix, as a whole and entry by entry.

        Parameters
        ----------
        a, b : label
        alpha : float
            The level of Bonferroni's rule over the entries.

        Returns
        -------
        LayerComparison
            The Wald test of the whole matrix, its effect size, and a t-test for each entry.
        """
        return LayerComparison(self._view, a, b, alpha)

    def adjacent_tests(
        self, alpha: float = 0.05, correction: str | None = "holm", entrywise: bool = False
    ) -> pd.DataFrame:
        """Test each layer's matrix for being exactly equal to the one before.

        Parameters
        ----------
        alpha : float
            The level at which ``pvalue_adj`` rejects.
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
            out from the other changes. If a test cannot be made its p-values are NaN, and a
            further column gives the ``reason``.
        """
        differences = self.adjacent_differences(entrywise)
        return comparisons.adjacent_tests(self._view, differences, alpha, correction, entrywise)

    def pairwise_tests(self, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
        """Test every pair of layers for having exactly the same matrix.

        Parameters
        ----------
        alpha, correction
            As in `adjacent_tests`.

        Returns
        -------
        DataFrame
            By the ``first`` and the ``second`` layer: the columns of `adjacent_tests`, but for
            ``unusual``.
        """
        return comparisons.pairwise_tests(self._view, alpha, correction)

    def layer_distances(self) -> pd.DataFrame:
        """The effect size between every two layers.

        Returns
        -------
        DataFrame
            Layers by layers: the Frobenius norm of ``L_s - L_t`` over that of their mean. With pair
            effects the mean is not identified, and the norm is given alone.
        """
        return comparisons.layer_distances(self._view)

    def compare_groups(self, a: Any, b: Any, rng: Any = 0) -> GroupComparison | BreakTest:
        """Test that two groups of layers differ by no more than layers ordinarily vary.

        Parameters
        ----------
        a, b : list of labels
        rng : seed or Generator
            For any permutations or simulated critical values.

        Returns
        -------
        GroupComparison or BreakTest
            If one group comes wholly before the other in time, they are a break at a known date,
            and the result is that of `break_test` on their layers.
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
        rng : seed or Generator
            For the permutations that are used when layers are few.

        Returns
        -------
        LayerRegression
        """
        scope = patsy.EvalEnvironment.capture(1)
        return LayerRegression(self._view, formula, data, scope, seed_from(rng))

    def break_test(
        self,
        at: Any = None,
        null: str = "drift",
        trim: float = 0.15,
        controls: Any = None,
        rng: Any = 0,
        *,
        on: str = "connection",
        seasons: bool = True,
    ) -> BreakTest:
        """Test one part of the model for a lasting break, which may be sharp or may phase in.

        Parameters
        ----------
        at : label or list of labels, optional
            The first layer that has moved, if it is known. Several dates are tested together, and
            each given the others.
        null : {"drift", "stationary", "constant"}
            What the part does without a break: a random walk plus noise, perhaps with a trend;
            stationary noise around one level; or nothing at all.
        trim : float
            The share of the layers at each end in which no break is looked for.
        controls : DataFrame, Series or array, optional
            Variables of the layers, such as a holiday dummy, matched as in `regress_layers`. A
            column that serves to match the layers is not a control.
        rng : seed or Generator
            For the simulated critical values.
        on : str
            ``"connection"``, ``"volume"``, ``"degrees"``, ``"positions"``, or a varying term.
        seasons : bool
            If the labels are dates, take out any pattern that the series shows by the time of day,
            the day of the week or the time of year.

        Returns
        -------
        BreakTest

        Examples
        --------
        >>> import mlnet
        >>> path = [[[1.0]]] * 6 + [[[1.5]]] * 6
        >>> data = mlnet.simulate(30, 12, connection=path, rng=0)
        >>> test = mlnet.MultilayerLSM(data.endog, rank=1).fit().break_test()
        >>> test.date, test.width, test.pvalue < 0.05
        (6, 1, True)
        """
        options = Options(null, controls, seasons, seed_from(rng))
        return BreakTest(self._parts[on], at, trim, options)

    def find_breaks(
        self,
        null: str = "drift",
        min_size: int | None = None,
        max_breaks: int | None = None,
        controls: Any = None,
        alpha: float = 0.05,
        rng: Any = 0,
        *,
        on: str = "connection",
        seasons: bool = True,
    ) -> Breaks:
        """Find and date several lasting breaks in one part of the model.

        Parameters
        ----------
        null, controls, rng, on, seasons
            As in `break_test`.
        min_size : int, optional
            The fewest layers in a regime: 3 by default, or fewer if there are less than 9 in all.
        max_breaks : int, optional
            5 by default.
        alpha : float
            The probability of reporting a break where there is none.

        Returns
        -------
        Breaks
        """
        line = Timeline(self._parts[on], Options(null, controls, seasons, seed_from(rng)))
        return Breaks(line, min_size, max_breaks, alpha)

    def find_changes(
        self,
        alpha: float = 0.05,
        *,
        null: str = "drift",
        min_size: int | None = None,
        max_breaks: int | None = None,
        controls: Any = None,
        seasons: bool = True,
        rng: Any = 0,
    ) -> Changes:
        """Find what changed for good, from when, over how long and by how much.

        Every part that the model has is searched: the volume, the pattern of the degree effects,
        each varying coefficient, the connection matrix and the positions.

        Parameters
        ----------
        alpha : float
            The probability of any false alarm, over all parts.
        null : {"drift", "stationary"}
        min_size, max_breaks, controls, seasons, rng
            As in `find_breaks`, for each part.

        Returns
        -------
        Changes
            It prints as a report, and has ``table``, ``breaks`` and ``plot()``.

        Examples
        --------
        >>> import numpy as np
        >>> import mlnet
        >>> means = np.repeat([8.0, 4.0], 6)[:, None, None] * np.ones((30, 30))
        >>> flows = np.random.default_rng(0).poisson(means)
        >>> model = mlnet.MultilayerLSM(flows, rank=0, family=mlnet.families.Poisson())
        >>> model.fit().find_changes().table[["part", "date", "width", "size"]].round(1)
             part  date  width  size
        0  volume     6      1  -0.5
        """
        parts = [self._parts[name] for name in self._parts.names]
        options = Options(null, controls, seasons, seed_from(rng))
        return Changes(parts, options, min_size, max_breaks, alpha)

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self.fitted, self.covariance)

    def adjacent_differences(self, entrywise: bool) -> Differences:
        """Each layer's matrix less the one before, as `adjacent_tests` uses them.

        Parameters
        ----------
        entrywise : bool
            Include the error in the normalised axes, which a test of whole matrices does not need.

        Returns
        -------
        Differences
            The estimates, their covariances and their degrees of freedom.
        """
        view, key = self._view, "entrywise" if entrywise else "whole"
        view.require_order("a comparison of adjacent layers")
        if key not in self._adjacent:
            earlier, later = view.order[:-1], view.order[1:]
            self._adjacent[key] = Differences.between(view, earlier, later, entrywise)
        return self._adjacent[key]

    @cached_property
    def largest_changes(self) -> tuple[list[Change], int]:
        return largest_changes(self.fitted, self.covariance, self._attempt)

    def plot_connection(
        self,
        entry: str | None = None,
        alpha: float = 0.05,
        breaks: Any = "auto",
        ax: Any = None,
        *,
        reference: Any = "mean",
    ) -> Any:
        """Draw each entry over the layers, with pointwise and simultaneous bands and its breaks.

        Parameters
        ----------
        entry : str, optional
            Such as ``"L1_2"``. By default every entry gets a panel, or all share one given ``ax``.
        alpha : float
            The simultaneous band covers an entry in all layers at once, by Sidak's bound.
        breaks : "auto", result of `find_breaks` or `find_changes`, list of labels, or None
            By default those of ``find_breaks()``, where that can run. A result is drawn with the
            path that it fitted, and labels are only marked.
        ax : Axes or array of Axes, optional
        reference : "mean", label, list of labels, or None
            The bands are those of each layer's difference from the mean of these layers, which a
            horizontal line shows: a band that misses the line is a layer that differs. ``None``
            gives the intervals of ``conf_int``, which also hold the error that all layers share.

        Returns
        -------
        Axes or array of Axes
        """
        view = self._view
        marks = self._breaks_to_draw(view, breaks)
        return figures.connection(self, view, entry, alpha, reference, marks, ax)

    def plot_coef_path(
        self,
        term: str,
        alpha: float = 0.05,
        breaks: Any = "auto",
        ax: "Axes | None" = None,
        *,
        reference: Any = None,
    ) -> "Axes":
        """Draw a varying term's coefficient over the layers, with its bands and its breaks.

        Parameters
        ----------
        term : str
            One of the model's ``varying`` terms.
        alpha, breaks
            As in `plot_connection`.
        ax : Axes, optional
        reference : "mean", label or list of labels, optional
            As in `plot_connection`. By default the pointwise band is that of `coef_path`.

        Returns
        -------
        Axes
        """
        part = self._parts.coefficient(term)
        return figures.coefficient(part, alpha, reference, self._breaks_to_draw(part, breaks), ax)

    def _breaks_to_draw(self, part: Part, breaks: Any) -> Breaks | list[Any]:
        """A search in this part of this fit, or else the labels to mark."""
        if isinstance(breaks, str) and breaks == "auto":
            return self.find_breaks(on=part.name) if self.model.ordered else []
        if isinstance(breaks, Changes):
            breaks = breaks.of(part.name)
        if isinstance(breaks, Breaks):
            searched = breaks.line.part
            own = searched.fitted is part.fitted and searched.name == part.name
            return breaks if own else breaks.breaks
        return [] if breaks is None else list(breaks)

    def plot_differences(
        self, entry: str | None = None, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """Draw each layer's entries less those of the layer before, as in the paper's Figure 5.

        Parameters
        ----------
        entry, ax
            As in `plot_connection`.
        alpha : float
            The wider intervals are Bonferroni's for the entries of one matrix. A difference is
            filled in if its wider interval excludes zero.

        Returns
        -------
        Axes or array of Axes
        """
        return figures.differences(self._view, self.adjacent_differences(True), entry, alpha, ax)

    def plot_distances(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a heat map of `layer_distances`.

        Parameters
        ----------
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        from mlnet.report import plots

        return plots.distances(self.layer_distances(), not self.model.pair_effects, ax)
