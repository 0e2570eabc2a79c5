import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlnet
from mlnet.cli import main

DATA = mlnet.simulate(25, 10, rank=2, family=mlnet.families.Poisson(), level=2, coef=[0.3], rng=0)
NAMES = np.array(["NA", "007", "7", "=cmd()", *(f"n{k}" for k in range(21))])
TABLE = DATA.to_frame().assign(
    sender=lambda t: NAMES[t.sender], receiver=lambda t: NAMES[t.receiver]
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("edges.csv", sep=";", decimal=",", index=False)

    def command(*options, file="edges.csv"):
        main(["fit", file, "--formula", "y ~ x1", "--rank", "2", "--family", "poisson", *options])
        return capsys.readouterr()

    return command


def library(**options):
    keys = {role: role for role in ("sender", "receiver", "layer")}
    model = mlnet.MultilayerLSM.from_formula("y ~ x1", TABLE, **keys, rank=2, family=DATA.family)
    return model.fit(**options)


def test_the_command_prints_and_writes_what_the_library_gives(run, tmp_path):
    files = ["--summary", "s.tex", "--tables", "out/t", "--figures", "out", "--save", "r.mlnet"]
    printed, results = run(*files, "--test", "L[0] = L[1]", "--breaks"), library()
    parts = results.summary(), results.wald_test("L[0] = L[1]"), results.find_breaks()
    assert printed == ("\n\n".join(map(str, parts)) + "\n", "")
    assert (tmp_path / "s.tex").read_text() == results.summary().as_latex()
    assert_allclose(mlnet.load("r.mlnet").bse, results.bse)
    assert_allclose(pd.read_csv("out/t/params.csv", index_col="name").coef, results.params)
    assert {"'=cmd()", "007"} < set(pd.read_csv("out/t/positions.csv").node)
    assert (
        len(pd.read_csv("out/t/adjacent_tests.csv")) == 9
        and len([*tmp_path.glob("out/*.png")]) == 4
    )


def test_options_reach_the_fit(run):
    expected = library(cov_type="cluster", cov_kwds={"groups": "sender"}, bias_correction=False)
    assert run("--cluster", "sender", "--no-bias-correction").out == f"{expected.summary()}\n"
    assert "First layer: 9" in " ".join(run("--layers", *"9876543210").out.split())


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Newton steps" in run().err


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(run):
    assert run("--maxiter", "1").err.splitlines()[0].startswith("mlnet: warning: The fit did NOT")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sender", "sendr"], "did you mean sender"),
        (["--formula", "y ~ x2"], "no column 'x2'; did you mean x1"),
        (["--formula", "y ~ (x1"], "cannot evaluate"),
        (["--formula", "y ~ x1 x1"], "cannot evaluate"),
        (["--formula", "sender ~ 1"], "must be numeric"),
        (["--rank", "two"], "--rank"),
        (["--family", "binomial"], "0 or 1"),
        (["--encoding", "klingon"], "klingon"),
        (["--summary", "s.doc"], "must end in"),
        (["--save", "nowhere/r"], "folder that exists"),
        (["--summary", "edges.csv"], "destroy the input"),
        (["--test", "L[10] = L[1]"], "unknown name"),
    ],
)
def test_an_error_is_one_line_and_a_status(run, capsys, options, message):
    with pytest.raises(SystemExit) as stop:
        run(*options)
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code in (1, 2) and message in line


def test_a_missing_file_is_named(run, capsys):
    with pytest.raises(SystemExit, match="1"):
        run(file="other.csv")
    assert "No such file or directory: 'other.csv'" in capsys.readouterr().err


def test_the_help_warns_that_a_formula_is_code(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--help"])
    assert "Python code" in " ".join(capsys.readouterr().out.split())
