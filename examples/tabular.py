"""A classifier that takes a pandas DataFrame as it is: numbers, categories and text.

python examples/tabular.py

The table is made up: whether a parcel is late depends on its distance, and on carrier and region
together, which a linear model can learn only from their cross.
"""

import numpy as np
import pandas as pd

import cornu
from cornu.utils import FeatureSpace


def parcels(count, seed):
    chance = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "distance": chance.uniform(5, 900, count),
            "items": chance.integers(1, 6, count),
            "carrier": chance.choice(["road", "rail", "air"], count),
            "region": chance.choice(["north", "south"], count),
        }
    )
    is_awkward = (table.carrier == "road") == (table.region == "north")
    return table, table.distance + 400 * is_awkward + chance.normal(0, 30, count) > 650


def train(epochs=15, verbose=2):
    cornu.utils.set_random_seed(0)
    table, is_late = parcels(1600, seed=0)
    features = {
        "distance": "float_normalized",
        "items": "integer_categorical",
        "carrier": "string_categorical",
        "region": "string_categorical",
    }
    space = FeatureSpace(features, crosses=[("carrier", "region")], crossing_dim=64)
    space.adapt(table, verbose)
    model = cornu.Sequential([space, cornu.layers.Dense(1, "sigmoid")])
    model.compile(cornu.optimizers.Adam(5e-2), "binary_crossentropy", metrics=["accuracy"])
    model.fit(table, is_late, 64, epochs, verbose)
    return model


if __name__ == "__main__":
    print(f"accuracy on new parcels: {train().evaluate(*parcels(500, seed=1), verbose=0)[1]:.3f}")
