"""The estimators. Each finds a `Maximum`; `mlnet.inference` does everything after that."""
