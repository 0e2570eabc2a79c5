"""Coefficients as effects in percent."""

import re
from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from mlnet.arguments import near_matches
from mlnet.errors import Refusal
from mlnet.results.interface.estimates import Estimates

#: A column that is one natural logarithm, perhaps in a single layer or category.
_LOGARITHM = re.compile(r"(?:^|:)(?:np\.|numpy\.)?log\([^:]*\)(?:\[.*\])?(?::|$)")


def percent_effects(results: Estimates, changes: Mapping[str, float], alpha: float) -> pd.DataFrame:
    """See `LSMResults.percent_effects`."""
    if not all(member.log_link for member, _ in results.fitted.likelihood.members):
        raise Refusal(
            "a coefficient is an effect in percent only under the log link; use counterfactual, "
            "which gives the percent change in a total under any link"
        )
    names = results.layout.covariates
    change = pd.Series(
        [np.log(1.01) if _LOGARITHM.search(name) else 1 for name in names], names, float
    )
    for name, size in changes.items():
        if name not in names:
            raise ValueError(f"unknown covariate {name!r} in changes; {near_matches(name, names)}")
        if not (isinstance(size, Real) and np.isfinite(float(size))):
            raise ValueError(f"the change in {name} must be a finite number; got {size!r}")
        change[name] = float(size)
    effect = change * results.params[names]
    limits = 100 * np.expm1(results.conf_int(alpha).loc[names].mul(change, axis=0))
    columns = {
        "change": change,
        "percent": 100 * np.expm1(effect),
        "bse": 100 * np.exp(effect) * change.abs() * results.bse[names],
        "lower": limits.min(axis=1),
        "upper": limits.max(axis=1),
        "pvalue": results.pvalues[names],
    }
    return pd.DataFrame(columns)
