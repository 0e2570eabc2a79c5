"""Bias, influence, covariances and tests, on arrays."""
