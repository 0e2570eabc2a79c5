"""Awkward input, and changes that must not matter, on each model class that they apply to."""

import csv
import io
import warnings
from typing import NamedTuple

import dask.array
import networkx as nx
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import xarray
import zarr
from conftest import KEYS, POSITIVE, blocks_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning
from threadpoolctl import threadpool_limits

import mlnet
from mlnet import blockmodels as bm
from mlnet.families import Binomial, Gaussian, Poisson

N, T = 36, 4
NAMES = [f"n{k:02}" for k in range(N)]
RATES = 8 * POSITIVE[blocks_of(20, 16)][:, blocks_of(20, 16)] * [[[1.0]], [[1.2]], [[1]], [[0.9]]]
Y = np.random.default_rng(0).poisson(RATES) * (1.0 - np.eye(N))


class Kind(NamedTuple):
    cls: type
    options: dict

    @property
    def layered(self):
        return self.cls is not bm.SpectralEmbedding

    @property
    def latent(self):
        return hasattr(self.cls, "from_formula")

    def model(self, layers, /, **options):
        """The embedding of one graph takes the first layer."""
        if not self.layered:
            layers = next(iter(layers.values())) if isinstance(layers, dict) else layers[0]
            options.pop("layers", None)
        return self.cls(layers, **self.options | options)

    def fit(self, layers, /, **options):
        return self.model(layers, **options).fit()

    def from_table(self, table, formula="y ~ 1", **options):
        if self.latent:
            return self.cls.from_formula(formula, table, **KEYS, **self.options | options)
        keys = KEYS | {"layer": "layer" if self.layered else None}
        return self.cls.from_edges(table, **keys, weight="y", **self.options | options)

    def table(self, y=Y):
        t, i, j = np.nonzero(
            np.broadcast_to(~np.eye(N, dtype=bool), y.shape)[: T if self.layered else 1]
        )
        names = np.array(NAMES)
        return pd.DataFrame({"sender": names[i], "receiver": names[j], "layer": t, "y": y[t, i, j]})


KINDS = {
    "lsm": Kind(mlnet.MultilayerLSM, {"rank": 1, "family": Poisson()}),
    "mode3": Kind(mlnet.Mode3LSM, {"rank": 1, "degree_rank": 1, "family": Poisson()}),
    "sbm": Kind(bm.StochasticBlockModel, {"n_blocks": 2}),
    "joint": Kind(bm.MultilayerEmbedding, {"rank": 2}),
    "single": Kind(bm.SpectralEmbedding, {"rank": 2}),
}


def on(*names):
    return pytest.mark.parametrize("kind", [KINDS[name] for name in names], ids=names)


every, layered, latent = on(*KINDS), on("lsm", "mode3", "sbm", "joint"), on("lsm", "mode3")


def by_node(results):
    names = ("sender_positions", "positions", "probabilities")
    return next(getattr(results, name) for name in names if hasattr(results, name)).sort_index()


def assert_same(first, second, tolerance=1e-4):
    errors = second.bse.to_numpy()
    assert_allclose(first.params / errors, second.params.to_numpy() / errors, atol=tolerance)
    assert_allclose(first.bse, errors, rtol=tolerance)
    assert_allclose(by_node(first), by_node(second), atol=tolerance)


def shuffled_frames(y=Y):
    rng, frames = np.random.default_rng(1), (pd.DataFrame(a, NAMES, NAMES) for a in y)
    return [frame.iloc[rng.permutation(N), rng.permutation(N)] for frame in frames]


def networks(y=Y):
    return [
        nx.from_pandas_adjacency(f[f.index], create_using=nx.DiGraph) for f in shuffled_frames(y)
    ]


def read_only(y):
    y = np.asfortranarray(y, dtype=np.float32)
    y.flags.writeable = False
    return y


def with_stored_zeros(a):
    return sparse.coo_array((a.ravel(), np.indices(a.shape).reshape(2, -1)))


def in_halves(a):
    """Each entry as two stored ones."""
    cells = np.tile(np.indices(a.shape).reshape(2, -1), 2)
    return sparse.coo_matrix((np.append(a // 2, a - a // 2).astype(np.uint8), tuple(cells)))


CONTAINERS = {
    "uint8": lambda: Y.astype(np.uint8),
    "read-only Fortran float32": lambda: read_only(Y),
    "nested lists": Y.tolist,
    "dict of arrays": lambda: dict(enumerate(Y)),
    "stored zeros": lambda: list(map(with_stored_zeros, Y)),
    "repeated entries": lambda: list(map(in_halves, Y)),
    "sparse and dense": lambda: [sparse.csc_matrix(Y[0]), *Y[1:]],
    "frames": shuffled_frames,
    "nullable frames": lambda: [frame.astype("Int64") for frame in shuffled_frames()],
    "graphs": networks,
    "xarray": lambda: xarray.DataArray(Y, [range(T), NAMES, NAMES]),
    "crossed xarray": lambda: xarray.DataArray(Y[..., ::-1], [range(T), NAMES, NAMES[::-1]]),
    "zarr": lambda: zarr.array(Y, chunks=(1, 20, 20)),
    "dask": lambda: dask.array.from_array(Y, chunks=(1, 20, 20)),
}


@every
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_fit(kind, container):
    assert_same(kind.fit(CONTAINERS[container]()), kind.fit(Y))


@every
def test_a_mapped_file_and_truth_values_are_numbers(kind, tmp_path):
    np.save(tmp_path / "y.npy", Y > 3)
    options = {"family": Binomial()} if kind.latent else {}
    mapped = np.load(tmp_path / "y.npy", mmap_mode="r")
    assert_same(kind.fit(mapped, **options), kind.fit(1.0 * (Y > 3), **options))


@every
def test_the_same_call_gives_the_same_result_on_any_threads(kind):
    first = kind.fit(Y)
    with threadpool_limits(2):
        second = kind.model(Y).fit(**{"n_jobs": 2} if kind.latent else {})
    assert_array_equal(first.params, second.params)
    assert_allclose(first.bse, second.bse, rtol=1e-12)


@every
def test_ignored_values_change_nothing_and_are_left_alone(kind):
    dirty = np.where(np.eye(N), np.inf, Y)
    thin = [sparse.csr_array(a) for a in dirty]
    for layers in (dirty, thin):
        assert_same(kind.fit(layers), kind.fit(Y), 1e-6)
    assert np.isinf(dirty[0, 0, 0]) and np.isinf(thin[0].diagonal()).all()


@latent
def test_masked_values_change_nothing(kind):
    mask = np.random.default_rng(0).random(Y.shape) < 0.1
    fits = [kind.fit(np.ma.masked_array(np.where(mask, v, Y), mask)) for v in (np.inf, -9)]
    assert_same(*fits, 1e-12)
    assert_same(fits[0], kind.fit(np.where(mask, np.nan, Y)), 1e-12)


@every
def test_transposing_swaps_the_sides(kind):
    plain, turned = kind.fit(Y), kind.fit(Y.mT)
    if kind.cls is bm.StochasticBlockModel:
        assert_allclose(turned.block_matrix, plain.block_matrix.mT)
    else:
        assert_allclose(abs(turned.receiver_positions), abs(by_node(plain)), atol=1e-4)
    assert_allclose(np.sort(abs(turned.tvalues)), np.sort(abs(plain.tvalues)), rtol=1e-3)


@every
def test_the_unit_changes_no_test(kind):
    plain, scaled = kind.fit(Y), kind.fit(Y * 1_234_567.8)
    assert_allclose(scaled.tvalues, plain.tvalues, rtol=1e-3, atol=1e-3)
    assert_allclose(scaled.params, plain.params * (1 if kind.latent else 1_234_567.8), rtol=1e-3)


@layered
@pytest.mark.parametrize("labelled", [shuffled_frames, networks])
def test_a_node_is_missing_where_it_is_absent(kind, labelled):
    layers, missing = labelled(), Y.copy()
    missing[1, 3], missing[1, :, 3] = np.nan, np.nan
    kept = [name for name in NAMES if name != "n03"]
    layers[1] = layers[1].subgraph(kept) if labelled is networks else layers[1].loc[kept, kept]
    if kind.latent:
        return assert_same(kind.fit(layers), kind.fit(missing))
    with pytest.warns(ValueWarning, match=r"n03 \(absent from a layer"):
        results = kind.fit(layers)
    rest = kind.fit(np.delete(np.delete(Y, 3, 1), 3, 2))
    assert_allclose(results.tvalues, rest.tvalues, rtol=1e-5)
    with pytest.warns(ValueWarning, match=r"3 \(absent from a layer"):
        assert_allclose(kind.fit(missing).tvalues, rest.tvalues, rtol=1e-5)


def test_covariates_are_aligned_by_label():
    x, kind = np.random.default_rng(2).normal(size=Y.shape), KINDS["lsm"]
    wider = pd.DataFrame(x[0], NAMES, NAMES).reindex(index=["other", *NAMES[::-1]])
    exog = {"fixed": wider, "moving": dict(reversed([*enumerate(shuffled_frames(x))]))}
    exog["boxed"] = xarray.DataArray(x[::-1, ::-1] ** 2, [range(T)[::-1], NAMES[::-1], NAMES])
    expected = kind.fit(Y, exog={"fixed": x[0], "moving": x, "boxed": x**2})
    assert_same(kind.fit(networks(), exog=exog), expected)
    with pytest.raises(ValueError, match="x has no labels"):
        kind.model(networks(), exog={"x": x})
    with pytest.raises(ValueError, match="has labels such as 'other'"):
        kind.model(Y, exog={"x": wider})


def test_a_bipartite_graph_is_split_by_its_sides():
    sides, kind = (NAMES[:24], [f"m{k:02}" for k in range(N)]), KINDS["lsm"]
    frames = [pd.DataFrame(a[:24], *sides) for a in Y]
    graphs = [nx.Graph((*pair, {"weight": w}) for pair, w in f.stack().items()) for f in frames]
    expected = kind.fit(Y[:, :24], bipartite=True)
    assert_same(kind.fit(frames, bipartite=True), expected)
    assert_same(kind.fit(graphs, bipartite=True, nodes=sides), expected)


TABLES = {
    "shuffled": lambda t: t.sample(frac=1, random_state=0),
    "nullable": lambda t: t.astype({"y": "Int64", "sender": "string", "receiver": "category"}),
    "Arrow columns": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "Arrow": pyarrow.table,
    "Polars": polars.from_pandas,
}


@every
@pytest.mark.parametrize("table", TABLES)
def test_every_table_is_the_array(kind, table):
    assert_same(kind.from_table(TABLES[table](kind.table())).fit(), kind.fit(Y))


@latent
def test_a_null_response_is_missing(kind):
    table = kind.table().astype({"y": "Int64"})
    table.loc[0, "y"] = pd.NA
    for data in (table, polars.from_pandas(table), table.convert_dtypes(dtype_backend="pyarrow")):
        assert kind.from_table(data).network.n_missing == 1


@every
def test_cells_without_a_row_are_zero_in_a_list_of_edges(kind):
    assert_same(kind.from_table(kind.table().query("y > 0")).fit(), kind.fit(Y))
    if kind.latent:
        gaussian = kind.from_table(kind.table().query("y > 0"), family=Gaussian())
        assert gaussian.network.n_missing == np.sum(kind.table().y == 0)


@every
def test_a_pair_that_is_listed_once_is_mirrored(kind):
    table = kind.table(Y + Y.mT).query("sender < receiver")
    assert_same(kind.from_table(table, directed=False).fit(), kind.fit(Y + Y.mT))
    with pytest.raises(ValueError, match="directed=False"):
        kind.from_table(table)


@every
def test_a_repeated_cell_is_refused_or_added_up(kind):
    twice = pd.concat([kind.table(Y + 200).astype({"y": "uint8"})] * 2)
    with pytest.raises(ValueError, match="more than one row from n00 to n01"):
        kind.from_table(twice)
    model = kind.from_table(twice, duplicates="sum")
    first = model.endog[0] if kind.latent else model.graphs.layers[0]
    assert first[0, 1] == 400 + 2 * Y[0, 0, 1]


@every
def test_a_missing_label_is_an_error(kind):
    table = kind.table().assign(receiver=lambda t: t.receiver.where(t.index != 4))
    with pytest.raises(ValueError, match=r"receiver column 'receiver' has no label .* row 4"):
        kind.from_table(table)


@layered
@pytest.mark.parametrize(
    "labels",
    [
        [2, 9, 10, 11],
        ["2", "9", "10", "11"],
        ["1998-02", "1998-11", "1999-01", "1999-10"],
        pd.date_range("2001-12-30", periods=4),
        pd.period_range("2001", periods=4, freq="Y"),
        pd.Categorical([*"dacb"], [*"dacb"], ordered=True),
    ],
)
def test_layers_take_their_natural_order(kind, labels):
    table = kind.table().assign(layer=lambda t: pd.Series(labels).array[t.layer])[::-1]
    results = kind.from_table(table).fit()
    first, last = pd.Index(labels).astype(str)[[0, -1]]
    assert list(results.model.layers) == list(labels)
    assert first in str(results.summary()) and last in str(results.summary())


@every
@pytest.mark.parametrize("thin", [False, True])
def test_an_infinite_cell_is_counted_and_named(kind, thin):
    y = Y.copy()
    y[0, 2, [3, 4]] = np.inf
    with pytest.raises(ValueError, match=r"in 2 .*cells, such as .*from 2 to 3"):
        kind.model(list(map(sparse.csr_array, y)) if thin else y)


@latent
@pytest.mark.parametrize(("value", "family"), [(-9, Poisson()), (2, Binomial())])
def test_a_value_outside_the_family_is_named(kind, value, family):
    y = 1.0 * (Y > 3)
    y[1, 2, 3] = value
    with pytest.raises(
        ValueError, match=f"1 observed cell, such as {value}.0 from 2 to 3 in layer 1"
    ):
        kind.model(y, family=family)


@layered
def test_layers_last_shows_the_way_out(kind):
    with pytest.raises(ValueError, match=r"np.moveaxis\(\w+, -1, 0\)"):
        kind.model(np.moveaxis(Y, 0, -1))


@layered
def test_a_node_without_an_edge_in_one_layer_fits(kind):
    y = Y.copy()
    y[0, 4], y[0, :, 4] = 0, 0
    results = kind.fit(y)
    assert np.isfinite(results.bse).all() and np.isfinite(by_node(results)).all(axis=None)


@every
def test_a_silent_node_and_an_empty_layer_leave_the_rest(kind):
    y = Y.copy()
    y[2], y[:, 7], y[:, :, 7] = 0, 0, 0
    with pytest.warns(ValueWarning, match="n07") as caught:
        results = kind.fit(y, nodes=NAMES)
    assert len(caught) == 1 and list(by_node(results).isna().any(axis=1)) == [
        k == 7 for k in range(N)
    ]
    assert 0 <= results.wald_test(f"{results.params.index[0]} = 0").pvalue <= 1
    if kind.layered:
        assert (
            "layer 2" in str(caught[0].message) and results.params.filter(like="[2]").isna().all()
        )


@every
def test_too_high_a_rank_is_an_error(kind):
    with pytest.raises(ValueError, match="too large"):
        kind.model(Y, **{"n_blocks" if "n_blocks" in kind.options else "rank": N - 1})


@on("lsm", "mode3", "joint", "single")
def test_noise_has_no_dimension_and_no_test_rejects(kind):
    noise = np.random.default_rng(0).normal(size=(6, N, N))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        results = kind.fit(noise, rank=5, **{"family": Gaussian()} if kind.latent else {})
    assert np.isfinite(results.params).all() and np.isnan(results.compare_nodes(0, 1).pvalue)
    assert "no dimension stands clear of the noise" in " ".join(results.summary().notes).lower()
    assert not kind.layered or np.isnan(results.compare_layers(0, 1).pvalue)


@on("lsm", "mode3", "joint")
def test_one_layer_fits_and_has_no_layer_test(kind):
    results = kind.fit(Y[:1])
    assert np.isfinite(results.bse).all()
    for other in (0, 1):
        with pytest.raises(ValueError, match="layer"):
            results.compare_layers(0, other)


@layered
def test_an_unknown_layer_lists_near_matches(kind):
    results = kind.fit(Y, layers=["spring", "summer", "autumn", "winter"])
    letter = results.params.index[0][0]
    with pytest.raises(ValueError, match=rf"did you mean {letter}\[summer\]"):
        results.wald_test(f"{letter}[spring] = {letter}[sumer]")


@every
def test_a_misspelt_keyword_lists_near_matches(kind):
    with pytest.raises((TypeError, ValueError), match="did you mean directed"):
        kind.model(Y, directd=True)
    with pytest.raises((TypeError, ValueError), match="did you mean duplicates"):
        kind.from_table(kind.table(), duplicate="sum")
    with pytest.raises(TypeError, match=r"unknown keyword 'maxitr'; (did you mean|the choices)"):
        kind.model(Y).fit(maxitr=3)


@latent
def test_the_iteration_limit_is_reported(kind):
    with pytest.warns(ConvergenceWarning):
        results = kind.model(Y).fit(maxiter=0)
    assert not results.converged and "did NOT converge" in str(results.summary())


@latent
def test_a_shock_is_no_lasting_break(kind):
    path = np.zeros((24, 2, 2))
    for size, expected in ((0, []), (0.5, [11, 12])):
        path[11, 0, 0] = size
        data = mlnet.simulate(40, 24, connection=np.diag([1, 0.7]) + path, degree_rank=1, rng=0)
        results = kind.fit(data.endog, rank=2, family=Gaussian())
        assert list(results.adjacent_tests().query("reject").index) == expected
        assert results.find_breaks().breaks == []


@latent
def test_a_million_nodes_are_refused_before_any_allocation(kind):
    with pytest.raises(ValueError, match=r"1,000,000 nodes in 1 layers need 7,450\.6 GiB"):
        kind.from_table(kind.table()[:3], nodes=[*NAMES, *range(10**6 - N)])
    with pytest.raises(ValueError, match=r"1,000,000 nodes .* 7,451 GiB"):
        kind.model([sparse.eye_array(10**6, format="csr")])


@layered
def test_labels_stay_text(kind):
    layers = ["<b>a_1", "=50% & [x], y", "+2", "@c"]
    results = kind.fit(Y, layers=layers)
    summary, letter = results.summary(), results.params.index[0][0]
    assert "<b>" not in summary.as_html() and "&lt;b&gt;a_1" in summary.as_html()
    assert r"\textless{}b\textgreater{}a\_1" in summary.as_latex()
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    named = results.wald_test(f"{letter}[{layers[0]}] = {letter}[{layers[1]}]")
    assert named.statistic == pytest.approx(
        kind.fit(Y).wald_test(f"{letter}[0] = {letter}[1]").statistic
    )


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ np.log(x)", "x ~ 1"])
def test_numbers_that_were_read_as_text_are_not_taken_for_categories(formula):
    table = KINDS["lsm"].table().assign(x=lambda t: t.y.astype(str).where(t.index != 5, "1,5"))
    with pytest.raises((TypeError, ValueError), match="x holds text such as '1,5'"):
        KINDS["lsm"].from_table(table, formula)
    assert "C(x)[T.1,5]" in KINDS["lsm"].from_table(table, "y ~ C(x)").exog


def test_a_category_with_a_level_for_each_row_is_refused_at_once():
    table = pd.concat([KINDS["lsm"].table()] * 10, ignore_index=True).assign(x=lambda t: t.index)
    with pytest.raises(ValueError, match="50,400 covariates for 50,400 rows need"):
        KINDS["lsm"].from_table(table, "y ~ C(x)")
