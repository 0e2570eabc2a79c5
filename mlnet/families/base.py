"""What estimation and inference need to know about an edge distribution."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import special
from statsmodels.genmod.families import Binomial, Family, links

from mlnet._typing import Array
from mlnet.families.distributions import Support, draw, support_of


class Likelihood(ABC):
    """A family and link as functions of the linear predictor ``eta``.

    Methods work cell by cell, keep the precision of ``eta`` and never change their arguments.
    Binomial responses are proportions here, and their trials are weights that the caller applies.

    Attributes
    ----------
    limits
        Those of the mean. Cells that all sit on one push an effect to infinity.
    has_scale
        Whether the distribution has a scale parameter.
    known_variance
        Whether the mean fixes the variance of any data in the support.
    log_link
        Whether a factor in the mean, such as an exposure, is a term in ``eta``.
    """

    #: The mean is ``eta`` and the variance is constant, so ``eta`` has the unit of ``y``.
    linear: bool = False
    #: Each cell has the information one.
    even: bool = False
    #: The score is the response less its mean.
    canonical: bool = False
    #: The change in ``eta`` over which the link bends, for all layers or ``(T, 1, 1)``.
    unit: float | Array = 1.0
    #: ``(T, 1, 1)``: a valid ``eta`` in each layer, if the link does not take every number.
    interior: Array | None = None
    #: Whether `started` and `tuned` have anything to learn from the data.
    adaptive: bool = False
    #: Whether the variance is a power of the mean, and that power is estimated.
    estimates_power: bool = False

    def __init__(self, family: Family, trials: bool = False) -> None:
        self.family = family
        self.support: Support = support_of(family, trials)
        self.limits: tuple[Any, Any] = self.support.limits
        self.has_scale: Any = self.support.has_scale
        self.known_variance = self.support.is_binary
        self.log_link = type(family.link) is links.Log

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        return np.asarray(self.family.link.inverse(eta), eta.dtype)

    def link(self, mean: Array) -> Array:
        """The link."""
        return np.asarray(self.family.link(mean))

    def variance(self, mean: Array) -> Array:
        """At unit scale."""
        return np.asarray(self.family.variance(mean))

    @abstractmethod
    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The score and the expected information at unit scale, as fresh arrays."""

    @abstractmethod
    def loss(self, y: Array, eta: Array) -> Array:
        """Minus the log-likelihood at unit scale, up to terms in ``y`` alone."""

    @abstractmethod
    def mean_curvature(self, eta: Array) -> Array | float:
        """The second derivative of the mean over the first."""

    def score_slope(self, eta: Array) -> Array | float:
        """The observed information is the expected one less this times the score."""
        return 0.0

    @abstractmethod
    def deviance(self, y: Array, eta: Array) -> Array:
        """The unit deviance."""

    def loglike(self, y: Array, eta: Array, scale: Any, weights: Any = 1.0) -> Array:
        """The log-likelihood under statsmodels' ``var_weights``, but for a binomial coefficient."""
        if isinstance(self.family, Binomial):
            return -weights * (self.deviance(y, eta) / 2 + special.entr(y) + special.entr(1 - y))
        return np.asarray(self.family.loglike_obs(y, self.mean(eta), weights, np.ravel(scale)[0]))

    def sample(self, mean: Array, scale: Any, trials: Array | None, rng: Any) -> Array:
        """Draw one value for each mean."""
        return draw(self.family, mean, scale, trials, rng)

    # What differs between layers, or is learnt from the data.

    @property
    def members(self) -> list[tuple["Likelihood", Any]]:
        """Each plain likelihood, and an index of the layers that have it."""
        return [(self, slice(None))]

    @property
    def working_scale(self) -> float | Array:
        """What `derivatives` and `loss` are divided by, so that layers weigh alike."""
        return 1.0

    @property
    def nuisance(self) -> Array:
        """The positive numbers that `tuned` and `with_power` change."""
        return np.ones(0)

    def select(self, layers: slice | Array) -> "Likelihood":
        """The likelihood of some layers only."""
        return self

    def started(self, mean: Array, variance: Array) -> "Likelihood":
        """Adapted to the mean and variance of each layer's responses, which are NaN if none."""
        return self

    def tuning_terms(self, y: Array, eta: Array) -> list[Array]:
        """What `tuned` needs summed over each layer's cells."""
        return []

    def tuned(self, sums: Array, counts: Array, leverage: float) -> "Likelihood":
        """With better nuisance parameters, from the ``(terms, T)`` sums over ``counts`` cells.

        ``leverage`` is the share of the residuals' variance that the fit has used up.
        """
        return self

    def with_power(self, power: float) -> "Likelihood":
        """With this variance power wherever that is estimated."""
        return self

    @property
    def state(self) -> dict[str, Any]:
        """What has been learnt from the data, other than what the family itself holds."""
        return {"unit": self.unit, "interior": self.interior}

    def with_state(self, state: dict[str, Any]) -> Self:
        return self._with(unit=state["unit"], interior=state["interior"])

    def _with(self, **changes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(changes)
        return changed
