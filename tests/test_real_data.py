import numpy as np
import pandas as pd
import pytest
from conftest import KEYS, assert_same_fit
from dense import three_way_bias
from numpy.testing import assert_allclose

from mlnet import MultilayerLSM, Policy
from mlnet.families import Binomial, Poisson, Tweedie

pytestmark = pytest.mark.real_data
GRAVITY = "value ~ np.log(dist) + cntg + lang + clny"


def gravity(table, formula=GRAVITY + " + rta", rank=0, **options):
    return MultilayerLSM.from_formula(formula, table, **KEYS, rank=rank, family=Poisson()).fit(
        **options
    )


@pytest.mark.parametrize(
    ("formula", "params", "bse"),
    [
        (GRAVITY, [-0.8409, 0.4374, 0.2475, -0.2225], [0.0317, 0.0832, 0.0765, 0.1162]),
        (
            GRAVITY + " + rta",
            [-0.8216, 0.4155, 0.2499, -0.2054, 0.1907],
            [0.0310, 0.0828, 0.0767, 0.1143, 0.0658],
        ),
    ],
)
def test_published_gravity_estimates(real_table, formula, params, bse):
    """Yotov, Piermartini, Monteiro and Larch (2016), as the tradepolicy package replicates them."""
    table = real_table("agtpa_gravity").query("layer % 4 == 2")
    results = gravity(table, formula, bias_correction=False, cov_kwds={"use_correction": False})
    n_pairs = 69 * 68 / 2
    assert_allclose(results.params, params, atol=5e-5)
    assert_allclose(results.bse * np.sqrt(n_pairs / (n_pairs - 1)), bse, atol=5e-5)


def test_agreements_raise_international_trade_by_a_thirtieth(real_table):
    """The table lists domestic trade too, which is neither fitted nor part of the total."""
    table = real_table("agtpa_gravity")
    results = gravity(table)
    ratio = results.predict(table).sum() / results.predict(table.assign(rta=0)).sum()
    assert_allclose(ratio, 1.034, atol=5e-4)


def test_gravity_on_all_years_matches_pyfixest(real_table):
    results = gravity(real_table("agtpa_gravity"), bias_correction=False)
    assert_allclose(results.params, [-0.810846, 0.432844, 0.258522, -0.216856, 0.218547], atol=6e-7)


def test_trade_gives_one_answer_whatever_the_unit_and_the_seed(real_table):
    table = real_table("agtpa_gravity")
    millions, other = (gravity(table.assign(value=table.value * u), rank=2) for u in (1, 1e6))
    assert millions.converged and np.isfinite(millions.bse).all() and millions.pvalues.notna().all()
    assert_same_fit(millions, other, 5e-5)
    tests = (each.wald_test("L[1994] = L[1995]").pvalue for each in (millions, other))
    assert_allclose(*tests, atol=5e-5)
    reseeded = millions.model.fit(rng=1)
    assert_allclose(reseeded.params / millions.bse, millions.tvalues, atol=0.1)
    moves = reseeded.sender_positions - millions.sender_positions
    assert_allclose(moves / millions.sender_positions_bse, 0, atol=0.1)


def test_trade_in_billions_has_three_clear_dimensions(real_table):
    results = gravity(real_table("agtpa_gravity").eval("value = value / 1000"), rank=3)
    assert results.converged and np.isfinite(results.bse).all() and results.pvalues.notna().all()


@pytest.mark.filterwarnings("ignore:NaN for lack of usable cells")
@pytest.mark.parametrize(
    ("name", "family", "n_starts"),
    [("lazega", Binomial, None), ("enron_monthly", Poisson, 1)],
)
def test_real_networks_converge(real_table, name, family, n_starts):
    model = MultilayerLSM.from_formula(
        "value ~ 1", real_table(name), **KEYS, rank=2, family=family()
    )
    results = model.fit(n_starts=n_starts)
    assert results.converged and np.isfinite(results.params).all()
    assert (results.bse > 0).all() and np.isfinite(results.bse).all()
    estimated = results.sender_positions.notna()
    assert estimated.mean().min() > 0.9 and results.sender_positions_bse.notna().equals(estimated)
    assert len(str(results.summary()).splitlines()) < 60


def test_three_way_gravity_matches_pyfixest(real_table):
    table, n_pairs = real_table("agtpa_gravity").query("layer % 4 == 2"), 69 * 68 / 2
    model = MultilayerLSM.from_formula(
        "value ~ rta", table, **KEYS, rank=0, family=Poisson(), pair_effects=True
    )
    results = model.fit(bias_correction=False, cov_kwds={"use_correction": False})
    assert_allclose(results.params, -0.048026, atol=6e-7)
    assert_allclose(results.bse * np.sqrt(n_pairs / (n_pairs - 1)), 0.0712, atol=5e-5)


def test_three_way_errors_match_refits_without_each_pair(real_table):
    table = real_table("agtpa_gravity").query("layer % 4 == 2 and sender != receiver")
    pair = np.minimum(table.sender, table.receiver) + np.maximum(table.sender, table.receiver)

    def fit(value, **options):
        data = table.assign(value=value)
        return MultilayerLSM.from_formula(
            "value ~ rta", data, **KEYS, rank=0, family=Poisson(), pair_effects=True
        ).fit(bias_correction=False, **options)

    results = fit(table.value, cov_type="pair", policy=Policy(jackknife_share=1))
    # The heaviest pairs carry nearly all of the jackknife's variance.
    heaviest = table.value.groupby(pair).sum().nlargest(40).index
    quick = {"cov_type": "nonrobust", "policy": Policy(influence="blockwise")}
    refits = (fit(table.value.mask(pair == each), **quick) for each in heaviest)
    shifts = [refit.params - results.params for refit in refits]
    assert_allclose(results.bse, np.linalg.norm(shifts), rtol=0.1)


def test_the_example_of_weidner_and_zylkin(real_table):
    """They correct 0.1780 to 0.1704, with a standard error of 0.0420."""
    table = real_table("sector_trade").query("sector == 'MANUF'")
    model = MultilayerLSM.from_formula(
        "value ~ fta", table, **KEYS, rank=0, family=Poisson(), pair_effects=True
    )
    results, plain = model.fit(cov_type="pair"), model.fit(bias_correction=False)
    assert_allclose(results.params, 0.1704, atol=0.004)
    assert 1 < np.ptp(results.conf_int().loc["fta"]) / (2 * 1.96 * 0.0420) < 1.6
    # This pins the transcription of their formula, which other tests use.
    arrays = np.broadcast_arrays(model.endog, plain.predict(), model.exog["fta"])
    assert_allclose(plain.params - three_way_bias(*np.nan_to_num(arrays)), 0.1704, atol=5e-5)


def test_the_lockdown_changed_travel_between_states(real_table):
    table = real_table("us_travel_weekly").query("'2019-12' < layer < '2020-05-15'")
    model = MultilayerLSM.from_formula(
        "value ~ np.log(dist)", table, **KEYS, rank=2, family=Tweedie()
    )
    results = model.fit()
    assert results.wald_test("L[2020-02-10] = L[2020-04-13]").pvalue < 0.01


def test_weekends_differ_from_weekdays(real_table):
    table = real_table("bikeshare_sf_daily")
    results = MultilayerLSM.from_formula("value ~ 1", table, **KEYS, rank=2, family=Poisson()).fit()
    days = results.model.layers
    weekend = pd.to_datetime(days).day_of_week >= 5
    assert results.converged and np.isfinite(results.bse).all()
    assert results.compare_groups(days[~weekend], days[weekend]).pvalue < 1e-8
    assert results.break_test(controls=weekend).pvalue > 0.05
