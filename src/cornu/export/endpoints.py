"""A function of cornu's as a `tf.function`, whichever backend is active."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from cornu import tree
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import to_tensor
from cornu.core.switching import use_backend
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.engines import registry
from cornu.engines.base import Tensors
from cornu.engines.tensorflow import _compat, modes
from cornu.export.preprocessing import in_graph
from cornu.export.signatures import Signature, example_shape
from cornu.export.text_tensorflow import LiteRTText, SavedModelText
from cornu.ir.recorder import UnsupportedOpError, place_of
from cornu.transforms.tracing import CapturingScope


class Endpoint:
    """Makes the `tf.function`, and finds the variables that it uses.

    Args:
        fn: The function.
        signature: Its arguments.
        is_static: Whether to drop what it writes to variables.
    """

    def __init__(self, fn: Callable[..., Nest], signature: Signature, is_static: bool) -> None:
        self._fn, self._signature, self._is_static = fn, signature, is_static
        self.variables: dict[int, Variable] = {}
        self.written: dict[int, Variable] = {}

    def _traced(self, call: Callable[..., Nest], **options: Any) -> Any:
        specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in self._signature.specs]
        function = tf.function(call, self._signature.arguments(specs), autograph=False, **options)
        function.get_concrete_function()
        return function

    def _outputs(self, arguments: Sequence[Nest]) -> Nest:
        text = LiteRTText() if modes.target.is_litert else SavedModelText()
        is_native = local.engine.name == "tensorflow"
        host_export = functools.partial(in_graph, text) if is_native else None
        with scoped(exporting=True, host_export=host_export):
            return tree.map_structure(to_tensor, self._fn(*arguments), none_is_leaf=False)

    def on_tensorflow(self, jit_compile: bool = False) -> Any:
        """Trace it with TensorFlow's own ops."""

        def call(*arguments: Nest) -> Nest:
            with (
                use_backend("tensorflow"),
                CapturingScope({}) as seen,
                VariableScope() if self._is_static else contextlib.nullcontext(seen) as held,
            ):
                outputs = self._outputs(arguments)
            self.variables |= seen.touched
            self.written |= held.written
            return outputs

        return self._traced(call, jit_compile=jit_compile or None)

    def through_jax(self, variables: Sequence[Variable], options: Mapping[str, Any]) -> Any:
        """Trace it with JAX, for layers that hold JAX's code. `options` go to `jax2tf.convert`."""
        from jax.experimental import jax2tf

        engine, keys = registry.load("tensorflow"), list(map(id, variables))
        self.variables |= zip(keys, variables, strict=True)

        def pure(values: Tensors, *arguments: Nest) -> tuple[Nest, dict[int, Tensor]]:
            with use_backend("jax"), VariableScope(dict(zip(keys, values, strict=True))) as held:
                outputs = self._outputs(arguments)
            self.written |= held.written
            return outputs, {
                keys.index(key): held.values[key] for key in held.written if key in keys
            }

        sizes = [
            ", ".join("_" if n else f"n{k}_{at}" if at else "batch" for at, n in enumerate(x.shape))
            for k, x in enumerate(self._signature.specs)
        ]
        usual = {"polymorphic_shapes": [None, *self._signature.arguments(sizes)]}
        converted = jax2tf.convert(pure, **{**usual, **options})

        def call(*arguments: Nest) -> Nest:
            storage = [variable._hand_out(engine) for variable in variables]
            outputs, new = converted(storage, *arguments)
            for at in () if self._is_static else new:
                storage[at].assign(new[at])
            return outputs

        return self._traced(call, jit_compile=True)

    def check_with_xla(self, function: Any) -> None:
        """XLA would complain only at the first call."""
        specs = [tf.TensorSpec(example_shape(x.shape), x.dtype) for x in self._signature.specs]
        try:
            outer = tf.function(lambda *xs: function(*xs), jit_compile=True, autograph=False)
            outer.experimental_get_compiler_ir(*self._signature.arguments(specs))(stage="hlo")
        except (ValueError, tf.errors.OpError) as error:  # others may be due to the example's sizes
            if kinds := re.findall(r"(\w+) \(No registered", str(error)):
                raise self.unsupported_op_error("XLA", kinds) from error

    def unsupported_op_error(self, target: str, kinds: Sequence[str]) -> UnsupportedOpError:
        """Build the error for TensorFlow ops that a converter lacks. Tracing again shows whose."""
        places: dict[str, None] = {}

        def note(kind: str, *details: Any, **more: Any) -> None:
            if kind in kinds:
                places[f"{place_of(kind)}, which needs TensorFlow's {kind}"] = None

        with _compat.watching_ops(note):
            self.on_tensorflow()
        return UnsupportedOpError(
            f"{target} cannot compute {'; '.join(list(places or kinds)[:5])}."
        )
