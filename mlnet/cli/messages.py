"""The library's messages name Python's arguments as the way out; the command's name its options."""

import argparse
import re
import shlex
from collections.abc import Callable

#: The advice that differs by more than the spelling of an argument.
PHRASES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"call, with your family, is MultilayerLSM.from_formula\(('.*?'|\".*?\"), data, .*?rank=0"
    r"(?:, (\w+=\S+))?\)": lambda call: (
        f"command has formula={call[1]} rank=0 {call[2] or ''}".rstrip() + "."
    ),
    r"convert them with pd.to_datetime": "write them year first, as in 2020-01-31",
    r"layers=\[\.\.\.\] with ordered=True": "--layers",
    r"\bRaise maxiter or penalty\b": "Raise --maxiter or --penalty",
    r"mlnet\.families\.(\w+)\(\)": lambda family: f"--family {family[1].lower()}",
    r"\bsee (params|coef_path)\b": "--tables writes them all",
    r"; see select_rank\b": "",
    r"cov_kwds=\{'use_correction': False\}": "--no-small-sample-correction",
    r"(allow more with policy=[^ ]*), ": "",
    r"\bresults\.model\.fit\(cov_type=\.\.\.\)": "mlnet fit again",
    r"\buse counterfactual\b": "use --scenario",
    r"^data (?=needs|has)": "--nodes ",
    r"cov_type='cluster' needs cov_kwds=\{.*?\}": "--cluster needs a column",
    r"unknown groups ('.*?'); (.*), or pass their labels": r"unknown --cluster \1; \2",
    r"pass groups as (.*) or an array that broadcasts to the cells": r"pass --cluster as \1",
    r"; if a label is spelt NA, read the file with mlnet.read_edges": "; fill them in or drop them",
    r"(?:give the model )?layers in their order and ordered=True": "give their order as --layers",
    r"\bMultilayerLSM with degree_rank=None": "neither --mode3 nor --degree-rank",
    r"\bfit MultilayerLSM with\b": "pass",
    r"\bMultilayerLSM\b": "a fit without --mode3",
    r"\bMode3LSM\b": "--mode3",
    r"\bbias_correction=False": "--no-bias-correction",
    r"^layers (?=has|lacks)": "--layers ",
    r"\b(pass|as|needs a|raise) (names|sep|decimal|encoding|sheet|sender|layers?|absent|trials"
    r"|maxiter|degree_rank)\b(?!=| or an array)": r"\1 \2=",
    r"sender= and receiver\b": "sender= and receiver=",
}
_ARGUMENT = re.compile(
    r"""(?<![\w'"(-])(?P<verb>(?:use|pass) )?(?P<name>[a-z_]+)=(?!=)"""
    r"""(?P<value>'[^']*'|"[^"]*"|\([\d, ]+\)|\[\.\.\.\]|\.\.\.|\w*)"""
)


def in_options(parser: argparse.ArgumentParser, message: str) -> str:
    """Reword a message, so that ``directed=False`` becomes ``--no-directed``."""
    options = set(re.findall(r"--[\w-]+", parser.format_help()))

    def as_option(match: re.Match[str]) -> str:
        name, value, verb = match["name"].replace("_", "-"), match["value"], match["verb"] or ""
        if f"--{name}" not in options:
            return match[0]
        if value == "False" and f"--no-{name}" in options:
            return f"{verb}--no-{name}"
        if value in ("False", "None"):
            return f"leave out --{name}" if verb else f"no --{name}"
        if value in ("True", "", "...", "[...]"):
            return f"{verb}--{name}"
        if value.startswith("("):
            return f"{verb}--{name} {re.sub('[() ]', '', value)}"
        return f"{verb}--{name} " + shlex.quote(value[1:-1] if value[0] in "'\"" else value)

    for pattern, replacement in PHRASES.items():
        message = re.sub(pattern, replacement, message)
    return _ARGUMENT.sub(as_option, message)
