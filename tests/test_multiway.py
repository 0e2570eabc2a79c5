"""Clusters in up to three ways, with weights and pair effects, against R's fixest."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import KEYS

import mlnet
from mlnet.families import Poisson

FILES = Path(__file__).parent / "files" / "fixest"
PANEL = pd.read_csv(FILES / "panel.csv.gz")
FIXEST = pd.read_csv(FILES / "results.csv", keep_default_na=False)
THREE = ("sender", "receiver", "layer")


def model(rank=0, formula="y ~ x", table=PANEL, **options):
    return mlnet.MultilayerLSM.from_formula(
        formula, table, **KEYS, rank=rank, family=Poisson(), **options
    )


@pytest.mark.parametrize("weights", ["", "w"])
@pytest.mark.parametrize(
    ("effects", "kind"), [("", False), ("sender^receiver", True), ("pair", "symmetric")]
)
def test_it_agrees_with_fixest(effects, kind, weights):
    results = model(pair_effects=kind, weights=weights or None).fit(bias_correction=False)
    rows = FIXEST[(FIXEST.effects == effects) & (FIXEST.weights == weights)]
    assert len(rows) == 4
    for row in rows.itertuples():
        options = {"groups": row.groups.split("+"), "use_correction": False}
        own = results.get_robustcov_results("cluster", **options)
        np.testing.assert_allclose([*own.params, *own.bse], [row.coef, row.bse], rtol=1e-4)


@pytest.fixture(scope="module")
def latent():
    data = mlnet.simulate(30, 8, rank=1, family=Poisson(), level=2, coef=[0.3, 0.1], rng=0)
    table = data.to_frame().assign(year=lambda rows: rows.layer + 2000)
    return model(1, "y ~ x1 + x2", table, varying=["x2"]).fit(n_starts=1)


def test_three_ways_are_the_signed_sum_of_one_way_covariances(latent):
    t, i, j = np.indices(latent.model.endog.shape)
    third = (i + 3 * j + t) % 37

    def variance(*ways):
        return latent.get_robustcov_results("cluster", groups=ways, use_correction=False)

    def one_way(labels):
        return variance(labels).t_test("x1 - L1_1[3]").sd.item() ** 2

    expected = one_way(i) + one_way(j) + one_way(third) + one_way(10_000 * third + 100 * i + j)
    expected -= one_way(100 * i + j) + one_way(100 * third + i) + one_way(100 * third + j)
    assert variance(i, j, third).t_test("x1 - L1_1[3]").sd.item() ** 2 == pytest.approx(expected)


def test_clusters_of_whole_layers_count_for_the_common_coefficients_only(latent, tmp_path):
    three = latent.get_robustcov_results("cluster", groups=("sender", "receiver", "year"))
    two = latent.get_robustcov_results("cluster", groups=THREE[:2])
    np.testing.assert_allclose(three.connection_bse, two.connection_bse)
    assert three.bse["x1"] != pytest.approx(two.bse["x1"], rel=0.01)
    assert three.df_inference["x1"] <= 7
    plain = [
        latent.get_robustcov_results("cluster", groups=ways, use_correction=False).t_test("x2[2]")
        for ways in (THREE, THREE[:2])
    ]
    assert plain[0].sd.item() == pytest.approx(plain[1].sd.item())
    with pytest.raises(mlnet.Refusal, match="too few clusters"):
        latent.get_robustcov_results("cluster", groups="year")

    for include_data in (True, False):
        three.save(tmp_path / "fit.mlnet", include_data)
        loaded = mlnet.load(tmp_path / "fit.mlnet")
        np.testing.assert_allclose(loaded.bse, three.bse)
        assert "three-way" in str(loaded.summary()) and loaded.grouping.names[2] == "year"


def test_a_fourth_way_is_an_error():
    with pytest.raises(ValueError, match="1 to 3 ways of clustering; it has 4"):
        model().fit(cov_type="cluster", cov_kwds={"groups": [*THREE, "bloc"]})
