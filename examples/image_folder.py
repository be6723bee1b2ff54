"""An image classifier, trained on a folder that has a folder for each class.

python examples/image_folder.py [FOLDER]

Without a folder, it writes cornu's handwritten digits into one.
"""

import sys
import tempfile
from pathlib import Path

import cornu
from cornu import layers


def write_digits(folder):
    (images, labels), _ = cornu.datasets.digits.load_data()
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = Path(folder, str(label), f"{at}.png")
        path.parent.mkdir(exist_ok=True)
        cornu.utils.save_img(path, image.reshape(8, 8, 1))


def train(folder, size=12, epochs=12, verbose=2):
    """Give the model, and its accuracy on a fifth of the files that it has not seen."""
    cornu.utils.set_random_seed(0)
    training, validation = cornu.utils.image_dataset_from_directory(
        folder, image_size=size, validation_split=0.2, subset="both", verbose=verbose
    )
    model = cornu.Sequential(
        [
            cornu.Input((size, size, 3)),
            layers.RandomRotation(0.02),
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(len(training.class_names), "softmax"),
        ]
    )
    model.compile(
        cornu.optimizers.Adam(1e-2), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(training.unbatch().cache().shuffle(2000).batch(32), epochs=epochs, verbose=verbose)
    return model, model.evaluate(validation, verbose=0)[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if not sys.argv[1:]:
            write_digits(scratch)
        _, accuracy = train(sys.argv[1], 64) if sys.argv[1:] else train(scratch)
    print(f"accuracy on held-out files: {accuracy:.3f}")
