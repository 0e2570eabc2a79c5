"""Remove the bias from a maximum, and from the estimates that are read off it.

With ``d`` the first-order error and ``e`` the true scores, the bias is the inverse Hessian times
the second-order score (Rilstone, Srivastava and Ullah 1996)

    E[ -J' w (c (J d)^2 / 2 + Q(d)) + (dJ + g (J d) J)' (e - w J d) ]

where ``c`` is the mean's second derivative over its first, ``g`` the slope of the score (zero under
a canonical link), ``Q`` the part of the predictor that is quadratic in ``d``, and ``dJ`` the change
in the Jacobian. For independent cells with the family's variance only the first term is left, and
`diagnose` gives it in closed form. Otherwise `flip_residuals` simulates the expectation.
"""

from collections.abc import Callable, Sequence
from functools import partial

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.sweep import Sides, run_together
from mlnet.inference.absorbed import absorbed_bias_score
from mlnet.inference.bias.flips import flip_residuals
from mlnet.inference.bias.normalisation import deflated, simulated_position_variances
from mlnet.inference.diagnostics import Diagnosed
from mlnet.optimize.hessian import more_damping, solve
from mlnet.optimize.point import Point
from mlnet.optimize.settings import Settings
from mlnet.policy import Policy
from mlnet.predictor.structure import Structure


def correct_bias(
    fits: Sequence[Diagnosed],
    read: Callable[[Sequence[Array]], Structure],
    position_variances: Callable[[Structure], Sides],
    sample: Sample,
    node_weights: Sides,
    flips: bool,
    settings: Settings,
) -> Structure:
    """The one sequence for all estimators.

    Parameters
    ----------
    fits
        The maximum of each likelihood.
    read
        Gives the standardised estimates from the parameters of all the fits.
    position_variances
        Gives the model's variance of each position in such estimates.
    flips
        Take the expectations over sign flips. All fits flip the same pairs.
    """
    policy, tol = settings.policy, settings.stopping.tol

    def corrected(fit: Diagnosed, n_jobs: int) -> tuple[Array, list[Array]]:
        point, dispersion = fit.point, fit.diagnostics.dispersion
        score, errors = flip_residuals(fit, sample, policy) if flips else (fit.bias_score, [])
        if point.problem.source.absorbed and policy.absorbed_bias:
            score = score + absorbed_bias_score(point, dispersion, policy)
        return _subtract_bias(point, score, tol * dispersion, fit.trust, policy), errors

    jobs = [partial(corrected, fit) for fit in fits]
    params, errors = zip(*run_together(sample.source, jobs), strict=True)
    structure = read(params)
    if not (policy.normalisation_bias and structure.sender.size):
        return structure
    if flips:
        variances = simulated_position_variances(read, [fit.point.params for fit in fits], errors)
    else:
        variances = position_variances(structure)
    return deflated(structure, variances, node_weights, policy)


def _subtract_bias(
    point: Point, score: Array, tolerance: float, trust: Array | float, policy: Policy
) -> Array:
    """The parameters less the bias that a second-order ``score`` causes, and less the shrinkage.

    The same solve takes the last Newton step to the maximum.
    """
    predictor, target = point.problem.predictor, score + point.ridge_score - point.score
    largest = policy.max_growth * point.largest_interaction()
    damping, length = 0.0, 1.0
    while True:
        if length == 1:
            bias, damping = solve(
                point, target, damping=damping, relative=1e-10, absolute=tolerance
            )
        corrected = predictor.retract(point.params - length * trust * bias)
        if point.largest_interaction(corrected) <= largest:
            return corrected
        # An expansion cannot be followed far along a direction in which the likelihood is flat.
        if damping < 1:
            damping = more_damping(damping)
        else:
            length /= 2
