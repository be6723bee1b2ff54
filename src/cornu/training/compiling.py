"""`compile`: gives a model its optimizer, losses and metrics."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from cornu import optimizers, serialization
from cornu.common import errors
from cornu.common.types import Config, Nest
from cornu.layers import Layer
from cornu.metrics import Metric
from cornu.serialization.configurable import by_name, parameters
from cornu.training.loss_tracker import LossTracker
from cornu.training.objectives import CompiledLoss, CompiledMetrics, results_by_name


def _remembering(compile: Callable[..., None]) -> Callable[..., None]:
    """Wrap a `compile` method so that its arguments can be saved, also those of a user's own."""

    @functools.wraps(compile)
    def wrapper(self: Compilable, *args: Any, **kwargs: Any) -> None:
        compile(self, *args, **kwargs)
        vars(self).update(_compile_arguments=(args, kwargs), _runners={})

    return wrapper


class Compilable(Layer):
    """A layer that holds what `compile` was given."""

    compiled = False
    optimizer: Any = None
    loss: Nest
    output_names: list[str] | None = None
    _checked_only = ("output_names",)
    run_eagerly = False
    steps_per_execution = 1
    jit_compile: bool | str = "auto"
    _compile_arguments: tuple[tuple[Any, ...], Config] | None = None
    _compile_loss: CompiledLoss | None = None
    _compile_metrics: CompiledMetrics | None = None
    _loss_tracker: LossTracker | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "compile" in vars(cls):
            cls.compile = _remembering(cls.compile)  # type: ignore[method-assign]

    def compile(
        self,
        optimizer: optimizers.Optimizer | str | None = "rmsprop",
        loss: Nest = None,
        loss_weights: Nest = None,
        metrics: Nest = None,
        weighted_metrics: Nest = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Say how to train and judge the model.

        With several outputs, losses, their weights and metrics are given as a list in the order of
        the outputs, or as a dict by name.

        Args:
            optimizer: An optimizer or its name.
            loss: A `Loss`, a function of `(y_true, y_pred)`, or the name of one.
            loss_weights: What each output's loss is multiplied by.
            metrics: A list of `Metric`s, functions or names. "accuracy" and "crossentropy" pick
                their binary, categorical or sparse form from the shapes.
            weighted_metrics: Metrics that also get the sample weights.
            run_eagerly: Whether to run steps op by op, as for debugging.
            steps_per_execution: How many batches go through one compiled call.
            jit_compile: Whether to use the engine's compiler. "auto" does on JAX, and on
                TensorFlow with a GPU.
            auto_scale_loss: Whether a "mixed_float16" model's optimizer is put in a
                `LossScaleOptimizer`.
        """
        errors.one_of("jit_compile", jit_compile, ("auto", True, False))
        errors.whole_number("steps_per_execution", steps_per_execution)
        has_metrics = bool(metrics or weighted_metrics)
        # A model inside another does not bring these along, so they are not tracked.
        made = {
            "_compile_loss": None if loss is None else CompiledLoss(loss, loss_weights),
            "_compile_metrics": CompiledMetrics(metrics, weighted_metrics, self.output_names)
            if has_metrics
            else None,
            "_loss_tracker": LossTracker("loss"),
            "loss": loss,
        }
        chosen = optimizers.get(optimizer)
        is_scaled = chosen is None or isinstance(chosen, optimizers.LossScaleOptimizer)
        if auto_scale_loss and not is_scaled and self._dtype_policy.name == "mixed_float16":
            chosen = optimizers.LossScaleOptimizer(chosen, name="loss_scale_optimizer")
            chosen._expects_scaling = True
        self.optimizer = chosen
        self.run_eagerly, self.jit_compile = run_eagerly, jit_compile
        self.steps_per_execution, self.compiled = steps_per_execution, True
        vars(self).update(made)

    compile = _remembering(compile)

    def get_compile_config(self) -> Config | None:
        """Give the arguments of `compile`, with which a loaded model is compiled again."""
        if self._compile_arguments is None:
            return None
        try:
            arguments = by_name(type(self).compile, *self._compile_arguments)
            if type(self).compile is Compilable.compile:
                arguments["optimizer"] = self.optimizer
            return dict(serialization.serialize(arguments))
        except TypeError as error:
            warnings.warn(f"The model is saved uncompiled. {error}", stacklevel=2)
            return None

    def compile_from_config(self, config: Config) -> None:
        """Undo `get_compile_config`."""
        names, takes_any = parameters(type(self).compile)
        if takes_any or config.keys() <= set(names):
            self.compile(**serialization.deserialize(config))
        else:
            warnings.warn(
                f"'{self.name}' is loaded uncompiled: the file does not have the arguments of its "
                "own `compile`. Call that, then `load_weights` with the same file.",
                stacklevel=2,
            )

    @property
    def metrics(self) -> list[Metric]:
        """The loss tracker, the compiled metrics, and the metrics that layers hold."""
        trackers = self._compile_loss.trackers if self._compile_loss else []
        compiled = [m for m in (self._loss_tracker, self._compile_metrics) if m is not None]
        return [*compiled, *trackers, *super().metrics]

    @property
    def metrics_names(self) -> list[str]:
        """The names of `metrics`."""
        return [metric.name for metric in self.metrics]

    def reset_metrics(self) -> None:
        """Make all of `metrics` start afresh."""
        for metric in self.metrics:
            metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        """Give the results of all of `metrics`, by name."""
        return results_by_name({metric.name: metric for metric in self.metrics})
