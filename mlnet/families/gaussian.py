"""The Gaussian likelihood with the identity link."""

import numpy as np

from mlnet._typing import Array
from mlnet.families.base import Likelihood


class GaussianIdentity(Likelihood):
    """``y ~ Normal(eta, scale)``."""

    linear = canonical = even = True

    def mean(self, eta: Array) -> Array:
        return eta.copy()

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return y - eta, np.ones_like(eta)

    def loss(self, y: Array, eta: Array) -> Array:
        return 0.5 * np.square(y - eta)

    def mean_curvature(self, eta: Array) -> float:
        return 0.0

    def deviance(self, y: Array, eta: Array) -> Array:
        return np.square(y - eta)
