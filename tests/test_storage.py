import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import KEYS, fit
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import mlnet
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links

FILES = Path(__file__).parent / "files"
PATH = np.random.default_rng(0).normal([[0.5, 0], [0, 0.4]], 0.25, (10, 2, 2))
LAYERED = [
    Gaussian(),
    Binomial(),
    Gamma(links.Log()),
    Tweedie(links.Log(), 1.3),
    NegativeBinomial(alpha=0.3),
] * 2


def everything(results):
    """Each number that the results can give, by name."""
    first, second = results.model.layers[:2]
    nodes = results.model.network.nodes[0]
    return tables(results) | {
        "wald": results.wald_test(np.eye(2, len(results.params))).statistic,
        "cov": results.cov_params(),
        "compared": results.compare_layers(first, second).entries.pvalue,
        "shares": results.compare_layers(first, second).node_contributions().sort_index(),
        "nodes": results.compare_nodes(*nodes[:2]).pvalue,
        "constant": results.break_test(null="constant").path,
        "interval": results.get_prediction().conf_int(),
        "residuals": results.resid_pearson,
        "draw": results.simulate(0),
    }


def tables(results):
    names = "params bse pvalues bias sender_positions receiver_positions_bse"
    names += " sender_effects llf aic scale nobs"
    return {name: getattr(results, name) for name in names.split()} | {
        "adjacent": results.adjacent_tests().pvalue,
        "drift": results.break_test().path,
    }


def round_trip(results, tmp_path, **options):
    results.save(tmp_path / "fit.mlnet", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.mlnet"]
    return mlnet.load(tmp_path / "fit.mlnet")


@pytest.mark.parametrize(
    ("truth", "model", "options"),
    [
        ({"family": Poisson(), "coef": [0.2], "missing": 0.1}, {}, {}),
        ({"coef": [0.2], "pair_effects": True, "directed": False}, {}, {}),
        ({"family": LAYERED, "trials": 3, "level": 1}, {}, {"cov_type": "nonrobust"}),
        (
            {"family": NegativeBinomial(alpha=0.3), "level": 1},
            {"family": NegativeBinomial()},
            {"cov_type": "cluster", "cov_kwds": {"groups": ("sender", "receiver")}},
        ),
        ({"degree_rank": 1}, {"degree_rank": 1}, {}),
        ({"degree_rank": 1}, {"degree_rank": 1}, {"method": "published"}),
        ({"degree_rank": 1}, {}, {"cls": mlnet.Mode3LSM}),
    ],
    ids=["joint", "pairs", "layered", "clustered", "fusion", "published", "mode3"],
)
def test_loaded_results_do_all_that_the_original_did(truth, model, options, tmp_path):
    results = fit(mlnet.simulate(36, 10, connection=PATH, rng=0, **truth), 2, model, **options)
    loaded = round_trip(round_trip(results, tmp_path), tmp_path)
    assert type(loaded.model) is type(results.model) and str(loaded.summary()) == str(
        results.summary()
    )
    for (name, value), expected in zip(
        everything(loaded).items(), everything(results).values(), strict=True
    ):
        assert_allclose(value, expected, rtol=1e-9, err_msg=name)
    assert_allclose(
        loaded.model.fit(**{k: v for k, v in options.items() if k != "cls"}).params,
        results.params,
        atol=1e-3,
    )


def test_without_the_data_tables_and_figures_remain(tmp_path):
    data = mlnet.simulate(36, 10, connection=PATH, coef=[0.2], rng=1)
    results = fit(data)
    loaded = round_trip(results, tmp_path, include_data=False)
    assert (tmp_path / "fit.mlnet").stat().st_size < 2 * data.endog.nbytes
    assert not any(each.shape[-2:] == (36, 36) for each in np.load(tmp_path / "fit.mlnet").values())
    assert str(loaded.summary()) == str(results.summary())
    for value, expected in zip(tables(loaded).values(), tables(results).values(), strict=True):
        assert_array_equal(value, expected)
    for kind in ("connection", "differences", "positions", "distances", "scree"):
        assert np.size(getattr(loaded, f"plot_{kind}")())
    pyplot.close("all")
    for call in (
        lambda: loaded.wald_test("L[0] = L[5]"),
        loaded.predict,
        loaded.cov_params,
        loaded.model.fit,
    ):
        with pytest.raises(mlnet.Refusal, match="include_data=False"):
            call()


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["=a", "007", "é"]),
        pd.Index([0.5, 1.5, 710.1]),
        pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
        pd.date_range("2020-01-01", periods=3),
        pd.period_range("2020Q1", periods=3, freq="Q"),
        pd.CategoricalIndex(list("bca"), list("cbad"), ordered=True),
        pd.Index([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        pd.Index([1, "b", (2, "c")], tupleize_cols=False),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_they_were(labels, tmp_path):
    results = fit(mlnet.simulate(20, 3, rank=1, rng=2), 1, {"layers": labels})
    loaded = round_trip(results, tmp_path).model.layers
    assert loaded.dtype == labels.dtype and list(loaded) == list(labels)


def test_loading_evaluates_no_formula(tmp_path):
    calls, table = [], mlnet.simulate(20, 3, rank=1, coef=[0.2], rng=3).to_frame()

    def counted(values):
        calls.append(1)
        return values

    results = mlnet.MultilayerLSM.from_formula("y ~ counted(x1)", table, **KEYS, rank=1).fit()
    calls.clear()
    loaded = round_trip(results, tmp_path)
    assert loaded.model.formula == "y ~ counted(x1)" and not calls
    assert_allclose(loaded.predict(table.assign(x1=0)), results.predict(table.assign(x1=0)))


def test_a_file_of_version_1():
    """A Poisson fit of a simulated table, saved together with what it printed."""
    loaded, printed = (
        mlnet.load(FILES / "version1.mlnet"),
        json.loads((FILES / "version1.json").read_text()),
    )
    assert_allclose([loaded.params, loaded.bse], [printed["params"], printed["bse"]])
    assert_allclose(loaded.wald_test("L[2001] = L[2002]").pvalue, printed["pvalue"])
    assert np.isfinite(
        np.concatenate([np.ravel(each)[1:3] for each in everything(loaded).values()])
    ).all()


def test_damaged_foreign_and_newer_files(tmp_path):
    whole, path = (FILES / "version1.mlnet").read_bytes(), tmp_path / "fit.mlnet"
    for content in (
        b"",
        whole[:10],
        whole[:-50],
        whole[:900] + bytes(40) + whole[940:],
        b"\x80\x04K\x01.",
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, damaged or not a file of mlnet"):
            mlnet.load(path)
    with path.open("wb") as file:
        np.savez(file, json=np.frombuffer(b'{"version": 99}', np.uint8))
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        mlnet.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    (path := tmp_path / "fit.mlnet").write_bytes(b"old")
    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(OSError, match="no space"):
        fit(mlnet.simulate(20, 3, rank=1, rng=4), 1).save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
