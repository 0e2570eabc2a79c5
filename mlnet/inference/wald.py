"""Linear restrictions on the coefficients and the connection matrices."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.inference.covariance import Covariance
from mlnet.inference.normalize import rotation_derivative
from mlnet.predictor.structure import Structure


class Contrasts(NamedTuple):
    """``q`` linear combinations of the estimates, kept to the layers that they involve.

    Attributes
    ----------
    coef : (q, p)
    layers : (s,)
    weights : (q, s, k1 k2)
    """

    coef: Array
    layers: Array
    weights: Array

    def of(self, structure: Structure) -> Array:
        entries = structure.connection[self.layers].reshape(self.weights.shape[1:])
        return self.coef @ structure.coef + np.tensordot(self.weights, entries, 2)

    def covariance(self, structure: Structure, covariance: Covariance, values: Array) -> Array:
        """Their covariance, for a test that they equal ``values``."""
        return covariance.of_contrasts(*self, turned=self._depends_on_axes(structure, values))

    def _depends_on_axes(self, structure: Structure, values: Array) -> bool:
        """Whether turning the axes moves a point that satisfies the restrictions out of them.

        If not, as for ``L[a] = L[b]``, the error in the rotation has no effect under the null.
        """
        flat = self.weights.reshape(len(values), -1)
        if not flat.size or self.coef.any():
            return True
        involved = structure.connection[self.layers]
        excess = np.linalg.lstsq(flat, self.of(structure) - values)[0]
        null = structure._replace(connection=involved - excess.reshape(involved.shape))
        moves = np.tensordot(self.weights, rotation_derivative(null).connection, 2)
        return bool(np.any(np.abs(moves) > 1e-9 * np.abs(flat).max() * np.abs(involved).max()))


def wald_statistic(excess: Array, covariance: Array) -> tuple[float, int]:
    """The quadratic form and its degrees of freedom; redundant restrictions count once."""
    spread = np.sqrt(np.diag(covariance))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    values, vectors = np.linalg.eigh(covariance * np.outer(scale, scale))
    kept = values > 1e-12 * values.max()
    return float(np.sum(((excess * scale) @ vectors[:, kept]) ** 2 / values[kept])), int(kept.sum())
