"""What `tf.keras` has beyond `keras`. It exists only after `install_as_keras`."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import Any

import cornu
from cornu import layers, losses, metrics, ops, preprocessing, random
from cornu.as_keras import backend, image, sequence, text
from cornu.common.settings import settings
from cornu.common.types import Nest, Tensor
from cornu.layers.preprocessing.images.base import checked_range
from cornu.metrics.reductions import sample_count

_SHORT_NAMES = {
    "kl_divergence": "KLD kld kullback_leibler_divergence",
    "log_cosh": "logcosh",
    "mean_absolute_error": "MAE mae",
    "mean_absolute_percentage_error": "MAPE mape",
    "mean_squared_error": "MSE mse",
    "mean_squared_logarithmic_error": "MSLE msle",
}


class Reduction:
    """The values of a loss's `reduction`."""

    NONE, SUM = "none", "sum"
    AUTO = SUM_OVER_BATCH_SIZE = "sum_over_batch_size"


class ThresholdedReLU(layers.Layer):
    """Give zero for what does not exceed `theta`."""

    supports_masking = True
    keras_module = "keras.layers"

    def __init__(self, theta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.theta = theta

    def call(self, inputs: Tensor) -> Tensor:
        return ops.where(inputs > self.theta, inputs, 0)


class RandomHeight(layers.Layer):
    """While training, resize a batch's height by a random factor. That needs an eager step."""

    _axis = -3

    def __init__(
        self,
        factor: float | Sequence[float],
        interpolation: str = "bilinear",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.factor = checked_range("factor", factor, -1, float("inf"), mirrored=True)
        self.interpolation, self.seed, self.supports_jit = interpolation, seed, False
        self.generator = random.SeedGenerator(seed)

    def call(self, inputs: Tensor, training: bool | None = True) -> Tensor:
        if not training:
            return inputs
        sizes = list(ops.shape(inputs))
        gain = 1 + float(random.uniform((), *self.factor, seed=self.generator))
        sizes[self._axis] = max(int(sizes[self._axis] * gain), 1)
        return ops.image.resize(
            inputs, sizes[-3:-1], self.interpolation, data_format="channels_last"
        )

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[: self._axis], None, *input_shape[self._axis + 1 :])


class RandomWidth(RandomHeight):
    """While training, resize a batch's width by a random factor. That needs an eager step."""

    _axis = -2


def _compiled_loss(
    self: Any, y: Nest, y_pred: Nest, sample_weight: Nest = None, regularization_losses: Any = None
) -> Tensor:
    """As in Keras 3, the model's own penalties count, whichever are passed."""
    loss = self.compute_loss(None, y, y_pred, sample_weight)
    self._loss_tracker.add_batch(loss, sample_count(y_pred), [])
    return loss


class _CompiledMetrics:
    def __init__(self, model: Any) -> None:
        self._metrics = model._compile_metrics

    def update_state(self, y: Nest, y_pred: Nest, sample_weight: Nest = None) -> None:
        if self._metrics is not None:
            self._metrics.update_state(y, y_pred, sample_weight)


def add_names() -> None:
    """Put the names into cornu's modules, which are those of `keras` in this process."""
    vars(cornu.backend).update(backend.FUNCTIONS)
    for name, aliases in _SHORT_NAMES.items():
        for module in (losses, metrics):
            vars(module).update(dict.fromkeys(aliases.split(), getattr(losses, name)))
    vars(losses)["Reduction"], vars(preprocessing)["text"] = Reduction, text
    for layer in (RandomHeight, RandomWidth, ThresholdedReLU):
        vars(layers)[layer.__name__] = layer
        cornu.saving.get_custom_objects().setdefault(layer.__name__, layer)
    for source, target in ((image, preprocessing.image), (sequence, preprocessing.sequence)):
        vars(target).update({name: getattr(source, name) for name in source.__all__})
    cornu.Model.compiled_loss = _compiled_loss  # type: ignore[attr-defined]
    cornu.Model.compiled_metrics = property(_CompiledMetrics)  # type: ignore[attr-defined]
    if importlib.util.find_spec("tensorflow") is not None:
        settings.change(dataset_format="tf", tapes_frozen_weights=True)
