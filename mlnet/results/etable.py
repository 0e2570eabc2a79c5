"""The coefficients of several fits, side by side."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mlnet.arguments import checked_alpha, near_matches, whole_number
from mlnet.families import Binomial, Family, Gaussian, links
from mlnet.report.side_by_side import RegressionTable
from mlnet.results import notes
from mlnet.results.lsm import LSMResults

STANDARD_ERRORS = {"dyadic": "dyadic", "pair": "by pair", "HC0": "robust", "nonrobust": "classical"}
USUAL_LINKS = {Gaussian: links.Identity, Binomial: links.Logit}
PAIR_EFFECTS = {False: "no", True: "yes", "symmetric": "symmetric"}


def etable(
    fits: LSMResults | Iterable[LSMResults] | Mapping[str, LSMResults],
    *,
    keep: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    stars: Sequence[float] = (0.1, 0.05, 0.01),
) -> RegressionTable:
    """Set the coefficients of several fits side by side, as a paper has them.

    Parameters
    ----------
    fits : LSMResults, or a list or dict of them
        The keys of a dict head the columns, which are otherwise numbered.
    keep : list of str, optional
        The names in ``params`` to show, in this order. By default the covariates; of a
        ``varying`` one, its first and its last coefficient.
    labels : dict of str to str, optional
        What to print in place of a parameter's name, of a response's, or of a row's heading.
    digits : int
        The decimals of the estimates.
    stars : sequence of float
        An estimate gets a star for each of these levels that its p-value is below.

    Returns
    -------
    RegressionTable
        It prints as text, and has ``as_latex()`` and ``as_html()``. Below the estimates are rows
        for the fixed effects, the family, the rank, the clusters and the observations.

    Examples
    --------
    >>> import mlnet
    >>> data = mlnet.simulate(30, 4, rank=1, coef=[0.5], rng=0)
    >>> fits = [mlnet.MultilayerLSM(data.endog, data.exog, rank=k).fit() for k in (0, 1)]
    >>> mlnet.etable(fits).table.loc["Rank"].to_dict()
    {'(1)': '0', '(2)': '1'}
    """
    columns, labels = _named(fits), dict(labels or {})
    digits, stars = whole_number(digits, "digits", 0), sorted(map(checked_alpha, stars))[::-1]
    results = list(columns.values())

    def label(name: str) -> str:
        """A term's label also serves its coefficient in a layer."""
        term, bracket, layer = name.rpartition("[")
        by_layer = any(term in each.layout.varying for each in results) and term in labels
        return str(labels.get(name, f"{labels[term]} {bracket}{layer}" if by_layer else name))

    estimates = []
    for name in _shown(results, keep):
        values, errors = zip(*(_cells(each, name, digits, stars) for each in results), strict=True)
        estimates += [[label(name), *values], ["", *errors]]
    described = [_facts(each, label) for each in results]
    facts = [
        [label(row), *(each.get(row, "no") for each in described)]
        for row in dict.fromkeys(row for each in described for row in each)
        if any(each.get(row, "no") != "no" for each in described)
    ]
    responses = [label("Response"), *(label(each.model.endog_names) for each in results)]
    levels = ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(stars, 1))
    remarks = ["Standard errors are in parentheses.", levels and f"{levels}."]
    remarks += [
        f"{name}: {note}"
        for name, each in columns.items()
        for note in (
            notes.convergence(each.fitted),
            notes.omitted(each.fitted),
            notes.hidden_dimensions(each),
        )
        if note
    ]
    header = [["", *columns], responses]
    return RegressionTable(header, estimates, facts, list(filter(None, remarks)))


def _named(fits: Any) -> dict[str, LSMResults]:
    fits = fits if isinstance(fits, Iterable) else [fits]
    if not isinstance(fits, Mapping):
        fits = {f"({number})": each for number, each in enumerate(fits, 1)}
    if not fits:
        raise ValueError("etable needs at least one fit")
    for each in (each for each in fits.values() if not isinstance(each, LSMResults)):
        raise TypeError(f"etable takes what fit() returns; got a {type(each).__name__}")
    return {str(name): each for name, each in fits.items()}


def _shown(results: list[LSMResults], keep: Sequence[str] | None) -> list[str]:
    if keep is None:
        rows: dict[str, dict[str, None]] = {}
        for term, names in (item for each in results for item in _main_names(each).items()):
            rows.setdefault(term, {}).update(dict.fromkeys(names))
        return [name for names in rows.values() for name in names]
    known = dict.fromkeys(name for each in results for name in each.layout.names)
    names = [keep] if isinstance(keep, str) else list(keep)
    for name in (name for name in names if name not in known):
        raise ValueError(f"no fit has the parameter {name!r}; {near_matches(name, known)}")
    return names


def _main_names(results: LSMResults) -> dict[str, list[str]]:
    """For each covariate, the first and the last of the coefficients that were estimated."""
    estimated, by_covariate = set(results.layout.covariates), results.model.network.coef_names
    kept = {x: [name for name in own if name in estimated] for x, own in by_covariate.items()}
    return {x: own[:1] + own[-1:] for x, own in kept.items()}


def _cells(results: LSMResults, name: str, digits: int, stars: Sequence[float]) -> tuple[str, str]:
    """An estimate with its stars, and its error."""
    if np.isnan(value := results.params.get(name, np.nan)):
        return "omitted" * (name in results.model.omitted), ""
    error = results.bse[name]
    # An estimate that is small in its unit must not be printed as zero with an error of zero.
    style = f".{digits}f" if max(abs(value), error) >= 10.0**-digits or not digits else ".2e"
    marks = "*" * sum(results.pvalues[name] < level for level in stars)
    return f"{value:{style}}{marks}", f"({error:{style}})"


def _facts(results: LSMResults, label: Callable[[str], str]) -> dict[str, str]:
    """The rows below the estimates. One that says "no" for every fit is left out."""
    model, rank = results.model, results.rank
    effects = ["yes"] * 2 if results.degree_rank is None else results.degree_rank
    effects = [f"rank {k}" if isinstance(k, int) and k else k or "no" for k in effects]
    if results.cov_type == "cluster":
        names = [label(name or "cluster") for name in results.grouping.names]
        errors = f"by {', '.join(names or ['cluster'])}"
        clusters = " x ".join(f"{way.max() + 1:,}" for way in results.grouping.groups)
    else:
        errors = STANDARD_ERRORS[results.cov_type]
        clusters = f"{results.covariance.max_df + 1:,.0f}" if results.grouping.clustered else "no"
    return {
        "Sender-layer effects": effects[0],
        "Receiver-layer effects": effects[1],
        "Pair effects": PAIR_EFFECTS[model.pair_effects],
        "Coefficients by layer": ", ".join(map(label, results.layout.varying)) or "no",
        "Weights": "yes" if model.network.source.is_weighted else "no",
        "Family": _family(results),
        "Rank": str(rank[0]) if rank[0] == rank[1] else f"{rank[0]}, {rank[1]}",
        "Bias correction": "no" if results.plan.bias == "none" else "yes",
        "Standard errors": errors,
        "Clusters": clusters,
        "Observations": f"{results.nobs:,}",
    }


def _family(results: LSMResults) -> str:
    names = {family_name(member.family) for member, _ in results.fitted.likelihood.members}
    return names.pop() if len(names) == 1 else "by layer"


def family_name(family: Family) -> str:
    """With any known variance power, and its link unless that is the family's usual one."""
    name, link = type(family).__name__, type(family.link)
    has_power = hasattr(family, "var_power") and not getattr(family, "estimated", False)
    details = [f"{family.var_power:.3g}"] if has_power else []
    details += [link.__name__.lower()] * (link is not USUAL_LINKS.get(type(family), links.Log))
    return f"{name} ({', '.join(details)})" if details else name
