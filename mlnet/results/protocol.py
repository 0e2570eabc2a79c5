"""What the results read from a latent space model, so that they need not import its class."""

from collections.abc import Mapping
from typing import Protocol

import pandas as pd

from mlnet._typing import Array
from mlnet.data.formula import Term
from mlnet.data.frame import FormulaData, Origin
from mlnet.data.network import Network
from mlnet.design.shape import ModelShape
from mlnet.families import Likelihood
from mlnet.results.names import Layout


class Model(Protocol):
    """A `MultilayerLSM` or `Mode3LSM` whose ranks are all known."""

    network: Network
    form: ModelShape
    likelihood: Likelihood
    layers: pd.Index
    layer_rank: int | None
    directed: bool
    bipartite: bool
    ordered: bool
    pair_effects: bool | str
    #: For a model from a table: how it was read, and what predictions need of it.
    origin: Origin | None
    formula_data: FormulaData | None
    table: pd.DataFrame | None
    row_cells: Array | None

    @property
    def terms(self) -> Mapping[str, Term]: ...

    @property
    def references(self) -> Mapping[str, int]: ...

    @property
    def layout(self) -> Layout: ...
