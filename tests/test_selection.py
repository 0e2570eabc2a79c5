import numpy as np
import pytest
from conftest import assert_same_fit, fit
from matplotlib import pyplot
from numpy.testing import assert_allclose

import mlnet
from mlnet.families import Poisson


def two_by_three(n_layers, rng):
    return 0.5 * np.random.default_rng(rng).normal(size=(n_layers, 3, 2))


@pytest.mark.parametrize("criterion", ["clarity", "held-out", "bic"])
def test_each_rank_is_found(criterion):
    data = mlnet.simulate(70, 12, connection=two_by_three(12, 0), degree_rank=(1, 2), rng=0)
    chosen = mlnet.select_rank(data.endog, criterion=criterion)
    assert (chosen.rank, chosen.degree_rank, chosen.layer_rank) == ((3, 2), (1, 2), 6)
    assert chosen.table.chosen.sum() == 1 and criterion in repr(chosen)


def test_auto_gives_the_fit_at_the_chosen_ranks(family):
    data = mlnet.simulate(90, 8, family=family, rng=1)
    model = mlnet.MultilayerLSM(data.endog, rank="auto", degree_rank="auto", family=family)
    results = model.fit()
    assert (model.rank, results.rank, results.degree_rank) == ("auto", (2, 2), None)
    assert_same_fit(results, fit(data))
    assert "chosen from the data" in " ".join(results.summary().notes)


def test_low_rank_degree_effects_lead_to_fusion():
    results = fit(mlnet.simulate(80, 10, degree_rank=1, rng=2), "auto", {"degree_rank": "auto"})
    assert (results.method, results.rank, results.degree_rank) == ("fusion", (2, 2), (1, 1))


def test_persistent_noise_fools_only_the_information_criterion():
    def noise(mean, rng):
        return rng.poisson(mean * rng.gamma(1, 1, mean.shape[1:]))

    data = mlnet.simulate(50, 30, rank=0, family=Poisson(), level=1, noise=noise, rng=3)
    model = mlnet.MultilayerLSM(data.endog, rank="auto", family=Poisson())
    assert model.fit().rank == (0, 0)
    assert min(mlnet.select_rank(model, criterion="bic", max_rank=2).rank) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"directed": False},
        {"coef": [0.3]},
        {"common_connection": True},
        {"degree_rank": 0, "level": 2},
    ],
)
def test_special_models(options):
    data = mlnet.simulate(60, 8, rng=4, **options)
    results = mlnet.MultilayerLSM(
        data.endog, data.exog, **data.truth.model_kwds | {"rank": "auto"}
    ).fit()
    assert results.rank == mlnet.select_rank(results).rank == (2, 2)


def test_scree_values_are_those_of_the_centred_unfoldings():
    y = mlnet.simulate((30, 20), 6, rng=5).endog
    centred = y - y.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=2, keepdims=True)
    chosen = mlnet.select_rank(y, bipartite=True)
    for axis, name in enumerate(["layers", "senders", "receivers"]):
        values = np.linalg.svd(
            np.moveaxis(centred, axis, 0).reshape(y.shape[axis], -1), compute_uv=False
        )
        assert_allclose(chosen.scree[name].dropna(), values[:12], rtol=1e-6)
    assert len(chosen.plot_scree().get_legend().texts) == 5
    pyplot.close("all")


def test_mistakes():
    model = mlnet.MultilayerLSM(mlnet.simulate(20, 3, rng=6).endog, rank=1)
    with pytest.raises(ValueError, match="did you mean auto"):
        mlnet.MultilayerLSM(model.endog, rank="atuo")
    with pytest.raises(ValueError, match="unknown criterion"):
        mlnet.select_rank(model, criterion="aic")
    with pytest.raises(TypeError, match="together with a model"):
        mlnet.select_rank(model, family=Poisson())
