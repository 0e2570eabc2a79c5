"""Where the structure changed most."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.predictor.blocks import invert_stack
from mlnet.results.constraints import Restriction, equal_matrices
from mlnet.results.fit import FittedModel
from mlnet.results.hypothesis import WaldTest

#: How many pairs of layers, screened as if layers were independent, get the exact test.
MAX_CHANGES_TESTED = 8
#: Among more unordered layers than this, only those furthest from the mean are paired up.
MAX_PAIRED = 100


class Change(NamedTuple):
    """Two layers by position, their Wald test, and the effect size."""

    first: int
    second: int
    statistic: float
    df: int
    pvalue: float
    size: float


def largest_changes(
    fitted: FittedModel, covariance: Sandwich, wald_test: Callable[[Restriction], WaldTest]
) -> tuple[list[Change], int]:
    """The pairs of layers that differ most, and the number of pairs they were picked from.

    Ordered layers are paired with their neighbours, and others with each other.
    """
    layout, sequence = fitted.layout, fitted.model.network.sequence
    matrices, active = fitted.connection, fitted.sample.layers
    tested = layout.entries[fitted.clear_entries]
    if not len(tested) or active.sum() < 2 or layout.common:
        return [], 0
    entries = matrices.reshape(len(matrices), -1)[:, tested]
    if sequence is not None:
        sequence = sequence[active[sequence]]
        first, second = sequence[:-1], sequence[1:]
        n_pairs = len(first)
    else:
        layers = np.flatnonzero(active)
        n_pairs = len(layers) * (len(layers) - 1) // 2
        distance = np.linalg.norm(entries[layers] - entries[layers].mean(axis=0), axis=1)
        layers = np.sort(layers[np.argsort(-distance)[:MAX_PAIRED]])
        first, second = (layers[index] for index in np.triu_indices(len(layers), 1))

    blocks = covariance.connection.blocks[:, tested][:, :, tested]
    difference = entries[first] - entries[second]
    precision = invert_stack(blocks[first] + blocks[second])
    screen = np.einsum("pa,pab,pb->p", difference, precision, difference)
    changes = []
    for pair in np.argsort(-screen)[:MAX_CHANGES_TESTED]:
        a, b = int(first[pair]), int(second[pair])
        test = wald_test(equal_matrices(layout, [a, b], fitted.clear_entries))
        if test.reason:
            continue
        one, other = matrices[[a, b]] * np.outer(*fitted.clear_dimensions)
        mean = 1 if fitted.model.pair_effects else np.linalg.norm(one + other) / 2
        size = float(np.linalg.norm(one - other) / mean)
        changes.append(Change(a, b, test.statistic, test.df, test.pvalue, size))
    return sorted(changes, key=lambda change: (change.pvalue, -change.statistic)), n_pairs
