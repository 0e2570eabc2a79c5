"""Write the sample files of format version 2, what they report, and the list of their keys.

Run ``python tests/files/version2/make.py`` after adding a key. Once a release has written this
format, pass ``--keys-only``: the saved files must then stay as they are.
"""

import json
import sys
from pathlib import Path

import numpy as np

import mlnet
from mlnet.families import Poisson
from mlnet.results import schema
from mlnet.storage.records import Codec

HERE = Path(__file__).parent


def keys():
    """The keys of each record, as one line. The records' names are no part of a file."""
    records = [each for each in vars(schema).values() if isinstance(each, Codec) and each.fields]
    return sorted(" ".join(sorted(record.fields)) for record in records)


def numbers(results):
    found = {"params": results.params, "bse": results.bse, "df": results.df_inference}
    return {name: list(values) for name, values in found.items()}


if __name__ == "__main__":
    (HERE / "keys.txt").write_text("\n".join(keys()) + "\n")
    if "--keys-only" not in sys.argv:
        path = np.linspace(0.4, 0.8, 4)[:, None, None]
        data = mlnet.simulate(12, 4, family=Poisson(), level=2, connection=path, coef=[0.2], rng=0)
        labels = {"sender": "sender", "receiver": "receiver", "layer": "layer"}
        results = mlnet.MultilayerLSM.from_formula(
            "y ~ x1", data.to_frame(), **labels, rank=1, family=Poisson()
        ).fit()
        results.save(HERE / "with_data.mlnet")
        results.save(HERE / "without_data.mlnet", include_data=False)
        (HERE / "reported.json").write_text(json.dumps(numbers(results)) + "\n")
