"""The estimators: short recipes on arrays that end in an `Estimate`."""
