"""The map from each estimator's parameters to the linear predictor, and its derivatives.

The Jacobian ``J`` of that map is never formed. ``jvp`` is the Jacobian-vector product ``J d``: the
first-order change in the predictor when the parameters move by ``d``. ``vjp`` is the
vector-Jacobian product ``J' s``: by the chain rule, it turns a score for the predictor into the
score for the parameters. `mlnet.engine` defines cells, tiles and thin arrays.
"""
