"""Fully connected layers."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

from cornu import activations, initializers, ops
from cornu.activations import ActivationLike
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.core.symbolic import KerasTensor
from cornu.initializers.base import InitializerLike
from cornu.layers.base.input_spec import InputSpec, check_inputs
from cornu.layers.base.quantizable import Quantizable
from cornu.layers.base.state import CommonOptions, LayerOptions
from cornu.ops import composites
from cornu.quantizers import QuantizationConfig
from cornu.quantizers.contraction import ContractionSpec
from cornu.regularizers import RegularizerLike


class Dense(Quantizable):
    """Compute `activation(inputs @ kernel + bias)` on the last axis, giving `units` features.

    For `lora_rank` and `lora_alpha`, see `enable_lora`. `quantization_config` is what a quantised
    `dtype` goes by, and the default for `quantize`.

    >>> Dense(4, activation="relu")(cornu.Input((10, 3))).shape
    (None, 10, 4)
    """

    supports_masking = True
    activation: activations.Activation
    use_bias: bool

    def __init__(
        self,
        units: int,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: QuantizationConfig | None = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
        self.units = errors.whole_number("units", units)

    def build(self, input_shape: Shape) -> None:
        self.input_spec = InputSpec(min_ndim=2)
        check_inputs(self, KerasTensor(input_shape))
        self.kernel = self._weight("kernel", (input_shape[-1], self.units))
        self.bias = self._weight("bias", (self.units,)) if self.use_bias else None
        self.input_spec = InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias._as_tensor()
        is_sparse = type(inputs) not in local.engine.types and local.engine.is_sparse(inputs)
        if self._schemes:
            x = ops.convert_to_tensor(inputs, sparse=False) if is_sparse else inputs
            y = self._quantized_product(self._floats(x))
        elif is_sparse or self.lora_enabled:
            x = inputs if is_sparse else self._floats(inputs)
            y = self._through_kernel(lambda kernel: ops.matmul(x, kernel))
        else:
            return self.activation(
                composites.linear(self._floats(inputs), self.kernel._as_tensor(), bias)
            )
        return self.activation(y if bias is None else y + bias)

    def _geometries(self) -> dict[str, ContractionSpec]:
        return {"kernel": ContractionSpec("...a,ab->...b", self._kernel_shape())}


class EinsumDense(Quantizable):
    """A dense layer over any axes, described by an `einsum` equation.

    Args:
        equation: "inputs,kernel->outputs". Inputs and outputs may both start or end with "...".
        output_shape: The sizes of the output's letters, without the batch axis; None for those
            that the input gives.
        bias_axes: The output's letters that get a bias; by default there is none.

    >>> EinsumDense("btf,fhd->bthd", (None, 4, 8), bias_axes="hd")(cornu.Input((10, 3))).shape
    (None, 10, 4, 8)
    """

    activation: activations.Activation
    bias_axes: str | None
    equation: str
    kernel_initializer: Any
    _orders: ClassVar = {k: v for k, v in Quantizable._orders.items() if k != "ternary"}

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: ActivationLike = None,
        bias_axes: str | None = None,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: QuantizationConfig | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
        self.output_shape = (
            (output_shape,) if isinstance(output_shape, int) else tuple(output_shape)
        )
        terms = re.fullmatch(
            r"(\.{3})?([a-zA-Z]+)(\.{3})?,([a-zA-Z]+)->(\.{3})?([a-zA-Z]+)(\.{3})?", equation
        )
        if terms is None or terms.group(1, 3) != terms.group(5, 7) or all(terms.group(1, 3)):
            raise ValueError(
                f"Layer '{self.name}' needs an equation like 'ab,bc->ac', not {equation!r}."
            )
        self._letters = terms.group(2, 4, 6)
        if not set(bias_axes or "") <= set(self._letters[2]):
            raise ValueError(
                f"`bias_axes` {bias_axes!r} must be among the output's letters in {equation!r}."
            )

    def _sizes(self, shape: Shape) -> tuple[dict[str, Any], dict[str, int]]:
        """Give each letter's size, and the axis of each of the input's letters."""
        source, kernel, target = self._letters
        spare = len(shape) - len(source)
        leads = self.equation.startswith("...")
        axes = {letter: i + spare * leads for i, letter in enumerate(source)}
        named = target if leads else target[1:]
        fits = spare == 0 or (spare > 0 and "..." in self.equation)
        if fits and len(named) == len(self.output_shape):
            sizes = {letter: shape[axis] for letter, axis in axes.items()}
            asked = {k: n for k, n in zip(named, self.output_shape, strict=True) if n is not None}
            if all(sizes.get(k) in (None, n) for k, n in asked.items()) and set(
                kernel + target
            ) <= {*sizes, *asked}:
                return sizes | asked, axes
        raise ShapeError(
            f"Layer '{self.name}' (EinsumDense) cannot apply {self.equation!r} to shape {shape} to "
            f"give output_shape {self.output_shape}. Check that each has a size for each letter."
        )

    def build(self, input_shape: Shape) -> None:
        source, kernel, target = self._letters
        sizes, axes = self._sizes(input_shape)
        initializer = self.kernel_initializer
        if isinstance(initializer, initializers.VarianceScaling) and initializer.input_axes is None:
            initializer = copy.copy(initializer)
            initializer.input_axes = [i for i, k in enumerate(kernel) if k not in target]
            initializer.output_axes = [i for i, k in enumerate(kernel) if k not in source]
        self.kernel = self._weight("kernel", [sizes[k] for k in kernel], initializer=initializer)
        self.bias = None
        if self.bias_axes:
            covered = target[min(map(target.index, self.bias_axes)) :]
            trailing = len(input_shape) - len(source) if self.equation.endswith("...") else 0
            shape = [sizes[k] if k in self.bias_axes else 1 for k in covered] + [1] * trailing
            self.bias = self._weight("bias", shape)
        self.input_spec = InputSpec(
            ndim=None if "..." in self.equation else len(input_shape),
            axes={
                axes[k] - len(input_shape) * self.equation.startswith("..."): sizes[k]
                for k in kernel
                if k in axes
            },
        )
        self._geometry = ContractionSpec(
            self.equation, self.kernel.shape, len(input_shape) - len(source)
        )

    def call(self, inputs: Tensor) -> Tensor:
        x, bias = self._floats(inputs), None if self.bias is None else self.bias._as_tensor()
        if not self._schemes:
            return self.activation(self._geometry.multiply(x, self._floats(self.kernel), bias))
        y = self._quantized_product(x)
        return self.activation(y if bias is None else y + bias)

    def _geometries(self) -> dict[str, ContractionSpec]:
        return {"kernel": self._geometry}
