"""Compiled steps on TensorFlow: a concrete function over real `tf.Variable`s."""

from __future__ import annotations

import functools

import tensorflow as tf

from cornu.engines.base import Axes, Step, Tensors
from cornu.engines.tensorflow import _compat


class TensorFlowProgram:
    """A graph that reads and writes variables itself. `state` is only what it has replicas of."""

    def __init__(
        self, step: Step, state: Tensors, inputs: Tensors, free_axes: list[Axes], xla: bool
    ) -> None:
        count = len(state)
        self._specs = [
            tf.TensorSpec([None if i in free else size for i, size in enumerate(x.shape)], x.dtype)
            for x, free in zip(inputs, free_axes, strict=True)
        ]

        def graph(*xs: tf.Tensor) -> Tensors:
            return [tf.convert_to_tensor(y) for y in step(list(xs[:count]), list(xs[count:]))[1]]

        function = tf.function(graph, autograph=False, jit_compile=xla)
        fixed = [tf.TensorSpec(x.shape, x.dtype) for x in state]
        self._run = function.get_concrete_function(*fixed, *self._specs)

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        # The public call binds and checks the signature again, which `jit` has just done.
        tensors = [tf.convert_to_tensor(x) for x in (*state, *inputs)]
        return [], _compat.call_flat(self._run, tensors, self._run.captured_inputs) or []

    def calls_python(self) -> bool:
        """Tell whether it has a `tf.py_function` or a `tf.numpy_function`."""
        return self._has_py_func

    @functools.cached_property
    def _has_py_func(self) -> bool:
        graph = self._run.graph.as_graph_def()
        bodies = [graph.node, *(function.node_def for function in graph.library.function)]
        return any("PyFunc" in node.op for body in bodies for node in body)

    def accepts(self, inputs: Tensors) -> bool:
        """Check the sizes of the axes that were not left free."""
        pairs = zip(self._specs, inputs, strict=True)
        return all(spec.shape.is_compatible_with(x.shape) for spec, x in pairs)
