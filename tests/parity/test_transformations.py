"""Subclasses of image layers read and write the entries of a transformation, as Keras has them."""

import numpy as np
import pytest

import cornu
from tests.helpers import assert_close, floats

IMAGES = floats(4, 6, 8, 3, low=0, high=255)
LABELS = np.eye(4, dtype="float32")
# The layers that compute exactly what Keras' do.
SAME = {
    "CutMix": (),
    "MixUp": (),
    "RandomBrightness": (0.2,),
    "RandomColorDegeneration": (0.5,),
    "RandomContrast": (0.2,),
    "RandomFlip": (),
    "RandomHue": (0.2,),
    "RandomInvert": (0.5,),
    "RandomPosterization": (4,),
    "RandomRotation": (0.2,),
    "RandomSaturation": ((0.1, 0.5),),
    "RandomTranslation": (0.2, 0.2),
    "RandomZoom": (0.2, 0.3),
}
NAMED_ALIKE = {
    "CenterCrop": (2, 2),
    "RandomSharpness": (0.2,),
    "RandomShear": (0.2, 0.2),
    "Solarization": (0.2, 0.5),
}


@pytest.mark.parametrize("name", SAME | NAMED_ALIKE)
@pytest.mark.one_in(3)
def test_entries_mean_what_they_do_in_keras(keras, name):
    theirs, ours = (getattr(x.layers, name)(*(SAME | NAMED_ALIKE)[name]) for x in (keras, cornu))
    drawn = {k: np.asarray(x) for k, x in theirs.get_random_transformation(IMAGES).items()}
    own = ours.get_random_transformation(IMAGES)
    for key, wanted in drawn.items():
        assert np.shape(own[key])[:3] == wanted.shape[:3], key
    if name in SAME:
        wanted = theirs.transform_images(keras.ops.array(IMAGES), drawn)
        assert_close(ours.transform_images(IMAGES, drawn) / 255, np.asarray(wanted) / 255, 1e-3)
        assert_close(ours.transform_labels(LABELS, drawn), theirs.transform_labels(LABELS, drawn))
