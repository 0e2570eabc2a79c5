"""One effect for each unordered pair, against a GLM and against the dense sandwich."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import KEYS, plain_sandwich
from dummies import dummy_glm

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson

PLAIN = {"bias_correction": False, "cov_kwds": {"use_correction": False}}
EFFECTS = "C(sender):C(layer) + C(receiver):C(layer) + C(pair)"


def network(n, rank, family=None, level=1.5):
    path = np.array([0.9, 0.2, 0.7, -0.2])[:, None, None][:, :rank, :rank]
    options = {"connection": path} if rank else {"rank": 0}
    options |= {"family": family or Poisson(), "level": level, "coef": [0.3, -0.2]}
    truth = mlnet.simulate(n, 4, pair_effects=True, rng=0, **options).truth
    effects = (truth.pair_effects + truth.pair_effects.T) / 2
    return replace(truth, pair_effects=effects).draw(np.random.default_rng(1))


def model(data, rank, **options):
    options = {"family": data.family, "pair_effects": "symmetric"} | options
    return mlnet.MultilayerLSM(data.endog, data.exog, rank=rank, **options)


@pytest.mark.parametrize(("family", "level"), [(Poisson(), 1.5), (Binomial(), 0)])
@pytest.mark.parametrize("varying", [[], ["x2"]])
def test_rank_zero_is_the_glm_with_a_dummy_for_each_unordered_pair(family, level, varying):
    table = network(14, 0, family, level).to_frame().sample(frac=0.95, random_state=0)
    table["pair"] = 14 * table[["sender", "receiver"]].min(axis=1)
    table["pair"] += table[["sender", "receiver"]].max(axis=1)
    options = {"family": family, "pair_effects": "symmetric", "varying": varying}
    results = mlnet.MultilayerLSM.from_formula("y ~ x1 + x2", table, **KEYS, rank=0, **options)
    results = results.fit(**PLAIN, policy=mlnet.Policy(max_bias_left=np.inf))
    used = table[np.isfinite(results.predict(table, which="linear"))]
    glm = dummy_glm(used, "x1 + x2" + ":C(layer)" * len(varying), EFFECTS, used.pair, family)
    count = len(results.params)
    np.testing.assert_allclose(results.params, glm.params[:count], atol=1e-5)
    np.testing.assert_allclose(results.bse, glm.bse[:count], rtol=1e-4)
    np.testing.assert_allclose(results.predict(used), glm.fittedvalues, rtol=1e-3)
    assert results.df_resid == glm.df_resid
    np.testing.assert_array_equal(results.pair_effects, results.pair_effects.T)


@pytest.mark.parametrize(("family", "varying"), [(Gaussian(), []), (Poisson(), ["x2"])])
def test_errors_at_rank_one_are_the_dense_sandwich(family, varying):
    n, data = 14, network(14, 1, family)
    policy = replace(plain_sandwich(False), max_node_variance_ratio=np.inf)
    results = model(data, 1, varying=varying).fit(**PLAIN, policy=policy, n_starts=2)
    theta, phi = results.sender_positions[1].to_numpy(), results.receiver_positions[1].to_numpy()
    off = ~np.eye(n, dtype=bool)
    skew = np.outer(theta, phi) - np.outer(phi, theta)
    mean = 2 * np.vdot(results.pair_asymmetry, skew) / np.vdot(skew, skew)
    path = results.connection.ravel() + mean

    t, i, j = np.nonzero(np.broadcast_to(off, data.endog.shape))
    x1, x2 = (x[t, i, j, None] for x in data.exog.values())
    layers, nodes = np.eye(4), np.eye(n)
    pairs = np.eye(n * n)[n * np.minimum(i, j) + np.maximum(i, j)]
    parts = [
        np.hstack([x1, x2 * layers[t] if varying else x2]),
        layers[t] * (theta[i] * phi[j])[:, None],
        nodes[i] * (path[t] * phi[j])[:, None],
        nodes[j] * (path[t] * theta[i])[:, None],
        np.hstack([np.eye(4 * n)[n * t + i], np.eye(4 * n)[n * t + j], pairs]),
    ]
    jacobian, fitted = np.hstack(parts), results.predict()[t, i, j]
    scores = (data.endog[t, i, j] - fitted)[:, None] * jacobian
    assert np.abs(scores.sum(axis=0)).max() < 1e-2
    inverse = np.linalg.pinv(jacobian.T * family.variance(fitted) @ jacobian, 1e-11, hermitian=True)
    edges = np.cumsum([part.shape[1] for part in parts[:-1]])
    coef, matrix, sender, receiver, _ = np.split(inverse @ scores.T @ pairs, edges)

    # The derivative of the normalisation.
    stretch = theta @ sender / n, phi @ receiver / n
    matrix = matrix + np.outer(path, sum(stretch))
    np.testing.assert_allclose(results.bse[: len(coef)], np.linalg.norm(coef, axis=1), rtol=1e-3)
    # As with ordered pairs, the matrices' errors are exact where the layers are weighted alike.
    expected = np.linalg.norm(matrix - matrix.mean(axis=0), axis=1)
    np.testing.assert_allclose(results.connection_bse.ravel(), expected, 0.05 if varying else 1e-3)
    moved = sender - sender.mean(axis=0) - np.outer(theta, stretch[0])
    expected = np.linalg.norm(moved, axis=1)
    np.testing.assert_allclose(results.sender_positions_bse[1], expected, rtol=2e-3)


def test_the_reported_parts_add_up_and_survive_a_file(tmp_path):
    data = network(20, 1)
    results = model(data, 1).fit(n_starts=2)
    theta, phi = results.sender_positions.to_numpy(), results.receiver_positions.to_numpy()
    eta = (
        theta @ results.connection @ phi.T + (results.pair_effects + results.pair_asymmetry).values
    )
    eta += results.sender_effects.values[:, :, None] + results.receiver_effects.values[:, None]
    eta += sum(results.params[name] * x for name, x in data.exog.items())
    np.testing.assert_allclose(eta, results.predict(which="linear"), atol=1e-8)
    assert abs(results.connection.sum()) < 1e-10

    results.save(tmp_path / "fit.mlnet")
    loaded = mlnet.load(tmp_path / "fit.mlnet")
    assert loaded.model.pair_effects == "symmetric" and "unordered pairs" in str(loaded.summary())
    np.testing.assert_allclose(loaded.bse, results.bse)
    again = loaded.model.fit(start_params=loaded, n_starts=1)
    np.testing.assert_allclose(again.params, results.params, atol=1e-3)


def test_they_are_the_ordinary_pair_effects_of_an_undirected_network_and_need_reverse_edges():
    data = mlnet.simulate(12, 4, rank=0, coef=[0.3], directed=False, pair_effects=True, rng=0)
    assert model(data, 0).fit().params.equals(model(data, 0, pair_effects=True).fit().params)
    with pytest.raises(ValueError, match="no reverse edges"):
        model(data, 0, bipartite=True)
    with pytest.raises(ValueError, match="did you mean symmetric"):
        model(data, 0, pair_effects="symetric")


@pytest.mark.real_data
def test_the_known_answer_with_domestic_sales(real_table):
    table = real_table("agtpa_gravity").query("layer % 4 == 2")
    options = {"family": Poisson(), "pair_effects": "symmetric", "self_loops": True}
    results = mlnet.MultilayerLSM.from_formula("value ~ rta", table, **KEYS, rank=0, **options)
    results = results.fit(**PLAIN)
    # From R's fixest 0.14.2, without its small-sample factors.
    assert results.nobs == 28_482
    np.testing.assert_allclose([*results.params, *results.bse], [0.55719, 0.10221], atol=6e-6)
