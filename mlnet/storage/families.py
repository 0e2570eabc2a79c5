"""A likelihood as a dict that `archive.write` takes, and back."""

from typing import Any

import numpy as np
from statsmodels.genmod import families

from mlnet.families import Likelihood, NegativeBinomial, Tweedie, likelihood_for, links

#: Each family by its name in a file, with the arguments that it takes besides the link.
_FAMILIES: dict[str, tuple[type, tuple[str, ...]]] = {
    "binomial": (families.Binomial, ()),
    "gamma": (families.Gamma, ()),
    "gaussian": (families.Gaussian, ()),
    "inverse_gaussian": (families.InverseGaussian, ()),
    "negative_binomial": (NegativeBinomial, ("alpha",)),
    "poisson": (families.Poisson, ()),
    "tweedie": (Tweedie, ("var_power", "eql")),
}
_LINKS: dict[str, tuple[type, tuple[str, ...]]] = {
    "cauchy": (links.Cauchy, ()),
    "cloglog": (links.CLogLog, ()),
    "identity": (links.Identity, ()),
    "inverse_power": (links.InversePower, ()),
    "inverse_squared": (links.InverseSquared, ()),
    "log": (links.Log, ()),
    "logc": (links.LogC, ()),
    "logit": (links.Logit, ()),
    "loglog": (links.LogLog, ()),
    "negative_binomial": (links.NegativeBinomial, ("alpha",)),
    "power": (links.Power, ("power",)),
    "probit": (links.Probit, ()),
    "sqrt": (links.Sqrt, ()),
}
_FAMILY_NAMES = {kind: name for name, (kind, _) in _FAMILIES.items()}
_FAMILY_NAMES[families.NegativeBinomial] = "negative_binomial"
_FAMILY_NAMES[families.Tweedie] = "tweedie"
_LINK_NAMES = {kind: name for name, (kind, _) in _LINKS.items()}


def likelihood_to_dict(likelihood: Likelihood) -> dict[str, Any]:
    """Describe the family, or that of each layer, and what the fit has learnt about it."""
    members, family, state = likelihood.members, likelihood.family, likelihood.state
    described = {id(each.family): _described(each) for each, _ in members}
    by_layer = isinstance(family, list)
    return {
        "family": [described[id(each)] for each in family] if by_layer else described[id(family)],
        "trials": any(each.limits[1] == 1 and not each.known_variance for each, _ in members),
        "predictor_unit": state["unit"],
        "valid_predictor": state["interior"],
        "layer_scales": state.get("scale"),
    }


def likelihood_from_dict(saved: dict[str, Any]) -> Likelihood:
    """The inverse of `likelihood_to_dict`."""
    family = saved["family"]
    built = list(map(_family, family)) if isinstance(family, list) else _family(family)
    state = {
        "unit": saved["predictor_unit"],
        "interior": saved["valid_predictor"],
        "scale": saved["layer_scales"],
    }
    return likelihood_for(built, saved["trials"]).with_state(state)


def _described(likelihood: Likelihood) -> dict[str, Any]:
    family, link = likelihood.family, likelihood.family.link
    kind = type(link)
    if kind.__module__ == links.__name__ and kind.__name__.islower():
        # statsmodels' deprecated spellings, such as links.log, are subclasses of the others.
        kind = kind.__bases__[0]
    if type(family) not in _FAMILY_NAMES or kind not in _LINK_NAMES:
        raise TypeError(
            "only statsmodels' own families and links can be saved, not "
            f"{type(family).__name__} with {kind.__name__}"
        )
    name, link_name = _FAMILY_NAMES[type(family)], _LINK_NAMES[kind]
    return {
        "name": name,
        "arguments": {key: np.asarray(getattr(family, key)).item() for key in _FAMILIES[name][1]},
        "estimated": bool(likelihood.nuisance.size),
        "link": link_name,
        "link_arguments": {key: float(getattr(link, key)) for key in _LINKS[link_name][1]},
    }


def _family(saved: dict[str, Any]) -> families.Family:
    link = _LINKS[saved["link"]][0](**saved["link_arguments"])
    family = _FAMILIES[saved["name"]][0](link, **saved["arguments"], check_link=False)
    if saved["estimated"]:
        family.estimated = True
    return family
