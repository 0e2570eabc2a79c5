from dataclasses import replace

import numpy as np
import pytest
from conftest import fit
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import ValueWarning

import mlnet
from mlnet.predictor.normalize import normalize


def test_a_region_in_one_dimension_is_the_interval(influence):
    results = fit(mlnet.simulate(40, 5, rng=0))
    region = results.position_region(3, 0.1, "receiver", dimensions=[2])
    margin = results.position_conf_int(0.1, "receiver")[1].loc[3, 2] - region.center[2]
    assert_allclose(region.radius * np.sqrt(region.cov.loc[2, 2]), margin)
    plane = results.position_region(3)
    inside, outside = (
        plane.center.to_numpy() * (1 - s) + s * plane.boundary(7) for s in (0.999, 1.001)
    )
    assert all(map(plane.contains, inside)) and not any(map(plane.contains, outside))


@pytest.mark.monte_carlo
@pytest.mark.parametrize("degree_rank", [None, 1])
def test_nodes_that_share_a_position_are_told_apart_at_the_nominal_rate(influence, degree_rank):
    pvalues, others = [], []
    for seed in range(12):
        truth = mlnet.simulate(70, 6, degree_rank=1, rng=seed).truth
        twins = truth.structure._replace(sender=truth.structure.sender[:, np.arange(70) // 2 * 2])
        everyone = mlnet.engine.sweep.Sides(*np.ones((2, 70), dtype=bool))
        data = replace(truth, structure=normalize(twins, everyone)).draw(
            np.random.default_rng(seed)
        )
        results = fit(data, model={"degree_rank": degree_rank})
        pvalues += [results.compare_nodes(i, i + 1).pvalue for i in range(0, 70, 2)]
        others += [results.compare_nodes(i, i + 2).pvalue for i in range(0, 68, 8)]
    assert 0.02 <= np.mean(np.less(pvalues, 0.05)) <= 0.08
    assert np.mean(np.less(others, 0.05)) > 0.9


def test_nodes_that_cannot_be_compared():
    data = mlnet.simulate(30, 3, rank=1, rng=1)
    data.endog[:, 4] = np.nan
    with pytest.warns(ValueWarning):
        results = fit(data, 1, {"nodes": [f"n{i}" for i in range(30)]})
    assert "n3 and n4 have the same receiver position" in str(
        results.compare_nodes("n3", "n4", "receiver")
    )
    for nodes, message in [
        (("n3", "n4"), "no usable cell"),
        (("n3", "n3"), "twice"),
        (("n3", "m5"), "did you mean"),
    ]:
        with pytest.raises(ValueError, match=message):
            results.compare_nodes(*nodes)
    with pytest.raises(ValueError, match="dimensions must be"):
        results.position_region("n3", dimensions=[2])
