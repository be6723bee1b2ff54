"""Trains a convnet on handwritten digits, saves it, and runs the saved model on plain NumPy.

Run it with `cornu demo [--backend torch]`.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import cornu
from cornu import layers
from cornu.common import errors
from cornu.engines import registry
from cornu.saving.save import suffix_of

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


def show(backends: Sequence[str], epochs: int, output: Path | None) -> int:
    """Run the demo, by default on all engines that can train. Give the exit status."""
    others = [name for name in registry.installed() if name not in ("numpy", "openvino")]
    for name in backends:
        if not registry.load(name).differentiates:
            raise ValueError(
                f"The {name} backend cannot train. Choose numpy, jax, torch or tensorflow."
            )
    errors.whole_number("--epochs", epochs)
    if output is not None:
        suffix_of(output, ".keras", ".h5")
    with tempfile.TemporaryDirectory() as folder:
        return int(
            not run(backends or ["numpy", *others], epochs, output or Path(folder, "digits.keras"))
        )
