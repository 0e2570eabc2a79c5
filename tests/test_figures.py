import numpy as np
import pandas as pd
import pytest
from conftest import fit, with_path
from matplotlib import pyplot
from numpy.testing import assert_allclose

import mlnet

NODES = [f"$node_{i}^^$" for i in range(40)]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).draw_without_rendering()
    pyplot.close("all")


@pytest.fixture(scope="module")
def results():
    path = np.zeros((20, 2, 2))
    path[12:, 0, 0] = 0.5
    return fit(with_path(path), model={"layers": range(2000, 2020), "nodes": NODES})


def test_paths_with_their_bands_and_breaks(results):
    grid = results.plot_connection(reference=None)
    assert grid.shape == (2, 2)
    line, mark, _ = grid[0, 1].lines
    assert_allclose(line.get_ydata(), results.connection[:, 0, 1])
    assert mark.get_xdata()[0] == 11.5
    narrow, wide = (band.get_paths()[0].vertices[:, 1].max() for band in grid[0, 1].collections)
    assert_allclose(narrow, results.conf_int()[1].filter(like="L1_2").max())
    assert_allclose(wide, results.conf_int(1 - 0.95 ** (1 / 20))[1].filter(like="L1_2").max())
    ax = pyplot.subplots()[1]
    assert results.plot_connection(ax=ax, breaks=[2005]) is ax
    assert results.plot_connection("L2_2", breaks=None).get_ylabel() == "L2_2"
    with pytest.raises(ValueError, match="did you mean L1_2"):
        results.plot_connection("L12")


@pytest.mark.parametrize("reference", ["mean", 2003])
def test_bands_are_those_of_the_difference_from_the_reference(results, reference):
    ax = results.plot_connection("L1_1", reference=reference)
    weights = np.full(20, 1 / 20) if reference == "mean" else np.eye(20)[3]
    expected = results.t_test(np.kron(np.eye(20)[15] - weights, np.eye(1, 4))).conf_int()
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(np.ptp(band[band[:, 0] == 15, 1]), np.ptp(expected), rtol=1e-3)
    level, fitted = (line.get_ydata() for line in ax.lines[-2:])
    assert_allclose(level, weights @ results.connection[:, 0, 0])
    assert_allclose(fitted, results.connection[:, 0, 0], atol=0.08)


def test_the_report_draws_each_part_with_its_breaks(results):
    changes = results.find_changes()
    volume, degrees, connection, _ = changes.plot()
    assert volume.get_title("left") == "volume: no break" and len(degrees.lines) == 4
    assert_allclose(connection.lines[0].get_ydata(), results.connection[:, 0, 0])
    assert connection.lines[-1].get_xdata()[0] == 11.5
    assert results.plot_connection("L1_1", breaks=changes).lines[1].get_xdata()[0] == 11.5
    with pytest.raises(ValueError, match="each of the 4 parts"):
        changes.plot(pyplot.subplots()[1])


def test_a_coefficients_path_has_its_limits_and_its_break():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 16, 16))
    endog = (np.arange(12) >= 7)[:, None, None] * x + rng.normal(size=x.shape)
    results = mlnet.MultilayerLSM(endog, {"$x^^$": x}, rank=0, varying=["$x^^$"]).fit()
    ax, path = results.plot_coef_path("$x^^$"), results.coef_path("$x^^$")
    line, mark, _ = ax.lines
    assert_allclose(line.get_ydata(), path.coef)
    assert_allclose(ax.collections[0].get_paths()[0].vertices[:, 1].max(), path.upper.max())
    assert mark.get_xdata()[0] == 6.5
    band = results.plot_coef_path("$x^^$", reference=0).collections[0].get_paths()[0].vertices
    assert np.ptp(band[band[:, 0] == 0, 1]) == 0


def test_differences_mark_what_the_papers_test_rejects(results):
    changed = results.plot_differences("L1_1").collections[-1].get_offsets()
    assert 12 in changed[:, 0] and set(changed[:, 0] + 2000) <= set(
        results.adjacent_tests(correction=None, entrywise=True).query("reject").index
    )


def test_ellipses_are_the_regions_and_labels_do_not_overlap(results):
    ax = results.plot_positions("receiver", groups=pd.Series(list("_$") * 20, NODES[::-1]))
    region, ellipses = results.position_region(NODES[3], side="receiver"), ax.collections[0]
    assert_allclose(
        ellipses.get_heights()[3] / 2,
        np.linalg.norm(region.boundary(999) - region.center.to_numpy(), axis=1).max(),
        rtol=1e-3,
    )
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) > 15 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert len(ax.get_legend().texts) == 2
    with pytest.raises(ValueError, match="two of"):
        results.plot_positions(dimensions=(1, 3))


def test_distances_scree_and_unordered_undirected_layers(results):
    assert_allclose(results.plot_distances().images[0].get_array(), results.layer_distances())
    assert len(results.plot_scree().get_legend().texts) == 5
    other = fit(
        with_path(np.zeros((4, 2, 2)), directed=False), model={"layers": ["$a^^$", "b", "c", "d"]}
    )
    assert [ax.axison for ax in other.plot_connection().ravel()] == [True, True, False, True]
