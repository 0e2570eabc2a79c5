"""A family for each layer."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from mlnet._typing import Array
from mlnet.families.base import Likelihood

#: No layer's scale falls below this share of the variance of its responses.
MIN_SCALE = 1e-12


class Layered(Likelihood):
    """Arrays have the layers first, and each layer is weighted by one over its scale.

    A layer whose family has a scale gets its own. Counts and proportions share one dispersion for
    each family, so that their unit or their overdispersion does not let them outvote the others.
    The attributes that differ between layers are ``(T, 1, 1)``.

    Parameters
    ----------
    kinds
        The distinct likelihoods.
    kind : (T,)
        Which of them each layer has.
    """

    adaptive = True

    def __init__(self, kinds: Sequence[Likelihood], kind: Array) -> None:
        self._kinds, self._kind = kinds, kind
        self._scale = np.ones((len(kind), 1, 1))
        self._least_scale = np.zeros_like(self._scale)
        self.limits = self._by_layer(lambda k: k.limits[0]), self._by_layer(lambda k: k.limits[1])
        self.has_scale = self._by_layer(lambda k: k.has_scale)
        self.unit = self._by_layer(lambda k: 1.0)
        self.known_variance = all(k.known_variance for k in kinds)
        self.log_link = all(k.log_link for k in kinds)
        self.canonical = all(k.canonical for k in kinds)
        self.estimates_power = any(k.estimates_power for k in kinds)

    @property
    def family(self) -> list[Any]:
        return [self._kinds[kind].family for kind in self._kind]

    @property
    def members(self) -> list[tuple[Likelihood, Any]]:
        return [(kind, np.flatnonzero(self._kind == i)) for i, kind in enumerate(self._kinds)]

    @property
    def working_scale(self) -> Array:
        return self._scale

    def mean(self, eta: Array) -> Array:
        return self._each("mean", eta)

    def link(self, mean: Array) -> Array:
        return self._each("link", mean)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        both = np.empty((2, *eta.shape), eta.dtype)
        for kind, layers in self._present:
            both[:, layers] = kind.derivatives(y[layers], eta[layers])
        both /= self._scale
        return both[0], both[1]

    def loss(self, y: Array, eta: Array) -> Array:
        return self._each("loss", y, eta) / self._scale

    def mean_curvature(self, eta: Array) -> Array:
        return self._each("mean_curvature", eta)

    def score_slope(self, eta: Array) -> Array:
        return self._each("score_slope", eta)

    def deviance(self, y: Array, eta: Array) -> Array:
        return self._each("deviance", y, eta)

    def loglike(self, y: Array, eta: Array, scale: Any, weights: Any = 1.0) -> Array:
        scales, weights = (
            np.broadcast_to(np.ravel(scale), len(y)),
            np.broadcast_to(weights, y.shape),
        )
        layers = zip(self._kind, y, eta, scales, weights, strict=True)
        return np.array([self._kinds[kind].loglike(*layer) for kind, *layer in layers])

    def select(self, layers: slice | Array) -> Likelihood:
        names = ("_kind", "_scale", "_least_scale", "has_scale", "unit", "interior")
        arrays = {name: getattr(self, name) for name in names}
        return self._with(
            limits=tuple(limit[layers] for limit in self.limits),
            **{name: values[layers] for name, values in arrays.items() if values is not None},
        )

    @property
    def nuisance(self) -> Array:
        return np.concatenate([self._scale.ravel(), *(kind.nuisance for kind in self._kinds)])

    def started(self, mean: Array, variance: Array) -> Likelihood:
        known = variance > 0
        kinds = [
            kind.started(mean[layers], variance[layers]) if known[layers].any() else kind
            for kind, layers in self.members
        ]
        started = Layered(kinds, self._kind)
        typical = np.where(np.isnan(mean), 0.5, mean)[:, None, None]
        eta, spread = started.link(typical), np.where(known, variance, 1)[:, None, None]
        scale = spread / started._each("variance", typical)
        linear = self._by_layer(lambda kind: kind.linear)
        return started._with(
            unit=np.where(linear, np.sqrt(spread), started._by_layer(lambda kind: kind.unit)),
            interior=None if all(kind.interior is None for kind in kinds) else eta,
            _scale=self._pooled(scale.ravel() * known, known.astype(float)),
            _least_scale=MIN_SCALE * scale,
        )

    def tuning_terms(self, y: Array, eta: Array) -> list[Array]:
        """The squared Pearson residuals, then the members' own terms."""
        score, weight = self.derivatives(y, eta)
        own = [
            (layers, kind.tuning_terms(y[layers], eta[layers])) for kind, layers in self._present
        ]
        terms = np.zeros((1 + 3 * any(kind.nuisance.size for kind in self._kinds), *eta.shape))
        terms[0] = self._scale * score**2 / np.maximum(weight, np.finfo(weight.dtype).tiny)
        for layers, parts in own:
            for term, part in zip(terms[1:], parts, strict=False):
                term[layers] = part
        return list(terms)

    def tuned(self, sums: Array, counts: Array, leverage: float) -> Likelihood:
        kinds = [
            kind.tuned(sums[1:, layers], counts[layers], leverage) if counts[layers].any() else kind
            for kind, layers in self.members
        ]
        scale = self._pooled(sums[0], counts * (1 - leverage))
        return self._with(_kinds=kinds, _scale=np.maximum(scale, self._least_scale))

    def with_power(self, power: float) -> Likelihood:
        kinds = [kind.with_power(power) if kind.estimates_power else kind for kind in self._kinds]
        return self._with(_kinds=kinds)

    @property
    def state(self) -> dict[str, Any]:
        return super().state | {"scale": self._scale}

    def with_state(self, state: dict[str, Any]) -> Self:
        return super().with_state(state)._with(_scale=state["scale"])

    def _pooled(self, squares: Array, counts: Array) -> Array:
        squares, counts = squares.copy(), counts.copy()
        for kind, layers in self.members:
            if kind.known_variance:
                counts[layers] = 0
            elif not kind.has_scale:
                squares[layers], counts[layers] = squares[layers].sum(), counts[layers].sum()
        return np.divide(squares, counts, out=np.ones(len(counts)), where=counts > 0)[:, None, None]

    @property
    def _present(self) -> list[tuple[Likelihood, Any]]:
        return [(kind, layers) for kind, layers in self.members if len(layers)]

    def _each(self, method: str, *arrays: Array) -> Array:
        result = np.empty_like(arrays[-1])
        for kind, layers in self._present:
            result[layers] = getattr(kind, method)(*(values[layers] for values in arrays))
        return result

    def _by_layer(self, value: Callable[..., Any]) -> Array:
        return np.array([value(kind) for kind in self._kinds])[self._kind, None, None]
