"""Turn the contents of a file of format version 1 into those of version 2.

Version 1 stored the records of mlnet 0.1.0 by class and field name. Here they are plain dicts, and
the names on both sides are those in the files, so no renaming in the code concerns this module.
"""

import datetime
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from dateutil import tz

from mlnet._typing import Array
from mlnet.storage.labels import index_to_dict
from mlnet.storage.scalars import scalar_to_json

Record = dict[str, Any]

#: The thresholds of mlnet 0.1.0 that still act after a fit.
MAX_LEVERAGE = 0.9
MIN_CLARITY = 1.0

#: For each kind of record, the fields that have another key in version 2.
_KEYS = {
    "Sides": {"rows": "senders", "columns": "receivers"},
    "SparseLayers": {"starts": "row_starts"},
    "Source": {
        "y": "response",
        "mask": "missing",
        "symmetric": "undirected",
        "pairs": "pairs_used",
        "senders": "senders_used",
        "receivers": "receivers_used",
        "dropped": "without_data",
        "dtype": "precision",
        "n_jobs": "threads",
    },
    "Network": {"source": "cells", "sequence": "layer_order", "exog": "covariates"},
    "Sample": {"source": "cells"},
    "Form": {"common": "common_connection"},
    "Origin": {"keys": "label_columns", "learnt": "stateful"},
    "Surface": {"source": "cells", "thin": "factors"},
    "Directions": {"thin": "factors"},
    "Blocks": {"sender": "senders", "receiver": "receivers"},
    "Structure": {"sender": "senders", "receiver": "receivers"},
    "Influence": {
        "surface": "predictor",
        "sender": "senders",
        "receiver": "receivers",
        "unseen": "extra_variance",
        "receiver_surface": "receiver_predictor",
        "balanced": "centred_layers",
    },
    "Estimate": {"structure": "corrected"},
    "Grouping": {"groups": "clusters"},
    "Spread": {"fourth": "fourth_powers"},
    "Differences": {"spread": "variance"},
}
#: Families and links whose name in version 2 is not their class's in lower case.
_NAMES = {
    "InverseGaussian": "inverse_gaussian",
    "InversePower": "inverse_power",
    "InverseSquared": "inverse_squared",
    "NegativeBinomial": "negative_binomial",
    "nbinom": "negative_binomial",
}


def migrate(contents: Record, arrays: Mapping[str, Array]) -> Record:
    """From the JSON of a file of version 1, and the arrays that it refers to."""
    old = _decoded(contents, arrays)
    model, computed = old["model"], old["computed"]
    network, origin, changes = model["network"], model["origin"], computed.get("largest_changes")
    if origin is not None:
        keys = origin["label_columns"]
        axes = (keys[role] for role in ("layer", "sender", "receiver"))
        network["axes"] = [None if key is None else str(key) for key in axes]
        origin["label_columns"] = {role: scalar_to_json(key) for role, key in keys.items()}
    return {
        "network": network,
        "shape": model["form"],
        "layer_rank": model["layer_rank"],
        "terms": {name: {"columns": [name], "factors": [name]} for name in network["covariates"]},
        "omitted": [],
        "origin": origin,
        "formula_data": None,
        "sample": old["sample"],
        "estimate": _estimate(old["estimate"], old["sample"]["cells"]),
        "method": old["method"],
        "grouping": old["grouping"],
        "ranks_chosen": old["ranks_chosen"],
        "reported": dict(zip(("estimates", "pair_effects"), computed["fitted"], strict=True)),
        "deviance": computed["deviance"],
        "llf": computed["llf"],
        "layer_scales": computed["layer_scales"],
        "covariance": old["covariance"] and _covariance(old["covariance"]),
        "unlimited_df": True,
        "largest_changes": changes and {"changes": changes[0], "n_pairs": changes[1]},
        "scree": computed.get("scree_values"),
        "adjacent": computed.get("_adjacent"),
    }


def _decoded(value: Any, arrays: Mapping[str, Array]) -> Any:
    """Plain contents, in which each record has been migrated as far as it can be on its own."""
    match value:
        case {"array": name, "shape": shape}:
            array = arrays[name]
            return array if list(array.shape) == shape else np.broadcast_to(array, shape)
        case {"record": kind, "fields": fields}:
            keys = _KEYS.get(kind, {})
            renamed = {keys.get(name, name): _decoded(v, arrays) for name, v in fields.items()}
            return _RECORDS.get(kind, dict)(renamed)
        case {"dict": items}:
            return {key: _decoded(each, arrays) for key, each in items.items()}
        case {"list": items} | {"tuple": items}:
            return tuple(_decoded(each, arrays) for each in items)
        case {"precision": name}:
            return name
        case {"index": index}:
            return index_to_dict(_index(index))
        case {"likelihood": {"family": family, "trials": trials, "state": state}}:
            state = _decoded(state, arrays)
            return {
                "family": list(map(_family, family))
                if isinstance(family, list)
                else _family(family),
                "trials": trials,
                "predictor_unit": state["unit"],
                "valid_predictor": state["interior"],
                "layer_scales": state.get("scale"),
            }
        case {"time": text}:
            return pd.Timestamp(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
    return value


def _source(source: Record) -> Record:
    response = source["response"]
    shape = response["sparse"]["shape"] if isinstance(response, dict) else response.shape
    source["absorbed"] = {"pairs": shape[1:]} if source.pop("pair_effects") else {"none": {}}
    return source


def _sample(sample: Record) -> Record:
    for name in ("counts", "limits"):
        sample[f"absorbed_{name}"] = sample.pop(f"pair_{name}").ravel()
    return sample


def _network(network: Record) -> Record:
    senders, receivers = network["nodes"]
    return network | {"nodes": {"senders": senders, "receivers": receivers}, "axes": [None] * 3}


_RECORDS: dict[str, Callable[[Record], Record]] = {
    "SparseLayers": lambda layers: {"sparse": layers},
    "Source": _source,
    "Sample": _sample,
    "Network": _network,
    "Spread": lambda variances: variances | {"max_df": np.inf},
    "Plan": lambda plan: (
        plan | {"policy": {"max_leverage": MAX_LEVERAGE, "min_clarity": MIN_CLARITY}}
    ),
}


def _estimate(estimate: Record, cells: Record) -> Record:
    pairs, serial = estimate.pop("pair_effects"), estimate.pop("serial")
    absorbed = np.zeros(0) if pairs is None else pairs.ravel()
    influence, count = estimate["influence"], len(cells["covariates"])
    dispersion = estimate["plan"]["diagnostics"]["dispersion"]
    clarity = _clarity(estimate["uncorrected"], influence, dispersion)
    return estimate | {
        "absorbed": absorbed,
        "redundancy": {"omitted": np.zeros(0, dtype=int), "aliases": np.zeros((0, count))},
        "influence": _influence(influence, cells, absorbed.size),
        "signal_to_noise": {k: v / serial[k] if serial else v for k, v in clarity.items()},
    }


def _influence(influence: Record, cells: Record, n_absorbed: int) -> Record:
    directions, loadings = influence.pop("coef"), influence.pop("response")
    count, variance, blockwise = len(cells["covariates"]), influence["leverage"], None
    if directions is not None:
        coef = np.eye(count, loadings["connection"].shape[-1])
        blockwise = {"directions": {"linear": directions}, "coef": coef, "loadings": loadings}

    # The covariates were used as they came, except that each pair's mean went to its effect.
    sizes = {side: len(influence["information"][side]) for side in ("senders", "receivers")}
    conditioning = {side: np.zeros((count, 1, n)) for side, n in sizes.items()}
    absorbed = np.zeros((count, n_absorbed))
    if n_absorbed and not cells["without_data"]:
        centred = influence["predictor"]["cells"]["covariates"]
        for row, given, used in zip(absorbed, cells["covariates"], centred, strict=True):
            row[:] = np.broadcast_to(given[0] - used[0], tuple(sizes.values())).ravel()
    return influence | {
        "leverage": {
            "variance": {"factors": variance} if isinstance(variance, dict) else variance,
            "limit": MAX_LEVERAGE,
        },
        "conditioning": conditioning | {"basis": np.eye(count), "absorbed": absorbed},
        "blockwise": blockwise,
    }


def _covariance(saved: Record) -> Record:
    blocks = zip(("coef", "connection", "senders", "receivers"), saved["spreads"], strict=True)
    return dict(blocks) | {
        "angle_bse": saved["angle_bse"],
        "max_df": np.inf,
        "pair_errors": saved.get("pair_errors"),
        "between_nodes": saved.get("between_nodes"),
    }


def _clarity(structure: Record, influence: Record, dispersion: float) -> dict[str, Array]:
    """Each dimension's signal-to-noise ratio, by the formula of mlnet 0.1.0, which stored none."""
    sides, information = ("senders", "receivers"), influence["information"]
    node_noise = []
    for side in sides:
        positions, own = structure[side], np.arange(len(structure[side]))
        design = np.vstack([positions, np.ones((int(influence["centred"]), positions.shape[1]))])
        moments = np.einsum("na,bn,cn->abc", information[side], design, design)
        unexplained = np.linalg.pinv(moments, hermitian=True)[own, own, own]
        node_noise.append(np.count_nonzero(information[side], axis=0) * unexplained)
    energy = structure["connection"] ** 2
    weights, ratios = information["connection"].reshape(energy.shape), {}
    for side, own_noise, other_noise in zip(sides, node_noise, node_noise[::-1], strict=True):
        layer_noise = _ratio(np.count_nonzero(weights, (0, 2)), np.sum(weights * energy, (0, 2)))
        shares = _ratio(energy.sum(axis=0), energy.sum(axis=(0, 2))[:, None])
        edge = dispersion * sum(map(np.sqrt, (own_noise, shares @ other_noise, layer_noise))) ** 2
        ratios[side] = energy.any(axis=(0, 2)) / np.maximum(edge, 1e-100)
        energy, weights = energy.mT, weights.mT
    return ratios


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def _family(saved: Record) -> Record:
    name, link = (_NAMES.get(saved[key], saved[key].lower()) for key in ("name", "link"))
    argument = "power" if link == "power" else "alpha"
    return {
        "name": name,
        "arguments": saved["options"],
        "estimated": saved["estimated"],
        "link": link,
        "link_arguments": dict(zip([argument], saved["link_options"], strict=False)),
    }


def _index(index: Record) -> pd.Index:
    if "codes" in index:
        categories = _index(index["categories"])
        return pd.Index(pd.Categorical.from_codes(index["codes"], categories, index["ordered"]))
    # pandas writes dateutil's zones in a form that it cannot read.
    if zoned := re.fullmatch(r"(datetime64\[\w+), (tz[a-z]+\(.*\))\]", index["dtype"]):
        instants = pd.DatetimeIndex(np.array(index["ticks"], f"{zoned[1]}]"), tz="UTC")
        return instants.tz_convert(_dateutil_zone(zoned[2]))
    dtype = pd.api.types.pandas_dtype(index["dtype"])
    if isinstance(dtype, pd.PeriodDtype):
        return pd.PeriodIndex.from_ordinals(index["ticks"], freq=dtype.freq)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(np.array(index["ticks"], dtype.base), tz="UTC").tz_convert(dtype.tz)
    if "ticks" in index:
        return pd.Index(np.array(index["ticks"], dtype))
    return pd.Index([_decoded(label, {}) for label in index["values"]], dtype, tupleize_cols=False)


def _dateutil_zone(text: str) -> datetime.tzinfo:
    """From its ``repr``. A zone that this machine does not know gives the same instants in UTC."""
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", text):
        return tz.tzoffset(None, int(offset[1]))
    name = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", text)
    return tz.tzlocal() if text == "tzlocal()" else (tz.gettz(name[1]) if name else None) or tz.UTC
