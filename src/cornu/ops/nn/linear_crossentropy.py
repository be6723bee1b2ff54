"""A linear map and a cross-entropy in chunks of tokens, so that the logits never exist whole."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local, scoped
from cornu.common.types import Selector, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.engines.base import Tensors
from cornu.ops import composites
from cornu.ops.chunks import can_chunk, chunk_count, scan_chunks
from cornu.ops.dispatch import float_op
from cornu.ops.fusable import fusable
from cornu.ops.half_precision import upcast
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.indexing import as_indices
from cornu.ops.sizes import flat, positions
from cornu.transforms.gradients import pull_back

# Logits in a chunk: few enough for a CPU's cache, and enough to keep a GPU busy.
_CHUNK = {False: 1 << 22, True: 1 << 27}
_FEWEST_ROWS = 256  # each chunk reads the kernel and adds to its gradient
_GRADIENTS = ("x", "kernel", "bias")


class Projection(NamedTuple):
    """The logits `x @ kernel + bias`, perhaps under a soft cap, before they are computed."""

    x: Tensor
    kernel: Tensor
    bias: Tensor | None = None
    cap: float | None = None

    def logits(self) -> Tensor:
        """Compute them whole."""
        return composites.soft_cap(composites.linear(self.x, self.kernel, self.bias), self.cap)

    @property
    def chunk_rows(self) -> int:
        """How many tokens to take at a time."""
        return max(_CHUNK[local.engine.is_accelerated()] // self.kernel.shape[1], _FEWEST_ROWS)

    def needs_chunks(self) -> bool:
        """Tell whether the logits may be larger than one chunk."""
        tokens = self.x.shape[:-1]
        return not all(isinstance(n, int) for n in tokens) or math.prod(tokens) > self.chunk_rows


@float_op
def linear_cross_entropy(
    inputs: TensorLike,
    kernel: TensorLike,
    labels: Selector,
    bias: TensorLike | None = None,
    ignore_class: int | None = None,
    reduction: str | None = "mean",
    logit_soft_cap: float | None = None,
) -> Tensor:
    """Compute the cross-entropy of the logits `inputs @ kernel + bias`, without holding them all.

    In a language model the logits, one for each token and word, can take more memory than all else.
    This op goes through the tokens in chunks, for the loss and for its gradients. `fit` and
    `evaluate` do so by themselves; use the op in a training step of your own.

    Args:
        inputs: The last hidden states, of shape `(..., features)`.
        kernel: Of shape `(features, classes)`. For tied weights, transpose the embeddings.
        labels: Class indices, of shape `(...)`.
        bias: Of shape `(classes,)`.
        ignore_class: A label whose tokens have no loss and do not count, such as -100 for padding.
        reduction: "mean" or "sum" over the tokens that count, or None for the loss of each. With
            None, the backward pass has to compute the logits again, which takes a third longer.
        logit_soft_cap: If given, the logits become `cap * tanh(logits / cap)`.

    Returns:
        A scalar, or without a reduction the shape of `labels`. It is at least float32.

    Example:
        >>> hidden, kernel = ops.ones((2, 3, 8)), ops.zeros((8, 100))
        >>> labels = [[5, 7, -100], [1, 2, 3]]
        >>> loss = ops.linear_cross_entropy(hidden, kernel, labels, ignore_class=-100)
        >>> round(float(loss), 3)  # log(100)
        4.605
    """
    errors.one_of("reduction", reduction, ("mean", "sum", "none", None))
    cap = None if logit_soft_cap is None else errors.positive("logit_soft_cap", logit_soft_cap)
    shapes = [None if x is None else tuple(x.shape) for x in (inputs, kernel, labels, bias)]
    if (
        len(kernel.shape) != 2
        or shapes_differ(tuple(inputs.shape), (*labels.shape, kernel.shape[0]))
        or (bias is not None and shapes_differ(tuple(bias.shape), (kernel.shape[1],)))
    ):
        raise ShapeError(
            "Inputs, kernel, labels and bias need the shapes (..., features), (features, classes), "
            f"(...) and (classes,), but have {shapes}."
        )
    engine, projection = local.engine, Projection(inputs, kernel, bias, cap)
    kept = None if ignore_class is None else ew.not_equal(labels, ignore_class)
    if reduction in (None, "none"):
        return score(projection, labels, kept)["losses"]
    total = score(projection, labels, kept, summed=True)["total"]
    if reduction == "sum":
        return total
    count = math.prod(engine.shape(labels)) if kept is None else reductions.sum(kept)
    return ew.divide_no_nan(total, to_tensor(count, engine.dtype(total)))


def score(
    projection: Projection,
    labels: Tensor,
    kept: Tensor | None,
    summed: bool = False,
    weights: Tensor | None = None,
    extras: tuple[str, ...] = (),
) -> dict[str, Tensor]:
    """Give each token's "losses", and the `extras` that `crossentropy_in_chunks` knows.

    Args:
        projection: The logits.
        labels: Their classes.
        kept: False for tokens whose label is to be ignored.
        summed: Whether to give the weighted "total" too. Then only that has a gradient.
        weights: Constants that broadcast to the labels, for the total.
        extras: "best" and "rank".
    """
    engine, sizes = local.engine, local.engine.shape(labels)
    dtype = engine.dtype(projection.x)
    wide = "float64" if dtype == "float64" else "float32"
    labels = flat(as_indices(labels if kept is None else ew.where(kept, labels, 0)))
    rows = projection._replace(x=flat(projection.x, 0, len(sizes)))
    factors = engine.full(sizes, 1, wide) if kept is None else to_tensor(kept, wide)
    factors = flat(factors if weights is None else factors * to_tensor(weights, wide))
    if _has_own_gradient():
        # In float16, a gradient from the forward pass would miss the loss scale, and so its range.
        is_early = summed and dtype != "float16"
        found = _with_gradients(rows, labels, factors, is_early, extras)
    else:
        logits = upcast(rows.logits())
        found = _rank(logits, labels, extras)
        found["losses"] = composites.sparse_crossentropy(labels, logits)
    if kept is not None:
        found["losses"] = ew.where(flat(kept), found["losses"], 0)
    total = found.pop("total", None)
    if summed:
        value = reductions.sum(found["losses"] * factors)
        total = value if total is None else value + total
    found = {name: engine.reshape(x, sizes) for name, x in found.items()}
    return found | {"total": total} if summed else found


def _has_own_gradient() -> bool:
    return can_chunk() and (local.engine.has_custom_gradients() or not local.gradient_depth)


def _with_gradients(
    rows: Projection, labels: Tensor, weights: Tensor, is_early: bool, extras: tuple[str, ...]
) -> dict[str, Tensor]:
    """Score constants, and attach the gradients: to the losses, or if early to a "total" of zero.

    A total's gradients are known up to a factor, so they can be taken while each chunk is at hand.
    """
    engine, chunk, dtype = local.engine, rows.chunk_rows, local.engine.dtype(rows.x)
    xs = {name: x for name, x in zip(_GRADIENTS, rows, strict=False) if x is not None}
    early = tuple(name for name, x in xs.items() if is_early and engine.wants_gradient(x))
    inputs = [labels, *xs.values()]

    def run(tensors: Tensors, wanted: tuple[str, ...]) -> Tensors:
        weights, labels, x, kernel, *bias = tensors
        with scoped(engine=engine):  # torch may run the backward pass in a thread of its own
            arrays = x, kernel, bias[0] if bias else None, labels, weights
            return crossentropy_in_chunks(*arrays, rows.cap, wanted, chunk)

    wanted = ("losses", *extras, *early)
    fixed = [weights, labels, *map(engine.stop_gradient, xs.values())]
    found = dict(zip(wanted, run(fixed, wanted), strict=True))

    def recompute(inputs: Tensors, upstream: Tensors) -> Tensors:
        return [None, *[engine.cast(g, dtype) for g in run([*upstream, *inputs], tuple(xs))]]

    def rescale(saved: Tensors, upstream: Tensors) -> Tensors:
        given, grads = saved[: -len(early)], saved[-len(early) :]
        again = functools.partial(pull_back, functools.partial(run, wanted=early))
        grads = engine.with_gradient(grads, given, again)  # for a second derivative
        scaled = {
            name: engine.cast(engine.multiply(grad, upstream[0]), dtype)
            for name, grad in zip(early, grads, strict=True)
        }
        return [None, None, *map(scaled.get, xs), *[None] * len(early)]

    if early:
        zero = engine.full((), 0, engine.dtype(weights))
        saved = [weights, *inputs, *map(found.pop, early)]
        (found["total"],) = engine.with_gradient([zero], saved, rescale)
    else:
        (found["losses"],) = engine.with_gradient([found["losses"]], inputs, recompute)
    return found


def _rank(logits: Tensor, labels: Tensor, extras: tuple[str, ...]) -> dict[str, Tensor]:
    engine, found = local.engine, {}
    if "best" in extras:
        found["best"] = engine.argmax(logits, 1)
    if "rank" in extras:
        own = engine.take_along_axis(logits, labels[:, None], 1)
        found["rank"] = reductions.sum(ew.logical_or(ew.greater(logits, own), ew.isnan(own)), 1)
    return found


@fusable
def crossentropy_and_gradient(labels: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Give the loss of each row of a matrix of logits, and its gradient by that row."""
    engine, column = local.engine, labels[:, None]
    largest = engine.stop_gradient(reductions.max(logits, 1, True))
    weights = ew.exp(logits - largest)
    total = reductions.sum(weights, 1, True)
    losses = largest - engine.take_along_axis(logits, column, 1) + ew.log(total)
    is_label = ew.equal(column, positions(engine.shape(logits)[1]))
    return losses[:, 0], weights / total - to_tensor(is_label, engine.dtype(logits))


@fusable
def crossentropy_in_chunks(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    weights: Tensor,
    cap: float | None,
    wanted: tuple[str, ...],
    chunk: int,
) -> Tensors:
    """Score a matrix of tokens, `chunk` rows at a time, and give the results that are `wanted`.

    For each token those are the "losses", the "best" class, and the "rank" of its label: how many
    classes score higher. "x", "kernel" and "bias" are gradients of the weighted sum of the losses.
    All floats are as wide as `weights`.
    """
    engine, dtype, wide = local.engine, local.engine.dtype(x), local.engine.dtype(weights)
    summed = {name: w for name, w in (("kernel", kernel), ("bias", bias)) if name in wanted}
    by_token = [name for name in wanted if name not in summed]

    def body(totals: Tensors, chunks: Tensors) -> tuple[Tensors, Tensors]:
        x, labels, weights = chunks
        logits = upcast(Projection(x, kernel, bias, cap).logits())
        found = _rank(logits, labels, wanted)
        if any(name in wanted for name in _GRADIENTS):
            found["losses"], grad = crossentropy_and_gradient(labels, logits)
            grad = grad if cap is None else grad * (1 - ew.square(logits / cap))
            # The weights go on the small side of each product.
            narrow, column = to_tensor(grad, dtype), weights[:, None]
            rules = {
                "x": lambda: upcast(engine.einsum("tc,fc->tf", narrow, kernel)) * column,
                "kernel": lambda: engine.einsum(
                    "tf,tc->fc", to_tensor(upcast(x) * column, dtype), narrow
                ),
                "bias": lambda: engine.matmul(weights[None], grad)[0],
            }
            found |= {name: upcast(rules[name]()) for name in wanted if name in rules}
        else:
            found["losses"] = composites.sparse_crossentropy(labels, logits)
        totals = [total + found[name] for total, name in zip(totals, summed, strict=True)]
        return totals, [found[name] for name in by_token]

    tokens = engine.shape(x)[0]
    count = chunk_count(tokens, chunk) if can_chunk(tokens) else 1
    zeros = [engine.full(engine.shape(w), 0, wide) for w in summed.values()]
    totals, parts = scan_chunks(body, zeros, [x, labels, weights], 0, count)
    results = dict(zip((*summed, *by_token), (*totals, *parts), strict=True))
    return [results[name] for name in wanted]
