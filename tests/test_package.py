import os
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import mlnet
from mlnet.cli import main

ROOT = Path(__file__).parents[1]


def test_demo(capsys):
    main(["demo"])
    text = capsys.readouterr().out
    assert "SIMULATED" in text and "Wang et al. 2020" in text and text.count("Wald test of H0") == 3


def test_mice_are_the_published_connectomes():
    mice = mlnet.datasets.mice.load_pandas()
    assert mice.endog.shape == (32, 332, 332) and (mice.endog == mice.endog.swapaxes(1, 2)).all()
    # Totals and the first entries of the edge lists that graspologic 3.4.4 distributes.
    assert (mice.endog.sum(), np.count_nonzero(mice.endog)) == (2 * 1_122_901_767, 2 * 1_135_905)
    assert list(mice.endog[0, 0, 1:4]) == [3735, 1060, 241]
    assert set(mice.layers.value_counts()) == {4}


def test_simulations_are_seeded_and_normalised():
    first, second = (mlnet.simulate(30, 4, rank=(3, 2), degree_rank=2, rng=5) for _ in range(2))
    np.testing.assert_array_equal(first.endog, second.endog)
    np.testing.assert_allclose(first.sender_positions.cov(ddof=0), np.eye(3), atol=1e-12)
    np.testing.assert_array_equal(first.connection[2], first.connection[3])
    assert np.linalg.matrix_rank(first.receiver_effects, 1e-9) == 2


PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES)
def test_documentation_runs_and_links(page, tmp_path, monkeypatch, request):
    path = ROOT / page
    text, scope = path.read_text(encoding="utf-8"), {}
    if 'os.environ["MLNET_DATA"]' in text:
        request.getfixturevalue("real_table")("bikeshare_sf_daily")
        monkeypatch.setenv("MLNET_DATA", os.path.abspath(os.environ["MLNET_DATA"]))
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, scope)
    pyplot.close("all")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (path.parent / link).exists(), link
