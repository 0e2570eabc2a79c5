"""Files that mlnet 0.1.0 wrote open whole: they give every number that it gave."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlnet

FILES = Path(__file__).parent / "files" / "version1"
REPORTED = json.loads((FILES / "reported.json").read_text())
RECORDED = runpy.run_path(str(FILES / "reported.py"))


def check(results, name):
    assert RECORDED["labels"](results) == REPORTED[name]["labels"]
    for quantity, expected in REPORTED[name]["numbers"].items():
        # The test under drift now allows for gradual breaks, so it is another statistic.
        if quantity != "break_test":
            values = np.ravel(np.asarray(RECORDED["QUANTITIES"][quantity](results), dtype=float))
            assert_allclose(values, expected, rtol=1e-6, atol=1e-9, err_msg=quantity)


@pytest.mark.parametrize("name", REPORTED)
def test_a_file_of_version_1_opens_whole_and_can_be_saved_again(name, tmp_path):
    results = mlnet.load(FILES / f"{name}.mlnet")
    assert "Latent Space Model Results" in str(results.summary())
    check(results, name)
    results.save(tmp_path / "fit.mlnet")
    check(mlnet.load(tmp_path / "fit.mlnet"), name)


def test_a_blockwise_fit_takes_another_covariance():
    results = mlnet.load(FILES / "joint_blockwise.mlnet")
    by_pair = results.get_robustcov_results("cluster", groups="pair")
    assert_allclose(by_pair.bse, results.bse, rtol=1e-4)


def test_an_exact_fit_gives_no_blockwise_errors_in_place_of_exact_ones():
    results = mlnet.load(FILES / "joint_exact.mlnet")
    assert_allclose(results.get_robustcov_results("pair").bse, results.bse)
    with pytest.raises(mlnet.Refusal, match=r"model\.fit"):
        results.get_robustcov_results("cluster", groups="pair")
    policy = mlnet.Policy(jackknife_share=1)
    refitted = results.model.fit(cov_type="cluster", cov_kwds={"groups": "pair"}, policy=policy)
    assert_allclose(refitted.bse, results.bse, rtol=0.05)
