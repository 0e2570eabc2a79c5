"""What is fitted: the usable cells, the conditioned covariates and the shape of the predictor."""
