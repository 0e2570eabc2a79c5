"""Choose what the summary shows."""

from typing import TYPE_CHECKING

import numpy as np

from mlnet._typing import Array
from mlnet.report.summary import Summary, Table
from mlnet.report.tables import MAX_ROWS, estimates_table, header_table, number
from mlnet.results import notes
from mlnet.results.changes import Change
from mlnet.results.node_influence import coefficient_note

if TYPE_CHECKING:
    from mlnet.results.lsm import LSMResults

MAX_CHANGES = 3


def summarize(results: "LSMResults", alpha: float) -> Summary:
    """A report whose length does not grow with the number of layers."""
    layout, fitted = results.layout, results.fitted
    changes, n_pairs = results.largest_changes
    remarks = [notes.convergence(fitted)]

    covariates = np.arange(len(layout.covariates))
    layers = np.flatnonzero([True] if layout.common else results.sample.layers)
    if changes and len(layers) * len(layout.entries) > MAX_ROWS:
        layers = np.array(changes[0][:2])
    entries = np.concatenate([layout.of_layer(layer) for layer in layers.tolist()])
    shown = np.concatenate([covariates[:MAX_ROWS], entries[:MAX_ROWS]])
    tables = [_header(results, shown)]
    if len(shown):
        tables.append(estimates_table(results, shown, alpha))
    if len(shown) < len(layout.names):
        remarks.append(f"{len(shown)} of {len(layout.names):,} parameters are shown; see params.")

    if changes:
        tables.append(_changes(results, changes[:MAX_CHANGES], n_pairs))
        remarks.append(
            "Each change tests that two connection matrices are exactly equal. Size is the norm "
            f"of their difference{' over that of their mean' * (not results.model.pair_effects)}; "
            f"adj. P is Bonferroni's, for {n_pairs:,}."
        )
    elif n_pairs:
        remarks.append(
            "No changes are listed: under this covariance, the difference between two connection "
            "matrices cannot be tested."
        )
    remarks += [
        notes.orthogonality(fitted),
        notes.omitted(fitted),
        notes.unclear(fitted),
        notes.hidden_dimensions(results),
        coefficient_note(fitted, results.covariance),
        notes.node_weights(fitted),
        notes.pair_effects(fitted),
        notes.chosen_ranks(fitted, results.ranks_chosen),
        notes.family(fitted),
        notes.residual_power(fitted),
        notes.degree_test(fitted),
        notes.set_aside(fitted),
        notes.unestimated(fitted),
        notes.penalty(fitted),
        notes.starts(fitted),
        notes.weakly_identified_axes(results.covariance),
        notes.many_layers(fitted),
    ]
    return Summary(tables, [remark for remark in remarks if remark])


def _header(results: "LSMResults", shown: Array) -> Table:
    model, network = results.model, results.model.network
    order = np.arange(len(model.layers)) if network.sequence is None else network.sequence
    first, last = (results.layout.layers[layer] for layer in order[[0, -1]])
    covariance: str = results.cov_type
    if covariance == "cluster":
        covariance += f", {('one', 'two', 'three')[len(results.grouping.groups) - 1]}-way"
    elif covariance in ("dyadic", "pair"):
        covariance += f", {results.plan.influence}"
        if results.use_t:
            covariance += " CR3" if results.estimate.influence.jackknife_share == 1 else " CR2"
    families = {
        f"{type(m.family).__name__} ({type(m.family.link).__name__})"
        for m, _ in model.likelihood.members
    }
    effects = "free" if model.degree_rank is None else f"rank {_ranks(model.degree_rank)}"
    effects += {False: "", True: ", and by pair", "symmetric": ", unordered pairs"}[
        model.pair_effects
    ]
    scales = results.fitted.layer_scales
    if isinstance(results.family, list):
        scales = scales[results.sample.layers]
    left = {
        "Dep. Variable": model.endog_names + ", weighted" * network.source.is_weighted,
        "Family": families.pop() if len(families) == 1 else f"{len(families)}, by layer",
        "Method": results.method,
        "Network": "bipartite"
        if model.bipartite
        else "directed"
        if model.directed
        else "undirected",
        "Rank": _ranks(model.rank) + ", common matrix" * model.form.common,
        "Degree effects": effects if model.form.centred else "none",
        "Bias correction": results.plan.bias,
        "Covariance Type": covariance,
        "Converged": f"{'yes' if results.converged else 'NO'}, {results.iterations} steps",
    }
    # The Tweedie family is fitted as a quasi-likelihood, and its density is a slow series.
    members = [member.family for member, _ in results.fitted.likelihood.members]
    powers = ", ".join(f"{each.var_power:.3g}" for each in members if hasattr(each, "var_power"))
    likelihood = {"Variance power": powers} if powers else {"Log-Likelihood": f"{results.llf:.7g}"}
    right = {
        "No. Nodes": " x ".join(f"{len(side):,}" for side in network.nodes[: 1 + model.bipartite]),
        "No. Layers": f"{len(model.layers):,}" + " (unordered)" * (not model.ordered),
        "First layer": first,
        "Last layer": last,
        "No. Observations": f"{results.nobs:,}",
        "Df Model": f"{results.df_model:,}",
        **likelihood,
        "Deviance": f"{results.deviance:.7g}",
        "Scale": f"{scales.min():.3g} to {scales.max():.3g}"
        if np.ptp(scales)
        else f"{scales.max():.5g}",
    }
    if np.isfinite(results.covariance.max_df):
        left["No. Clusters"] = f"{results.covariance.max_df + 1:,.0f}"
        right["Df of t"] = _span(results.df_inference.to_numpy()[shown])
    return header_table(left, right, "Multilayer Latent Space Model Results")


def _span(df: Array) -> str:
    if not len(df := df[np.isfinite(df)]):
        return "none"
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in (df.min(), df.max())))


def _ranks(pair: tuple[int, int]) -> str:
    return str(pair[0] if pair[0] == pair[1] else pair)


def _changes(results: "LSMResults", changes: list[Change], n_pairs: int) -> Table:
    labels = results.layout.layers
    link = "to" if results.model.ordered else "vs"
    rows = [
        [
            f"{labels[first]} {link} {labels[second]}",
            f"{size:.3g}" if results.model.pair_effects else f"{size:.1%}",
            number(statistic, 2),
            str(df),
            f"{pvalue:.3f}",
            f"{min(1.0, n_pairs * pvalue):.3f}",
        ]
        for first, second, statistic, df, pvalue, size in changes
    ]
    return Table(rows, ["Largest changes", "size", "Wald", "df", "P", "adj. P"])
