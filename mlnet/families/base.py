"""What estimation and inference need to know about an edge distribution."""

from abc import ABC, abstractmethod

import numpy as np

from mlnet._typing import Array


class Likelihood(ABC):
    """A family and link as functions of the linear predictor ``eta``.

    Methods work cell by cell, keep the precision of ``eta`` and never change their arguments.
    """

    #: The values that ``y`` may take, in words.
    support: str
    #: The limits of the mean. Cells that all sit on one push an effect to infinity.
    limits: tuple[float, float] = (-np.inf, np.inf)
    #: Whether ``scale`` is a parameter of the distribution; ``eta`` then has the unit of ``y``.
    has_scale: bool = False
    #: Whether a factor in the mean, such as an exposure, is a term in ``eta``.
    log_link: bool = False
    #: Whether the mean fixes the variance of any data in the support.
    known_variance: bool = False

    @abstractmethod
    def in_support(self, y: Array) -> Array:
        """Mark the values that the distribution can produce."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The inverse link."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """The link."""

    @abstractmethod
    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The score and the information at unit scale, as fresh arrays."""

    @abstractmethod
    def loss(self, y: Array, eta: Array) -> Array:
        """Minus the log-likelihood at unit scale, up to terms in ``y`` alone."""

    @abstractmethod
    def weight_slope(self, eta: Array) -> Array | float:
        """The derivative of the log of the information: the third cumulant over the second."""

    @abstractmethod
    def deviance(self, y: Array, eta: Array) -> Array:
        """The unit deviance."""

    @abstractmethod
    def saturated_loglike(self, y: Array, scale: float) -> Array:
        """The log-likelihood at ``mean = y``."""

    @abstractmethod
    def sample(self, mean: Array, scale: float, rng: np.random.Generator) -> Array:
        """Draw one value for each mean."""
