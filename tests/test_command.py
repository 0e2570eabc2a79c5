import re
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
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


def summary(results):
    """With the command's way to the other parameters."""
    report = results.summary()
    report.notes = [note.replace("see params", "--tables writes them all") for note in report.notes]
    return report


def test_the_command_prints_and_writes_what_the_library_gives(run, tmp_path):
    files = ["--summary", "s.tex", "--tables", "out/t", "--figures", "out", "--save", "r.mlnet"]
    printed, results = run(*files, "--test", "L[0] = L[1]", "--breaks"), library()
    parts = summary(results), results.wald_test("L[0] = L[1]"), results.find_changes()
    assert printed == ("\n\n".join(map(str, parts)) + "\n", "")
    assert (tmp_path / "s.tex").read_text() == parts[0].as_latex()
    assert_allclose(mlnet.load("r.mlnet").bse, results.bse)
    assert_allclose(pd.read_csv("out/t/params.csv", index_col="name").coef, results.params)
    assert {"'=cmd()", "007"} < set(pd.read_csv("out/t/positions.csv").node)
    assert (
        len(pd.read_csv("out/t/adjacent_tests.csv")) == 9
        and len([*tmp_path.glob("out/*.png")]) == 5
    )


def test_options_reach_the_fit(run):
    expected = library(cov_type="cluster", cov_kwds={"groups": "sender"}, bias_correction=False)
    assert run("--cluster", "sender", "--no-bias-correction").out == f"{summary(expected)}\n"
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
        (["--family", "poison"], "did you mean poisson"),
        (["--overdispersion", "1"], "needs --family negative-binomial"),
        (["--groups", "region"], "--groups needs --change or --scenario"),
        (["--traits", "~ z"], "--traits needs --nodes"),
        (["--traits", "~ z", "--nodes", "edges.csv"], "--nodes: --node node is not a column"),
        (["--traits", "~ side", "--nodes", "sides.csv"], "has both 'East' and 'east.'"),
        (["--scenario", "x1"], "NAME=VALUE"),
        (["--rank", "0", "--scenario", "x1=x2"], "cannot evaluate --scenario"),
        (["--rank", "0", "--change", "3..1", "5"], "runs backwards"),
    ],
)
def test_an_error_is_one_line_and_a_status(run, capsys, tmp_path, options, message):
    (tmp_path / "sides.csv").write_text("node,side,size\na,East,1\nb,east.,2\n")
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


def test_a_file_without_layers_is_a_cross_section(run):
    table = TABLE[TABLE.layer == 3].drop(columns="layer")
    table.to_csv("one.csv", index=False)
    run(
        "--rank", "0", "--no-bias-correction", "--tables", "out", "--figures", "out", file="one.csv"
    )
    edges = table[table.sender != table.receiver]
    dummies = pd.get_dummies(edges[["x1", "sender", "receiver"]], dtype=float).iloc[:, :-1]
    expected = sm.GLM(edges.y, dummies, family=sm.families.Poisson()).fit().params["x1"]
    assert_allclose(pd.read_csv("out/params.csv").coef, expected, rtol=1e-5)


def test_the_letter_case_of_a_header_changes_nothing(run):
    table = TABLE.assign(days=1 + TABLE.layer % 2, c=TABLE.x1 > 0, NP=0, treatment=0)
    table.to_csv("lower.csv", index=False)
    table.rename(columns=str.upper).to_csv("upper.csv", index=False)
    formula = "y ~ np.abs(Q('x1')) + x1 + C(c, Treatment)"
    options = "--formula", formula, "--exposure", "days", "--cluster", "sender", "--rank", "0"
    assert run(*options, file="upper.csv") == run(*options, file="lower.csv")


@pytest.mark.filterwarnings("ignore:.*stays text")
@pytest.mark.parametrize(
    ("table", "options", "way_out"),
    [
        (TABLE.rename(columns={"layer": "year"}), [], "as --layer, .* --duplicates sum"),
        (TABLE.rename(columns={"layer": "year"}), ["--layers", "0"], "with --layer$"),
        (TABLE.rename(columns={"sender": "o"}), [], "--sender sender is not a column"),
        (TABLE[TABLE.sender < TABLE.receiver], [], "--no-directed .* --directed"),
        (TABLE[TABLE.y > 0], [], "--absent missing"),
        (TABLE, ["--layers", "0", "1"], "--layers lacks"),
        (TABLE, ["--cluster", "sendr"], "--cluster 'sendr'; did you mean sender"),
        (TABLE, ["--formula", "y ~ x1 | sender"], r"--formula 'y ~ x1' --rank 0\."),
        (TABLE, ["--formula", "y ~ x1 | sender^receiver"], "--rank 0 --pair-effects"),
        (TABLE, ["--method", "fusion"], "--method fusion needs a --degree-rank"),
        (TABLE, ["--method", "joint", "--degree-rank", "1"], "leave out --degree-rank"),
        (TABLE.assign(layer=TABLE.layer.replace(2, "#REF!")), [], "layer has .* #REF!"),
    ],
)
def test_an_error_names_the_commands_way_out(run, capsys, table, options, way_out):
    table.to_csv("other.csv", index=False)
    with pytest.raises(SystemExit, match="1"):
        run(*options, file="other.csv")
    message = capsys.readouterr().err.strip()
    assert re.search(way_out, message) and not re.search(r"\w=", message)


def test_the_variance_power_is_estimated_or_given(run):
    assert "power is estimated as 1.0" in run("--family", "tweedie").out
    assert re.search(r"power: +1.5\s", run("--family", "tweedie", "--var-power", "1.5").out)


def test_a_saved_fit_is_reported_without_a_refit(run, capsys):
    results, nodes = library(), pd.DataFrame({"Node": NAMES, "z": np.arange(25.0)})
    nodes.assign(Side=np.where(nodes.z < 9, "NA", "EU"))[::-1].to_csv("nodes.csv", index=False)
    results.save("r.mlnet")
    options = "--nodes nodes.csv --groups side --change 0..2 8,9 --scenario x1=x1/2 --traits ~z"
    options += " --percent --movers --at 3 6 --on volume --cov-type pair --tables out"
    main(["report", "r.mlnet", *options.split()])
    results = results.get_robustcov_results("pair")
    assert str(results.break_test([3, 6], on="volume")) in capsys.readouterr().out
    groups = dict(zip(NAMES, np.where(nodes.z < 9, "NA", "EU"), strict=True))
    expected = {
        "group_change": results.group_change([0, 1, 2], [8, 9], groups).upper,
        "scenario": results.counterfactual({"x1": TABLE.x1 / 2}, groups).table.upper,
        "percent_effects": results.percent_effects().upper,
        "receiver_traits": results.regress_positions("~ z", nodes, "receiver").table.upper,
        "movers": results.find_movers().pvalue,
    }
    for name, values in expected.items():
        assert_allclose(pd.read_csv(f"out/{name}.csv")[values.name], values, err_msg=name)


def test_every_kind_of_term_reaches_the_table_of_fits(run, capsys, tmp_path):
    table = TABLE.assign(w=1 + TABLE.layer % 3, group=TABLE.index % 40)
    table.to_csv("more.csv", index=False)
    options = "--rank 0 --family negative-binomial --overdispersion 0.1 --weights w --varying x1"
    options += " --pair-effects symmetric --cluster sender receiver group --figures out --save a"
    run(*options.split(), file="more.csv")
    main(["fit", "--pair-effects", "more.csv", "--formula", "y ~ x1", "--rank", "0", "--save", "b"])
    keys = {role: role for role in ("sender", "receiver", "layer")}

    def model(**options):
        return mlnet.MultilayerLSM.from_formula("y ~ x1", table, **keys, rank=0, **options)

    family = mlnet.families.NegativeBinomial(alpha=0.1)
    first = model(family=family, weights="w", varying=["x1"], pair_effects="symmetric").fit(
        cov_type="cluster", cov_kwds={"groups": ["sender", "receiver", "group"]}
    )
    expected = mlnet.etable([first, model(pair_effects=True).fit()], labels={"x1": "Cost"})
    capsys.readouterr()
    main(["table", "a", "b", "--label", "x1", "Cost", "--output", "t.tex"])
    assert capsys.readouterr().out == f"{expected}\n" and "Cost [9]" in str(expected)
    assert (tmp_path / "t.tex").read_text() == expected.as_latex()
    assert (tmp_path / "out" / "coef_path_1.png").exists()


def test_notes_name_the_commands_options(run):
    noise = np.random.default_rng(0).gamma(1, 1, len(TABLE))
    TABLE.assign(y=TABLE.y * noise).to_csv("flows.csv", index=False)
    text = " ".join(run("--rank", "0", file="flows.csv").out.split())
    assert "so --family tweedie may" in text and "mlnet." not in text
