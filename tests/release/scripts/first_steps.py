"""What a newcomer does with an installed cornu: `python first_steps.py TRAINER RUNNER`."""

import sys

import numpy as np

import cornu
from cornu import layers

trainer, runner = sys.argv[1:]
assert cornu.__file__.startswith(sys.prefix)
assert cornu.config.backend() == trainer
(x, y), (x_test, y_test) = cornu.datasets.digits.load_data()
model = cornu.Sequential([layers.Rescaling(1 / 16), layers.Flatten(), layers.Dense(10, "softmax")])
model.compile(cornu.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=5, verbose=0)
model.save("model.keras")
expected = model.predict(x_test, verbose=0)

cornu.set_backend(runner)
scores = cornu.saving.load_model("model.keras").predict(x_test, verbose=0)
np.testing.assert_allclose(scores, expected, atol=1e-5)
assert np.mean(scores.argmax(1) == y_test) > 0.9
for name in cornu.__all__:  # none may need what is not installed, just to be imported
    getattr(cornu, name)
