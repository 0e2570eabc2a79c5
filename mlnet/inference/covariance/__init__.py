"""The sandwich covariance: which cells are summed, and the sum of their squares."""
