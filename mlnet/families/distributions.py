"""What a family is whatever its link: the values that it takes, and how to draw them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod import families

from mlnet._typing import Array


class Support(NamedTuple):
    """The values that a response may take, in words and as a test, and the limits of its mean."""

    words: str
    holds: Callable[[Array], Array]
    limits: tuple[float, float]
    has_scale: bool
    is_binary: bool = False


def _not_negative(y: Array) -> Array:
    return np.isfinite(y) & (y >= 0)


def _positive(y: Array) -> Array:
    return np.isfinite(y) & (y > 0)


def _zero_or_one(y: Array) -> Array:
    return (y == 0) | (y == 1)


def _whole(y: Array) -> Array:
    return _not_negative(y) & (y == np.floor(y))


def support_of(family: families.Family, trials: bool) -> Support:
    """``trials`` says whether a binomial response counts successes."""
    if isinstance(family, families.Binomial):
        if trials:
            return Support("a whole number of successes", _whole, (0.0, 1.0), False)
        return Support(
            "0 or 1 (for counts of successes give trials)", _zero_or_one, (0, 1), False, True
        )
    if isinstance(family, families.Poisson | families.NegativeBinomial):
        return Support("finite and not negative", _not_negative, (0.0, np.inf), False)
    power = variance_power(family)
    if power >= 2:
        return Support(
            "finite and positive (Poisson and Tweedie take zeros)", _positive, (0, np.inf), True
        )
    if power > 0:
        return Support("finite and not negative", _not_negative, (0.0, np.inf), True)
    return Support("finite", np.isfinite, (-np.inf, np.inf), True)


def variance_power(family: families.Family) -> float:
    """``p`` for a family with a scale and the variance ``mean^p``."""
    if isinstance(family, families.Tweedie):
        return float(family.var_power)
    return 2.0 * isinstance(family, families.Gamma) + 3.0 * isinstance(
        family, families.InverseGaussian
    )


def draw(
    family: families.Family, mean: Array, scale: Any, trials: Array | None, rng: np.random.Generator
) -> Array:
    """One value for each mean; a number of successes if there are ``trials``."""
    if isinstance(family, families.Binomial):
        if trials is None:
            return (rng.random(mean.shape) < mean).astype(np.uint8)
        return rng.binomial(trials.astype(np.int64), mean)
    if isinstance(family, families.Poisson):
        return rng.poisson(mean)
    if isinstance(family, families.NegativeBinomial):
        return rng.poisson(rng.gamma(1 / family.alpha, family.alpha * mean))
    power = variance_power(family)
    if power == 0:
        return rng.normal(mean, np.sqrt(scale * family.variance(mean)))
    if power == 1:
        return scale * rng.poisson(mean / scale)
    if power == 3:
        return rng.wald(mean, 1 / scale)
    size = scale * mean ** (power - 1)
    if 1 < power < 2:
        events = rng.poisson(mean / size / (2 - power))
        return rng.gamma(events * (2 - power) / (power - 1), size * (power - 1))
    # Exact for a power of 2, and with the right mean and variance for any other.
    return rng.gamma(mean / size, size)
