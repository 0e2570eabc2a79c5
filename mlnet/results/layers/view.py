"""The fitted matrices as a sample of layers."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.inference.changes.found import Shift
from mlnet.inference.covariance.blocks import Contrasts
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.wald import wald_radius
from mlnet.predictor.blocks import reciprocal
from mlnet.results import notes
from mlnet.results.fit import FittedModel
from mlnet.results.layers.part import EffectSize, Part, Regimes
from mlnet.results.node_influence import break_note, layer_contrast, matrices_without_movers


class LayerView(Part):
    """The connection matrices, by those of their entries that can be tested.

    Attributes
    ----------
    entries
        Their positions in a flattened matrix.
    """

    name, noun = "connection", "the connection matrix"

    def __init__(self, fitted: FittedModel, covariance: Sandwich) -> None:
        model, layout = fitted.model, fitted.layout
        if cause := without_matrices(fitted):
            raise ValueError(
                f"layers cannot be compared by their matrices: a model with {cause}. "
                "find_changes() tests its other parts"
            )
        super().__init__(fitted)
        self.covariance, self.entries = covariance, layout.entries[fitted.clear_entries]
        self.stems = [
            stem for stem, clear in zip(layout.stems, fitted.clear_entries, strict=True) if clear
        ]
        self.axis_label = self.stems[0] if len(self.stems) == 1 else "Entry"
        self.values = fitted.connection.reshape(len(self.labels), -1)[:, self.entries]
        # Model-based variances, since an error that persists in a pair does not set layers apart.
        self.variances = fitted.model_based_variances[:, self.entries].sum(axis=1)
        self.caveat = notes.unclear(fitted)
        self.untestable = None if len(self.entries) else self.caveat
        self.measure = "the norm of the change in the matrix" + (
            "" if model.pair_effects else ", over that of the matrix"
        )
        rows, columns = np.divmod(self.entries, fitted.rank[1])
        # An undirected entry off the diagonal stands for two.
        self._sizes = np.sqrt(1 + (rows != columns) * (not model.directed))

    def size(self, shift: Shift, regimes: Regimes) -> EffectSize:
        mean = np.mean([self.values[each].mean(axis=0) for each in regimes], axis=0)
        return self.effect_size(shift.values, shift.errors.T @ shift.errors, shift.df, mean)

    def describe(self, shift: Shift, regimes: Regimes) -> str:
        return f"moved by {self.size(shift, regimes)}" + " of its norm" * (
            not self.model.pair_effects
        )

    def details(self, shift: Shift, regimes: Regimes) -> str:
        # Positions have unit variance, so the norm is the root mean square over the pairs.
        typical = np.linalg.norm(shift.values * self._sizes)
        what = "the log of its flow" if self.fitted.likelihood.log_link else "its linear predictor"
        return f"For a typical pair, that changes {what} by {typical:.2g}."

    def carrier(self, regimes: Regimes) -> str:
        return break_note(self.fitted, layer_contrast(self.fitted, *regimes))

    def without_movers(
        self, shift: Shift, estimate: Callable[[Part], Shift]
    ) -> tuple[Shift, Sequence[str]] | None:
        if (found := matrices_without_movers(self.fitted)) is None:
            return None
        rest = copy(self)
        rest.values = found[0][:, self.entries]
        return estimate(rest), found[1]

    def sampling_covariance(self, mix: sparse.csr_array, contrast: Array) -> tuple[Array, float]:
        typical = sparse.csr_array(contrast[None])
        df = self.covariance.of_combinations(typical, self.entries, rotation_error=False)[1][0]
        return self.covariance.of_contrasts(self.contrasts(mix), rotation_error=False), df

    def contrasts(self, mix: sparse.csr_array) -> Contrasts:
        """Each entry of each ``(sums, T)`` sum of layers."""
        layers, rank = np.unique(mix.indices), self.fitted.rank
        entries = sparse.eye_array(rank[0] * rank[1], format="csr")[self.entries]
        weights = sparse.kron(mix[:, layers], entries, format="csr")
        n_coef = len(self.fitted.layout.covariates)
        return Contrasts(np.zeros((weights.shape[0], n_coef)), layers, weights)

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
        """The effect size, with an interval from projecting the confidence ellipsoid.

        With few degrees of freedom the ellipsoid is taken in as many dimensions as they can bear.
        """
        relative = not self.model.pair_effects
        if not len(difference):
            return EffectSize(np.nan, (np.nan, np.nan), relative)
        scaled, spread = difference * self._sizes, covariance * np.outer(self._sizes, self._sizes)
        norm, radius = (
            max(float(np.linalg.norm(scaled)), 1e-300),
            wald_radius(0.05, int(min(len(scaled), max(df / 2, 1))), df),
        )
        low = (
            max(1 - radius * np.sqrt(scaled @ spread @ scaled) / norm**2, 0) if norm > 1e-100 else 0
        )
        high = 1 + radius * np.sqrt(np.linalg.eigvalsh(spread)[-1]) / norm
        value = float(self.relative_norm(difference, mean))
        return EffectSize(value, (float(value * low), float(value * high)), relative)


def without_matrices(fitted: FittedModel) -> str:
    """Why the layers have no matrices of their own; empty if they do."""
    if fitted.model.form.common:
        return "common_connection=True has one matrix"
    return "" if any(fitted.rank) else "rank=0 has no matrix"


def shuffled_blocks(count: int, draws: int, block: int, rng: Any) -> list[Array]:
    """Random orders of ``count`` layers, in which runs of ``block`` layers stay together."""
    if not (draws >= 1 and 1 <= block <= count // 2):
        raise ValueError(f"a placebo needs a draw, and a block of 1 to {count // 2} layers")
    blocks, rng = np.split(np.arange(count), range(block, count, block)), np.random.default_rng(rng)
    return [np.concatenate([blocks[i] for i in rng.permutation(len(blocks))]) for _ in range(draws)]
