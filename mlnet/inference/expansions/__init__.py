"""What inference needs to know of each estimator."""
