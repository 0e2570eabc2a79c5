"""A SIMULATED trade panel with a planted break. No value in it is a real trade flow."""

import numpy as np
import pandas as pd
from statsmodels.datasets.utils import Dataset

from mlnet.datasets.simulation import simulate
from mlnet.families import Poisson

BREAK_YEAR = 1995
TITLE = "Simulated trade panel"
SOURCE = "Simulated by mlnet from a fixed seed."
COPYRIGHT = "The licence of mlnet."
NOTE = f"""Simulated flows between 60 made-up countries, 1986 to 2005.

exporter, importer, year
trade : Poisson, given all effects
dist : distance in km; its logarithm has the coefficient -0.8
rta : 1 while the pair has a trade agreement; its coefficient is 0.3

The rank is 2. The connection matrix is constant but for one change, in {BREAK_YEAR}.
"""


def load_pandas() -> Dataset:
    """A simulated panel of trade between 60 countries over 20 years.

    Returns
    -------
    Dataset
        ``data`` is the long table, with ``exporter``, ``importer``, ``year``, ``trade``, ``dist``
        and ``rta``. ``connection`` holds the true ``(20, 2, 2)`` matrices, which change in 1995.

    Examples
    --------
    >>> import mlnet
    >>> mlnet.datasets.trade.load_pandas().data.shape
    (70800, 6)
    """
    rng = np.random.default_rng(1986)
    n_countries, years = 60, np.arange(1986, 2006)
    before, after = [[0.40, 0.0], [0.0, 0.20]], [[0.32, 0.04], [0.04, 0.26]]
    matrices = np.where((years < BREAK_YEAR)[:, None, None], before, after)
    latent = simulate(n_countries, len(years), connection=matrices, family=Poisson(), rng=rng)

    places = rng.uniform(0, 9000, (n_countries, 2))
    distance = np.round(500 + np.linalg.norm(places[:, None] - places, axis=-1))
    # Neighbours sign agreements sooner; most pairs never do.
    signed = np.tril(1975 + distance / 200 + rng.exponential(20, distance.shape), -1)
    agreement = (years[:, None, None] >= signed + signed.T).astype(int)
    size = rng.normal(0, 0.5, n_countries) + 0.02 * (years - years[0])[:, None]
    exports, imports = size + latent.sender_effects.values, size + latent.receiver_effects.values

    theta, phi = latent.sender_positions.to_numpy(), latent.receiver_positions.to_numpy()
    eta = theta @ latent.connection @ phi.T + exports[:, :, None] + imports[:, None, :]
    flows = rng.poisson(np.exp(8.5 + eta - 0.8 * np.log(distance) + 0.3 * agreement))

    layer, sender, receiver = cells = np.nonzero(np.ones_like(flows) - np.eye(n_countries))
    names = np.array([f"C{number:02}" for number in range(1, n_countries + 1)])
    data = pd.DataFrame(
        {
            "exporter": names[sender],
            "importer": names[receiver],
            "year": years[layer],
            "trade": flows[cells],
            "dist": distance[sender, receiver],
            "rta": agreement[cells],
        }
    )
    return Dataset(
        data=data,
        endog=data["trade"],
        exog=data[["dist", "rta"]],
        connection=latent.connection,
        simulated=True,
    )
