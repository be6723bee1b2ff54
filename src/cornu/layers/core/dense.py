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
from cornu.layers.core.sparse_rows import SparseRows
from cornu.ops import composites
from cornu.ops.nn.linear_crossentropy import Projection
from cornu.quantizers import QuantizationConfig
from cornu.quantizers.contraction import ContractionSpec
from cornu.regularizers import RegularizerLike


class Dense(Quantizable):
    """A fully connected layer: `activation(inputs @ kernel + bias)`.

    It acts on the last axis, so each step of a sequence or pixel of an image is transformed with
    the same weights. The number of input features is taken from the first call. Inputs may be
    sparse.

    Args:
        units: The number of output features.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the kernel's first values are drawn: an initializer or its name.
        bias_initializer: How the bias's first values are drawn.
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        bias_constraint: A function applied to the bias after each update.
        lora_rank: If given, the weight matrix is frozen and a low-rank update (LoRA) of this rank
            is trained instead, as after `enable_lora`.
        lora_alpha: The LoRA update is scaled by `lora_alpha / lora_rank`. By default that is 1.
        quantization_config: The settings that `quantize` uses by default, and that a quantised
            `dtype` such as "int8_from_float32" follows.

    Shapes:
        `(batch, ..., features)` to `(batch, ..., units)`. The weights are `kernel`,
        `(features, units)`, and `bias`, `(units,)`.

    Example:
        >>> layer = cornu.layers.Dense(4, activation="relu")
        >>> tuple(layer(np.ones((2, 3))).shape)
        (2, 4)
        >>> layer.kernel.shape, layer.bias.shape
        ((3, 4), (4,))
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
        self._store_arguments(locals())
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
        if type(inputs) is SparseRows and not self._schemes:
            y = self._apply_kernel(lambda kernel: inputs.times(kernel, self.compute_dtype))
        elif self._schemes:
            x = ops.convert_to_tensor(inputs, sparse=False) if is_sparse else inputs
            y = self._quantized_product(self._to_compute_dtype(x))
        elif is_sparse or self.lora_enabled:
            x = inputs if is_sparse else self._to_compute_dtype(inputs)
            y = self._apply_kernel(lambda kernel: ops.matmul(x, kernel))
        else:
            x, kernel = self._to_compute_dtype(inputs), self.kernel._as_tensor()
            if local.deferral is not None:
                later = local.deferral.offer(self, Projection(x, kernel, bias), self.activation)
                if later is not None:
                    return later
            return self.activation(composites.linear(x, kernel, bias))
        return self.activation(y if bias is None else y + bias)

    def _contractions(self) -> dict[str, ContractionSpec]:
        return {"kernel": ContractionSpec("...a,ab->...b", self._kernel_shape())}


class EinsumDense(Quantizable):
    """A dense layer over any axes, described by an `einsum` equation.

    It computes `activation(einsum(equation, inputs, kernel) + bias)`. Use it to project onto
    several axes at once, as attention does for its heads, without reshaping.

    Args:
        equation: "inputs,kernel->outputs", with a letter for each axis. Inputs and outputs may both
            start, or both end, with "...".
        output_shape: The size of each of the output's letters, leaving out the batch axis and
            whatever "..." stands for. Use None for a size that the input gives.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        bias_axes: The output's letters along which the bias varies. By default there is no bias.
        kernel_initializer: How the kernel's first values are drawn: an initializer or its name.
        bias_initializer: How the bias's first values are drawn.
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        bias_regularizer: A penalty on the bias that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        bias_constraint: A function applied to the bias after each update.
        lora_rank: If given, the weight matrix is frozen and a low-rank update (LoRA) of this rank
            is trained instead, as after `enable_lora`.
        lora_alpha: The LoRA update is scaled by `lora_alpha / lora_rank`. By default that is 1.
        quantization_config: The settings that `quantize` uses by default, and that a quantised
            `dtype` such as "int8_from_float32" follows.

    Shapes:
        They follow the equation. `kernel` has an axis for each of its letters.

    Example:

        Project 3 features onto 4 heads of size 8:

        >>> layer = cornu.layers.EinsumDense("btf,fhd->bthd", (None, 4, 8), bias_axes="hd")
        >>> layer(cornu.Input((10, 3))).shape
        (None, 10, 4, 8)
        >>> layer.kernel.shape
        (3, 4, 8)
    """

    activation: activations.Activation
    bias_axes: str | None
    equation: str
    kernel_initializer: Any
    _weight_orders: ClassVar = {
        k: v for k, v in Quantizable._weight_orders.items() if k != "ternary"
    }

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
        self._store_arguments(locals())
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

    @property
    def partial_output_shape(self) -> tuple[int | None, ...]:
        """Keras' name for `output_shape`."""
        return self.output_shape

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
        self._contraction = ContractionSpec(
            self.equation, self.kernel.shape, len(input_shape) - len(source)
        )

    def call(self, inputs: Tensor) -> Tensor:
        x, bias = (
            self._to_compute_dtype(inputs),
            None if self.bias is None else self.bias._as_tensor(),
        )
        if not self._schemes:
            return self.activation(
                self._contraction.multiply(x, self._to_compute_dtype(self.kernel), bias)
            )
        y = self._quantized_product(x)
        return self.activation(y if bias is None else y + bias)

    def _contractions(self) -> dict[str, ContractionSpec]:
        return {"kernel": self._contraction}
