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
    """A `Dense` that uses only the signs of its kernel, and trains the floats behind them.

    Afterwards `quantize("ternary")` packs the signs, and leaves the outputs as they are.

    Args:
        threshold: Weights up to this size count as zero. By default it is half of their mean size,
            and the signs are multiplied by that mean (as in BitNet b1.58).

    >>> layer = TernaryDense(10)
    >>> layer.build((None, 4))
    >>> layer.quantize("ternary")
    >>> layer.kernel.shape, layer.count_params()
    ((4, 10), 19)
    """

    _orders: ClassVar = {mode: Dense._orders[mode] for mode in (None, "ternary")}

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
        y = ops.matmul(self._floats(inputs), straight_through(kernel, signs) * scale)
        return self.activation(y if self.bias is None else y + self.bias._as_tensor())

    def _scheme(self, geometry: ContractionSpec, config: QuantizationConfig, policy: Any) -> Scheme:
        scheme = Ternary(geometry, config)
        scheme.threshold = self.threshold
        return scheme

    def _check_lora(self, rank: int) -> None:
        if not self._schemes:
            raise ValueError(
                f"LoRA goes on top of the signs of '{self.name}'. `quantize` it first."
            )
        super()._check_lora(rank)
