"""Judging a model by the moving average of its weights."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.callbacks.base import Callback, Logs
from cornu.core.interrupts import Uninterrupted


class SwapEMAWeights(Callback):
    """Has the model use its optimizer's moving averages while it is evaluated or predicts.

    With `swap_on_epoch` they are also in place between epochs, as for a `ModelCheckpoint` that
    comes later in the list.
    """

    backed_up = ("_is_swapped",)
    _is_swapped = False

    def __init__(self, swap_on_epoch: bool = False) -> None:
        self.swap_on_epoch = swap_on_epoch

    def _averagers(self) -> list[Any]:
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
        started = [o for o in self._averagers() if o.built and int(o._iterations)]
        with Uninterrupted():
            for optimizer in started:
                for weight, average in zip(
                    optimizer._trainable_variables, optimizer._averages, strict=True
                ):
                    value = ops.copy(weight)
                    weight.assign(average)
                    average.assign(value)
            self._is_swapped = wanted

    def _settle(self) -> None:
        self._use_averages(False)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._averagers()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._use_averages(False)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._use_averages(self.swap_on_epoch)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._use_averages(True)

    def on_test_end(self, logs: Logs = None) -> None:
        self._use_averages(False)

    on_predict_begin, on_predict_end = on_test_begin, on_test_end
