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

from mlnet import MultilayerLSM, read_edges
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
    pd.DataFrame({"iso_o": np.float32([4, 710.1]), "b": [7, 8], "y": [1, 2]}).to_stata(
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


def test_brackets_among_numbers_are_a_minus_sign(saved):
    table = read_edges(saved('i,j,wave,y\na,b,(1),"($1,200.50)"\nb,a,(2),$3\n'))
    assert table.y.tolist() == [-1200.5, 3] and table.wave.tolist() == ["(1)", "(2)"]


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_mix_of_accents_and_signs_is_read_as_written(saved, encoding):
    rng = np.random.default_rng(0)
    for length in (1, 2, 5, 40, 900):
        nodes = ["".join(rng.choice(list("€£ôÉßñ§°a"), length)) + str(k) for k in range(4)]
        path = saved(("i,j,y\n{},{},£1\n{},{},£2\n".format(*nodes)).encode(encoding))
        for named in (None, encoding):
            table = read_edges(path, encoding=named)
            assert table.to_numpy().tolist() == [[*nodes[:2], 1], [*nodes[2:], 2]]


def test_a_named_encoding_is_used_or_refused(saved):
    path = saved("i,j\nŁódź,Brno\n".encode("cp1250"))
    assert read_edges(path, encoding="cp1250").i[0] == "Łódź"
    with pytest.raises(ValueError, match="encoding='utf-8'"):
        read_edges(path, encoding="utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "ann,bob,advice\nbob,cy,advice\ncy,ann,friend\n",
        "ann,bob,x\ncy,di,y\ned,flo,z\n",
        "ann;bob;1,5\nbob;cy;2,5\ncy;ann;1\n",
        "ann,bob,$4\nbob,cy,$5\ncy,ann,$6\n",
        "ann,bob,NA\nbob,cy,2\ncy,ann,3\n",
        "ann,bob,\nbob,cy,2\ncy,ann,3\n",
        "ann bob 2020-01-01\nbob cy 2020-01-02\ncy ann 2020-01-03\n",
    ],
)
def test_a_first_edge_is_neither_a_header_nor_a_title(saved, text):
    with pytest.raises(ValueError, match=r"line 1 .* as names"):
        read_edges(saved(text))
    table = read_edges(saved(text), names=["i", "j", "y"])
    assert len(table) == 3 and table.i[0] == "ann"


def test_a_header_above_text_is_known_by_its_words(saved):
    ties = "ann,bob\nbob,cy\ncy,ann\n"
    assert list(read_edges(saved("boss,worker\n" + ties))) == ["boss", "worker"]
    assert len(read_edges(saved("ann,cy\n" + ties), sender="ann", receiver="cy")) == 3
    assert len(read_edges(saved("I,J\n" + ties), names=["i", "j"])) == 3


def test_names_do_not_make_an_edge_of_a_header(saved):
    with pytest.raises(ValueError, match="as a header does"):
        read_edges(saved("home,work,n\na,b,1\n"), names=["i", "j", "y"])


def test_four_numbers_are_a_multiplex_only_with_the_nodes_in_the_middle(saved):
    rng = np.random.default_rng(0)
    sender, receiver = rng.integers(1, 30, (2, 300))
    layer, weight = rng.integers(1, 5, (2, 300))

    def lines(*columns):
        return saved("".join(" ".join(map(str, row)) + "\n" for row in np.transpose(columns)))

    assert read_edges(lines(layer, sender, receiver, weight)).weight.tolist() == list(weight)
    for last in (layer, 10**9 + np.arange(300), receiver[::-1]):
        with pytest.raises(ValueError, match="as names"):
            read_edges(lines(sender, receiver, weight, last))


@pytest.mark.parametrize("sep", " ,\t")
@pytest.mark.parametrize("rows", [("3", "8"), ('"3"', '"8"'), ('"ab"', '"ba"')])
def test_the_row_names_of_r(saved, sep, rows):
    text = 'i j y\n{} "a" "b" 5\n{} "b" "a" NA\n'.format(*rows).replace(" ", sep)
    table = read_edges(saved(text))
    assert list(table) == ["row", "i", "j", "y"]
    assert table.i.tolist() == ["a", "b"] and table.y.fillna(0).tolist() == [5, 0]


def test_a_comment_is_no_header_above_row_names(saved):
    with pytest.raises(ValueError, match="as names"):
        read_edges(saved("% sym weighted\n1 2 4 900\n2 3 1 960\n"))


def test_an_unquoted_decimal_comma_makes_no_row_names(saved):
    with pytest.raises(ValueError, match=r"without a name|no header"):
        read_edges(saved("i,j,y\na,b,1,5\nb,a,2,5\n"))


@pytest.mark.parametrize("ends", ["origin,destination", "home,work"])
def test_counts_stay_numbers_beside_padded_codes(saved, ends):
    rows = "".join(f"{'ab'[m % 2]},{'ba'[m % 2]},{m:02d},{10 + m % 3}\n" for m in range(1, 13))
    table = read_edges(saved(f"{ends},month,n\n{rows}"))
    assert table.month[0] == "01" and table.n.sum() == 132


def test_a_count_with_a_name_that_nodes_may_have(saved):
    assert read_edges(saved("lender,borrower,target\n1,2,30\n")).iloc[0].tolist() == ["1", "2", 30]


def test_a_header_in_another_letter_case(saved):
    ends = {"sender": "home", "receiver": "work"}
    table = read_edges(saved("HOME,Work,N\n1,2,3\n"), **ends)
    assert table.to_dict("records") == [{"home": "1", "work": "2", "N": 3}]
    assert read_edges(saved("HOME,home,work\n1,2,3\n"), **ends).home[0] == "2"
    with pytest.raises(ValueError, match="did you mean HOME, Home"):
        read_edges(saved("HOME,Home,work,n\n1,2,3,4\n"), **ends)


def test_the_years_dates_and_value_labels_of_stata(tmp_path):
    days = pd.to_datetime(["1999-01-01", "2000-01-01", "2002-01-01"])
    numbers = {"i": [1, 2, 3], "j": [2, 3, 1], "rta": [0, 1, 1], "age": [1, 2, 3]}
    numbers |= {"sector": [2, 1, 2], "twice": [1, 2, 3]}
    countries = {1: "Peru", 2: "Chad", 3: "Fiji"}
    labels = {"i": countries, "rta": {0: "no", 1: "yes"}, "age": {1: "one or less"}}
    labels |= {"sector": {1: "farms", 2: "mines"}, "twice": {1: "low", 2: "low", 3: "high"}}

    def read(**more):
        pd.DataFrame(numbers | {"year": days, "day": days}).to_stata(
            tmp_path / "a.dta",
            write_index=False,
            convert_dates={"year": "ty", "day": "td"},
            value_labels=labels | more,
        )
        return read_edges(tmp_path / "a.dta").to_dict("list")

    expected = numbers | {"year": [1999, 2000, 2002], "day": list(days)}
    expected |= {"sector": ["mines", "farms", "mines"]}
    assert read() == expected | {"i": list("123"), "j": list("231")}
    named = {end: [countries[code] for code in numbers[end]] for end in "ij"}
    assert read(j=countries) == expected | named


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#N/A"])
def test_an_error_cell_is_no_missing_value(tmp_path, error):
    path = tmp_path / "a.xlsx"
    TABLE.assign(trade=[1, error, 3, 4]).to_excel(path, index=False)
    with pytest.warns(UserWarning, match=f"line 3 .* {error} in column trade"):
        table = read_edges(path)
    with pytest.raises((TypeError, ValueError), match=error):
        MultilayerLSM.from_formula(
            "trade ~ 1",
            table,
            sender="exporter",
            receiver="importer",
            layer="year",
            rank=0,
            directed=True,
        )
    TABLE.assign(importer=["a", error, "b", "c"]).to_excel(path, index=False)
    with pytest.raises(ValueError, match=f"{error} in column importer"):
        read_edges(path)
