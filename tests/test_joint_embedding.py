import numpy as np
import pytest
from conftest import INDEFINITE, POSITIVE, blocks_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import orthogonal_procrustes, subspace_angles
from statsmodels.tools.sm_exceptions import ValueWarning

from mlnet.blockmodels import MultilayerEmbedding, SpectralEmbedding, sample_blockmodel
from mlnet.blockmodels.multilayer import METHODS

LABELS = blocks_of(100, 60, 40)
MATRICES = np.array([INDEFINITE, INDEFINITE, 0.8 * INDEFINITE + 0.1 * np.eye(3)])
GRAPHS = np.array(sample_blockmodel(LABELS, MATRICES, rng=0))
BASIS = np.eye(3)[LABELS] / np.sqrt(np.bincount(LABELS))


def leading(matrix, rank=3):
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :rank], values[:rank]


def literal(method, weights):
    if method == "mase":
        return leading(np.hstack([leading(a)[0] for a in GRAPHS]))[0]
    if method == "weighted":
        return leading(np.tensordot(weights, GRAPHS, 1))[0]
    if method == "unfolded":
        vectors, values = leading(np.hstack(GRAPHS))
        return vectors * np.sqrt(values)
    if method == "omnibus":
        vectors, values = leading(np.block([[(a + b) / 2 for a in GRAPHS] for b in GRAPHS]))
        return (vectors * np.sqrt(values)).reshape(3, -1, 3).mean(axis=0)
    gram = np.sum(GRAPHS @ GRAPHS, axis=0) * (1 - np.eye(200))
    for _ in range(8 * (method == "heteropca")):
        vectors, values = leading(gram)
        np.fill_diagonal(gram, vectors**2 @ values)
    return leading(gram)[0]


@pytest.mark.parametrize("method", METHODS)
def test_positions_are_those_of_the_formed_matrix(method):
    results = MultilayerEmbedding(GRAPHS, 3, method).fit()
    assert_allclose(abs(results.positions), abs(literal(method, results.weights)), atol=1e-6)
    assert_array_equal(results.cluster(3), LABELS)
    assert results.compare_layers(0, 2).pvalue < 1e-6 and results.compare_layers(0, 1).pvalue > 0.01


@pytest.mark.parametrize("method", METHODS)
def test_sparse_relabelled_and_reordered_layers_give_the_same(method):
    order = np.random.default_rng(0).permutation(200)
    graphs = {m: sparse.csr_array(GRAPHS[m][order][:, order]) for m in (2, 0, 1)}
    plain = MultilayerEmbedding(GRAPHS, 3, method).fit()
    other = MultilayerEmbedding(graphs, 3, method, nodes=order).fit()
    assert_allclose(other.positions.sort_index(), plain.positions, atol=1e-6)
    assert_allclose(other.position_cov(3), plain.position_cov(3), rtol=1e-4)
    assert_allclose(other.tvalues[plain.params.index], plain.tvalues, atol=1e-4)
    for node in (None, 5):
        assert_allclose(
            *(fit.compare_layers(0, 1, node).pvalue for fit in (plain, other)), rtol=1e-4
        )


@pytest.mark.monte_carlo
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("method", ["mase", "weighted", "heteropca"])
def test_regions_and_scores_cover_and_layer_tests_keep_their_size(method, directed):
    rng, inside, scores, rejected = np.random.default_rng(0), [], [], []
    expected = MATRICES[:, LABELS][..., LABELS]
    for _ in range(60):
        graphs = sample_blockmodel(LABELS, MATRICES, directed=directed, rng=rng)
        results = MultilayerEmbedding(graphs, 3, method).fit()
        left, right = (
            BASIS @ orthogonal_procrustes(BASIS, side)[0]
            for side in (results.positions, results.receiver_positions)
        )
        nodes = rng.choice(200, 20)
        inside += [results.position_region(i, side="receiver").contains(right[i]) for i in nodes]
        scores.append((results.scores - left.T @ expected @ right) / results.scores_bse)
        rejected += [
            results.compare_layers(0, 1, node).pvalue < 0.05 for node in [None, *nodes[:9]]
        ]
    assert np.mean(inside) == pytest.approx(0.95, abs=0.025)
    assert np.mean(np.abs(scores) < 1.96) == pytest.approx(0.95, abs=0.025)
    assert np.mean(rejected) < 0.08


def test_omnibus_covariances_have_the_factors_of_theorem_22():
    graphs = sample_blockmodel(blocks_of(420, 180), [POSITIVE] * 4, rng=0)
    joint, alone = (
        MultilayerEmbedding(graphs, 2, "omnibus").fit(),
        SpectralEmbedding(graphs[0], 2).fit(),
    )
    single, mean, own = (
        np.mean([np.diag(fit.position_cov(node, layer=layer)) for node in range(30)], axis=0)
        for fit, layer in ((alone, None), (joint, None), (joint, 1))
    )
    assert_allclose([mean / single, own / single], [[1 / 4] * 2, [7 / 16] * 2], rtol=0.07)


def test_omnibus_positions_have_the_bias_of_theorem_23():
    positions = np.column_stack([np.full(120, 0.7), np.tile([0.1, -0.1], 60)])
    stretches = np.array([[1, 1], [0.2, 0.8], [0.5, 0.3]])
    expected = positions * stretches[:, None] @ positions.T
    results = MultilayerEmbedding(expected, 2, "omnibus", self_loops=True).fit()
    root = np.mean(stretches**2, axis=0) ** 0.25
    for layer, stretch in enumerate(stretches):
        assert_allclose(
            abs(results.layer_positions(layer)), abs(positions) * (stretch / root + root) / 2
        )


def test_the_weights_are_those_of_theorem_28():
    labels, (within, between) = blocks_of(400, 400), np.array([[0.3, 0.1, 0.5], [0.2, 0.16, 0.47]])
    graphs = sample_blockmodel(
        labels, [[[a, b], [b, a]] for a, b in zip(within, between, strict=True)], rng=0
    )
    best = (within - between) / (within * (1 - within) + between * (1 - between))
    model = MultilayerEmbedding(graphs, 2, "weighted")
    assert_allclose(model.fit().weights, best / np.abs(best).sum(), atol=0.02)
    assert_array_equal(model.fit({2: 1, 1: -2, 0: 3}).weights, [3, -2, 1])


@pytest.mark.parametrize("method", ["omnibus", "unfolded"])
def test_nodes_that_move_are_found(method):
    moved = LABELS.copy()
    moved[[0, 1, 2, 100, 101, 102]] = [1, 1, 1, 0, 0, 0]
    graphs = [GRAPHS[0], sample_blockmodel(moved, INDEFINITE, rng=5)]
    results = MultilayerEmbedding(graphs, 3, method).fit()
    assert (
        results.compare_layers(0, 1).pvalue < 0.001
        and results.compare_layers(0, 1, 0).pvalue < 0.001
    )
    shifts = np.linalg.norm(results.layer_positions(0) - results.layer_positions(1), axis=1)
    assert set(np.argsort(shifts)[-6:]) == set(np.flatnonzero(moved != LABELS))


def test_a_repeated_layer_adds_no_information():
    once, thrice = (MultilayerEmbedding([GRAPHS[0]] * count, 3).fit() for count in (1, 3))
    turn = once.positions.T.to_numpy() @ thrice.positions.to_numpy()
    assert_allclose(
        turn @ thrice.position_cov(0).to_numpy() @ turn.T, once.position_cov(0), atol=4e-5
    )
    assert "identical" in thrice.compare_layers(0, 1).reason


def test_heteropca_finds_what_no_single_layer_shows():
    graphs = sample_blockmodel(LABELS, 0.06 * np.tile(MATRICES, (30, 1, 1)), sparse=True, rng=0)
    results = MultilayerEmbedding(graphs, "auto", "heteropca").fit()
    assert results.rank == 3 and np.sin(subspace_angles(results.positions, BASIS)).max() < 0.5
    assert not MultilayerEmbedding(graphs, 3).fit().clear_dimensions.all()


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_layer_is_left_out(method):
    with pytest.warns(ValueWarning, match="lack of edges: layer b") as caught:
        results = MultilayerEmbedding(
            np.insert(GRAPHS, 1, 0, axis=0), 3, method, layers=[*"abcd"]
        ).fit()
    rest = MultilayerEmbedding(GRAPHS, 3, method, layers=[*"acd"]).fit()
    assert (
        len(caught) == 1
        and np.isnan(results.scores[1]).all()
        and "S1_1[a]" in str(results.summary())
    )
    assert_allclose(results.bse.dropna(), rest.bse)
    assert_allclose(*(fit.wald_test("S[a] = S[c]").statistic for fit in (results, rest)))
    for test in (
        lambda: results.compare_layers("a", "b"),
        lambda: results.wald_test("S[a] = S[b]"),
    ):
        with pytest.raises(ValueError, match="no edge"):
            test()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MultilayerEmbedding(np.triu(GRAPHS), 2, "omnibus"), "needs an undirected"),
        (lambda: MultilayerEmbedding(GRAPHS, 2, "MASE "), "unknown method"),
        (lambda: MultilayerEmbedding(GRAPHS, 2).fit([1, 1, 1]), "method='weighted'"),
        (lambda: MultilayerEmbedding(GRAPHS, 2, "weighted").fit([1, 1]), "each of the 3 layers"),
        (lambda: MultilayerEmbedding(GRAPHS, 2).fit().layer_positions(0), "one position"),
        (lambda: MultilayerEmbedding(GRAPHS, 2).fit().compare_layers(1, 1), "two different"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
