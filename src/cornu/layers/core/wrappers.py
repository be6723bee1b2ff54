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
    """The base class of layers that change how another layer is applied.

    It builds the wrapped layer for the input's shape and saves it in its config. A subclass only
    has to define `call`.

    Args:
        layer: The layer to wrap. It is kept as `self.layer`.

    Example:
        >>> class Residual(cornu.layers.Wrapper):
        ...     def call(self, x):
        ...         return x + self.layer(x)
        >>> Residual(cornu.layers.ReLU())(np.array([[-1.0, 2.0]])).tolist()
        [[-1.0, 4.0]]
    """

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
    """Apply one layer, with the same weights, to every step of a sequence.

    A typical use is an image model on each frame of a video. The steps are folded into the batch
    axis, so batch statistics span all of them. The input's mask is passed on. `Dense` needs no such
    wrapper, since it acts on the last axis anyway.

    Args:
        layer: The layer or model to apply to each step.

    Call arguments:
        inputs: A tensor, or a structure of tensors with the same batch size and steps.
        training: Whether the wrapped layer runs in training mode.
        mask: Booleans `(batch, steps, ...)` that are False at padding.

    Shapes:
        `(batch, steps, ...)` to `(batch, steps, ...)`, with the wrapped layer's output shape after
        the steps.

    Example:
        >>> video = cornu.Input((10, 32, 32, 3))
        >>> cornu.layers.TimeDistributed(cornu.layers.Conv2D(8, 3))(video).shape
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
    """Keep the largest singular value of a layer's kernel at one.

    This bounds how much the layer can stretch its input, which stabilises the discriminator of a
    GAN (Miyato et al., 2018). Each call in training refines an estimate of the singular value by
    power iteration, and overwrites the kernel with the normalised one. At inference, or if the
    wrapper is frozen, the kernel is used as it is.

    Args:
        layer: A layer with a `kernel` or `embeddings` weight, and without LoRA.
        power_iterations: The number of refinement steps in each call.

    Call arguments:
        inputs: The wrapped layer's input.
        training: Whether to normalise the kernel first.

    Shapes:
        Those of the wrapped layer. The estimate is kept in the non-trainable weight `vector_u`,
        `(1, kernel.shape[-1])`.

    Example:
        >>> dense = cornu.layers.Dense(2, kernel_initializer="ones")
        >>> y = cornu.layers.SpectralNormalization(dense)(np.ones((1, 2)), training=True)
        >>> round(float(np.linalg.norm(dense.kernel.numpy(), 2)), 3)
        1.0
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
        """Return the next estimate of the first singular vector, and the normalised kernel."""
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
