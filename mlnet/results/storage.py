"""The saved form of the results of a latent space model."""

from typing import Any


def write(results: Any, path: Any, include_data: bool) -> None:
    raise NotImplementedError
