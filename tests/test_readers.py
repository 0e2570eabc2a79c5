import bz2
import gzip
import lzma
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mlnet import read_edges
from mlnet.data import readers

TABLE = pd.DataFrame(
    {
        "exporter": ["NA", "007", "7", "Côte d'Ivoire"],
        "importer": ["007", "Korea, Rep.", "NA", "7"],
        "year": [1990, 1990, 1991, 1991],
        "trade": [1234.5, np.nan, 0.1 + 0.2, 2e7],
        "rta": [1, 0, 0, 1],
    }
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
SEMICOLONS = TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
TABS = TABLE.to_csv(index=False, sep="\t", lineterminator="\r\n")
FORMS = {
    "clean.csv": CLEAN,
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": TABS,
    "bars.txt": TABLE.to_csv(index=False, sep="|"),
    "spaces.txt": TABLE.to_csv(index=False, sep=" ", na_rep="NA"),
    "quoted.csv": TABLE.to_csv(index=False, quoting=1),
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "windows.csv": SEMICOLONS.encode("cp1252"),
    "unicode.txt": TABS.encode("utf-16"),
    "mac.csv": CLEAN.replace("\n", "\r").replace("ô", "o\u0302"),
    "blank.csv": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title.csv": "Bilateral trade, in dollars\n\n" + CLEAN,
    "padded.csv": "Bilateral trade;;;;\r\n;;;;\r\n" + SEMICOLONS,
    "hint.csv": "sep=;\r\n" + SEMICOLONS,
    "trailing.csv": CLEAN.replace("\n", ",,\n"),
    "typed.csv": CLEAN.replace(",1", ", 1").replace("importer", " importer "),
    "thousands.csv": CLEAN.replace("1234.5", '"$1,234.50"').replace("20000000.0", '"20,000,000"'),
    "points.csv": SEMICOLONS.replace("1234,5", "1.234,5"),
    "truth.csv": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",FALSE\n"),
    "stata.csv": TABLE.to_csv(index=False, na_rep="."),
    "packed.csv.gz": gzip.compress(SEMICOLONS.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "PACKED.CSV.XZ": lzma.compress(CLEAN.encode()),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="edges.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_text_is_the_same_table(saved, name):
    assert_frame_equal(read_edges(saved(FORMS[name], name)), TABLE, check_exact=True)


def test_other_formats_are_the_same_table(tmp_path):
    TABLE.set_index("exporter").to_parquet(tmp_path / "a.parquet")
    TABLE.to_stata(tmp_path / "a.dta", write_index=False, version=118)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"Read me": ["in dollars"]}).to_excel(writer, sheet_name="notes", index=False)
        TABLE.to_excel(writer, index=False, startrow=2, startcol=1)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/a.csv", SEMICOLONS)
    for path in tmp_path.iterdir():
        assert_frame_equal(read_edges(path), TABLE, check_dtype=False)


def test_numeric_node_codes_stay_text(saved, tmp_path):
    pd.DataFrame({"iso_o": [4.0, 710.1], "b": [7, 8], "y": [1, 2]}).to_stata(
        tmp_path / "a.dta", write_index=False
    )
    assert read_edges(tmp_path / "a.dta", receiver="b").to_numpy().tolist() == [
        ["4", "7", 1],
        ["710.1", "8", 2],
    ]
    unnamed = read_edges(saved("a,b,y\n004,840,1\n840,840,2\n"))
    assert unnamed.to_numpy().tolist() == [["004", "840", 1], ["840", "840", 2]]


def test_the_multiplex_layout_has_no_header(saved):
    table = read_edges(
        saved("# layer node node weight\n1 1 2 1\n1  01 3\t0.5\n2 2 1 1\n", "a.edges")
    )
    assert list(table) == ["layer", "sender", "receiver", "weight"]
    assert table.to_numpy().tolist() == [[1, "1", "2", 1], [1, "01", "3", 0.5], [2, "2", "1", 1]]
    assert_frame_equal(read_edges(saved(CLEAN.split("\n", 1)[1]), names=list(TABLE)), TABLE)


@pytest.mark.real_data
def test_lazegas_own_file(real_table):
    expected = real_table("lazega")
    table = read_edges(Path(os.environ["MLNET_DATA"], "lazega", "multiplex.edges"))
    assert len(table) == len(expected) and table.sender.nunique() == expected.sender.nunique()
    assert sorted(table.layer.value_counts()) == sorted(expected.layer.value_counts())


def test_codes_that_look_alike_are_one_node_or_are_reported(saved):
    table = read_edges(saved("i,j\nd'Or x,b\nb,d\u2019Or\u00a0x\nc,d'Or x\n"))
    assert set(table.i) | set(table.j) == {"d'Or x", "b", "c"}
    with pytest.warns(UserWarning, match="'USA' and 'usa' are read as different"):
        read_edges(saved("i,j\nUSA,b\nb,usa\n"))


def test_a_footnote_is_reported(saved):
    with pytest.warns(UserWarning, match="line 7 .* note: 'Source: customs'"):
        assert_frame_equal(read_edges(saved(CLEAN + "\nSource: customs\n")), TABLE)


@pytest.mark.parametrize(
    "text", ["i;j;y\na;b;1.234\n", 'i,j,y\na,b,"1,234"\n', "i\tj\ty\na\tb\t1,234\n"]
)
def test_an_ambiguous_number_needs_the_decimal_mark(saved, text):
    with pytest.raises(ValueError, match=r"'1.234' in line 2, column y, .* decimal"):
        read_edges(saved(text))
    assert {read_edges(saved(text), decimal=mark).y[0] for mark in ".,"} == {1234, 1.234}


def test_other_columns_settle_the_decimal_mark(saved):
    assert read_edges(saved("i;j;y;x\na;b;1.234;0,5\n")).y[0] == 1234
    assert read_edges(saved("i,j,y\na,b,1.234\n")).y[0] == 1.234


def test_a_workbook_of_several_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as writer:
        TABLE[:2].to_excel(writer, sheet_name="old", index=False)
        TABLE.to_excel(writer, sheet_name="new", index=False)
    assert_frame_equal(read_edges(path, sheet="new"), TABLE)
    for sheet, message in ((None, "sheets old, new"), ("nwe", "did you mean new")):
        with pytest.raises(ValueError, match=message):
            read_edges(path, sheet=sheet)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "no table"),
        ("a,b,y\n", "a.csv", "no rows"),
        (CLEAN.replace("rta", "year"), "a.csv", "more than one column 'year'"),
        (CLEAN.replace('"', ""), "a.csv", "line 3 .* without a name"),
        (CLEAN.replace('Rep."', "Rep."), "a.csv", "not a regular table"),
        (CLEAN.split("\n", 1)[1], "a.csv", "no header"),
        (bytes(range(256)), "a.csv", "not text"),
        (gzip.compress(CLEAN.encode())[:-9], "a.csv.gz", "damaged"),
        *((CLEAN, f"a.{suffix}", "damaged") for suffix in ("xlsx", "parquet", "dta", "zip", "bz2")),
    ],
)
def test_bad_files(saved, content, name, message):
    with pytest.raises(ValueError, match=message):
        read_edges(saved(content, name))


def test_the_size_limit_holds_after_decompression(saved, monkeypatch):
    monkeypatch.setattr(readers, "MAX_FILE_BYTES", 1000)
    for path in (saved(CLEAN * 20), saved(gzip.compress(CLEAN.encode() * 20), "a.gz")):
        with pytest.raises(ValueError, match="larger than the limit"):
            read_edges(path)
