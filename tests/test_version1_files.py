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


@pytest.mark.parametrize("name", REPORTED)
def test_a_file_of_version_1_opens_whole(name):
    results = mlnet.load(FILES / f"{name}.mlnet")
    assert RECORDED["labels"](results) == REPORTED[name]["labels"]
    assert "Latent Space Model Results" in str(results.summary())
    for quantity, expected in REPORTED[name]["numbers"].items():
        values = np.ravel(np.asarray(RECORDED["QUANTITIES"][quantity](results), dtype=float))
        assert_allclose(values, expected, rtol=1e-6, atol=1e-9, err_msg=quantity)
