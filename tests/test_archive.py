"""The parts of a saved file: the archive, labels, tables and likelihoods."""

import datetime as dt
import decimal
import os
import stat
import uuid
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from conftest import POSITIVE, blocks_of, family_id, fit
from dateutil import tz
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal

import mlnet
from mlnet import blockmodels as bm
from mlnet import families
from mlnet.families import links
from mlnet.storage import archive
from mlnet.storage.families import likelihood_from_dict, likelihood_to_dict
from mlnet.storage.labels import frame_from_dict, frame_to_dict, index_from_dict, index_to_dict

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def through_file(tmp_path):
    def round_trip(contents):
        archive.write(tmp_path / "file", "test", contents)
        return archive.read(tmp_path / "file").contents

    return round_trip


def test_nested_values_and_arrays(through_file, tmp_path):
    row, plain = np.random.default_rng(0).normal(size=500), [1, 2**70, None, "é", np.inf, True]
    wide = np.broadcast_to(row, (1000, 500))
    contents = {"plain": plain, "$array": {"$": (np.float32(0.5),)}, "shape": []}
    contents |= {"arrays": [row, row, wide, np.array(3), np.zeros((0, 2)), row[::-2]]}
    back = through_file(contents)
    assert (back["plain"], back["$array"]) == (plain, {"$": [0.5]})
    for loaded, given in zip(back["arrays"], contents["arrays"], strict=True):
        assert_array_equal(loaded, given, strict=True)
    assert back["arrays"][0] is back["arrays"][1] and (tmp_path / "file").stat().st_size < 15_000


@pytest.mark.parametrize(
    "value", [np.array([None]), {1: 2}, {3}, namedtuple("Pair", "a b")(1, 2), np.ma.ones(2)]
)
def test_other_values_are_refused_before_writing(value, tmp_path):
    with pytest.raises(TypeError, match="cannot be saved"):
        archive.write(tmp_path / "file", "test", {"value": value})
    assert not list(tmp_path.iterdir())


def test_unknown_and_incomplete_results(tmp_path):
    for kind, message in [("other", "unknown kind"), ("spectral_embedding", "damaged")]:
        archive.write(tmp_path / "file", kind, {})
        with pytest.raises(ValueError, match=message):
            mlnet.load(tmp_path / "file")


@pytest.fixture(scope="module", params=["latent space", "blockmodel"])
def results(request):
    if request.param == "blockmodel":
        return bm.SpectralEmbedding(
            bm.sample_blockmodel(blocks_of(20, 20), POSITIVE, rng=0), 2
        ).fit()
    return fit(mlnet.simulate(12, 2, rank=1, rng=0), 1)


@posix
def test_saving_keeps_permissions_and_links(results, tmp_path):
    real, link, umask = tmp_path / ("x" * 250), tmp_path / "link", os.umask(0o027)
    link.symlink_to(real.name)
    try:
        results.save(link)
    finally:
        os.umask(umask)
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    owner = (12345, 54321) if os.geteuid() == 0 else (os.geteuid(), real.stat().st_gid)
    os.chown(real, *owner)
    for mode in (0o600, 0o664):
        real.chmod(mode)
        real.write_bytes(b"old")
        results.save(link)
        status = real.stat()
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert link.is_symlink() and len(list(tmp_path.iterdir())) == 2
    assert_array_equal(mlnet.load(real).params, results.params)


@posix
def test_places_that_cannot_be_written(results, tmp_path, monkeypatch):
    with pytest.raises(IsADirectoryError):
        results.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        results.save(tmp_path / "absent" / "file")
    (path := tmp_path / "file").write_bytes(b"old")
    # The superuser may write anywhere, so the answer of the system is given here.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(PermissionError, match="not writable"):
        results.save(path)
    assert path.read_bytes() == b"old"


DAYS = pd.date_range("2020-03-28", periods=3)
ZONES = ["UTC", "Europe/Paris", "dateutil/America/New_York", "+05:30", tz.UTC, tz.tzlocal()]
ZONES += [tz.tzoffset("EST", -18000), dt.timezone(dt.timedelta(hours=-3))]
MIXED = [1, True, 1.5, None, np.nan, pd.NA, pd.NaT, "1", (1, ("a", np.int64(2))), np.float32(0.1)]
MIXED += [DAYS[0], DAYS[0].tz_localize("Asia/Tokyo"), dt.date(2020, 1, 1), dt.time(1, 2), b"\xff"]
MIXED += [dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=tz.gettz("Europe/Paris"))]
MIXED += [dt.timedelta(1, 2, 3), pd.Timedelta("1h"), pd.Period("2020-01", "M"), pd.Interval(0, 1)]
MIXED += [decimal.Decimal("1.10"), uuid.UUID(int=5), np.datetime64("2020-01")]
INDEXES = [
    *(DAYS.tz_localize(zone) for zone in ZONES),
    DAYS.as_unit("s").insert(1, pd.NaT),
    DAYS - DAYS[0],
    pd.period_range("2020Q1", periods=3, freq="Q-MAR"),
    pd.period_range("2020-01", periods=3, freq="2M"),
    pd.interval_range(0, 3, closed="left"),
    pd.IntervalIndex.from_breaks(DAYS.tz_localize("dateutil/Europe/Paris")),
    pd.CategoricalIndex(["b", None, "a"], list("cba"), ordered=True),
    pd.CategoricalIndex(pd.cut([1, 5], [0, 2, 9])),
    pd.RangeIndex(9, 0, -3, name=("a", 1)),
    pd.Index([1, 2**63], dtype="uint64"),
    pd.Index([2**62 + 1, None], dtype="Int64"),
    pd.Index([0.1, np.nan], dtype="float32"),
    *(
        pd.Index([1, None, 0], dtype=each)
        for each in ("Int8", "Float64", "boolean", "int64[pyarrow]")
    ),
    *(pd.Index(["a", None, "é", "a"], dtype=each) for each in (None, object, "string")),
    pd.Index(DAYS.date, dtype="date32[pyarrow]"),
    pd.Index([(1, "a"), (2, "b")], tupleize_cols=False),
    pd.Index(list(DAYS), dtype=object),
    pd.Index([], dtype=object),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype)[:30])
def test_labels_and_columns_come_back(index, through_file):
    back = index_from_dict(through_file(index_to_dict(index)))
    assert back.equals(index) and (back.dtype, back.name) == (index.dtype, index.name)
    assert type(back) is type(index) and list(map(repr, back)) == list(map(repr, index))
    frame = pd.DataFrame({"a": pd.Series(index, dtype=index.dtype), 1: 0.5})
    frame = frame.iloc[np.tile(np.arange(len(frame)), 600), [0, 1, 0]]
    assert_frame_equal(frame_from_dict(through_file(frame_to_dict(frame))), frame)


def test_mixed_and_nested_labels(through_file):
    mixed = pd.Index(np.fromiter(MIXED, object), dtype=object)
    assert list(map(repr, index_from_dict(through_file(index_to_dict(mixed))))) == list(
        map(repr, MIXED)
    )
    nested = pd.MultiIndex.from_product([["a", None], DAYS], names=["sector", None])
    assert_index_equal(index_from_dict(through_file(index_to_dict(nested))), nested)


def test_what_would_not_come_back_is_refused():
    with pytest.raises(TypeError, match=r"type frozenset.*cannot be saved"):
        index_to_dict(pd.Index([frozenset([1])]))
    with pytest.raises(TypeError, match=r"column 'x'.*type list"):
        frame_to_dict(pd.DataFrame({"x": [[1], [2]]}))
    with pytest.raises(TypeError, match="time zone"):
        index_to_dict(pd.Index([dt.datetime(2020, 1, 1, tzinfo=tz.tzstr("EST5EDT"))], dtype=object))
    with pytest.raises(TypeError, match="could not be loaded again"):
        index_to_dict(pd.Index([namedtuple("Pair", "a b")(1, 2), "x"], tupleize_cols=False))


FAMILIES = [
    families.Gaussian(links.Log()),
    families.Binomial(links.Probit()),
    families.Binomial(links.Cauchy()),
    families.Poisson(links.Sqrt()),
    families.Gamma(),
    families.InverseGaussian(),
    families.Tweedie(links.Power(0.3), 1.4, eql=True),
    families.NegativeBinomial(),
    families.NegativeBinomial(links.NegativeBinomial(0.4), 0.4),
]


@pytest.mark.parametrize("family", [*FAMILIES, FAMILIES], ids=[*map(family_id, FAMILIES), "layers"])
def test_likelihoods_come_back(family, through_file):
    likelihood = families.likelihood_for(family, trials=True)
    state = {
        name: np.full((len(FAMILIES), 1, 1), 2.0 + i) for i, name in enumerate(likelihood.state)
    }
    back = likelihood_from_dict(through_file(likelihood_to_dict(likelihood.with_state(state))))
    np.testing.assert_equal(back.state, state)
    for (loaded, _), (given, _) in zip(back.members, likelihood.members, strict=True):
        assert (type(loaded), loaded.known_variance) == (type(given), given.known_variance)
        assert families._identity(loaded.family) == families._identity(given.family)


def test_a_custom_link_is_refused():
    with pytest.raises(TypeError, match="statsmodels' own"):
        likelihood_to_dict(families.likelihood_for(families.Binomial(links.CDFLink(), False)))
