"""A dense layer that is trained for weights of -1, 0 and 1."""

from __future__ import annotations

from typing import Any, ClassVar, Unpack

from cornu import ops
from cornu.activations import ActivationLike
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.base.state import CommonOptions
from cornu.layers.core.dense import Dense
from cornu.quantizers import QuantizationConfig
from cornu.quantizers.contraction import ContractionSpec
from cornu.quantizers.rounding import straight_through, ternarize
from cornu.quantizers.schemes import Scheme, Ternary
from cornu.regularizers import RegularizerLike
from cornu.serialization.configurable import without_self


class TernaryDense(Dense):
    """A dense layer that is trained to have weights of only -1, 0 and 1.

    The forward pass rounds the kernel to those three values. Gradients pass straight through the
    rounding and update the floats behind it, as in BitNet b1.58 (Ma et al., 2024). After training,
    `quantize("ternary")` packs five weights into a byte and leaves the outputs as they are. LoRA
    can be enabled only after that.

    Args:
        units: The number of output features.
        threshold: Weights up to this magnitude are rounded to zero. By default it is half of their
            mean magnitude, and the rounded kernel is multiplied by that mean.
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

    Shapes:
        `(batch, ..., features)` to `(batch, ..., units)`. The weights are `kernel`,
        `(features, units)`, and `bias`, `(units,)`.

    Example:
        >>> layer = cornu.layers.TernaryDense(10)
        >>> layer.build((None, 4))
        >>> layer.quantize("ternary")
        >>> layer.kernel.shape, layer.count_params()
        ((4, 10), 19)
    """

    _weight_orders: ClassVar = {mode: Dense._weight_orders[mode] for mode in (None, "ternary")}

    def __init__(
        self,
        units: int,
        threshold: float | None = None,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        shared = {k: v for k, v in without_self(locals()).items() if k != "threshold"}
        super().__init__(**shared, **kwargs)
        self.threshold = threshold and errors.positive("threshold", threshold, or_zero=True)

    def call(self, inputs: Tensor) -> Tensor:
        if self._schemes:
            return super().call(inputs)
        kernel = self.kernel._as_tensor()
        signs, scale = ternarize(kernel, self.threshold)
        y = ops.matmul(self._to_compute_dtype(inputs), straight_through(kernel, signs) * scale)
        return self.activation(y if self.bias is None else y + self.bias._as_tensor())

    def _scheme(
        self, contraction: ContractionSpec, config: QuantizationConfig, policy: Any
    ) -> Scheme:
        scheme = Ternary(contraction, config)
        scheme.threshold = self.threshold
        return scheme

    def _check_lora(self, rank: int) -> None:
        if not self._schemes:
            raise ValueError(
                f"LoRA goes on top of the signs of '{self.name}'. `quantize` it first."
            )
        super()._check_lora(rank)
