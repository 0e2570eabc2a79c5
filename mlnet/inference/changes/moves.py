"""The test that a node has moved, for all nodes at once.

A move has to pass two tests. It must stand out from the node's `Wandering`. And since that model is
normal while real shocks have heavy tails, the node's series must also be more orderly than the
nodes' series are with their layers shuffled.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.inference.changes.found import DATE_MARGIN, Shift
from mlnet.inference.changes.node_series import NodeSeries
from mlnet.inference.changes.wandering import Shifts, Wandering
from mlnet.predictor.blocks import apply, invert, reciprocal

#: The numbers of layers that a move may take, up to a quarter of the series.
WIDTHS = (1, 2, 4, 8)
#: A node must be seen in this many layers before a move, and after it.
MIN_LAYERS = 2
#: A date is as likely restless as not when the median node is so many standard errors too high.
RESTLESS = 3.0
N_SHUFFLES = 99
#: The level at which a further move counts, and at which the median node must not have one.
LEVEL = 0.05
#: The most likely move of a node is passed over for another that is so many times as large.
LARGER = 1.5


class Moves(NamedTuple):
    """Each node's most likely move. Dates are positions in the series.

    Attributes
    ----------
    date, earliest, latest, width : (n,)
    shift : (k, n)
    unadjusted, chance : (n,)
        The p-value of that move alone, and its share of the level in Bonferroni's correction.
    shuffled : (n,)
        The p-value of the permutation test. `node_pvalues` combines the three.
    """

    date: Array
    earliest: Array
    latest: Array
    width: Array
    shift: Array
    unadjusted: Array
    chance: Array
    shuffled: Array


def node_pvalues(unadjusted: Array, chance: Array, shuffled: Array, df: Array | int) -> Array:
    """Each node's p-value, from the fields of `Moves` and the length ``df`` of its shift.

    What most nodes do is ordinary, even if it is a jump. So the statistics are deflated until the
    median node's is not significant: the genomic control of Devlin and Roeder (1999), applied only
    as far as it must be.
    """
    statistics = special.chdtri(df, np.clip(unadjusted, 1e-300, 1))
    inflation = max(np.median(statistics / special.chdtri(df, LEVEL * chance)), 1)
    return np.clip(special.chdtrc(df, statistics / inflation) / chance, shuffled, 1)


def search(series: NodeSeries, times: Array, seed: int) -> Moves:
    """Look for a move in each node's series. Every node needs ``2 MIN_LAYERS`` points."""
    model, present = Wandering(series, times), series.present
    count, nodes = len(times), np.arange(present.shape[1])
    widths = _widths(count)
    before = np.cumsum(present, axis=0) - present
    after = np.pad(model.counts - before, ((0, widths[-1]), (0, 0)))
    possible = np.array([np.minimum(before, after[w - 1 :][:count]) >= MIN_LAYERS for w in widths])
    # A weighted Bonferroni correction, in which a wide move counts less since it overlaps others.
    chances = (possible & present) / widths[:, None, None]
    chances /= chances.sum(axis=(0, 1))
    candidates = map(partial(_assess, model), model.shifts(widths.tolist()), chances > 0)
    evidence, pvalues, shifts = map(np.array, zip(*candidates, strict=True))
    evidence = np.where(possible, evidence - np.log(widths)[:, None, None], -np.inf)

    def most_likely(evidence: Array) -> tuple[Array, Array, Array]:
        best = np.where(present, evidence, -np.inf).reshape(-1, len(nodes)).argmax(axis=0)
        return best // count, best % count, nodes

    best = most_likely(evidence)
    unadjusted, chance = pvalues[best], chances[best]
    sizes = np.linalg.norm(shifts, axis=2)
    larger = (pvalues < LEVEL * chances) & (sizes > LARGER * sizes[best])
    evidence = np.where(larger | ~larger.any(axis=(0, 1)), evidence, -np.inf)
    shape, date, _ = best = most_likely(evidence)
    close = 2 * evidence.max(axis=0) >= 2 * evidence[best] - DATE_MARGIN
    return Moves(
        date,
        close.argmax(axis=0),
        count - 1 - close[::-1].argmax(axis=0),
        widths[shape],
        shifts[shape, date, :, nodes].T,
        unadjusted,
        chance,
        _shuffled_pvalues(model, seed),
    )


def compare(series: NodeSeries, times: Array | None, contrast: Array) -> tuple[Array, Array]:
    """The change from the points with ``contrast == -1`` to those with 1, and its p-value.

    Every node needs a point in both sets. How it wanders is learnt from its whole series, less the
    largest shift that lies between those sets.
    """
    model, nodes = Wandering(series, times), np.arange(series.values.shape[-1])
    first, second = (model.weights * (contrast == sign)[:, None] for sign in (-1, 1))
    weights = second / second.sum(axis=0) - first / first.sum(axis=0)
    change = np.einsum("tn,tan->an", weights, model.values)
    walked = model.steps @ np.cumsum(weights, axis=0)[:-1] ** 2
    noise = np.where(series.present[:, None], model.noise, 0)
    variance = np.einsum("tn,tgn->gn", weights**2, noise) + np.outer(model.walks, walked)

    between = np.abs(np.cumsum(weights, axis=0) - weights) > 1e-9
    widths = [1] if times is None else _widths(len(weights)).tolist()
    shifts = Shifts(*map(np.concatenate, zip(*model.shifts(widths), strict=True)))
    inside = np.concatenate([between & np.roll(between, 1 - width, axis=0) for width in widths])
    evidence = special.logsumexp(model.posterior(shifts.explained), axis=1)
    best = np.where(inside & shifts.information.all(axis=1), evidence, -np.inf).argmax(axis=0)
    scores = shifts.scores[best, :, :, nodes].transpose(1, 2, 0)
    taken = (
        scores[:, :, None] * scores[:, None] / shifts.information[best, :, nodes].T[:, None, None]
    )
    ratios = np.sum(change * apply(invert(model.squares - taken), change), axis=1)[None] / variance
    shares = model.share_weights(shifts)[best, :, nodes].T[None]
    ratios /= _restlessness(model, ratios, shares, np.ones((1, len(nodes)), dtype=bool))
    return model.original(change), _tail(model, ratios, shares)[0]


def shift_pvalue(shift: Shift) -> float:
    """That a shift at a known date is zero in all columns, were these independent."""
    tails = special.stdtr(shift.df, -np.abs(shift.values) * reciprocal(shift.bse))
    return float(special.chdtrc(len(tails), np.sum(special.ndtri(tails) ** 2)))


def _widths(count: int) -> Array:
    return np.array([width for width in WIDTHS if width <= max(count // 4, 1)])


def _assess(model: Wandering, shifts: Shifts, tried: Array) -> tuple[Array, Array, Array]:
    """For a shift at each date: the log-likelihood, the p-value and the estimate."""
    weights = model.share_weights(shifts)
    ratios = shifts.explained / (1 - shifts.explained)
    ratios /= _restlessness(model, ratios, weights, tried)[:, None, None]
    estimates = np.einsum("tgan,tgn->tan", shifts.scores, weights * reciprocal(shifts.information))
    evidence = special.logsumexp(model.posterior(ratios / (1 + ratios)), axis=1)
    return evidence, _tail(model, ratios, weights), model.original(estimates)


def _tail(model: Wandering, ratios: Array, weights: Array) -> Array:
    """``(T, n)``: the p-value of the moderated Hotelling test, averaged over the walk's share."""
    return np.sum(weights * special.chdtrc(model.width, model.chi_square(ratios)), axis=1)


def _restlessness(model: Wandering, ratios: Array, weights: Array, tried: Array) -> Array:
    """``(T,)``: how much more than usual the median node changes at each date; at least 1.

    The factor is itself noisy. It is used only as far as it stands out from its error, and is then
    raised by one standard error.
    """
    statistics = np.sum(weights * ratios, axis=1) * (model.df - model.width / 2 - 1)
    medians = np.ma.median(np.ma.array(statistics, mask=~tried), axis=1).filled(0)
    excess = np.log(np.maximum(medians / special.chdtri(model.width, 0.5), 1))
    variance = np.pi / 2 * special.polygamma(1, model.width / 2) * reciprocal(tried.sum(axis=1))
    restless = special.expit((excess**2 * reciprocal(variance) - RESTLESS**2) / 2)
    return np.exp(restless * (excess + np.sqrt(variance)))


def _shuffled_pvalues(model: Wandering, seed: int) -> Array:
    """Permutation p-values that each node's layers are exchangeable, pooled over the nodes.

    The nodes are shuffled without their best step, or in a short series a node that moved would
    often be shuffled back into its order, and hide the others.
    """
    packed = NodeSeries(model.values, model.weights).packed()[0]
    roots, values = np.sqrt(packed.precisions), packed.centred()
    count, nodes = len(roots), np.arange(roots.shape[1])
    points = np.arange(count)[:, None]
    possible = ((points >= MIN_LAYERS) & (points <= model.counts - MIN_LAYERS))[1:]
    total = packed.precisions.sum(axis=0, dtype=np.float32)

    def whitened(centred: Array) -> Array:
        scaled = centred * roots[:, None]
        squares = np.einsum("tan,tbn->nab", scaled, scaled)
        squares += np.eye(model.width) * model.prior[:, None, None]
        sizes, axes = np.linalg.eigh(squares)
        return np.einsum("tan,nab->tbn", scaled, axes / np.sqrt(sizes)[:, None])

    def step_shares(scaled: Array, roots: Array) -> Array:
        """The share of the squares that a step explains, at each date but the first."""
        earlier = np.cumsum(roots[:-1] ** 2, axis=0)
        sums = np.cumsum(scaled[:-1] * roots[:-1, None], axis=0)
        information = np.maximum(earlier * (1 - earlier / total), 1e-12)
        return np.einsum("tan,tan->tn", sums, sums) / information * possible

    def order(scaled: Array, roots: Array) -> Array:
        """The larger likelihood ratio, of a step and of autocorrelation, against white noise."""
        correlations = np.einsum("tan,tan->an", scaled[1:], scaled[:-1])
        step = np.log1p(-step_shares(scaled, roots).max(axis=0).clip(max=1 - 1e-6))
        return -model.df * np.minimum(step, np.log1p(-(correlations**2)).sum(axis=0))

    scaled = whitened(values)
    observed, later = order(scaled, roots), points > step_shares(scaled, roots).argmax(axis=0)
    parts = (packed._replace(precisions=packed.precisions * part) for part in (later, ~later))
    scaled = whitened(np.where(later[:, None], *(part.centred() for part in parts)))

    # One row for each point of each node, so that a shuffle gathers whole rows.
    rows = np.concatenate([scaled, roots[:, None]], axis=1, dtype=np.float32).swapaxes(1, 2)
    rows = rows.reshape(-1, model.width + 1)
    rng, (counts, kind) = np.random.default_rng(seed), np.unique(model.counts, return_inverse=True)
    draws = []
    for _ in range(N_SHUFFLES):
        shuffle = np.argsort(rng.random((count, 1)) + (points >= counts), axis=0)[:, kind]
        drawn = np.ascontiguousarray(rows.take(shuffle * len(nodes) + nodes, axis=0).swapaxes(1, 2))
        draws.append(order(drawn[:, :-1], drawn[:, -1]))
    pooled = np.sort(draws, axis=None)
    return 1 - np.searchsorted(pooled, observed) / pooled.size
