"""What removing the bias does to the sampling error."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import layer_sums
from mlnet.inference.diagnostics import Diagnosed
from mlnet.policy import Policy
from mlnet.predictor.blocks import reciprocal

#: Below this typical leverage no standard error would change by a hundredth.
NEGLIGIBLE_LEVERAGE = 0.01
#: The step of a central difference, in the unit of the link.
STEP = 0.05


def correction_derivative(fit: Diagnosed, policy: Policy) -> Array:
    """``(T, 1, 1)``: the derivative of each layer's corrected matrix in its plain one.

    Under a binary link the bias is nearly proportional to the estimate, so the correction shrinks
    the error along with it. Under the identity and the log link the derivative is one.
    """
    point, fitted = fit.point, fit.point.surface
    constant = fitted.likelihood.linear or fitted.likelihood.log_link
    if constant or fit.diagnostics.leverage <= NEGLIGIBLE_LEVERAGE:
        return np.ones((1, 1, 1))

    def kernel(cells: Cells) -> list[Array]:
        own, eta = fitted.on(cells), fitted.eta(cells)
        step = np.asarray(STEP * own.unit, eta.dtype)
        slope = (own.mean_curvature(eta + step) - own.mean_curvature(eta - step)) / (2 * step)
        leverage = fit.leverage.on(point.residuals(cells)[1], cells)
        return [np.where(cells.observed(), slope, 0) * leverage]

    slopes = layer_sums(fitted.source, kernel)[0, :, None, None] * reciprocal(point.layer_weights)
    limit = policy.max_position_noise
    return 1 / (1 - np.clip(fit.diagnostics.dispersion * slopes / 2, -limit, limit))
