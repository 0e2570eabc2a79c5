"""Recognise fixest's syntax in a formula, and say how mlnet spells the same model.

Python would read ``|`` and ``^`` as bitwise operations, and fit something else without a word.
"""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from mlnet.data.expressions import spelling

_QUOTED = re.compile(r"""(["']).*?\1""")
_INTERACTION = re.compile(r"(?<![\w.])i\(((?:[^()]|\([^()]*\))*)\)")


def refuse_fixest_syntax(formula: str, data: pd.DataFrame, keys: Mapping[str, Any]) -> None:
    """Raise an error with the equivalent call if the formula has ``|``, ``^`` or ``i(...)``."""
    unquoted = _QUOTED.sub(lambda text: "_" * len(text[0]), formula)
    if bars := _bars(unquoted):
        raise ValueError(_fixed_effects_message(formula, bars, data, keys))
    if _INTERACTION.search(unquoted):
        raise ValueError(f"i(...) is fixest's syntax; write {_translated(formula)!r}")
    if "^" in unquoted:
        raise ValueError(
            "^ is neither a power nor an interaction in Python; write I(x**2) for a power, and "
            f"C(a):C(b) for combined categories, as in {_translated(formula)!r}"
        )


def _bars(unquoted: str) -> list[int]:
    """Where ``|`` stands outside every call, in which it is an ordinary "or"."""
    bars: list[int] = []
    calls: list[bool] = []
    for token in re.finditer(r"\w*\s*[(\[]|[)\]|]", unquoted):
        if token[0] == "|":
            bars += [token.start()] * (not any(calls))
        elif token[0] in ")]":
            calls = calls[:-1]
        else:
            calls.append(token[0].strip() != "(")
    return bars


def _fixed_effects_message(
    formula: str, bars: list[int], data: pd.DataFrame, keys: Mapping[str, Any]
) -> str:
    complaint = "a formula has no | for fixed effects"
    effects = [re.findall(r"[^\s^:]+", each) for each in formula[bars[0] + 1 :].split("+")]
    ends = [keys.get("sender"), keys.get("receiver")]
    layer = keys.get("layer") or []
    layer = layer if isinstance(layer, list) else [layer]
    named = [*ends, *layer, *(name for effect in effects for name in effect)]
    if not all(effects) or not all(name in data.columns for name in named):
        return (
            f"{complaint} or instruments. Sender-by-layer and receiver-by-layer effects are always "
            "in the model, pair_effects=True adds those of pairs, and C(name) adds any others. "
            "For a logical 'or' write I(a | b)"
        )
    covariates, options = _translated(formula[: bars[0]].strip()), ""
    for effect in effects:
        if any(_determines(data, [end, *layer], effect) for end in ends):
            continue
        # An identifier of pairs has a value for each pair, or for each unordered one.
        if _determines(data, ends, effect) and _count(data, effect) >= _count(data, ends) / 2:
            options = (
                f", pair_effects={'symmetric' if _is_unordered(data, ends, effect) else True!r}"
            )
        else:
            covariates += " + " + ":".join(f"C({name})" for name in effect)
    labels = ", ".join(f"{role}={name!r}" for role, name in keys.items() if name is not None)
    return (
        f"{complaint}: sender-by-layer and receiver-by-layer effects are always in the model. "
        f"The equivalent call, with your family, is\n"
        f"    MultilayerLSM.from_formula({covariates!r}, data, {labels}, rank=0{options})\n"
        "For a logical 'or' write I(a | b)"
    )


def _is_unordered(data: pd.DataFrame, ends: list[Any], effect: list[Any]) -> bool:
    """Whether an identifier of pairs is the same for the two directions of some pair."""
    return _count(data, effect) < _count(data, ends)


def _count(data: pd.DataFrame, columns: list[Any]) -> int:
    return len(data[list(dict.fromkeys(columns))].drop_duplicates())


def _determines(data: pd.DataFrame, columns: list[Any], others: list[Any]) -> bool:
    return _count(data, [*columns, *others]) == _count(data, columns)


def _translated(formula: str) -> str:
    formula = _INTERACTION.sub(_interaction, formula)
    formula = re.sub(r"(\w+(?:\([^()]*\))?)\s*\^\s*(\d[\d.]*)", r"I(\1**\2)", formula)
    formula = re.sub(r"\bI\(I(\((?:[^()]|\([^()]*\))*\))\)", r"I\1", formula)
    formula = re.sub(
        r"\w+(\s*\^\s*\w+)+",
        lambda found: ":".join(f"C({name.strip()})" for name in found[0].split("^")),
        formula,
    )
    return re.sub(r"(?<![\w.])\w+(?=\()", lambda name: spelling(name[0]) or name[0], formula)


def _interaction(call: re.Match[str]) -> str:
    """``i(year, rta, ref=1990)`` in patsy's terms."""
    category, *others = (part.strip() for part in call[1].split(","))
    reference = [part.split("=")[1].strip() for part in others if re.match(r"ref\s*=", part)]
    slopes = [re.sub(r"^i\.(.*)", r"C(\1)", part) for part in others if "=" not in part]
    if reference and slopes:
        # patsy would give the reference level a slope too.
        return f"I({slopes[0]} * ({category} != {reference[0]})):C({category})"
    coded = f"C({category}, Treatment({reference[0]}))" if reference else f"C({category})"
    return ":".join([*slopes[:1], coded])
