"""From a CSV file with text, categories and numbers to an ONNX file that takes those columns.

    pip install ".[onnxruntime]" pandas
    python examples/csv_to_onnx.py FOLDER

It makes up support tickets, learns which are urgent, and writes `tickets.onnx` to the folder.
To serve that, `serve` needs nothing but onnxruntime.
"""

import argparse
from pathlib import Path

import numpy as np


def write_tickets(path, count=2000):
    import pandas as pd

    chance = np.random.default_rng(0)
    troubles = ["The site is DOWN!", "We can't log in.", "A typo on the café page", "New logo?"]
    trouble, plan = chance.integers(4, size=count), chance.choice(["free", "pro"], count)
    users = chance.integers(1, 1000, count).astype(float)
    openings = chance.choice(["Hello, ", "Hi team - ", "Grüße: "], count)
    urgent = (trouble < 2) & ((plan == "pro") | (users > 500))
    texts = np.char.add(openings, np.take(troubles, trouble))
    table = {"text": texts, "plan": plan, "users": users, "urgent": urgent.astype(int)}
    pd.DataFrame(table).to_csv(path, index=False)


def train_and_export(csv_path, onnx_path, verbose=2):
    import pandas as pd

    import cornu
    from cornu import layers
    from cornu.utils import FeatureSpace

    cornu.utils.set_random_seed(0)
    table = pd.read_csv(csv_path)
    urgent = table.pop("urgent")
    words = FeatureSpace.feature(
        "string", layers.TextVectorization(output_mode="multi_hot"), "float"
    )
    space = FeatureSpace({"text": words, "plan": "string_categorical", "users": "float_normalized"})
    space.adapt(table, verbose=0)

    hidden = layers.Dense(32, "relu")(space.get_encoded_features())
    model = cornu.Model(space.get_inputs(), layers.Dense(1, "sigmoid", name="urgent")(hidden))
    model.compile(cornu.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"])
    model.fit(table, urgent, epochs=5, validation_split=0.2, verbose=verbose)
    model.export(onnx_path, format="onnx", verify=table[:100])


def serve(onnx_path):
    import onnxruntime

    columns = {
        "text": np.array([["Help: the site is down!!"], ["Hello, a typo on a page"], [""]], object),
        "plan": np.array([["pro"], ["pro"], ["trial"]], object),
        "users": np.array([[40], [900], [1]], "float32"),
    }
    (scores,) = onnxruntime.InferenceSession(onnx_path).run(["urgent"], columns)
    return scores[:, 0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(parents=True, exist_ok=True)
    write_tickets(folder / "tickets.csv")
    train_and_export(folder / "tickets.csv", folder / "tickets.onnx")
    print("Chance that each is urgent:", serve(folder / "tickets.onnx").round(2))
