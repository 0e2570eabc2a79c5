"""Edge distributions: statsmodels' families, and their derivatives in the linear predictor."""

from statsmodels.genmod.families import Binomial, Family, Gaussian, Poisson, links

from mlnet.families.base import Likelihood
from mlnet.families.canonical import GaussianIdentity, Logit, PoissonLog

__all__ = ["Binomial", "Family", "Gaussian", "Likelihood", "Poisson", "likelihood_for", "links"]

# Keyed on exact types: statsmodels derives Probit and CLogLog from Logit.
_LIKELIHOODS: dict[tuple[type, type], type[Likelihood]] = {
    (Gaussian, links.Identity): GaussianIdentity,
    (Poisson, links.Log): PoissonLog,
    (Binomial, links.Logit): Logit,
}


def likelihood_for(family: Family) -> Likelihood:
    """Return the array-level likelihood of a statsmodels family with its link."""
    if not isinstance(family, Family):
        raise TypeError(
            "family must be an instance of a statsmodels family, such as "
            f"sm.families.Poisson(); got {family!r}"
        )
    key = (type(family), type(family.link))
    if key not in _LIKELIHOODS:
        supported = ", ".join(f"{f.__name__} ({link.__name__})" for f, link in _LIKELIHOODS)
        raise ValueError(
            f"family {key[0].__name__} with link {key[1].__name__} is not supported; "
            f"use one of {supported}"
        )
    return _LIKELIHOODS[key]()
