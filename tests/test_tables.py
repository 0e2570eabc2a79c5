"""Tables and labelled arrays: the same data give the same model however they are laid out."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import KEYS, assert_same_fit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

import mlnet
from mlnet import MultilayerLSM
from mlnet.blockmodels import MultilayerEmbedding
from mlnet.data.edges import edge_layers
from mlnet.families import Binomial, Poisson, links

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
    with pytest.raises(ValueError, match=r"from 0 to 1, and they differ in layer.* as layer"):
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


def test_undirected_rows_add_up_in_either_direction():
    rng = np.random.default_rng(0)
    ends, layer = rng.integers(8, size=(2, 300)), rng.integers(2, size=300)
    contacts = pd.DataFrame({"sender": ends[0], "receiver": ends[1], "layer": layer, "y": 1})
    expected = np.zeros((2, 8, 8))
    for t, i, j in zip(layer, *ends, strict=True):
        expected[t, i, j] = expected[t, j, i] = expected[t, i, j] + 1
    options = {"directed": False, "duplicates": "sum", "self_loops": True}
    assert_array_equal(from_table("y ~ 1", contacts, **options).endog, expected)
    exposed = from_table("y ~ 1", contacts, exposure="y", absent="missing", **options)
    assert_allclose(np.nan_to_num(np.exp(exposed.network.offset)), expected)
    matrices, *_ = edge_layers(contacts, KEYS, None, "sum", False, None, None)
    assert_array_equal([matrix.toarray() for matrix in matrices], expected)


def test_two_directions_of_an_undirected_pair_must_agree():
    half = TABLE.query("sender < receiver").assign(y=lambda t: t.y + 1)
    both = pd.concat([half, half.rename(columns={"sender": "receiver", "receiver": "sender"})])
    assert_array_equal(*(from_table("y ~ 1", t, directed=False).endog for t in (half, both)))
    both.iloc[0, both.columns.get_loc("y")] = 0
    with pytest.raises(ValueError, match="from 0 to 1 in layer 0 differs"):
        from_table("y ~ 1", both, directed=False)
    with pytest.raises(ValueError, match="from 0 to 1 in layer 0 differs"):
        MultilayerEmbedding.from_edges(both, **KEYS, weight="y", directed=False, rank=1)


def test_one_sided_tables_name_their_way_out():
    either = TABLE[(TABLE.sender < TABLE.receiver) == (TABLE.layer == 1)]
    with pytest.raises(ValueError, match="directed=False"):
        from_table("y ~ 1", either)
    with pytest.raises(ValueError, match="bipartite=True"):
        from_table("y ~ 1", TABLE.query("sender < 5 <= receiver"))
    with pytest.raises(ValueError, match="reset_index"):
        from_table("y ~ 1", TABLE.set_index(["sender", "receiver"]))
    with pytest.raises(ValueError, match="both name the column"):
        from_table("y ~ 1", TABLE, receiver="sender")
    with pytest.raises(ValueError, match="give both one type"):
        from_table("y ~ 1", TABLE.astype({"sender": str}))


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_symmetry_up_to_rounding(precision):
    rng = np.random.default_rng(0)
    data = mlnet.simulate(20, 3, rank=1, coef=[0.3], directed=False, rng=0)
    y, x = np.nan_to_num(data.endog), data.exog["x1"]
    noise = 1 + np.finfo(precision).eps * rng.integers(-1, 2, size=y.shape)
    rounded = MultilayerLSM((y * noise).astype(precision), {"x": x * noise}, rank=1).fit()
    assert not rounded.model.directed and rounded.converged
    assert_same_fit(rounded, MultilayerLSM(y, {"x": x}, rank=1).fit(), 1e-4)
    assert not MultilayerEmbedding(y * noise, rank=1).directed
    shifted = 1e9 + rng.normal(size=y.shape)
    assert MultilayerLSM(shifted, rank=1).directed and MultilayerEmbedding(shifted, rank=1).directed


def test_a_stray_zero_does_not_make_the_absent_cells_missing():
    table = TABLE.assign(y=TABLE.y // 3)
    listed = pd.concat([table[table.y > 0], table[table.y == 0][:2]])
    with pytest.raises(ValueError, match=r"only 2 zeros.*absent='zero'"):
        from_table("y ~ 1", listed)
    assert_array_equal(from_table("y ~ 1", listed, absent="zero").endog, Y // 3)
    # Nodes that enter late are missing, however few the zeros.
    entering = TABLE.assign(y=TABLE.y + (TABLE.index > 3)).query("layer > 0 or sender < 4")
    assert (
        from_table("y ~ 1", entering.assign(y=entering.y * (entering.index > 0))).network.n_missing
        == 88
    )


@pytest.mark.parametrize("order", list(permutations("tod")))
def test_xarrays_are_aligned_by_dimension_and_coordinate(order):
    xr = pytest.importorskip("xarray")
    coords = {"t": [2001, 2002, 2003], "o": list("abcdefghijkl"), "d": list("abcdefghijkl")}
    rng = np.random.default_rng(0)
    x, size = np.broadcast_to(X, Y.shape), 1 + rng.random((3, 12, 1))
    y, cube = xr.DataArray(Y, coords), xr.DataArray(x, coords)
    mixed = cube.transpose(*order).isel(t=[2, 0, 1], d=rng.permutation(12))
    exog = {"x": mixed, "first": mixed.sel(t=2001), "listed": [mixed.sel(t=t) for t in y.t]}
    by_sender = xr.DataArray(size[..., 0].T, {"o": coords["o"], "t": coords["t"]})
    model = MultilayerLSM(y, exog, rank=0, family=Poisson(), exposure=by_sender)
    for name, expected in {"x": x, "first": x[:1], "listed": x}.items():
        assert_array_equal(model.exog[name], expected)
    assert_allclose(model.network.offset, np.log(size))
    roles = y.transpose(*order).rename(t="layer", o="sender", d="receiver")
    assert_array_equal(MultilayerLSM(roles, rank=0).endog, Y)
    with pytest.raises(ValueError, match=r"rename them .*\(t, o, d\)"):
        MultilayerLSM(y, {"x": cube[0, 0].rename(d="country")}, rank=0)


def test_a_frame_whose_named_axes_are_swapped():
    frames = {
        t: rows.pivot(index="sender", columns="receiver") for t, rows in TABLE.groupby("layer")
    }
    endog = {t: frame.y.T if t == 1 else frame.y for t, frame in frames.items()}
    model = MultilayerLSM(endog, {"x": {t: frame.x1.T for t, frame in frames.items()}}, rank=0)
    assert_same_fit(model.fit(), MultilayerLSM(Y, {"x": X}, rank=0).fit(), 1e-9)


@pytest.mark.parametrize("dtype", [float, np.uint8])
def test_repeated_entries_of_a_sparse_matrix_add_up(dtype):
    counts = sparse.csr_array(Y[0].astype(int))
    starts = np.r_[0, counts.sum(axis=1).cumsum()]
    columns = np.repeat(counts.indices, counts.data)
    events = sparse.csr_array((np.full(starts[-1], 100, dtype), columns, starts), counts.shape)
    for layer in (events, events.tocoo(), sparse.csc_matrix(events)):
        assert_array_equal(MultilayerLSM([layer], rank=0).endog[0], 100 * Y[0])
        graphs = MultilayerEmbedding([layer, layer], rank=1).graphs
        assert_allclose(
            graphs.sum_squares, MultilayerEmbedding([100.0 * Y[0]] * 2, rank=1).graphs.sum_squares
        )
    assert events.nnz == starts[-1]


@pytest.mark.parametrize("link", [links.Logit, links.Cauchy])
def test_a_family_that_a_glm_has_used(link):
    y, used = (Y > 2).astype(float), Binomial(link())
    sm.GLM(np.full((12, 2), 5), np.ones(12), family=used)
    results, fresh = (MultilayerLSM(y, rank=0, family=f).fit() for f in (used, Binomial(link())))
    assert (results.deviance, results.llf) == (fresh.deviance, fresh.llf)
    assert_array_equal(results.resid_deviance, fresh.resid_deviance)
    assert_array_equal(used.n, 10)


def test_a_scenario_is_aligned_by_the_names_of_the_key_columns():
    pytest.importorskip("xarray")
    table = TABLE.rename(columns={"sender": "o", "receiver": "d", "layer": "t"})
    results = from_table("y ~ x1", table, sender="o", receiver="d", layer="t").fit()
    doubled = 2 * table.set_index(["d", "t", "o"]).x1.to_xarray().fillna(0)
    assert_allclose(results.predict({"x1": doubled}), results.predict({"x1": 2 * X}))
