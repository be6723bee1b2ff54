"""Layers around another layer."""

from __future__ import annotations

from typing import Any, Unpack

from cornu import initializers, ops, tree
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Nest, Shape, Tensor
from cornu.core.conversion import shapes_differ, static_shape
from cornu.core.logits import pass_logits
from cornu.core.masks import get_mask, set_mask
from cornu.core.variable import Variable
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.ops.sizes import flat


class Wrapper(Layer):
    """The base of layers that change how their `layer` is applied. Subclasses define `call`."""

    def __init__(self, layer: Layer, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, Layer):
            raise ValueError(f"`layer` must be a layer instance, not {layer!r}.")
        self.layer = layer

    def build(self, input_shape: Any = None) -> None:
        if not self.layer.built:
            symbols, _ = self._symbols_for({"input_shape": input_shape})
            self.layer._build_for(symbols, {})


class TimeDistributed(Wrapper):
    """Apply `layer` to each step of inputs (batch, steps, ...), as if the steps were samples.

    >>> TimeDistributed(cornu.layers.Conv2D(8, 3))(cornu.Input((10, 32, 32, 3))).shape
    (None, 10, 30, 30, 8)
    """

    supports_masking = True

    def __init__(self, layer: Layer, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(layer, **kwargs)
        self.autocast = False  # that is up to the layer, which may want indices

    def build(self, input_shape: Any = None) -> None:
        def step(shape: Shape) -> Shape:
            if len(shape) < 3:
                raise ShapeError(f"It needs inputs of shape (batch, steps, ...), not {shape}.")
            return (shape[0] and shape[1] and shape[0] * shape[1], *shape[2:])

        super().build(tree.map_shape_structure(step, input_shape))

    def call(self, inputs: Nest, training: bool | None = None, mask: Nest = None) -> Nest:
        tensors, spec = tree.flatten_with_spec(inputs)
        masks = tree.flatten(mask)
        masks = masks if len(masks) == len(tensors) else masks[:1] * len(tensors)
        leading = ops.shape(tensors[0])[:2]
        for x in (*tensors, *masks):
            if x is not None and shapes_differ(static_shape(x)[:2], static_shape(tensors[0])[:2]):
                raise ShapeError(
                    f"Layer '{self.name}' needs inputs and masks with the same batch and steps, "
                    f"but got {static_shape(tensors[0])} and {static_shape(x)}."
                )

        def fold(x: Tensor, mask: Tensor | None) -> Tensor:
            rows = pass_logits(x, flat(x, 0, 2))
            if mask is not None and len(mask.shape) > 2:
                set_mask(rows, flat(mask, 0, 2))
            elif mask is not None and self.layer._plan.masks and not hasattr(self.layer, "layers"):
                spread = ops.expand_dims(flat(mask), tuple(range(1, len(rows.shape) - 1)))
                set_mask(rows, ops.broadcast_to(spread, ops.shape(rows)[:-1]))
            return rows

        def unfold(y: Tensor) -> Tensor:
            steps = ops.reshape(y, (*leading, *ops.shape(y)[1:]))
            inner = None if self._keras_rules.hides_inner_mask else get_mask(y)
            if inner is not None and (masks[0] is None or len(masks[0].shape) > 2):
                set_mask(steps, ops.reshape(inner, (*leading, *ops.shape(inner)[1:])))
            return steps

        outputs = self.layer(spec.unflatten(list(map(fold, tensors, masks))))
        return tree.map_structure(unfold, outputs, none_is_leaf=False)

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> Tensor | None:
        first = tree.flatten(mask)[0]
        return None if first is None else ops.any(first, tuple(range(2, len(first.shape))))


class SpectralNormalization(Wrapper):
    """While training, divide the layer's `kernel` or `embeddings` by their largest singular value.

    That is estimated with `power_iterations` more steps at each call (Miyato et al., 2018).
    """

    def __init__(
        self, layer: Layer, power_iterations: int = 1, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(layer, **kwargs)
        self.power_iterations = errors.whole_number("power_iterations", power_iterations)
        self.supports_masking, self.autocast = layer.supports_masking, False

    def build(self, input_shape: Any = None) -> None:
        super().build(input_shape)
        kernel = getattr(self.layer, "kernel", getattr(self.layer, "embeddings", None))
        if not isinstance(kernel, Variable):
            raise ValueError(
                f"{type(self.layer).__name__} has no `kernel` or `embeddings` weight to "
                "normalise, or has it under LoRA."
            )
        self.kernel, start = kernel, initializers.TruncatedNormal(stddev=0.02)
        self.vector_u = self.add_weight(
            (1, kernel.shape[-1]),
            start,
            kernel.dtype,
            trainable=False,
            autocast=False,
            name="vector_u",
        )

    def normalized_weights(self) -> tuple[Tensor, Tensor]:
        """Give the next estimate of the first singular vector, and the normalised kernel."""
        kernel, u = self.kernel._uncast(), self.vector_u._as_tensor()
        matrix = ops.reshape(kernel, (-1, self.kernel.shape[-1]))
        fixed = ops.stop_gradient(matrix)
        for _ in range(self.power_iterations):
            v = ops.normalize(ops.matmul(u, ops.transpose(fixed)), epsilon=1e-12)
            u = ops.normalize(ops.matmul(v, fixed), epsilon=1e-12)
        sigma = ops.sum(ops.matmul(v, matrix) * u)
        # A kernel of zeros has no direction, and must not cost the estimate.
        return ops.where(sigma > 0, u, self.vector_u), kernel / ops.where(sigma > 0, sigma, 1)

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if training and self.trainable:
            u, kernel = self.normalized_weights()
            self.vector_u.assign(u)
            self.kernel.assign(kernel)
        return self.layer(inputs)
