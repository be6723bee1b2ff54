"""Calls the kernels of `engines/cpu` from XLA's programs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cornu.common.registry import COMPOSITES, KernelTable
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.engines.cpu import build, operands
from cornu.engines.cpu.operands import Numbers
from cornu.engines.quantized_matrix import QuantizedMatrix


def _is_alone(x: Tensor, *rest: Any) -> bool:
    """XLA cannot split a custom call over devices, and other runtimes do not know it."""
    is_plain = not local.exporting and all(type(n) is int and n for n in x.shape)
    return is_plain and jax.default_backend() == "cpu" and jax.device_count() == 1


KERNELS = KernelTable(when=_is_alone)
_STILL = (jax.custom_derivatives.SymbolicZero, type(None))  # tangents that move nothing


@functools.cache
def _are_registered() -> bool:
    if (library := build.library("xla.cc", f"-I{jax.ffi.include_dir()}")) is None:
        return False
    for name in ("attention", "product"):
        handler = jax.ffi.pycapsule(getattr(library, name))
        jax.ffi.register_ffi_target(f"cornu_{name}", handler, platform="cpu")
    return True


def _call(name: str, shape: Any, *tensors: Any) -> Tensor:
    result = jax.ShapeDtypeStruct(shape, jnp.float32)
    run = jax.ffi.ffi_call(f"cornu_{name}", result, vmap_method="sequential")
    return run(*(np.zeros(0, "float32") if t is None else t for t in tensors))


def _like(kernel: Callable[..., Tensor], formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Give a kernel the derivatives of its formula."""
    engine, call = local.engine, jax.custom_jvp(kernel)

    def derivative(primals: Any, tangents: Any) -> Any:
        moving = [at for at, t in enumerate(tangents) if not isinstance(t, _STILL)]

        def of_moving(*xs: Tensor) -> Tensor:
            given = dict(zip(moving, xs, strict=True))
            return formula(*(given.get(at, x) for at, x in enumerate(primals)))

        with scoped(engine=engine):
            return jax.jvp(of_moving, *([xs[at] for at in moving] for xs in (primals, tangents)))

    call.defjvp(derivative, symbolic_zeros=True)
    return jax.jit(call, inline=True)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1024)
def _product(form: QuantizedMatrix, numbers: Numbers, reverse_mode: bool) -> Callable[..., Tensor]:
    """Give a function of `x` and the parts: the codes, scale, zero, groups and bias."""
    engine, inputs = local.engine, form.shape[form.transposed]

    def formula(x: Tensor, codes: Tensor, scale: Any, zero: Any, groups: Any, bias: Any) -> Tensor:
        matrix = form._replace(codes=codes, scale=scale, zero=zero, groups=groups)
        with scoped(engine=engine):
            y = COMPOSITES["quantized_matmul"](x, *matrix)
        return y if bias is None else y + bias

    def kernel(backward: bool, x: Tensor, *parts: Tensor | None) -> Tensor:
        shape = len(x), inputs if backward else form.outputs
        integers = np.array([len(x), *numbers, backward], "int32")
        return _call("product", shape, x.astype(jnp.float32), *parts, integers).astype(x.dtype)

    forward = _like(functools.partial(kernel, False), formula)
    if not reverse_mode:
        return forward

    def transposed(upstream: Tensor, *parts: Tensor | None) -> Tensor:
        zeros = jnp.zeros((len(upstream), inputs), upstream.dtype)
        return jax.vjp(lambda x: formula(x, *parts), zeros)[1](upstream)[0]

    def gradients(kept: Any, upstream: Tensor) -> Any:
        x, *parts = kept
        of_x = _like(functools.partial(kernel, True), transposed)(upstream, *parts[:-1], None)
        # The parts are frozen as a rule, and then XLA drops theirs.
        return of_x, *jax.vjp(functools.partial(formula, x), *parts)[1](upstream)

    # The formula's gradient would have XLA dequantise all layers at once.
    call = jax.custom_vjp(lambda *args: forward(*args))
    call.defvjp(lambda *args: (forward(*args), args), gradients)
    return jax.jit(call, inline=True)  # type: ignore[no-any-return]


def _linear(x: Tensor, matrix: QuantizedMatrix, bias: Tensor | None) -> Any:
    numbers = operands.of_product(x, matrix, bias)
    if numbers is None or x.dtype.itemsize > 4 or not _are_registered():
        return NotImplemented
    form = matrix._replace(codes=None, scale=None, zero=None, groups=None)
    product = _product(form, numbers, local.gradient_depth > 0)
    return product(x, matrix.codes, matrix.scale, matrix.zero, matrix.groups, bias)


@KERNELS.register("quantized_matmul")
def _quantized_matmul(x: Tensor, *matrix: Any) -> Any:
    return _linear(x, QuantizedMatrix(*matrix), None)


@KERNELS.register("matvec")
def _matvec(x: Tensor, matrix: Tensor, transposed: bool, bias: Tensor | None) -> Any:
    return _linear(x, QuantizedMatrix(matrix, matrix.shape, transposed), bias)


@functools.lru_cache(maxsize=1024)
def _attention(numbers: Numbers, scale: float) -> Callable[..., Tensor]:
    return _like(
        lambda *xs: _call(
            "attention", xs[0].shape, *xs, np.array(numbers, "int32"), np.full(1, scale, "float32")
        ),
        lambda *xs: COMPOSITES["decode_attention"](*xs, scale, bool(numbers[-1])),
    )


@KERNELS.register("decode_attention")
def _decode_attention(*args: Any) -> Any:
    *tensors, scale, heads_first = args
    if (numbers := operands.of_attention(tensors, heads_first)) is None or not _are_registered():
        return NotImplemented
    return _attention(numbers, scale)(*tensors)
