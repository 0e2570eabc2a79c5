"""Nodes that move: their paths, the test for a move, and what one node does to the fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import KEYS, OTHER_FAMILIES, blocks_of, family_id, fit
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import mlnet
from mlnet.blockmodels import MultilayerEmbedding
from mlnet.families import Binomial, Gaussian, Poisson
from mlnet.inference.changes import moves
from mlnet.inference.changes.node_series import NodeSeries
from mlnet.inference.changes.wandering import Wandering
from mlnet.results.node_influence import break_note, coefficient_note, layer_contrast

N, T, DATE = 40, 16, 9
YEARS = 2000 + np.arange(T)


def moving(rng=0, n_movers=2, directed=True, matrices=None, jump=2):
    """A response in which the first nodes move at `DATE`, and the receivers' positions."""
    rng = np.random.default_rng(rng)
    senders = rng.normal(size=(N, 2)) + 0.02 * rng.normal(size=(T, N, 2)).cumsum(axis=0)
    senders[DATE:, :n_movers, 0] += jump
    receivers = rng.normal(size=(1, N, 2)) if directed else senders
    matrices = np.diag([1, 0.7]) if matrices is None else matrices
    y = senders @ matrices @ receivers.mT + 0.7 * rng.normal(size=(T, N, N))
    return (y if directed else np.triu(y) + np.triu(y, 1).mT), receivers[0]


def fitted(y, rank=2, **options):
    return mlnet.MultilayerLSM(y, rank=rank, **{"layers": YEARS} | options).fit(n_starts=1)


def found(table):
    return table.date[table.reject].sort_index().to_dict()


@pytest.fixture(scope="module")
def results():
    return fitted(moving()[0])


@pytest.mark.filterwarnings("ignore:.*does not respect the domain")
@pytest.mark.parametrize("side", ["sender", "receiver"])
@pytest.mark.parametrize(
    "case",
    [{"family": Gaussian()}, {"family": Poisson(), "level": 2}, *OTHER_FAMILIES[3:]],
    ids=family_id,
)
def test_a_position_in_one_layer_is_a_glm(case, side):
    data = mlnet.simulate(N, 4, coef=[0.1], rng=0, **case)
    results, node, layer = fit(data), 3, 2
    others = np.arange(N) != node
    y, mean = data.endog[layer], results.predict()[layer]
    x = results.receiver_positions.to_numpy() @ results.connection[layer].T
    if side == "receiver":
        y, mean, x = y.T, mean.T, results.sender_positions.to_numpy() @ results.connection[layer]
    family = data.family
    design, offset = sm.add_constant(x[others], prepend=False), family.link(mean[node, others])
    glm = sm.GLM(y[node, others], design, family, offset=offset).fit(start_params=np.zeros(3))
    weights = family.weights(glm.mu)
    scores = weights * (y[node, others] - glm.mu) * family.link.deriv(glm.mu)
    bread = np.linalg.inv(design.T * weights @ design)
    leverage = weights * np.sum(design @ bread * design, axis=1)
    errors = np.linalg.norm(bread @ design.T * scores / (1 - leverage), axis=1)[:2]

    row, common = results.node_path(node, side).loc[layer], getattr(results, f"{side}_positions")
    # What is left of the difference is the weak prior.
    assert_allclose((row["position"] - common.loc[node] - glm.params[:2]) / errors, 0, atol=0.1)
    assert_allclose(row["bse"], errors, rtol=0.06)


def test_the_smoother_is_generalised_least_squares():
    rng = np.random.default_rng(0)
    precisions = rng.uniform(1, 4, (12, 8)) * (rng.random((12, 8)) > 0.2)
    times = np.cumsum(rng.integers(1, 3, 12)) * 1.0
    model = Wandering(NodeSeries(rng.normal(size=(12, 2, 8)), precisions), times)
    node, share, date, seen = 1, 4, 5, precisions[:, 1] > 0
    walked = np.append(0, np.cumsum(model.steps)) * model.walks[share]
    covariance = np.minimum.outer(walked, walked) + np.diag(model.noise[:, share, node])
    for width, shifts in zip((1, 3), model.shifts([1, 3]), strict=True):
        design = sm.add_constant(np.clip((np.arange(12) - date + 1) / width, 0, 1))[seen]
        gls = sm.GLS(model.values[seen, 0, node], design, covariance[seen][:, seen]).fit()
        information = shifts.information[date, share, node]
        assert_allclose(shifts.scores[date, share, 0, node] / information, gls.params[1], 1e-5)
        assert_allclose(1 / information, gls.normalized_cov_params[1, 1], 1e-5)


def test_movers_are_found_dated_sized_and_directed(results):
    table, receivers = results.find_movers(), moving()[1]
    assert found(table) == {0: YEARS[DATE], 1: YEARS[DATE]} and table.pvalue.is_monotonic_increasing
    assert_allclose(table["size"][:2], 2 * receivers[:, 0].std(), rtol=0.2)
    order = np.argsort(receivers[:, 0])
    assert set(table.towards[0]) <= set(order[-6:]) and set(table.away_from[0]) <= set(order[:6])
    assert_allclose(table.pvalue_adj, sm.stats.multipletests(table.pvalue, method="fdr_bh")[1])
    assert not results.find_movers("receiver").reject.any()
    assert set(found(results.find_movers(between=(2004, "2012")))) == {0, 1}
    assert not results.find_movers(between=([2000, 2001], [2005, 2006])).reject.any()


def test_relabelling_transposing_and_the_unit_change_nothing(results):
    order = np.random.default_rng(1).permutation(N)
    other = fitted(1000 * moving()[0][:, order][:, :, order].mT, nodes=order)
    first, second = results.find_movers("sender"), other.find_movers("receiver")
    assert_allclose(np.log(second.pvalue[first.index]), np.log(first.pvalue), atol=0.02, rtol=0.01)
    assert_allclose(second["size"][:2], 1000 * first["size"][:2], rtol=1e-3)


@pytest.mark.parametrize("kind", ["undirected", "bipartite", "turnover", "matrix break"])
def test_other_networks(kind):
    step = np.diag([1, 0.7]) * (1 + (kind == "matrix break") * (np.arange(T) >= 4))[:, None, None]
    y, options = moving(directed=kind != "undirected", matrices=step)[0], {}
    if kind == "bipartite":
        y, options = y[..., :30], {"bipartite": True, "nodes": (range(N), range(100, 130))}
    if kind == "turnover":
        y[:6, 5], y[:6, :, 5], y[3:, 6], y[3:, :, 6], y[:3, 0] = (np.nan,) * 5
    results = fitted(y, **options)
    table = results.find_movers()
    assert found(table) == {0: YEARS[DATE], 1: YEARS[DATE]}
    assert len(table) == N + 30 * (kind == "bipartite")
    if kind == "turnover":
        assert results.node_path(5).isna().all(axis=1).tolist() == [True] * 6 + [False] * 10
        assert np.isnan(table.pvalue[6]) and "4 layers" in table.reason[6]


def test_a_mover_that_gets_a_dimension_to_itself_is_still_found():
    results = fitted(moving(n_movers=1)[0], rank=1, pair_effects=True)
    assert results.sender_positions.abs().idxmax()[1] == 0
    assert found(results.find_movers()) == {0: YEARS[DATE]}
    path = results.node_path(0)["position", 1]
    assert path.diff().abs().idxmax() == YEARS[DATE]


def test_so_are_movers_in_a_dimension_too_many():
    assert found(fitted(moving()[0], (3, 2)).find_movers()) == {0: YEARS[DATE], 1: YEARS[DATE]}


def false_alarms(draw, count=40):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(count):
        result = moves.search(NodeSeries(draw(rng), np.ones((30, 60))), np.arange(30.0), 0)
        pvalues = moves.node_pvalues(result.unadjusted, result.chance, result.shuffled, 2)
        alarms += stats.false_discovery_control(pvalues).min() <= 0.05
    return alarms / count


@pytest.mark.monte_carlo
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: (rng.normal(size=(30, 2, 60)) * rng.lognormal(0, 1, 60)).cumsum(axis=0),
        lambda rng: rng.normal(size=(30, 2, 60)) + 20 * (rng.random((30, 1, 60)) < 0.1),
    ],
    ids=["uneven walks", "heavy tails"],
)
def test_no_discovery_without_a_mover(draw):
    # At a true rate of 5%, more than 5 of 40 draws has a chance of 1.4%.
    assert false_alarms(draw) <= 5 / 40


def test_a_year_that_is_restless_for_all_makes_few_movers(monkeypatch):
    steps = np.random.default_rng(0).normal(size=(30, 2, 200))
    steps[9] *= 4

    def flagged():
        result = moves.search(NodeSeries(steps.cumsum(0), np.ones((30, 200))), np.arange(30.0), 0)
        return np.mean(result.unadjusted < 0.05 * result.chance)

    assert flagged() < 0.1
    monkeypatch.setattr(moves, "RESTLESS", np.inf)
    assert flagged() > 0.4


@pytest.mark.parametrize(
    ("method", "directed"), [("unfolded", True), ("unfolded", False), ("omnibus", False)]
)
def test_embeddings_find_the_nodes_that_change_block(method, directed):
    rng, blocks = np.random.default_rng(0), np.tile(blocks_of(40, 40), (T, 1))
    blocks[DATE:, :2] = 1
    y = 1.0 * (rng.random((T, 80, 80)) < np.where(blocks[..., None] == blocks[:, None], 0.6, 0.15))
    y = y if directed else np.triu(y, 1) + np.triu(y, 1).mT
    results = MultilayerEmbedding(y, 2, method, layers=YEARS).fit()
    table, path = results.find_movers(), results.node_path(0, "receiver")
    assert found(table) == {0: YEARS[DATE], 1: YEARS[DATE]}
    assert min(table.towards[0]) >= 40 > max(table.away_from[0])
    assert_allclose(table["size"][:2], 0.45, rtol=0.2)
    assert_allclose(path["position"].loc[2003], results.layer_positions(2003).loc[0])
    assert_allclose(path["bse"].loc[2003] ** 2, np.diag(results.position_cov(0, layer=2003)))
    assert results.node_path(0)["position", 2].diff().abs().idxmax() == YEARS[DATE]
    assert "Moved in 2009" in results.plot_node_path(0).get_legend_handles_labels()[1]
    pyplot.close("all")
    with pytest.raises(ValueError, match="'omnibus' or 'unfolded'"):
        MultilayerEmbedding(y, 2).fit().find_movers()


def test_figures(results):
    ax = results.plot_positions()
    assert len(ax.patches) == 2 and {"0 2009", "1 2009"} <= {text.get_text() for text in ax.texts}
    assert not results.plot_positions(movers=False).patches
    line = results.plot_node_path(0).lines[0]
    assert_allclose(line.get_ydata(), results.node_path(0)["position", 1])
    pyplot.close("all")


def test_what_cannot_be_tested_says_why(results, tmp_path):
    y = moving()[0]
    for other, reason in [(fitted(y, 0), "rank=0"), (fitted(y[:3], layers=YEARS[:3]), "4 layers")]:
        table = other.find_movers()
        assert table.pvalue.isna().all() and table.reason.str.contains(reason).all()
    unordered = fitted(y[[0, -1]], layers=["before", "after"])
    assert set(found(unordered.find_movers(between=("before", "after")))) == {0, 1}
    results.save(tmp_path / "fit.mlnet")
    pd.testing.assert_frame_equal(
        mlnet.load(tmp_path / "fit.mlnet").find_movers(), results.find_movers()
    )
    results.save(tmp_path / "fit.mlnet", include_data=False)
    for call, message in [
        (unordered.find_movers, "between="),
        (lambda: results.find_movers("exporter"), "unknown side"),
        (lambda: results.find_movers(between=2003), "pair of layers"),
        (lambda: results.find_movers(between=(2003, [2003, 2004])), "different layers"),
        (lambda: results.find_movers(between=(2003, 1900)), "unknown layer"),
        (lambda: results.node_path("nobody"), "unknown node"),
        (mlnet.load(tmp_path / "fit.mlnet").find_movers, "needs the data"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.real_data
def test_revolutions_in_the_general_assembly(real_table):
    model = mlnet.MultilayerLSM.from_formula(
        "value ~ 1",
        real_table("un_votes"),
        **KEYS,
        rank=2,
        family=Binomial(),
        trials="trials",
        directed=False,
    )
    table = model.fit(n_starts=1).find_movers()
    known = pd.Series({"Cuba": 1960, "Nicaragua": 1979, "Chile": 1974})
    assert table.reject[known.index].all() and (table.date[known.index] - known).abs().max() <= 2
    assert table.reject.mean() < 0.45


@pytest.mark.parametrize("kind", ["directed", "undirected", "bipartite"])
def test_node_influence_agrees_with_refits(kind):
    size = (30, 24) if kind == "bipartite" else 30
    data = mlnet.simulate(size, 3, rank=1, coef=[0.5], directed=kind != "undirected", rng=0)
    results = fit(data, 1, bias_correction=False)
    table = results.node_influence()
    assert table.refitted.iloc[0] and not table.refitted.all()
    for node, row in pd.concat([table[:2], table[~table.refitted][:2]]).iterrows():
        changes = []
        for axes in [(1,), (2,)] if kind == "bipartite" else [(1, 2)]:
            y = data.endog.copy()
            for axis in axes:
                np.moveaxis(y, axis, 0)[node : node + 1] = np.nan
            with warnings.catch_warnings(action="ignore"):
                model = mlnet.MultilayerLSM(y, data.exog, rank=1, bipartite=kind == "bipartite")
                changes.append(model.fit(bias_correction=False).params.x1 - results.params.x1)
        error = np.abs(np.subtract(changes, row.x1)).min() / results.bse.x1
        assert error < (0.03 if row.refitted else 0.1)


def test_the_node_that_carries_a_coefficient_is_named():
    data = mlnet.simulate(30, 3, rank=1, coef=[0.0, 0.5], rng=0)
    x = data.exog["x1"].copy()
    x[:, 7] *= 6
    y = data.endog + 0.5 * x * (np.arange(30) == 7)[:, None]
    results = mlnet.MultilayerLSM(y, data.exog | {"x1": x}, rank=1).fit(n_starts=1)
    note = coefficient_note(results.fitted, results.covariance)
    assert note.startswith("7 carries x1") and "x2" not in note
    assert results.node_influence().x1[7] == pytest.approx(-results.params.x1, abs=0.05)


def test_a_few_movers_are_no_break_and_many_are_an_event():
    few = fitted(moving(n_movers=4, jump=4)[0])
    breaks = few.find_breaks()
    assert not breaks.breaks and "is no break" in breaks.line.passed_over
    assert not few.find_breaks(on="positions").breaks
    assert fitted(moving(n_movers=14)[0]).find_breaks(on="positions").breaks == [YEARS[DATE]]


def test_the_node_that_carries_a_break_is_named():
    results = fitted(moving(n_movers=1, jump=8)[0], rank=1, pair_effects=True)
    contrast = layer_contrast(results.fitted, np.arange(DATE), np.arange(DATE, T))
    assert break_note(results.fitted, contrast).startswith("0 carries it")
    step = np.diag([1, 0.7]) * (1 + (np.arange(T) >= DATE))[:, None, None]
    shared = fitted(moving(n_movers=0, matrices=step)[0])
    assert not break_note(shared.fitted, contrast)
    assert shared.node_influence()["break[2009]"].abs().max() < 0.2
