"""The layout of ``params``: the covariates, then each layer's entries row by row."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.data.labels import as_text
from mlnet.estimators.scree import Scree
from mlnet.inference.covariance.blocks import Contrasts

SCREE_LENGTH = 12


class Layout:
    """Which entries are parameters, and what they are called.

    Attributes
    ----------
    covariates, regressors : list of str
        The names of the coefficients, and of the covariates that have any. They differ if some of
        those are ``varying``.
    varying : dict
        For each covariate with a coefficient in each layer, the names of all these.
    entries : array
        Positions in a flattened matrix: all, the upper triangle if undirected, or the diagonal of
        a common matrix, which normalising leaves nothing else.
    matrices
        The labels of the matrices: those of the layers, or one empty label if ``common``.
    """

    #: The letter of the matrices, and the number of their first row.
    symbol, first = "L", 1

    def __init__(
        self,
        covariates: Sequence[str],
        layers: pd.Index,
        rank: tuple[int, int],
        symmetric: bool,
        common: bool = False,
        omitted: Sequence[str] = (),
        varying: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.omitted, self.varying = omitted, dict(varying or {})
        by_layer = {name for own in self.varying.values() for name in own}
        self.regressors = [name for name in covariates if name not in by_layer] + list(self.varying)
        self.covariates, self.layers, self.rank, self.common = (
            list(covariates),
            as_text(layers),
            rank,
            common,
        )
        self.matrices = [""] if common else [f"[{layer}]" for layer in self.layers]
        reported = np.eye(*rank, dtype=bool) if common else np.ones(rank, dtype=bool)
        self.entries = np.flatnonzero(np.triu(reported) if symmetric else reported)

    @property
    def stems(self) -> list[str]:
        """The names of the entries, without a layer."""
        cells = (divmod(entry, self.rank[1]) for entry in self.entries)
        return [f"{self.symbol}{a + self.first}_{b + self.first}" for a, b in cells]

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index(
            self.covariates + [stem + matrix for matrix in self.matrices for stem in self.stems]
        )

    @cached_property
    def positions(self) -> Array:
        """Where the parameters stand among the coefficients and all entries of all layers."""
        n_coef = len(self.covariates)
        starts = n_coef + np.prod(self.rank) * np.arange(len(self.matrices))
        return np.concatenate([np.arange(n_coef), np.add.outer(starts, self.entries).ravel()])

    def series(self, coef: Array, connection: Array) -> pd.Series:
        """Label values that are shaped like the coefficients and the matrices."""
        return pd.Series(np.concatenate([coef, connection.ravel()])[self.positions], self.names)

    def of_layer(self, layer: int) -> Array:
        """The positions in ``params`` of one layer's entries."""
        return len(self.covariates) + layer * len(self.entries) + np.arange(len(self.entries))

    def layer_of(self, column: int) -> str | None:
        """The label of the layer that a parameter belongs to, if any."""
        entry = column - len(self.covariates)
        return self.layers[entry // len(self.entries)] if entry >= 0 and self.matrices[0] else None

    def within(self, senders: Array, receivers: Array) -> Array:
        """Mark the ``entries`` both of whose dimensions are marked."""
        return np.outer(senders, receivers).ravel()[self.entries]

    def contrasts(self, columns: Array, matrix: Array | sparse.csr_array) -> Contrasts:
        """Contrasts from the given columns of a restriction matrix; the others are zero."""
        n_coef, n_entries = len(self.covariates), self.rank[0] * self.rank[1]
        nonzero = sparse.coo_array(matrix)
        position = self.positions[columns][nonzero.col] - n_coef
        is_entry = position >= 0
        coef = np.zeros((nonzero.shape[0], n_coef))
        coef[nonzero.row[~is_entry], position[~is_entry]] = nonzero.data[~is_entry]
        layer, entry = np.divmod(position[is_entry], max(n_entries, 1))
        layers, slot = np.unique(layer, return_inverse=True)
        weights = sparse.csr_array(
            (nonzero.data[is_entry], (nonzero.row[is_entry], slot * n_entries + entry)),
            shape=(len(coef), len(layers) * n_entries),
        )
        return Contrasts(coef, layers, weights)


def dimensions(count: int) -> pd.Index:
    """The labels of latent dimensions, which count from 1 as in ``L1_2``."""
    return pd.RangeIndex(1, count + 1, name="dimension")


def scree_table(values: Scree) -> pd.DataFrame:
    """The leading singular values of each kind."""
    table = pd.DataFrame(
        {name: pd.Series(each[:SCREE_LENGTH]) for name, each in values._asdict().items()}
    )
    return table.set_axis(dimensions(len(table)))
