"""A text classifier that takes raw strings, trained on a folder of `.txt` files for each class.

python examples/text.py [FOLDER]

Without a folder, it makes up reviews from a few phrases, in which "not" turns the verdict round.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import cornu
from cornu import layers

SUBJECTS = ["The film", "This book", "The plot", "Her acting", "The ending", "The music"]
VERBS = ["was", "is", "seemed", "was, I think,"]
WORDS = {
    "pleased": ["good", "great", "moving", "clever"],
    "displeased": ["bad", "dull", "silly", "awful"],
}


def write_reviews(folder):
    for verdict, other in itertools.permutations(WORDS):
        Path(folder, verdict).mkdir()
        endings = [*WORDS[verdict], *(f"not {word}" for word in WORDS[other])]
        for at, words in enumerate(itertools.product(SUBJECTS, VERBS, endings)):
            Path(folder, verdict, f"{at}.txt").write_text(" ".join(words) + ".", "utf-8")


def train(folder, length=16, epochs=10, verbose=2):
    """Give the model, the classes' names, and its accuracy on files that it has not seen."""
    cornu.utils.set_random_seed(0)
    training, validation = cornu.utils.text_dataset_from_directory(
        folder, validation_split=0.2, subset="both", verbose=verbose
    )
    vectorize = layers.TextVectorization(20_000, output_sequence_length=length)
    vectorize.adapt(training)
    model = cornu.Sequential(
        [
            cornu.Input((), dtype="string"),
            vectorize,
            layers.Embedding(vectorize.vocabulary_size(), 16),
            layers.Conv1D(32, 2, activation="relu"),
            layers.GlobalMaxPooling1D(),
            layers.Dense(len(training.class_names), "softmax"),
        ]
    )
    model.compile(
        cornu.optimizers.Adam(1e-2), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(training, epochs=epochs, verbose=verbose)
    return model, training.class_names, model.evaluate(validation, verbose=0)[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if not sys.argv[1:]:
            write_reviews(scratch)
        model, names, accuracy = train(sys.argv[1], 256) if sys.argv[1:] else train(scratch)
    print(f"accuracy on held-out files: {accuracy:.3f}")
    print("'It was not dull!':", names[model.predict(["It was not dull!"], verbose=0).argmax()])
