"""The gravity model as a statsmodels GLM with one dummy for each fixed effect."""

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from scipy import linalg


def dummy_glm(table, covariates, effects, groups=None, family=None, **keywords):
    """With the plain sandwich over ``groups``, or else the model's covariance."""
    dummies = np.hstack([patsy.dmatrix(f"0 + {each}", table) for each in effects.split(" + ")])
    # The dummies are collinear, and statsmodels' sandwich needs full rank.
    basis = pd.DataFrame(linalg.orth(dummies), table.index).add_prefix("effect")
    design = patsy.dmatrix(f"0 + {covariates}", table, return_type="dataframe").join(basis)
    model = sm.GLM(table["y"], design, family or sm.families.Poisson(), **keywords)
    if groups is None:
        return model.fit(tol=1e-12)
    cov_kwds = {"groups": groups, "use_correction": False}
    return model.fit(tol=1e-12, cov_type="cluster", cov_kwds=cov_kwds)
