"""The reader and the example, on a made-up file with the layout of the real one."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlnet

HEADER = "ccode1,ccode2,year,importer1,importer2,flow1,flow2,smoothflow1,version\n"
ROWS = '2,710,1970,Aland,"Borduria, The",1.5,-9,1.5,4\n2,710.1,1970,Aland,NA,0,12,0,4\n'


def write(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "Dyadic_COW_4.0.csv").write_text(text, encoding, newline="")
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + ROWS, "utf-8"),
        ((HEADER + ROWS).replace(",", ";").replace("; The", ", The"), "utf-8"),
        ((HEADER + "\n" + ROWS + ",,,,,,,,\n").replace("\n", "\r\n"), "utf-8-sig"),
        (
            HEADER.upper().replace(",", ", ") + ROWS.replace("2,710,1970", "2.0, 710.0, 1970.0"),
            "utf-8",
        ),
    ],
)
def test_directions_codes_and_missing_flows(tmp_path, text, encoding):
    expected = {
        "exporter": ["710", "2", "710.1", "2"],
        "importer": ["2", "710", "2", "710.1"],
        "year": 1970,
        "flow": [1.5, np.nan, 0, 12],
        "exporter_name": ["Borduria, The", "Aland", "NA", "Aland"],
        "importer_name": ["Aland", "Borduria, The", "Aland", "NA"],
    }
    table = mlnet.read_cow(write(tmp_path, text, encoding))
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected), check_dtype=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dyadic trade\n" + HEADER + ROWS, "pass skiprows"),
        (HEADER, "no rows"),
        (HEADER + ROWS.replace(",12,", ',"1,2",'), "flow2 must be.*'1,2' in row 2"),
        (HEADER + ROWS.replace("-9", "-8"), "flow2 must be -9"),
        (HEADER + ROWS + "710,2,1970,B,A,1,1,1,4\n", "once for each pair.*row 3"),
        (HEADER + ROWS.replace("2,710,", ",710,"), "ccode1 must be"),
    ],
)
def test_files_that_cannot_be_read(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        mlnet.read_cow(write(tmp_path, text))


def test_states_that_enter_look_like_a_change_only_if_missing_is_zero(tmp_path, capsys):
    connection = np.tile(np.diag([0.9, 0.6, 0.4]), (6, 1, 1))
    connection[4:, 0, 0] = 1.2
    logs = mlnet.simulate(
        45, 6, connection=connection, degree_rank=1, scale=0.3, level=3, rng=0
    ).endog
    t, i, j = np.nonzero(np.broadcast_to(np.triu(np.ones((45, 45)), 1), logs.shape))
    table = pd.DataFrame(
        {"ccode1": i + 1, "ccode2": j + 1, "year": 1990 + t, "importer1": "A", "importer2": "B"}
        | {"flow1": np.exp(logs[t, j, i]), "flow2": np.exp(logs[t, i, j])}
    )
    path = write(tmp_path, table.query("year >= 1992 or ccode2 <= 39").to_csv(index=False))
    example = runpy.run_path(Path(__file__).parents[1] / "docs/examples/cow.py")
    as_zero, left_out, default = example["main"](path, 45).values()
    assert 1992 in as_zero and 1992 not in left_out + default and 1994 in left_out
    assert capsys.readouterr().out.count("Change points") == 3
