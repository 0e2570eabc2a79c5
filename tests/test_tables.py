"""Tables and labelled arrays: the same data give the same model however they are laid out."""

import pytest
from conftest import KEYS, assert_same_fit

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
