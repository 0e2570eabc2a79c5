"""Bundled networks: `mice` is real, and `trade` is simulated."""

from mlnet.datasets import mice, trade

__all__ = ["mice", "trade"]
