"""Trains a convnet on handwritten digits, saves it, and runs the saved model on plain NumPy.

Run it with `python -m cornu.demo [--backend torch]`.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import cornu
from cornu import layers
from cornu.engines import registry

TARGET = 0.97


def convnet() -> cornu.Model:
    """Make the model."""
    model = cornu.Sequential(
        [
            cornu.Input((8, 8, 1)),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(10),
        ],
        name="digits",
    )
    loss = cornu.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(cornu.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
    return model


def run(backends: Sequence[str], epochs: int, output: Path) -> bool:
    """Train with each epoch on the next of `backends`. Tell whether all went as it should."""
    cornu.set_backend(backends[0])
    cornu.utils.set_random_seed(0)
    (x_train, y_train), (x_test, y_test) = cornu.datasets.digits.load_data()
    x_train, x_test = x_train[..., None] / 16, x_test[..., None] / 16
    model = convnet()
    model.summary()
    for epoch in range(epochs):
        cornu.set_backend(backends[epoch % len(backends)])
        print(f"Epoch {epoch + 1}/{epochs} on {cornu.config.backend()}")
        model.fit(x_train, y_train)

    scores = model.predict(x_test, verbose=0)
    accuracy = float(np.mean(scores.argmax(-1) == y_test))
    print(f"Accuracy on {len(y_test)} held-out images: {accuracy:.1%}")
    model.save(output)
    cornu.set_backend("numpy")
    reloaded = cornu.saving.load_model(output).predict(x_test, verbose=0)
    same = np.array_equal(reloaded.argmax(-1), scores.argmax(-1))
    print(
        f"Saved as {output.name} and reloaded on numpy: {'the same' if same else 'OTHER'} "
        f"predictions, scores within {np.abs(reloaded - scores).max():.0e}"
    )
    return same and accuracy >= TARGET


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the demo from the command line."""
    parser = argparse.ArgumentParser(
        prog="python -m cornu.demo", description=__doc__.splitlines()[0]
    )
    parser.add_argument(
        "--backend",
        nargs="+",
        help="one, or several that take turns; by default numpy and all others that are installed",
    )
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--output", type=Path, help="where to keep the model, such as digits.keras")
    options = parser.parse_args(arguments)
    others = [name for name in registry.installed() if name not in ("numpy", "openvino")]
    backends = options.backend or ["numpy", *others]
    try:
        for name in backends:
            if options.backend and not registry.load(name).differentiates:
                raise ValueError(
                    f"The {name} backend cannot train. Choose numpy, jax, torch or tensorflow."
                )
    except (ValueError, ImportError) as error:
        parser.exit(2, f"{error}\n")
    with tempfile.TemporaryDirectory() as folder:
        return (
            0
            if run(backends, options.epochs, options.output or Path(folder, "digits.keras"))
            else 1
        )


if __name__ == "__main__":
    sys.exit(main())
