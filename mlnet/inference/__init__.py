"""From a maximum to estimates without bias, and from those to covariances and tests.

`estimate.infer` is the way in, and `covariance.sandwich.Sandwich` the way out.
"""
