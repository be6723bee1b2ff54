"""The functions of `tf.keras.backend`, on cornu's ops, so that they work on every engine."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import cornu
from cornu import activations, config, layers, losses, ops, random
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import static_shape
from cornu.core.variable import Variable
from cornu.ops.sparse import build_sparse

FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(ops, name)
    for name in (
        "abs all any cast cos dot dtype equal exp greater greater_equal less less_equal log max "
        "maximum mean min minimum ndim not_equal one_hot prod round sigmoid sign sin softmax "
        "softplus softsign square squeeze std sum tanh var"
    ).split()
}


def _enter(fn: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[fn.__name__.removeprefix("_")] = fn
    return fn


def _stored(make: Callable[..., Any]) -> Callable[..., Variable]:
    return lambda shape, dtype=None, name=None: _variable(make(shape), dtype, name)


@_enter
def _variable(value: Any, dtype: Any = None, name: Any = None, constraint: Any = None) -> Variable:
    made = Variable(ops.convert_to_numpy(value), dtype=dtype or config.floatx(), name=name)
    made.constraint = constraint
    return made


@_enter
def _constant(value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Tensor:
    x = ops.convert_to_tensor(value, dtype or config.floatx())
    if shape is None:
        return x
    return ops.reshape(x, shape) if math.prod(x.shape) > 1 else ops.broadcast_to(x, shape)


@_enter
def _get_value(x: Any) -> Any:
    return ops.convert_to_numpy(x)[()] if isinstance(x, Variable) or ops.is_tensor(x) else x


@_enter
def _batch_set_value(tuples: Any) -> None:
    for variable, value in tuples:
        variable.assign(value)


@_enter
def _clip(x: Tensor, min_value: Any, max_value: Any) -> Tensor:
    x = x if max_value is None else ops.minimum(x, max_value)
    return x if min_value is None else ops.maximum(x, min_value)


@_enter
def _batch_dot(x: Tensor, y: Tensor, axes: Any = None) -> Tensor:
    usual = len(x.shape) - 1, max(len(y.shape) - 2, 1)
    return layers.Dot(usual if axes is None else axes, autocast=False)([x, y])


@_enter
def _bias_add(x: Tensor, bias: Tensor, data_format: str | None = None) -> Tensor:
    if (data_format or config.image_data_format()) == "channels_last":
        return ops.add(x, bias)
    return ops.moveaxis(ops.add(ops.moveaxis(x, 1, -1), bias), -1, 1)


@_enter
def _switch(condition: Tensor, then_expression: Any, else_expression: Any) -> Tensor:
    yes, no = (x() if callable(x) else x for x in (then_expression, else_expression))
    spare = ops.ndim(yes) - ops.ndim(condition)
    return ops.where(ops.cast(condition, "bool")[(..., *[None] * spare)], yes, no)


@_enter
def _foldl(fn: Any, elems: Tensor, initializer: Any = None, name: Any = None) -> Tensor:
    start, rest = (elems[0], elems[1:]) if initializer is None else (initializer, elems)
    return ops.scan(lambda total, x: (fn(total, x), None), start, rest)[0]


@_enter
def _ctc_batch_cost(y_true: Any, y_pred: Any, input_length: Any, label_length: Any) -> Tensor:
    sizes = [ops.reshape(ops.cast(x, "int32"), (-1,)) for x in (label_length, input_length)]
    logits, labels = ops.log(ops.add(y_pred, config.epsilon())), ops.cast(y_true, "int32")
    return ops.ctc_loss(labels, logits, sizes[0], sizes[1], y_pred.shape[-1] - 1)[:, None]


@_enter
def _ctc_decode(
    y_pred: Any, input_length: Any, greedy: bool = True, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[Tensor], Tensor]:
    logits, sizes = ops.log(ops.add(y_pred, config.epsilon())), ops.cast(input_length, "int32")
    strategy, blank = "greedy" if greedy else "beam_search", y_pred.shape[-1] - 1
    paths, scores = ops.ctc_decode(logits, sizes, strategy, beam_width, top_paths, True, blank)
    return list(ops.unstack(paths)), scores


@_enter
def _ctc_label_dense_to_sparse(labels: Any, label_lengths: Any) -> Any:
    values = ops.convert_to_numpy(labels)
    is_kept = np.arange(values.shape[1]) < ops.convert_to_numpy(label_lengths).reshape(-1, 1)
    return build_sparse(
        ops.array(np.argwhere(is_kept), "int32"), ops.array(values[is_kept]), values.shape
    )


@_enter
def _conv2d_transpose(
    x: Tensor,
    kernel: Tensor,
    output_shape: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Tensor:
    start = 2 if (data_format or config.image_data_format()) == "channels_first" else 1
    y = ops.conv_transpose(x, kernel, strides, "valid", (0, 0), data_format, dilation_rate)
    for axis in (start, start + 1):  # the gradient of a convolution from `output_shape`
        extra = y.shape[axis] - output_shape[axis]
        before = max(extra, 0) // 2 if padding == "same" else 0
        y = ops.pad(y, [(0, max(-extra, 0) * (at == axis)) for at in range(4)])
        y = ops.take(y, ops.arange(before, before + output_shape[axis]), axis)
    return y


def _conv(
    x: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    if padding == "causal":
        reach = (kernel.shape[0] - 1) * int(np.ravel(dilation_rate)[0])
        x, padding = layers.ZeroPadding1D((reach, 0), data_format)(x), "valid"
    return ops.conv(x, kernel, strides, padding, data_format, dilation_rate)


def _pool(
    x: Tensor,
    pool_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
) -> Tensor:
    pool = {"max": ops.max_pool, "avg": ops.average_pool}[pool_mode]
    return pool(x, pool_size, strides, padding, data_format)


@_enter
def _rnn(
    step_function: Any,
    inputs: Tensor,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    def swapped(x: Tensor) -> Tensor:
        return x if time_major else ops.swapaxes(x, 0, 1)

    def step(carry: Any, given: Any) -> tuple[Any, Tensor]:
        y, states = step_function(given[0], (*carry[1:], *(constants or ())))
        new = [y, *states]
        if mask is not None:
            kept = [ops.zeros_like(y) if zero_output_for_mask else carry[0], *carry[1:]]
            new = [_switch(given[1], *pair) for pair in zip(new, kept, strict=True)]
        return new, new[0]

    xs = [swapped(x)[:input_length] for x in (inputs, mask) if x is not None]
    xs = [ops.flip(x, 0) for x in xs] if go_backwards else xs
    first = ops.zeros_like(step_function(xs[0][0], (*initial_states, *(constants or ())))[0])
    (last, *states), ys = ops.scan(step, [first, *initial_states], xs, unroll=unroll or 1)
    return last, swapped(ys if return_all_outputs else ys[-1:]), states


@_enter
def _gradients(loss: Any, variables: Any) -> Any:
    raise RuntimeError(
        "`backend.gradients` needs a graph of TensorFlow 1. Use `cornu.value_and_grad`, or "
        "`tf.GradientTape`."
    )


def _elementwise_loss(fn: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The losses average over the last axis, and these do not."""
    return lambda target, output, *args, **kwargs: fn(
        ops.expand_dims(target, -1), ops.expand_dims(output, -1), *args, **kwargs
    )


FUNCTIONS |= {
    "arange": lambda start, stop=None, step=1, dtype="int32": ops.arange(start, stop, step, dtype),
    "argmax": lambda x, axis=-1: ops.argmax(x, axis),
    "argmin": lambda x, axis=-1: ops.argmin(x, axis),
    "batch_flatten": lambda x: ops.reshape(x, (-1, math.prod(ops.shape(x)[1:]))),
    "batch_get_value": lambda tensors: list(map(_get_value, tensors)),
    "batch_normalization": lambda x, mean, var, beta, gamma, axis=-1, epsilon=1e-3: ops.add(
        ops.subtract(x, mean) * ops.rsqrt(ops.add(var, epsilon)) * (1 if gamma is None else gamma),
        0 if beta is None else beta,
    ),
    "binary_crossentropy": ops.binary_crossentropy,
    "binary_focal_crossentropy": _elementwise_loss(losses.binary_focal_crossentropy),
    "cast_to_floatx": lambda x: (
        ops.cast(x, config.floatx()) if ops.is_tensor(x) else np.asarray(x, config.floatx())
    ),
    "categorical_crossentropy": ops.categorical_crossentropy,
    "categorical_focal_crossentropy": lambda target, output, *args, **kwargs: (
        losses.categorical_focal_crossentropy(target, output, *args, **kwargs)
    ),
    "concatenate": lambda tensors, axis=-1: ops.concatenate(tensors, axis),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _conv),
    "count_params": lambda x: math.prod(x.shape),
    "cumprod": lambda x, axis=0: ops.cumprod(x, axis),
    "cumsum": lambda x, axis=0: ops.cumsum(x, axis),
    "depthwise_conv2d": lambda x, depthwise_kernel, *args, **kwargs: ops.depthwise_conv(
        x, depthwise_kernel, *args, **kwargs
    ),
    "dropout": lambda x, level, noise_shape=None, seed=None: random.dropout(
        x, level, noise_shape, seed
    ),
    "elu": ops.elu,
    "eval": _get_value,
    "expand_dims": lambda x, axis=-1: ops.expand_dims(x, axis),
    "eye": lambda size, dtype=None, name=None: _variable(np.eye(size), dtype, name),
    "flatten": ops.ravel,
    "foldr": lambda fn, elems, initializer=None, name=None: _foldl(
        fn, ops.flip(elems, 0), initializer
    ),
    "gather": lambda reference, indices: ops.take(reference, indices, 0),
    "hard_sigmoid": activations.legacy_hard_sigmoid,
    "in_top_k": lambda predictions, targets, k: ops.in_top_k(targets, predictions, k),
    "int_shape": static_shape,
    "is_sparse": lambda tensor: local.engine.is_sparse(tensor) or getattr(tensor, "sparse", False),
    "l2_normalize": lambda x, axis=None: ops.multiply(
        x, ops.rsqrt(ops.maximum(ops.sum(ops.square(x), axis, True), 1e-12))
    ),
    "map_fn": lambda fn, elems, name=None, dtype=None: ops.map(fn, elems),
    "moving_average_update": lambda x, value, momentum: x.assign(
        x * momentum + ops.multiply(value, 1 - momentum)
    ),
    "name_scope": cornu.name_scope,
    "ones": _stored(np.ones),
    "ones_like": lambda x, dtype=None, name=None: ops.ones_like(x, dtype),
    "permute_dimensions": lambda x, pattern: ops.transpose(x, pattern),
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    "pow": lambda x, a: ops.power(x, a),
    "random_bernoulli": lambda shape, p=0.0, dtype=None, seed=None: ops.cast(
        random.uniform(shape, seed=seed) < p, dtype or config.floatx()
    ),
    "random_normal": random.normal,
    "random_normal_variable": lambda shape, mean, scale, dtype=None, name=None, seed=None: (
        _variable(random.normal(shape, mean, scale, dtype, seed), dtype, name)
    ),
    "random_uniform": random.uniform,
    "random_uniform_variable": lambda shape, low, high, dtype=None, name=None, seed=None: _variable(
        random.uniform(shape, low, high, dtype, seed), dtype, name
    ),
    "relu": lambda x, alpha=0.0, max_value=None, threshold=0.0: activations.relu(
        x, alpha, max_value, threshold
    ),
    "repeat": lambda x, n: ops.repeat(ops.expand_dims(x, 1), n, 1),
    "repeat_elements": lambda x, rep, axis: ops.repeat(x, rep, axis),
    "reshape": lambda x, shape: ops.reshape(x, shape),
    "resize_images": lambda x, height_factor, width_factor, data_format, interpolation="nearest": (
        layers.UpSampling2D((height_factor, width_factor), data_format, interpolation)(x)
    ),
    "resize_volumes": lambda x, depth_factor, height_factor, width_factor, data_format: (
        layers.UpSampling3D((depth_factor, height_factor, width_factor), data_format)(x)
    ),
    "reverse": lambda x, axes: ops.flip(x, axes),
    "separable_conv2d": ops.separable_conv,
    "set_value": lambda x, value: _batch_set_value([(x, value)]),
    "shape": ops.shape,
    "sparse_categorical_crossentropy": lambda target, output, from_logits=False, axis=-1, **more: (
        losses.sparse_categorical_crossentropy(target, output, from_logits, axis=axis, **more)
    ),
    "spatial_2d_padding": lambda x, padding=1, data_format=None: layers.ZeroPadding2D(
        padding, data_format
    )(x),
    "spatial_3d_padding": lambda x, padding=1, data_format=None: layers.ZeroPadding3D(
        padding, data_format
    )(x),
    "sqrt": lambda x: ops.sqrt(ops.maximum(x, 0)),
    "stack": lambda x, axis=0: ops.stack(x, axis),
    "stop_gradient": functools.partial(cornu.tree.map_structure, ops.stop_gradient),
    "temporal_padding": lambda x, padding=1: layers.ZeroPadding1D(padding, "channels_last")(x),
    "tile": lambda x, n: ops.tile(x, n),
    "to_dense": lambda tensor: ops.convert_to_tensor(tensor, sparse=False),
    "transpose": ops.transpose,
    "truncated_normal": random.truncated_normal,
    "update": lambda x, new_x: x.assign(new_x),
    "update_add": lambda x, increment: x.assign_add(increment),
    "update_sub": lambda x, decrement: x.assign_sub(decrement),
    "zeros": _stored(np.zeros),
    "zeros_like": lambda x, dtype=None, name=None: ops.zeros_like(x, dtype),
}
