"""The layers that the layer contract cannot take: those of text, and those that draw."""

import numpy as np

from tests.helpers import floats, integers

TEXTS = np.array(
    ["The cat, the DOG! É ß", "a\tb\xa0c  dog_x «q»", "", "İ cat\x0bz\x1cw the", "dog a a"]
)
WORDS = np.array([["b", "a", "é"], ["", "zz", "b"], ["c", "b", "a"], ["10", "9", "[UNK]"]])
IDS = np.array([[5, 3, 3], [10, 0, -1], [9, -7, 12], [3, 5, 64]])
NUMBERS = floats(50, 2)


def case(name, data, adapts=True, **options):
    return name, options, data, adapts


CASES = [
    case("TextVectorization", TEXTS),
    case("TextVectorization", TEXTS[:, None], max_tokens=6, output_sequence_length=4, ngrams=2),
    case("TextVectorization", TEXTS, standardize="lower", split="character", ngrams=(1, 3)),
    case("TextVectorization", TEXTS, standardize=None, output_mode="multi_hot"),
    case("TextVectorization", TEXTS, standardize="strip_punctuation", output_mode="count"),
    case("TextVectorization", TEXTS, output_mode="tf_idf", ngrams=2, max_tokens=9),
    case("TextVectorization", TEXTS, output_mode="tf_idf", max_tokens=30, pad_to_max_tokens=True),
    case("TextVectorization", WORDS, split=None, output_sequence_length=5),
    case("TextVectorization", TEXTS, False, vocabulary=["cat", "the"]),
    case("StringLookup", WORDS),
    case("StringLookup", WORDS, max_tokens=7, num_oov_indices=4, mask_token=""),
    case("StringLookup", WORDS, max_tokens=5, num_oov_indices=3, salt=(3, 4), oov_token="?"),
    case("StringLookup", WORDS, output_mode="one_hot", mask_token=""),
    case("StringLookup", WORDS, output_mode="tf_idf", max_tokens=4),
    case("StringLookup", WORDS, output_mode="count", max_tokens=12, pad_to_max_tokens=True),
    case(
        "StringLookup",
        WORDS,
        False,
        vocabulary=["a", "b"],
        idf_weights=[0.5, 2],
        output_mode="tf_idf",
    ),
    case("IntegerLookup", IDS),
    case("IntegerLookup", IDS, max_tokens=6, num_oov_indices=3, mask_token=0, oov_token=-7),
    case("IntegerLookup", IDS, max_tokens=6, num_oov_indices=5, oov_method="farmhash"),
    case("IntegerLookup", IDS, max_tokens=6, num_oov_indices=5, oov_method="farmhash", salt=7),
    case("IntegerLookup", IDS, output_mode="multi_hot", mask_token=3),
    case("IntegerLookup", integers(4, 3, low=-1, high=6), False, vocabulary=[7, 9], invert=True),
    case("Hashing", WORDS, False, num_bins=1000),
    case("Hashing", TEXTS[:, None], False, num_bins=1000, salt=[133, 137], mask_value=""),
    case("Hashing", IDS, False, num_bins=7, mask_value=3, output_mode="count"),
    case("Hashing", NUMBERS * 9, False, num_bins=50, salt=5, output_mode="one_hot"),
    case("HashedCrossing", [WORDS[:, :1], IDS[:, :1]], False, num_bins=10**6),
    case("HashedCrossing", [IDS[:, :1], IDS[:, 1:2]], False, num_bins=5, output_mode="one_hot"),
    case("Discretization", NUMBERS, num_bins=3),
    case("Discretization", floats(500, 2), num_bins=7, epsilon=0.02, output_mode="multi_hot"),
    case("Discretization", IDS, False, bin_boundaries=[0.0, 3.0, 9.5], output_mode="one_hot"),
    case("Normalization", NUMBERS * 9 + 100),
    case("Normalization", floats(6, 3, 4), axis=1, invert=True),
    case("Normalization", IDS, axis=None),
]
CATEGORICAL = {name for name, *_ in CASES}

IMAGE_LAYERS = {
    "AugMix": {"factor": 0.8, "num_chains": 2},
    "AutoContrast": {},
    "CenterCrop": {"height": 16, "width": 20},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": (2, 3)},
    "CutMix": {"factor": (1.0, 1.0)},
    "Equalization": {},
    "MaxNumBoundingBoxes": {"max_number": 3},
    "MixUp": {"alpha": 1.0},
    "Mosaic": {},
    "RandAugment": {"num_ops": 6, "factor": (0.3, 0.6)},
    "RandomBrightness": {"factor": 0.3},
    "RandomColorDegeneration": {"factor": 0.8},
    "RandomColorJitter": dict.fromkeys(
        ["brightness_factor", "contrast_factor", "saturation_factor", "hue_factor"], 0.3
    ),
    "RandomContrast": {"factor": 0.5},
    "RandomCrop": {"height": 17, "width": 21},
    "RandomElasticTransform": {"factor": (1.0, 1.0), "scale": (0.7, 1.0)},
    "RandomErasing": {"factor": (1.0, 1.0)},
    "RandomFlip": {},
    "RandomGaussianBlur": {"factor": (1.0, 1.0), "sigma": (0.5, 2.0)},
    "RandomGrayscale": {},
    "RandomHue": {"factor": 0.5},
    "RandomInvert": {},
    "RandomPerspective": {"factor": (0.9, 0.9), "scale": 0.6},
    "RandomPosterization": {"factor": (2, 6)},
    "RandomRotation": {"factor": 0.3},
    "RandomSaturation": {"factor": (0.2, 0.8)},
    "RandomSharpness": {"factor": 1.0},
    "RandomShear": {"x_factor": 0.2, "y_factor": 0.2},
    "RandomTranslation": {"height_factor": 0.15, "width_factor": 0.15},
    "RandomZoom": {"height_factor": 0.3, "width_factor": 0.3},
    "Resizing": {"height": 30, "width": 30, "crop_to_aspect_ratio": True},
    "Solarization": {"addition_factor": 0.1, "threshold_factor": (0.2, 0.8)},
}
