"""Changes in the total flow between groups of nodes, in percent."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mlnet._typing import Array
from mlnet.arguments import checked_alpha
from mlnet.data.labels import by_label, in_natural_order, label_number
from mlnet.data.scenario import Scenario
from mlnet.engine.sweep import Sides, serial_blas
from mlnet.errors import Refusal
from mlnet.families import Likelihood
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.delta import DeltaMethod
from mlnet.inference.totals import FittedLayers, PeriodChange, Ratio, ScenarioChange
from mlnet.optimize.point import Point
from mlnet.report.tables import TableReport
from mlnet.results.base import critical_value
from mlnet.results.fit import FittedModel
from mlnet.results.hypothesis import with_reasons

PARTS = ("degrees", "covariates", "connection")
EVERY_NODE = "all"
HELD_FIXED = (
    "All fixed effects and latent positions are held at their estimates. This is the direct effect "
    "on the flows: it leaves out any response of output, expenditure and multilateral resistance."
)


def group_change(
    fitted: FittedModel, covariance: Sandwich, a: Any, b: Any, groups: Any, alpha: float
) -> pd.DataFrame:
    """See `LSMResults.group_change`."""
    checked_alpha(alpha)
    first, second = _layer_numbers(fitted, a, "a"), _layer_numbers(fitted, b, "b")
    for layer in np.intersect1d(first, second):
        raise ValueError(f"layer {fitted.layout.layers[layer]} is in both a and b")
    layers, sides = np.append(first, second), _memberships(fitted, groups)
    weights = fitted.estimate.node_weights or fitted.sample.nodes
    with serial_blas():
        fit = FittedLayers(fitted.surface, fitted.model.network.source, layers)
        later = np.isin(layers, second)
        if not (fit.observed[later].any() and fit.observed[~later].any()):
            raise Refusal(
                f"the layers of {'a' if fit.observed[later].any() else 'b'} have no observed cell"
            )
        change = PeriodChange(
            _delta_method(fitted, covariance, by_layer=True),
            fit,
            later,
            _common_link(fitted, layers),
            fitted.structure,
            Sides(*(1.0 * fitted.model.form.centred * side for side in weights)),
        )
        index, ratios = _by_block(fitted, sides, change.of_block)
    table = _percent_table(index, ratios, alpha)
    parts = 100 * np.reshape([ratio.parts for ratio in ratios], (len(ratios), -1))
    table[[name + suffix for name in PARTS for suffix in ("", "_bse")]] = parts
    table["observed"] = [100 * (ratio.observed - 1) for ratio in ratios]
    table[["before", "after", "pairs"]] = _totals(index, ratios)
    return with_reasons(table, list(map(_reason, ratios)))


def counterfactual(
    fitted: FittedModel,
    covariance: Sandwich,
    scenario: Scenario,
    groups: Any,
    layers: Any,
    alpha: float,
) -> TableReport:
    """See `LSMResults.counterfactual`."""
    checked_alpha(alpha)
    sides = _memberships(fitted, groups)
    scenario, counted = _on_all_cells(fitted, scenario)
    chosen = np.flatnonzero(counted.any(axis=(1, 2)))
    if layers is not None:
        chosen = np.intersect1d(chosen, _layer_numbers(fitted, layers, "layers"))
    if not len(chosen):
        raise ValueError("the scenario has no row" + " in these layers" * (layers is not None))
    with serial_blas():
        fit = FittedLayers(fitted.surface, fitted.model.network.source, chosen)
        counted = counted[chosen] & fit.observed
        *covariates, offset = (
            _finite(values, name, chosen, counted)
            for name, values in (scenario.covariates | {"the offset": scenario.offset}).items()
        )
        change = ScenarioChange(
            _delta_method(fitted, covariance, by_layer=bool(fitted.layout.varying)),
            fit,
            replace(fitted.with_pair_effects(offset), covariates=tuple(covariates)),
            counted,
            _common_link(fitted, chosen),
        )
        index, ratios = _by_block(fitted, sides, change.of_block)
    table = _percent_table(index, ratios, alpha)
    table[["fitted", "scenario", "cells"]] = _totals(index, ratios)
    limits = f"The limits are those of a {100 * (1 - alpha):g}% interval."
    return TableReport(
        with_reasons(table, list(map(_reason, ratios))),
        "Change in the total under the scenario, in percent",
        [HELD_FIXED, limits],
    )


def _delta_method(fitted: FittedModel, covariance: Sandwich, by_layer: bool) -> DeltaMethod:
    """At the reported estimates, in the parameters of the joint likelihood.

    Degree effects of low rank are parametrised as in `Mode3LSM`, whatever the estimator was.
    """
    influence, form, absorbed = (
        covariance.influence,
        fitted.model.form,
        fitted.sample.source.absorbed,
    )
    # The estimated pair effects are in this offset, so those of the point are zero.
    source = replace(
        influence.surface.source, offset=fitted.surface.source.offset, absorbed=absorbed
    )
    structure = fitted.structure._replace(coef=np.pad(fitted.structure.coef, (0, absorbed.size)))
    problem, params = form._replace(mode3=form.degree_rank is not None).problem(
        fitted.sample._replace(source=source),
        fitted.likelihood,
        influence.conditioning.from_user(structure),
    )
    ridge = fitted.plan.penalty * fitted.plan.diagnostics.dispersion / source.side
    point = Point(replace(problem, ridge=ridge), problem.predictor.retract(params))
    sequence = fitted.model.network.sequence
    times = np.arange(source.shape[0]) if sequence is None else np.argsort(sequence)
    return DeltaMethod(point, covariance, times, by_layer, fitted.plan.policy)


def _layer_numbers(fitted: FittedModel, labels: Any, argument: str) -> Array:
    """The positions of one layer or of several."""
    known = fitted.model.layers
    is_label = isinstance(labels, str) or (isinstance(labels, tuple) and labels in known)
    labels = list(labels) if isinstance(labels, Iterable) and not is_label else [labels]
    numbers = np.array([label_number(known, label, "layer") for label in labels], dtype=int)
    if not len(numbers) or len(set(numbers)) < len(numbers):
        raise ValueError(f"{argument} must name at least one layer, and each layer once")
    return numbers


def _common_link(fitted: FittedModel, layers: Array) -> Likelihood:
    """The likelihood of one of the layers, if all have its link."""
    everyone = np.arange(len(fitted.model.layers))
    members = [
        each for each, own in fitted.likelihood.members if np.isin(layers, everyone[own]).any()
    ]
    if len({type(member.family.link) for member in members}) > 1:
        raise Refusal("these layers have different links, so their totals are not comparable")
    return members[0]


def _memberships(fitted: FittedModel, groups: Any) -> list[pd.Series]:
    """The group of each sender and of each receiver."""
    nodes = fitted.model.network.nodes
    if groups is None:
        return [pd.Series(EVERY_NODE, side) for side in nodes]
    if isinstance(groups, pd.DataFrame):
        raise TypeError("groups must be one column, indexed by node; got a whole table")
    by_side = isinstance(groups, tuple) and len(groups) == 2
    if by_side and not fitted.model.directed:
        raise ValueError("an undirected network has one set of groups, not one for each side")
    sides = zip(groups if by_side else (groups, groups), nodes, strict=True)
    return [by_label(values, labels, "groups", "node") for values, labels in sides]


def _by_block(
    fitted: FittedModel, sides: list[pd.Series], change: Callable[[Array], Ratio]
) -> tuple[pd.MultiIndex, list[Ratio]]:
    """The change between every two groups. An undirected pair counts once."""
    names = [in_natural_order(pd.Index(side.unique())) for side in sides]
    senders, receivers = (own.get_indexer(side) for own, side in zip(names, sides, strict=True))
    ratios: dict[tuple[int, int], Ratio] = {}
    for g, h in product(*map(range, map(len, names))):
        block = np.outer(senders == g, receivers == h)
        if fitted.model.directed:
            ratios[g, h] = change(block)
        else:
            ratios[g, h] = ratios[h, g] if h < g else change(np.tril(block | block.T))
    index = pd.MultiIndex.from_product(names, names=["sender", "receiver"])
    return index, list(ratios.values())


def _percent_table(index: pd.Index, ratios: list[Ratio], alpha: float) -> pd.DataFrame:
    """The interval and the test are for the logarithm of the ratio, which is less skewed."""
    logs = np.log([ratio.after / ratio.before if ratio.is_defined else np.nan for ratio in ratios])
    bse, df = np.transpose([ratio.spread for ratio in ratios])
    margin, tvalues = critical_value(alpha, df) * bse, logs / np.where(bse > 0, bse, np.nan)
    with np.errstate(over="ignore"):
        columns = {
            "percent": 100 * np.expm1(logs),
            "bse": 100 * np.exp(logs) * bse,
            "lower": 100 * np.expm1(logs - margin),
            "upper": 100 * np.expm1(logs + margin),
            "pvalue": 2 * special.stdtr(df, -np.abs(tvalues)),
        }
    table = pd.DataFrame(columns, index)
    table.loc[[ratio.before > 0 == ratio.after for ratio in ratios], "percent"] = -100.0
    return table


def _totals(index: pd.Index, ratios: list[Ratio]) -> pd.DataFrame:
    return pd.DataFrame([(ratio.before, ratio.after, ratio.cells) for ratio in ratios], index)


def _reason(ratio: Ratio) -> str | None:
    if not ratio.cells:
        return "No pair between these groups is observed on both sides of the comparison."
    if not ratio.is_defined:
        return "A change in percent needs two positive totals."
    return None if ratio.spread.bse else "No estimate enters this change, so it has no error."


def _on_all_cells(fitted: FittedModel, scenario: Scenario) -> tuple[Scenario, Array]:
    """The scenario as arrays that broadcast to the cells, and the cells that it is about."""
    network, rows = fitted.model.network, scenario.cells
    shape = network.source.shape
    if rows is None:
        return scenario, np.broadcast_to(True, shape)
    if len(np.unique(rows)) < len(rows):
        raise ValueError("the scenario has several rows for one cell, which a total would repeat")
    layer, sender, receiver = np.unravel_index(rows, shape)

    def placed(values: Any, elsewhere: Any) -> Array:
        result = np.full(shape, elsewhere)
        if not fitted.model.directed:
            result[layer, receiver, sender] = values
        result[layer, sender, receiver] = values
        return result

    covariates = {name: placed(values, 0.0) for name, values in scenario.covariates.items()}
    offset = None if scenario.offset is None else placed(scenario.offset, 0.0)
    return Scenario(covariates, offset), placed(True, False)


def _finite(values: Array | None, name: str, layers: Array, counted: Array) -> Any:
    """The values with zeros for those that are not finite, which must lie outside the total."""
    if values is None:
        return None
    lacking = ~np.isfinite(values)
    if count := np.count_nonzero(counted & (lacking[layers] if len(values) > 1 else lacking)):
        raise ValueError(f"the scenario has no finite value of {name} in {count:,} observed cells")
    return np.where(lacking, 0.0, values)
