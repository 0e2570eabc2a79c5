"""Inference with the layer as the sampling unit. It sees only series and their errors."""
