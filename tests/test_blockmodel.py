from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from conftest import INDEFINITE, POSITIVE, blocks_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import least_squares
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

from mlnet import Refusal
from mlnet import blockmodels as bm
from mlnet.blockmodels import StochasticBlockModel, sample_blockmodel
from mlnet.spectral.bootstrap import tracy_widom_tail

LABELS = blocks_of(100, 60, 40)
GRAPH = sample_blockmodel(LABELS, INDEFINITE, rng=0)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_block_means_are_a_regression_clustered_by_pair(directed, weighted):
    rng, labels = np.random.default_rng(0), blocks_of(40, 30)
    shared, mean = rng.normal(size=(70, 70)), POSITIVE[labels][:, labels] - 0.5
    graphs = 3 * mean + shared + shared.T + rng.normal(size=(2, 70, 70))
    graphs = graphs if directed else graphs + graphs.mT
    graphs = graphs if weighted else graphs > 0
    results = StochasticBlockModel(graphs, 2, labels=labels).fit()
    layer, i, j = np.nonzero([~np.eye(70, dtype=bool) if directed else np.tri(70, k=-1).T] * 2)
    dummies = np.unique(4 * layer + 2 * labels[i] + labels[j], return_inverse=True)[1]
    pairs = np.minimum(i, j) * 70 + np.maximum(i, j)
    expected = sm.OLS(graphs[layer, i, j] * 1.0, np.eye(dummies.max() + 1)[dummies]).fit(
        cov_type="cluster", cov_kwds={"groups": pairs, "use_correction": False}
    )
    assert_allclose(results.params, expected.params)
    assert_allclose(results.cov_params(), expected.cov_params(), atol=1e-12)
    rows = np.kron([1, -1], np.eye(3 + directed))
    wald = expected.wald_test(rows, scalar=True, use_f=False)
    assert_allclose(results.wald_test("B[0] = B[1]").pvalue, wald.pvalue)
    assert_allclose(
        results.t_test("B0_1[1] = 0.2").pvalue,
        expected.t_test((np.eye(len(rows) * 2)[4 + directed], 0.2)).pvalue,
    )


@pytest.mark.parametrize("corrected", [False, True])
def test_blocks_are_found_whatever_the_order_or_the_storage(corrected):
    order = np.random.default_rng(0).permutation(200)
    plain = StochasticBlockModel(GRAPH, 3, corrected).fit()
    other = StochasticBlockModel(
        sparse.coo_array(GRAPH[order][:, order]), 3, corrected, nodes=order
    ).fit()
    assert_array_equal(plain.labels, LABELS)
    assert_array_equal(other.labels.sort_index(), LABELS)
    assert_allclose(other.tvalues, plain.tvalues, rtol=1e-6)
    assert_allclose(plain.block_matrix, INDEFINITE, atol=0.03)
    assert_allclose(*(fit.goodness_of_fit(20).statistic for fit in (plain, other)), atol=0.05)


def test_degree_parameters_are_recovered():
    degrees = np.tile([0.6, 1.4], 100)
    graphs = sample_blockmodel(
        LABELS, [INDEFINITE * [0.8, 0.5, 0.8]] * 4, degrees, directed=True, rng=0
    )
    results = StochasticBlockModel(graphs, 3, degree_corrected=True).fit()
    assert_array_equal(results.labels, LABELS)
    assert_allclose(
        results.degree_parameters.groupby(degrees).mean(), [[0.6] * 2, [1.4] * 2], atol=0.02
    )
    assert_allclose(results.block_matrix[2], INDEFINITE * [0.8, 0.5, 0.8], atol=0.03)


def test_a_lower_rank_is_the_weighted_least_squares_fit():
    factors = np.array([[0.6, 0.3], [0.5, -0.3], [0.7, 0.1]])
    graph = sample_blockmodel(LABELS, factors * [1, -1] @ factors.T, rng=0)
    model = StochasticBlockModel(graph, 3, labels=LABELS)
    free, low = model.fit(), model.fit(rank=2)

    def errors(flat):
        points = flat.reshape(3, 2)
        return ((points * [1, -1] @ points.T)[np.triu_indices(3)] - free.params) / free.bse

    best = least_squares(errors, factors.ravel(), xtol=1e-12)
    assert_allclose(low.params, free.params + free.bse * best.fun, atol=1e-6)
    assert_allclose(low.rank_test().statistic, 2 * best.cost, rtol=1e-3)
    tangent = np.linalg.svd(best.jac)[0][:, :5]
    assert_allclose(low.bse, free.bse * np.linalg.norm(tangent, axis=1), rtol=1e-3)
    assert (
        low.rank_test().df == 1 and StochasticBlockModel(GRAPH, 3).fit(2).rank_test().pvalue < 1e-9
    )


@pytest.mark.monte_carlo
@pytest.mark.filterwarnings("ignore:Left out")
def test_intervals_allow_for_misclustering():
    labels, rng, scores, naive = blocks_of(210, 90), np.random.default_rng(0), [], []
    truth = 0.12 * POSITIVE[np.triu_indices(2)]
    for _ in range(150):
        graph = sample_blockmodel(labels, 0.12 * POSITIVE, rng=rng)
        results = StochasticBlockModel(graph, 2).fit()
        if results._errors.errors_valid:
            scores.append((results.params - truth) / results.bse)
            naive.append(
                StochasticBlockModel(graph, 2, labels=results.labels.clip(0)).fit().bse
                / results.bse
            )
    assert len(scores) > 140 and np.mean(naive) < 0.95
    assert np.mean(np.abs(scores) < 1.96) == pytest.approx(0.95, abs=0.03)


@pytest.mark.filterwarnings("ignore:The labels did NOT converge")
def test_errors_are_refused_where_the_labels_are_guesses():
    graph = sample_blockmodel(blocks_of(200, 200), [[0.1, 0.065], [0.065, 0.1]], rng=0)
    results = StochasticBlockModel(graph, 2).fit()
    assert np.isfinite(results.params).all() and "wrong block" in " ".join(results.summary().notes)
    for call in (results.conf_int, lambda: results.wald_test("B0_0 = B1_1")):
        with pytest.raises(Refusal, match="wrong block"):
            call()


def test_an_empty_block_pair_still_has_an_interval():
    results = StochasticBlockModel(
        sample_blockmodel(blocks_of(30, 20), np.eye(2) / 2, rng=0), 2
    ).fit()
    # The exact upper limit for no edge in 600 is 3.7 / 600.
    assert results.params["B0_1"] < 1e-9 and 2 < 600 * results.conf_int().loc["B0_1", 1] < 4


def test_the_iteration_limit_is_reported():
    graph = sample_blockmodel(LABELS, 0.3 * INDEFINITE, rng=0)
    with pytest.warns(ConvergenceWarning):
        results = StochasticBlockModel(graph, 3).fit(maxiter=1)
    assert not results.converged and "did NOT converge" in str(results.summary())


@pytest.mark.real_data
def test_political_blogs(real_table):
    edges, blogs = real_table("polblogs"), real_table("polblogs", "nodes.csv")
    links = sparse.csr_array((np.ones(len(edges)), (edges.sender, edges.receiver)), (1490, 1490))
    with pytest.warns(ValueWarning, match="and 258 more"):
        results = StochasticBlockModel(links + links.T > 0, 2, degree_corrected=True).fit()
    assert_array_equal(results.labels >= 0, blogs.in_lcc)
    wrong = np.sum((results.labels == (blogs.leaning == "left"))[blogs.in_lcc == 1])
    assert min(wrong, 1222 - wrong) <= 65 and np.isfinite(results.bse).all()


def test_the_tracy_widom_law_has_its_published_quantiles():
    assert_allclose(
        tracy_widom_tail(np.array([0.4501, 0.9793, 1.4538, 2.0234])),
        [0.1, 0.05, 0.025, 0.01],
        rtol=0.02,
    )


def test_the_plain_goodness_of_fit_statistic_is_leis():
    results = StochasticBlockModel(GRAPH, 3, labels=LABELS).fit()
    fitted = results.block_matrix[LABELS][:, LABELS]
    residuals = (GRAPH - fitted) / np.sqrt(199 * fitted * (1 - fitted)) * (1 - np.eye(200))
    statistic = 200 ** (2 / 3) * (np.linalg.norm(residuals, 2) - 2)
    assert results.goodness_of_fit(draws=0).statistic == pytest.approx(statistic, abs=0.02)


@pytest.mark.monte_carlo
@pytest.mark.parametrize("directed", [False, True])
def test_graph_tests_accept_the_truth_and_reject_too_little(directed):
    def pvalues(count, rng):
        graph = sample_blockmodel(LABELS, INDEFINITE, directed=directed, rng=rng)
        other = sample_blockmodel(
            np.roll(LABELS, 9 - 3 * count), 0.8 * INDEFINITE, directed=directed, rng=rng
        )
        return [
            StochasticBlockModel(graph, count).fit().goodness_of_fit(20, rng).pvalue,
            bm.rank_test(graph, count, draws=20, rng=rng).pvalue,
            bm.membership_test(graph, other, 3, draws=20, rng=rng).pvalue,
        ]

    rng = np.random.default_rng(0)
    assert np.all(np.median([pvalues(3, rng) for _ in range(7)], axis=0) > 0.1)
    assert max(pvalues(2, rng)) < 0.001


@pytest.mark.monte_carlo
def test_the_subsampled_rank_statistic_is_standard_normal():
    rng = np.random.default_rng(0)
    graphs = (sample_blockmodel(LABELS, INDEFINITE, rng=rng) for _ in range(200))
    statistics = [bm.rank_test(graph, 3, "subsample", rng=rng).statistic for graph in graphs]
    assert abs(np.mean(statistics)) < 0.25 and np.std(statistics) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_subgraph_frequencies_are_those_of_a_count(kind):
    graph, local = GRAPH[::8, ::8], np.zeros((25, 2))
    for triple in map(list, combinations(range(25), 3)):
        edges = graph[np.ix_(triple, triple)].sum() / 2
        local[triple] += np.array([edges * (edges - 1) / 6, edges == 3]) / (24 * 23 / 2)
    table, density = bm.subgraph_frequencies(kind(graph)), graph.sum() / (25 * 24)
    assert_allclose(table.estimate, [density, *local.mean(axis=0)])
    assert_allclose(table.bse[1:], 3 * local.std(axis=0) / 5)
    scaled = bm.subgraph_frequencies(kind(graph), per_density=True)
    assert_allclose(scaled.estimate, table.estimate / density ** np.arange(1, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StochasticBlockModel(GRAPH, 2, labels=LABELS), "n_blocks=2 blocks"),
        (lambda: StochasticBlockModel(GRAPH, 3, labels={0: "a"}), "no entry for node 1"),
        (lambda: StochasticBlockModel(GRAPH - 0.5, 3, True), "not negative"),
        (lambda: StochasticBlockModel(GRAPH, 3).fit(rank=4), "exceeds"),
        (lambda: StochasticBlockModel(GRAPH, 3).fit().rank_test(), "are free"),
        (lambda: StochasticBlockModel(GRAPH, 3).fit().wald_test("B0_3 = 0"), "unknown name"),
        (lambda: StochasticBlockModel(2 * GRAPH, 3).fit().goodness_of_fit(), "0 and 1"),
        (lambda: bm.rank_test(2 * GRAPH, 3), "0 and 1"),
        (lambda: bm.rank_test(GRAPH[:20, :20], 1), "mean degree"),
        (lambda: bm.rank_test(GRAPH, 3, draws=5), "at least 19"),
        (lambda: bm.membership_test(GRAPH, GRAPH, 4), "3 dimensions"),
        (lambda: bm.subgraph_frequencies(np.triu(GRAPH)), "undirected"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
