import numpy as np
import pytest
from conftest import INDEFINITE, blocks_of
from numpy.testing import assert_array_equal
from scipy import stats

from mlnet import blockmodels as bm

RNG = np.random.default_rng(0)
LABELS, DEGREES = blocks_of(6, 4, 2), RNG.uniform(0.05, 1.2, 12)
SHARES, POINTS = RNG.dirichlet([1, 1, 1], 12), RNG.uniform([0.5, -0.4], [0.9, 0.4], (12, 2))
LINE, SKEWED = RNG.random(12), INDEFINITE * [1, 0.5, 1.5]
CASES = {
    "blocks": (bm.sample_blockmodel, (LABELS, INDEFINITE), {}, INDEFINITE[LABELS][:, LABELS]),
    "degrees": (
        bm.sample_blockmodel,
        (LABELS, SKEWED / 2, DEGREES),
        {"directed": True},
        SKEWED[LABELS][:, LABELS] / 2 * np.outer(DEGREES, DEGREES),
    ),
    "mixed": (
        bm.sample_mixed_membership,
        (SHARES, INDEFINITE),
        {"self_loops": True},
        SHARES @ INDEFINITE @ SHARES.T,
    ),
    "indefinite": (bm.sample_dot_product, (POINTS, (1, 1)), {}, POINTS * [1, -1] @ POINTS.T),
    "two-sided": (
        bm.sample_dot_product,
        (POINTS,),
        {"receivers": POINTS[::-1] / 2},
        POINTS @ POINTS[::-1].T / 2,
    ),
    "kernel": (
        bm.sample_latent_position,
        (LINE, np.minimum, 0.6),
        {},
        0.6 * np.minimum.outer(LINE, LINE),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_edges_are_independent_with_their_probabilities(case):
    sampler, arguments, options, expected = CASES[case]
    rng, draws = np.random.default_rng(1), 800
    graphs = np.array([sampler(*arguments, **options, rng=rng) for _ in range(draws)])
    directed = case in ("degrees", "two-sided")
    assert (graphs == graphs.mT).all() != directed
    assert graphs.diagonal(axis1=1, axis2=2).any() == (case == "mixed")
    free = ~np.eye(12, dtype=bool) if directed else np.tri(12, k=-(case != "mixed"), dtype=bool)
    edges, chance = graphs[:, free], expected[free]
    variances = chance * (1 - chance)
    statistic = np.sum(draws * (edges.mean(axis=0) - chance) ** 2 / variances)
    assert stats.chi2.sf(statistic, len(chance)) > 0.001
    assert edges.sum(axis=1).var() == pytest.approx(variances.sum(), rel=0.2)


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_one_graph_dense_or_sparse(case):
    sampler, arguments, options, _ = CASES[case]
    dense, thin = (sampler(*arguments, **options, sparse=s, rng=3) for s in (False, True))
    assert_array_equal(dense, thin.toarray())


def test_a_large_sparse_graph_has_its_expected_degree():
    n = 200_000
    graphs = bm.sample_blockmodel(np.arange(n) % 2, [np.eye(2) * 8 / n] * 2, sparse=True, rng=0)
    assert graphs[0].nnz / n == pytest.approx(4, rel=0.01) and (graphs[0] * graphs[1]).nnz < 100
    assert (graphs[0][::2][:, 1::2]).nnz == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bm.sample_blockmodel(LABELS, INDEFINITE, 2 * DEGREES), "between 0 and 1"),
        (lambda: bm.sample_blockmodel(LABELS + 1, INDEFINITE), "from 0 to 2"),
        (lambda: bm.sample_blockmodel(LABELS, SKEWED), "directed=True"),
        (lambda: bm.sample_blockmodel(np.zeros(10**5, int), [[0.1]]), "GiB"),
        (lambda: bm.sample_blockmodel(np.zeros(10**6, int), [[0.1]], sparse=True), "the limit"),
        (lambda: bm.sample_dot_product(POINTS, (0, 2)), "between 0 and 1"),
        (lambda: bm.sample_dot_product(POINTS, (1, 2)), "add up to 2"),
        (lambda: bm.sample_mixed_membership(2 * SHARES, INDEFINITE), "add up to 1"),
        (lambda: bm.sample_latent_position(LINE, np.add), "kernel must lie"),
        (lambda: bm.sample_latent_position(LINE, lambda x, y: x), "not symmetric"),
    ],
)
def test_bad_parameters(call, message):
    with pytest.raises(ValueError, match=message):
        call()
