import numpy as np
import pytest
from conftest import INDEFINITE, POSITIVE, blocks_of
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.linalg import block_diag, orthogonal_procrustes
from statsmodels.tools.sm_exceptions import ValueWarning

from mlnet import Refusal
from mlnet.blockmodels import SpectralEmbedding, limiting_covariance, sample_blockmodel
from mlnet.spectral import rows as row_errors
from mlnet.spectral.graphs import Graphs
from mlnet.spectral.residuals import Residuals

LABELS = blocks_of(150, 90, 60)
GRAPH = sample_blockmodel(LABELS, INDEFINITE, rng=0)
DIRECTED = sample_blockmodel(LABELS, INDEFINITE * [1, 0.6, 1.2], directed=True, rng=0)
MATRICES = ["adjacency", "laplacian", "random_walk"]


def literal(graph, rank, matrix):
    """The eigenvalues and the positions, from the whole spectrum."""
    roots = np.sqrt(graph.sum(axis=1, keepdims=True))
    values, vectors = np.linalg.eigh(graph if matrix == "adjacency" else graph / roots / roots.T)
    kept = np.argsort(-np.abs(values))[:rank]
    positions = vectors[:, kept] * np.sqrt(np.abs(values[kept]))
    return values[kept], (positions / roots)[:, 1:] if matrix == "random_walk" else positions


def turned(positions, towards):
    return positions @ orthogonal_procrustes(positions, np.asarray(towards))[0]


def test_the_matrices_of_section_4_4():
    first, second = (
        limiting_covariance([[a, b], [b, a]], [0.5, 0.5]) for a, b in ((0.02, 0.01), (0.9, 0.85))
    )
    assert_allclose(abs(first[0]), [[65.556, 64.667], [64.667, 590]], atol=1e-3)
    assert_allclose(abs(second[0]), [[0.142, 0.857], [0.857, 174]], atol=1e-3)
    assert_allclose(first[0] * [[1, -1], [-1, 1]], first[1])
    # The survey prints 1236.59 for the second, which its own matrix does not have.
    assert_allclose(np.linalg.cond([first[0], second[0]]), [10.36, 1262.59], atol=0.01)


def test_the_data_alone_give_the_covariance_of_section_4_4():
    matrix, n = [[0.02, 0.01], [0.01, 0.02]], 10_000
    graph = sample_blockmodel(blocks_of(5000, 5000), matrix, sparse=True, rng=0)
    results = SpectralEmbedding(graph, 2).fit()
    roots = np.sqrt(results.eigenvalues["sample"].to_numpy())
    mean = np.mean([results.position_cov(node) for node in range(200)], axis=0)
    expected = limiting_covariance(matrix, [0.5, 0.5])[0]
    assert_allclose(abs(mean) / np.outer(roots, roots) * n**2, abs(expected), rtol=0.08)


@pytest.mark.parametrize("matrix", MATRICES)
def test_positions_are_the_scaled_eigenvectors(matrix):
    results, (values, positions) = (
        SpectralEmbedding(GRAPH, 3, matrix).fit(),
        literal(GRAPH, 3, matrix),
    )
    assert results.signature == (2, 1)
    assert_allclose(results.eigenvalues["sample"], values)
    assert_allclose(abs(results.positions), abs(positions), atol=1e-7)


def test_a_directed_graph_has_its_singular_vectors():
    results, (left, values, right) = SpectralEmbedding(DIRECTED, 3).fit(), np.linalg.svd(DIRECTED)
    product = results.positions @ results.receiver_positions.T
    assert_allclose(product, left[:, :3] * values[:3] @ right[:3], atol=1e-7)
    reverse = SpectralEmbedding(DIRECTED.T, 3).fit()
    assert_allclose(reverse.bse, results.bse, rtol=1e-5)
    assert_allclose(
        abs(reverse.position_cov(4)), abs(results.position_cov(4, "receiver")), rtol=1e-5
    )


@pytest.mark.parametrize("matrix", MATRICES)
def test_the_gain_is_the_derivative_of_a_position(matrix):
    expected, node = INDEFINITE[LABELS][:, LABELS], 200
    results = SpectralEmbedding(expected, 3, matrix, self_loops=True).fit()
    rows, direction = results._sides[0], np.random.default_rng(0).normal(size=300)
    direction[node] = 0
    moved = expected.copy()
    moved[node] += 1e-5 * direction
    moved[:, node] += 1e-5 * direction
    change = turned(literal(moved, 3, matrix)[1], results.positions) - rows.positions
    predicted = direction @ rows.linearised(node, rows.positions[node])[1][0]
    assert_allclose(change[node] / 1e-5, predicted, atol=0.05 * np.abs(predicted).max())


def test_without_pseudo_edges_the_covariance_is_theorem_19s(monkeypatch):
    monkeypatch.setattr(row_errors, "PSEUDO_EDGES", 0)
    results = SpectralEmbedding(sample_blockmodel(blocks_of(700, 300), POSITIVE, rng=0), 2).fit()
    positions, values = results.positions.to_numpy(), results.eigenvalues["sample"].to_numpy()
    chance = positions @ positions[0]
    plain = (positions.T * chance * (1 - chance)) @ positions / np.outer(values, values)
    assert_allclose(results.position_cov(0), plain, atol=0.04 * plain.max())


@pytest.mark.parametrize("symmetric", [True, False])
def test_residual_covariances_are_the_pair_clustered_sums(symmetric):
    rng, n = np.random.default_rng(0), 9
    layers, (left, right) = (
        rng.poisson(1.0, (2, n, n)) * (1.0 - np.eye(n)),
        rng.normal(size=(2, 2, n, 2)),
    )
    if symmetric:
        layers, right = layers + layers.mT, left
    graphs = Graphs([layers[0], sparse.csr_array(layers[1])], symmetric, False, True)
    fits = [Residuals(graphs.select(m), left[m], right[m]) for m in (0, 1)]
    residuals = (layers - left @ right.mT) * (1 - np.eye(n))
    scores = np.einsum("lij,ik,jq->lijkq", residuals, left[0], right[0]).reshape(2, n, n, 4)
    scores = (scores + scores.swapaxes(1, 2))[:, *np.triu_indices(n, 1)]
    for other in (0, 1):
        found = fits[0].form_covariance(fits[other], left[0], right[0])
        assert_allclose(found, scores[0].T @ scores[other])


@pytest.mark.monte_carlo
@pytest.mark.parametrize("kind", [*MATRICES, "one-step"])
def test_regions_cover_in_every_block_and_tests_keep_their_size(kind):
    matrix, rng = kind.replace("one-step", "adjacency"), np.random.default_rng(0)
    truth, inside, rejected = literal(INDEFINITE[LABELS][:, LABELS], 3, matrix)[1], [], []
    for _ in range(12):
        graph = sample_blockmodel(LABELS, INDEFINITE, rng=rng)
        results = SpectralEmbedding(graph, 3, matrix).fit(kind == "one-step")
        target = turned(truth, results.positions)
        inside.append([results.position_region(i).contains(target[i]) for i in range(0, 300, 2)])
        rejected += [
            [
                results.compare_nodes(i, i + 1, degree_corrected=c).pvalue < 0.05
                for c in (False, True)
            ]
            for i in range(0, 300, 4)
        ]
    by_block = np.bincount(LABELS[::2], np.mean(inside, axis=0)) / np.bincount(LABELS[::2])
    assert_allclose(by_block, 0.95, atol=0.03)
    assert_allclose(np.mean(rejected, axis=0), 0.05, atol=0.025)
    assert results.compare_nodes(0, 299).pvalue < 1e-6


@pytest.mark.monte_carlo
@pytest.mark.parametrize("matrix", MATRICES[:2])
def test_eigenvalues_are_unbiased_with_the_right_spread(matrix):
    truth, rng = literal(INDEFINITE[LABELS][:, LABELS], 3, matrix)[0], np.random.default_rng(0)
    graphs = (sample_blockmodel(LABELS, INDEFINITE, rng=rng) for _ in range(300))
    fits = [SpectralEmbedding(graph, 3, matrix).fit() for graph in graphs]
    scores = np.array([((fit.params - truth) / fit.bse)[1:] for fit in fits])
    assert_allclose(scores.mean(axis=0), 0, atol=0.2)
    assert_allclose(scores.std(axis=0), 1, atol=0.13)


def test_the_one_step_update_gains_on_a_sparse_graph():
    labels = blocks_of(420, 180)
    model = SpectralEmbedding(sample_blockmodel(labels, 0.2 * POSITIVE, rng=0), 2)
    truth = literal(0.2 * POSITIVE[labels][:, labels], 2, "adjacency")[1]
    plain, updated = (model.fit(step).positions.to_numpy() for step in (False, True))
    assert np.sum((updated - turned(truth, updated)) ** 2) < 0.9 * np.sum(
        (plain - turned(truth, plain)) ** 2
    )


def test_degree_correction_ignores_the_length_of_a_position():
    degrees = np.tile([0.5, 1.2], 150)
    results = SpectralEmbedding(sample_blockmodel(LABELS, INDEFINITE, degrees, rng=0), 3).fit()
    plain, corrected = (
        np.mean(
            [
                results.compare_nodes(i, i + 1, degree_corrected=c).pvalue < 0.05
                for i in range(0, 300, 2)
            ]
        )
        for c in (False, True)
    )
    assert plain > 0.95 and corrected < 0.11
    assert np.mean(results.cluster(3, degree_corrected=True) == LABELS) > 0.98


def test_a_region_and_its_outline_agree():
    results = SpectralEmbedding(GRAPH, 3).fit()
    region = results.position_region(5, 0.1, dimensions=(1, 3))
    rays, center = region.boundary(12) - region.center.to_numpy(), region.center.to_numpy()
    assert all(
        region.contains(center + 0.99 * r) and not region.contains(center + 1.01 * r) for r in rays
    )
    assert region.radius**2 == pytest.approx(stats.chi2.ppf(0.9, 2))
    lower, upper = results.position_conf_int(nodes=[5])
    assert_allclose(
        (upper - lower).loc[5], 2 * 1.959964 * np.sqrt(np.diag(results.position_cov(5)))
    )


@pytest.mark.parametrize("matrix", MATRICES)
def test_relabelling_sparsity_and_units_change_nothing(matrix):
    counts = np.triu(np.random.default_rng(0).poisson(3 * INDEFINITE[LABELS][:, LABELS]), 1)
    counts, order = counts + counts.T, np.random.default_rng(1).permutation(300)
    plain = SpectralEmbedding(counts, 3, matrix).fit()
    other = SpectralEmbedding(
        sparse.csr_array(1e6 * counts[order][:, order]), 3, matrix, nodes=order
    ).fit()
    scale = {"adjacency": 1e3, "laplacian": 1, "random_walk": 1e-3}[matrix]
    assert_allclose(other.positions.sort_index(), scale * plain.positions, atol=1e-6 * scale)
    assert_allclose(other.position_cov(7), scale**2 * plain.position_cov(7), rtol=1e-5)
    assert_allclose(other.tvalues[1:], plain.tvalues[1:], rtol=1e-5)
    assert_allclose(other.compare_nodes(1, 2).pvalue, plain.compare_nodes(1, 2).pvalue, rtol=1e-5)
    assert_array_equal(other.cluster(3).sort_index(), plain.cluster(3))


def test_the_dimension_and_the_clusters_are_found():
    results = SpectralEmbedding(GRAPH, "auto").fit()
    assert results.rank == 3 and "3, chosen" in str(results.summary())
    for method in ("mixture", "kmeans"):
        assert_array_equal(results.cluster(3, method), LABELS)


def test_noise_is_not_taken_for_a_dimension():
    noise = np.triu(np.random.default_rng(0).normal(size=(200, 200)), 1)
    results = SpectralEmbedding(noise + noise.T, 5).fit()
    assert np.isfinite(results.position_cov(0)).all(axis=None) and np.isnan(
        results.compare_nodes(0, 1).pvalue
    )
    assert "No dimension stands clear" in str(results.summary())
    assert (results.eigenvalues.lower < 0).all() and (results.eigenvalues.upper > 0).all()
    assert list(SpectralEmbedding(GRAPH, 5).fit().clear_dimensions) == [True] * 3 + [False] * 2
    with pytest.raises(Refusal, match="does not stand clear"):
        results.wald_test("lambda1 = 3")


@pytest.mark.parametrize("matrix", MATRICES)
def test_isolated_nodes_and_tiny_components_are_left_out(matrix):
    with pytest.warns(ValueWarning, match=r"300, 301, 302 \(isolated") as caught:
        results = SpectralEmbedding(block_diag(GRAPH, 0, 1 - np.eye(2)), 3, matrix).fit()
    assert len(caught) == 1 and results.positions[300:].isna().all(axis=None)
    assert_allclose(
        results.position_cov(3), SpectralEmbedding(GRAPH, 3, matrix).fit().position_cov(3)
    )
    assert list(results.cluster(3)[299:]) == [2, -1, -1, -1] and "300 of 303" in str(
        results.summary()
    )
    with pytest.raises(Refusal, match="no position"):
        results.compare_nodes(0, 300)


def test_large_components_are_embedded_together():
    graph = sample_blockmodel(LABELS, np.diag([0.3, 0.4, 0.5]), rng=0)
    results = SpectralEmbedding(graph, 3).fit()
    assert_array_equal(results.cluster(3), LABELS)
    assert results.compare_nodes(0, 299).pvalue < 1e-6 < results.compare_nodes(0, 1).pvalue
    with pytest.raises(Refusal, match="3 large components"):
        SpectralEmbedding(graph, 3, "laplacian")


def test_the_plot_has_an_ellipse_for_each_node():
    results = SpectralEmbedding(GRAPH, 3).fit()
    ax = results.plot_positions(groups=results.cluster(3), nodes=range(40), labels=True)
    sizes = np.linalg.eigvalsh(results.position_cov(0).loc[:2, :2])
    assert len(ax.collections[0].get_offsets()) == 40
    assert ax.collections[0].get_heights()[0] == pytest.approx(2 * np.sqrt(5.991465 * sizes[1]))
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SpectralEmbedding(DIRECTED, 2, "laplacian"), "needs an undirected"),
        (lambda: SpectralEmbedding(DIRECTED, 2, directed=False), "differs from its reverse"),
        (lambda: SpectralEmbedding(2 * GRAPH, 2).fit(one_step=True), "edges of 0 and 1"),
        (lambda: SpectralEmbedding(GRAPH, 2, "laplacian").fit(one_step=True), "adjacency"),
        (lambda: SpectralEmbedding(GRAPH - 0.5, 2, "laplacian"), "not negative"),
        (lambda: SpectralEmbedding(GRAPH, 1, "random_walk"), "at least 2"),
        (lambda: SpectralEmbedding(GRAPH, 2, "laplace"), "did you mean laplacian"),
        (lambda: SpectralEmbedding([GRAPH, GRAPH], 2), "takes one graph"),
        (lambda: SpectralEmbedding(GRAPH[:, :5], 2), "square"),
        (lambda: SpectralEmbedding(GRAPH, 299), "too large"),
        (lambda: SpectralEmbedding(np.zeros((9, 9)), 2), "nothing is left"),
        (lambda: SpectralEmbedding(np.ones((9, 9)), 2, self_loops=True).fit(), "has rank 1"),
        (lambda: SpectralEmbedding(GRAPH, 2).fit().position_cov(300), "unknown node 300"),
        (lambda: SpectralEmbedding(GRAPH, 2).fit().position_cov(0, layer=0), "one position"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
