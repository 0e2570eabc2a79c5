"""How each estimator's parameters make up the linear predictor."""
