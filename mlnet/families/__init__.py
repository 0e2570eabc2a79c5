"""Edge distributions: statsmodels' families, and their derivatives in the linear predictor."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.families import (
    Binomial,
    Family,
    Gamma,
    Gaussian,
    InverseGaussian,
    Poisson,
    links,
)

from mlnet.families.base import Likelihood
from mlnet.families.binomial import CLogLog, Logit, Probit
from mlnet.families.gaussian import GaussianIdentity
from mlnet.families.generic import Generic
from mlnet.families.layered import Layered
from mlnet.families.log_link import (
    GammaLog,
    NegativeBinomial,
    NegativeBinomialLog,
    PoissonLog,
)
from mlnet.families.tweedie import Tweedie, TweedieLog

__all__ = [
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Likelihood",
    "NegativeBinomial",
    "Poisson",
    "Tweedie",
    "likelihood_for",
    "links",
]

# Keyed on exact types: statsmodels derives Probit and CLogLog from Logit.
_FAST: dict[tuple[type, type], type[Likelihood]] = {
    (Gaussian, links.Identity): GaussianIdentity,
    (Poisson, links.Log): PoissonLog,
    (Binomial, links.Logit): Logit,
    (Binomial, links.Probit): Probit,
    (Binomial, links.CLogLog): CLogLog,
    (Gamma, links.Log): GammaLog,
    (families.Tweedie, links.Log): TweedieLog,
    (Tweedie, links.Log): TweedieLog,
    (families.NegativeBinomial, links.Log): NegativeBinomialLog,
    (NegativeBinomial, links.Log): NegativeBinomialLog,
}


def likelihood_for(family: Family | Sequence[Family], trials: bool = False) -> Likelihood:
    """The array-level likelihood of a statsmodels family with its link, or of one for each layer.

    ``trials`` says whether binomial responses count successes.
    """
    if not isinstance(family, list | tuple):
        return _plain(family, trials)
    each = [_plain(member, trials) for member in family]
    distinct = {_identity(member.family): member for member in each}
    kind = [list(distinct).index(_identity(member.family)) for member in each]
    return Layered(list(distinct.values()), np.array(kind, dtype=int))


def _plain(family: Any, trials: bool) -> Likelihood:
    if not isinstance(family, Family):
        raise TypeError(
            "family must be an instance of a statsmodels family, such as sm.families.Poisson(), "
            f"or a list with one for each layer; got {family!r}"
        )
    # A GLM stores its trials in the family that it is given, before or after this model has it.
    family = deepcopy(family)
    if isinstance(family, Binomial):
        family.n = 1
    chosen = _FAST.get((type(family), type(family.link)), Generic)
    if chosen is TweedieLog and family.var_power in (1, 2):
        chosen = PoissonLog if family.var_power == 1 else GammaLog
    if getattr(family, "estimated", False) and chosen is Generic:
        name = "Tweedie's var_power" if isinstance(family, Tweedie) else "negative binomial's alpha"
        raise ValueError(f"a {name} is estimated under the log link only; give it")
    if not 0 < getattr(family, "alpha", 1) < np.inf:
        raise ValueError(f"a negative binomial's alpha must be positive; got {family.alpha}")
    if not np.isfinite(getattr(family, "var_power", 1)):
        raise ValueError(f"a Tweedie's var_power must be finite; got {family.var_power}")
    return chosen(family, trials)


def _identity(family: Family) -> tuple[Any, ...]:
    """Equal for two instances that describe the same distribution."""
    names = ("alpha", "var_power", "estimated", "eql")
    settings = {
        name: _distribution_identity(value) if name == "dbn" else value
        for name, value in vars(family.link).items()
    }
    link = type(family.link), repr(sorted(settings.items()))
    return type(family), link, *(getattr(family, name, None) for name in names)


def _distribution_identity(distribution: Any) -> Any:
    """One of scipy's distributions by its name and any frozen arguments, which copies share."""
    if hasattr(distribution, "dist"):
        return _distribution_identity(distribution.dist), distribution.args, distribution.kwds
    name = getattr(distribution, "name", "")
    return name if type(getattr(stats, name, None)) is type(distribution) else distribution
