"""Evaluating a model with the moving average of its weights."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.callbacks.base import Callback, Logs
from cornu.core.interrupts import Uninterrupted


class SwapEMAWeights(Callback):
    """Evaluates and predicts with the exponential moving average (EMA) of the weights.

    It swaps the optimizer's averages into the model for validation, `evaluate` and `predict`, and
    swaps the training weights back afterwards, also after an error. The optimizer needs
    `use_ema=True`.

    Args:
        swap_on_epoch: Whether the averages are also in place from the end of each epoch to the
            start of the next. A `ModelCheckpoint` later in the list then saves them.

    Example:
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile(cornu.optimizers.SGD(0.1, use_ema=True), "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> swap = cornu.callbacks.SwapEMAWeights()
        >>> history = model.fit(x, y, epochs=3, validation_data=(x, y), callbacks=[swap], verbose=0)
        >>> history.history["val_loss"][-1] > history.history["loss"][-1]  # the average lags
        True
    """

    backed_up = ("_is_swapped",)
    _is_swapped = False

    def __init__(self, swap_on_epoch: bool = False) -> None:
        self.swap_on_epoch = swap_on_epoch

    def _ema_optimizers(self) -> list[Any]:
        found = [] if self.model.optimizer is None else [self.model.optimizer]
        for optimizer in found:  # the list grows by those inside wrappers
            found += optimizer._of_kind("optimizer")
        if not (found := [optimizer for optimizer in found if optimizer.use_ema]):
            raise ValueError("SwapEMAWeights needs an optimizer with `use_ema=True`.")
        return found

    def _use_averages(self, wanted: bool) -> None:
        if wanted == self._is_swapped:
            return
        # Before the first update there is no average.
        started = [o for o in self._ema_optimizers() if o.built and int(o._iterations)]
        with Uninterrupted():
            for optimizer in started:
                for weight, average in zip(
                    optimizer._trainable_variables, optimizer._averages, strict=True
                ):
                    value = ops.copy(weight)
                    weight.assign(average)
                    average.assign(value)
            self._is_swapped = wanted

    def _cleanup(self) -> None:
        self._use_averages(False)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._ema_optimizers()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._use_averages(False)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._use_averages(self.swap_on_epoch)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._use_averages(True)

    def on_test_end(self, logs: Logs = None) -> None:
        self._use_averages(False)

    on_predict_begin, on_predict_end = on_test_begin, on_test_end
