"""Inference with the layer as the sampling unit. It sees only the matrices and their errors."""
