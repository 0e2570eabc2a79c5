"""The layout of ``params``: the covariates, then each layer's entries row by row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.labels import as_text
from mlnet.inference.wald import Contrasts


class Layout:
    """Which entries are parameters, and what they are called.

    Attributes
    ----------
    entries : array
        Positions in a flattened matrix: all, or the upper triangle if undirected.
    """

    def __init__(
        self, covariates: Sequence[str], layers: pd.Index, rank: tuple[int, int], symmetric: bool
    ) -> None:
        self.covariates, self.layers, self.rank = list(covariates), as_text(layers), rank
        reported = np.ones(rank, dtype=bool)
        self.entries = np.flatnonzero(np.triu(reported) if symmetric else reported)

    @cached_property
    def names(self) -> pd.Index:
        stems = [f"L{a + 1}_{b + 1}" for a, b in (divmod(e, self.rank[1]) for e in self.entries)]
        entries = [f"{stem}[{layer}]" for layer in self.layers for stem in stems]
        return pd.Index(self.covariates + entries)

    @cached_property
    def positions(self) -> Array:
        """Where the parameters stand among the coefficients and all entries of all layers."""
        n_coef = len(self.covariates)
        starts = n_coef + np.prod(self.rank) * np.arange(len(self.layers))
        return np.concatenate([np.arange(n_coef), np.add.outer(starts, self.entries).ravel()])

    def series(self, coef: Array, connection: Array) -> pd.Series:
        """Label values that are shaped like the coefficients and the matrices."""
        return pd.Series(np.concatenate([coef, connection.ravel()])[self.positions], self.names)

    def of_layer(self, layer: int) -> Array:
        """The positions in ``params`` of one layer's entries."""
        return len(self.covariates) + layer * len(self.entries) + np.arange(len(self.entries))

    def contrasts(self, columns: Array, matrix: Array) -> Contrasts:
        """Contrasts from the given columns of a restriction matrix; the others are zero."""
        n_coef, is_coef = len(self.covariates), columns < len(self.covariates)
        coef = np.zeros((len(matrix), n_coef))
        coef[:, columns[is_coef]] = matrix[:, is_coef]
        layer, entry = np.divmod(columns[~is_coef] - n_coef, max(len(self.entries), 1))
        layers, slot = np.unique(layer, return_inverse=True)
        weights = np.zeros((len(matrix), len(layers), np.prod(self.rank)))
        weights[:, slot, self.entries[entry]] = matrix[:, ~is_coef]
        return Contrasts(coef, layers, weights)


def dimensions(count: int) -> pd.Index:
    """The labels of latent dimensions, which count from 1 as in ``L1_2``."""
    return pd.RangeIndex(1, count + 1, name="dimension")
