"""What is recorded of each saved fit, by calls that every version of mlnet has."""

import numpy as np


def _layers(results):
    return results.model.layers[1], results.model.layers[2]


def _off_diagonal(values):
    """A few cells of every layer."""
    return values[:, [0, 3, 7], [5, 1, 2]]


def _test(test):
    if not test.df:
        raise ValueError("there is nothing to test")
    return [test.statistic, test.df, test.pvalue]


def _break_test(results, null):
    test = results.break_test(null=null)
    return [*_test(test), list(results.model.layers).index(test.date), test.effect_size]


def _wald_test(results):
    return _test(
        results.wald_test(np.eye(1, len(results.params)) - np.eye(1, len(results.params), 1))
    )


QUANTITIES = {
    "params": lambda r: r.params,
    "bse": lambda r: r.bse,
    "df_inference": lambda r: r.df_inference,
    "bias": lambda r: r.bias,
    "sender_positions": lambda r: r.sender_positions,
    "sender_positions_bse": lambda r: r.sender_positions_bse,
    "receiver_positions": lambda r: r.receiver_positions,
    "receiver_positions_bse": lambda r: r.receiver_positions_bse,
    "sender_effects": lambda r: r.sender_effects.iloc[:, :2],
    "pair_effects": lambda r: _off_diagonal(r.pair_effects.to_numpy()[None]),
    "llf": lambda r: r.llf,
    "fit_statistics": lambda r: [r.nobs, r.df_model, r.deviance, r.aic, *np.ravel(r.scale)],
    "wald_test": _wald_test,
    "compare_nodes": lambda r: _test(r.compare_nodes(*r.sender_positions.index[:2])),
    "compare_layers": lambda r: _test(r.compare_layers(*_layers(r))),
    "adjacent_tests": lambda r: r.adjacent_tests()[["statistic", "pvalue", "effect_size"]],
    "break_test": lambda r: _break_test(r, "drift"),
    "break_test_constant": lambda r: _break_test(r, "constant"),
    "predicted_mean": lambda r: _off_diagonal(r.predict()),
    "se_mean": lambda r: _off_diagonal(r.get_prediction().se_mean),
}


def labels(results):
    """The names that go with the numbers."""
    return {
        "model": type(results.model).__name__,
        "method": results.method,
        "cov_type": results.cov_type,
        "formula": results.model.formula,
        "params": list(results.params.index),
        "layers": list(map(str, results.model.layers)),
        "nodes": list(map(str, results.sender_positions.index)),
    }
