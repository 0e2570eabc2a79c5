"""The published method against a literal transcription of the paper."""

import numpy as np
import pytest
from conftest import fit
from numpy.testing import assert_allclose
from paper import Paper

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson, links

MODEL = {"degree_rank": 1, "self_loops": True}


def network(family, n, connection, trials=None, **options):
    """A draw with its diagonal, and its true linear predictor."""
    data = mlnet.simulate(
        n, len(connection), connection=connection, degree_rank=1, family=family, rng=0, **options
    )
    left, right = data.truth.structure.factors.low_rank
    eta, likelihood = left.mT @ right, mlnet.families.likelihood_for(family)
    return likelihood.sample(likelihood.mean(eta), 1.0, trials, np.random.default_rng(0)), eta


@pytest.mark.parametrize(
    ("family", "size", "options"),
    [
        (Gaussian(), 2.0, {"strength": 3}),
        (Poisson(), 0.5, {"level": 4}),
        (Binomial(), 0.7, {"trials": np.array(200)}),
    ],
    ids=["Gaussian", "Poisson", "logit"],
)
def test_estimates_bias_and_variance_are_the_papers(family, size, options):
    n, noise = 12, 0.2 * np.random.default_rng(1).normal(size=(3, 2, 2))
    y, eta = network(family, n, size * (np.diag([1.0, 0.6]) + noise), **options)
    paper = Paper(y, family, options.get("trials", 1), 2, 1, eta)
    model = mlnet.MultilayerLSM(y, rank=2, family=family, trials=options.get("trials"), **MODEL)
    results = model.fit("published")
    assert (results.method, results.cov_type, results.penalty) == ("published", "HC0", 0)
    assert np.abs(paper.bias).max() > 1e-4
    assert_allclose(results.bias, paper.bias.ravel(), atol=1e-8, rtol=1e-6)
    assert_allclose(results.connection, paper.connection - paper.bias, atol=1e-6)
    assert_allclose(results.connection_bse, paper.bse, rtol=1e-5)
    assert_allclose(results.sender_positions, paper.Theta, atol=1e-6)
    assert_allclose(results.receiver_positions, paper.Phi, atol=1e-6)
    assert_allclose(results.sender_positions_bse, paper.position_bse[0], rtol=1e-5)
    assert_allclose(results.receiver_positions_bse, paper.position_bse[1], rtol=1e-5)

    # (27): layers are independent.
    difference = results.t_test("L1_1[0] - L1_1[1]")
    assert_allclose(difference.sd, np.hypot(*paper.bse[:2, 0, 0]), rtol=1e-5)
    if isinstance(family, Gaussian):
        pooled = model.fit("published", cov_type="nonrobust")
        assert_allclose(pooled.scale, paper.pooled_variance, rtol=1e-6)
        assert_allclose(pooled.bse, np.sqrt(paper.pooled_variance) / n, rtol=1e-6)


def test_gaussian_bias_vanishes_for_diagonal_matrices_only():
    """Remark 13, on data whose noise is too small to turn the estimates off the diagonal."""
    diagonal = np.array([np.diag(d) for d in ([3.0, 1.0], [2.0, 1.5], [2.5, 0.8], [3.0, 1.2])])
    sheared = diagonal + np.multiply.outer([1, -1, 1, -1], [[0, 0.8], [0, 0]])
    biases = []
    for connection in (diagonal, sheared):
        y, eta = network(Gaussian(), 60, connection)
        results = mlnet.MultilayerLSM(eta + 1e-3 * (y - eta), rank=2, **MODEL).fit("published")
        biases.append(np.abs(results.bias).max() / results.scale)
    assert biases[0] < 1e-3 * biases[1]


def test_the_summary_says_how_far_the_data_are_from_orthogonal():
    draws = (mlnet.simulate(150, 10, degree_rank=1, degree_correlation=c, rng=2) for c in (0, 0.7))
    apart, together = (fit(data, model={"degree_rank": 1}, method="published") for data in draws)
    assert apart.orthogonality.correlation < 0.05 and apart.orthogonality.share > 0.99
    assert_allclose(together.orthogonality.correlation, 0.7, atol=0.03)
    assert ["do not hold here" in " ".join(r.summary().notes) for r in (apart, together)] == [
        False,
        True,
    ]


def test_other_links_and_free_effects_are_refused():
    data = mlnet.simulate(30, 3, family=Binomial(links.Probit()), rng=0)
    with pytest.raises(ValueError, match=r"canonical links.*method='fusion'"):
        fit(data, model={"degree_rank": 1}, method="published")
    with pytest.raises(ValueError, match="needs a degree_rank"):
        fit(data, method="published")
