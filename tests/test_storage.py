import dataclasses
import datetime
import enum
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import KEYS, fit
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import mlnet
from mlnet.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links
from mlnet.results import schema
from mlnet.storage import archive
from mlnet.storage.records import Codec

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
        "by cell": results.get_robustcov_results("HC0").bse,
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
        ({"coef": [0.2]}, {}, {"policy": mlnet.Policy(influence="blockwise")}),
        ({"degree_rank": 1}, {"degree_rank": 1}, {}),
        ({"degree_rank": 1}, {"degree_rank": 1}, {"method": "published"}),
        ({"degree_rank": 1}, {}, {"cls": mlnet.Mode3LSM}),
    ],
    ids=["joint", "pairs", "layered", "clustered", "blockwise", "fusion", "published", "mode3"],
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
    groups = "sender" if results.model.directed else "pair"
    for cov_type, keywords in (("pair", {}), ("cluster", {"groups": groups})):
        one, other = (r.get_robustcov_results(cov_type, **keywords) for r in (loaded, results))
        assert_allclose([one.bse, one.df_inference], [other.bse, other.df_inference], rtol=1e-9)
    assert_allclose(
        loaded.model.fit(**{k: v for k, v in options.items() if k != "cls"}).params,
        results.params,
        atol=1e-3,
    )


def test_without_the_data_tables_and_figures_remain(tmp_path):
    data = mlnet.simulate(36, 10, connection=PATH, coef=[0.2], rng=1)
    results = fit(data)
    loaded = round_trip(round_trip(results, tmp_path, include_data=False), tmp_path)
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
        lambda: loaded.get_robustcov_results("HC0"),
        lambda: loaded.compare_nodes(0, 1),
    ):
        with pytest.raises(mlnet.Refusal, match="include_data=False"):
            call()


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["=a", "007", "é"]),
        pd.Index([0.5, 1.5, 710.1]),
        pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
        pd.date_range("2020-01-01", periods=3, tz="dateutil/Europe/Paris"),
        pd.date_range("2020-01-01", periods=3, tz=datetime.timezone(datetime.timedelta(hours=-3))),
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


def test_a_formula_keeps_its_variables_terms_and_constants(tmp_path):
    rng, table = (
        np.random.default_rng(0),
        mlnet.simulate(20, 4, rank=1, coef=[0.2], rng=3).to_frame(),
    )
    table = table.assign(kind=rng.choice(list("abc"), len(table)), days=rng.random(len(table)))
    table["late"] = table.x1 * (table.layer > 0)
    table.index = table.index[::-1].map("row {}".format)
    order, power = ["c", "a", "b"], enum.IntEnum("Power", {"square": 2}).square  # noqa: F841
    formula = "y ~ C(kind, levels=order) + center(x1) + I(x1 ** power) + late:C(layer)"
    results = mlnet.MultilayerLSM.from_formula(formula, table, **KEYS, rank=1, offset="days").fit()
    del order
    loaded = round_trip(round_trip(results, tmp_path), tmp_path)
    assert loaded.model.omitted == results.model.omitted != []
    assert loaded.model.terms == results.model.terms
    assert loaded.model.network.axes == results.model.network.axes
    assert str(loaded.summary()) == str(results.summary())
    for scenario in ({"x1": 1, "kind": "b", "days": 0}, table.head(9).assign(x1=2)):
        assert_allclose(loaded.predict(scenario), results.predict(scenario))
    by_row = (table.sender % 5 + 5 * (table.receiver % 5)).sort_index()
    one, other = (r.get_robustcov_results("cluster", groups=by_row) for r in (loaded, results))
    assert_allclose(one.bse, other.bse)
    assert_allclose(loaded.model.fit().params, results.params)
    assert str(round_trip(results, tmp_path, include_data=False).summary()) == str(
        results.summary()
    )


@pytest.mark.parametrize("pair_effects", [False, True])
def test_without_the_data_no_array_describes_cells(pair_effects, tmp_path):
    data = mlnet.simulate(23, 5, rank=1, coef=[0.2], missing=0.1, pair_effects=pair_effects, rng=1)
    table = data.to_frame().assign(cluster=lambda rows: (rows.sender + 23 * rows.receiver) % 60)
    results = mlnet.MultilayerLSM.from_formula(
        "y ~ x1", table, **KEYS, rank=1, offset=table.x1**2, pair_effects=pair_effects
    ).fit(cov_type="cluster", cov_kwds={"groups": "cluster"})
    loaded = round_trip(results, tmp_path, include_data=False)
    assert str(loaded.summary()) == str(results.summary())
    arrays = archive.read(tmp_path / "fit.mlnet").arrays.values()
    large = [each for each in arrays if each.size >= 23 * 22 and each.any()]
    assert not any(len(table) in each.shape for each in large)
    # The pair effects, as estimated and as reported, and the number of cells behind each.
    assert sum(each.size % 23**2 == 0 for each in large) == 3 * pair_effects


def test_every_field_of_a_saved_record_has_a_key():
    """A field that is added to a class without a line in the schema would be lost."""
    for record in vars(schema).values():
        if isinstance(record, Codec) and record.fields:
            kind = record.kind
            names = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind)]
            # A source's narrow copy of the response only saves time.
            assert set(names) - {"narrow"} == set(record.fields.values()), kind


def test_the_keys_and_files_of_version_2_stay_as_they_are():
    folder = FILES / "version2"
    made = runpy.run_path(str(folder / "make.py"))
    assert made["keys"]() == (folder / "keys.txt").read_text().splitlines()
    expected = json.loads((folder / "reported.json").read_text())
    for name in ("with_data", "without_data"):
        for quantity, values in made["numbers"](mlnet.load(folder / f"{name}.mlnet")).items():
            assert_allclose(values, expected[quantity], rtol=1e-6, err_msg=quantity)


def test_a_file_may_lack_optional_keys_and_have_unknown_ones(tmp_path):
    policy = mlnet.Policy(penalties=(0.0, 0.3), n_flips=8)
    fit(mlnet.simulate(20, 3, rank=1, rng=4), 1, policy=policy).save(path := tmp_path / "fit")
    assert mlnet.load(path).plan.policy == policy
    contents = archive.read(path).contents
    estimate = contents["estimate"]
    estimate["plan"]["policy"]["unheard_of"] = estimate["unheard_of"] = 1
    del estimate["plan"]["policy"]["n_flips"], estimate["scale"]
    archive.write(path, "lsm", contents)
    assert mlnet.load(path).plan.policy == mlnet.Policy(penalties=(0.0, 0.3))


def test_saving_keeps_a_link_and_the_permissions_of_its_target(tmp_path):
    (target := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    fit(mlnet.simulate(20, 3, rank=1, rng=4), 1).save(link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert mlnet.load(target).rank == (1, 1)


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
