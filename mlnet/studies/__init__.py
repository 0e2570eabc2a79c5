"""Whatever fits a model many times."""
