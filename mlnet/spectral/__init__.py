"""Spectral embeddings and blockmodels on arrays, dense or sparse."""
