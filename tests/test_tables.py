"""Tables and labelled arrays: the same data give the same model however they are laid out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import KEYS, assert_same_fit
from numpy.testing import assert_allclose
from scipy import linalg

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Poisson

DATA = mlnet.simulate(12, 3, rank=1, family=Poisson(), level=1, strength=0.6, coef=[0.3], rng=0)
Y, X, TABLE = DATA.endog, DATA.exog["x1"], DATA.to_frame()


def from_table(formula, table, **options):
    return MultilayerLSM.from_formula(
        formula, table, **KEYS | {"rank": 0, "family": Poisson()} | options
    )


def test_a_cross_section_needs_no_layer_column():
    first = TABLE[TABLE.layer == 0].drop(columns="layer")
    model = MultilayerLSM.from_formula(
        "y ~ x1", first, sender="sender", receiver="receiver", rank=1, family=Poisson()
    )
    expected = MultilayerLSM(Y[:1], {"x1": X[:1]}, rank=1, family=Poisson())
    assert_same_fit(model.fit(), expected.fit(), 1e-9)
    with pytest.raises(ValueError, match=r"more than one row from 0 to 1; name .* as layer"):
        from_table("y ~ x1", TABLE, layer=None)


def clustered_error(model, groups):
    options = {"groups": groups, "use_correction": False}
    return model.fit(cov_type="cluster", cov_kwds=options, bias_correction=False).bse["x1"]


def test_clusters_from_a_column_a_series_or_a_labelled_matrix():
    table = TABLE.assign(route=lambda t: t.sender * 3 + t.receiver % 3)
    effects = [pd.get_dummies(table[end] * 3 + table.layer) for end in ("sender", "receiver")]
    design = np.c_[table.x1, linalg.orth(np.hstack(effects).astype(float))]
    expected = sm.GLM(table.y.to_numpy(), design, family=Poisson()).fit(
        cov_type="cluster", cov_kwds={"groups": table.route, "use_correction": False}
    )
    matrix = pd.DataFrame(np.add.outer(np.arange(12) * 3, np.arange(12) % 3)).astype(str)
    model = from_table("y ~ x1", table)
    for groups in ("route", table.route.sample(frac=1, random_state=0), matrix.iloc[::-1]):
        assert_allclose(clustered_error(model, groups), expected.bse[0], rtol=1e-5)
    with pytest.raises(ValueError, match="lacks the table's row 0"):
        clustered_error(model, table.route[1:])
    with pytest.raises(ValueError, match="did you mean route"):
        clustered_error(model, "rout")


def test_rows_that_are_added_up_share_a_cluster():
    twice = pd.concat([TABLE, TABLE[:1]], ignore_index=True).assign(own=lambda t: t.index)
    with pytest.raises(ValueError, match="same cell must be in one cluster"):
        clustered_error(from_table("y ~ x1", twice, duplicates="sum"), "own")


@pytest.mark.parametrize("argument", ["offset", "exposure"])
def test_a_series_is_aligned_with_the_rows(argument):
    table = TABLE.assign(size=np.exp(TABLE.x1))
    kept, shuffled = table[table.layer > 0], table["size"].sample(frac=1, random_state=0)
    by_name, by_index = (from_table("y ~ 1", kept, **{argument: v}) for v in ("size", shuffled))
    assert_allclose(by_index.network.offset, by_name.network.offset)
    with pytest.raises(ValueError, match="repeated labels"):
        from_table("y ~ 1", table.set_index(table.index // 2), **{argument: shuffled})
