"""Products with a large matrix on the CPU, as a custom call to cornu's own kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cornu.common.registry import COMPOSITES
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.engines.cpu import build, matmul
from cornu.engines.quantized_matrix import QuantizedMatrix

_TARGET = "cornu_matmul_1"  # programs on disk know the call by this: rename it if it changes


@functools.cache
def _is_registered() -> bool:
    library = build.library("xla.cc", f"-I{jax.ffi.include_dir()}")
    if library is not None:
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.product), platform="cpu")
    return library is not None


def _product(x: Tensor, matrix: QuantizedMatrix, bias: Tensor | None) -> Any:
    # XLA cannot split a custom call over devices, and other runtimes do not know it.
    is_alone = jax.default_backend() == "cpu" and jax.device_count() == 1 and not local.exporting
    if not (is_alone and type(x.shape[0]) is int and x.size) or x.dtype.itemsize > 4:
        return NotImplemented
    if (numbers := matmul.describe(local.engine, x, matrix)) is None or not _is_registered():
        return NotImplemented
    codes, scale, zero, groups = matrix.codes, matrix.scale, matrix.zero, matrix.groups
    form = matrix._replace(codes=None, scale=None, zero=None, groups=None)
    return _call(local.engine, form, numbers)(x, codes, scale, zero, groups, bias)


@functools.lru_cache(maxsize=1024)
def _call(engine: Any, form: QuantizedMatrix, numbers: tuple[int, ...]) -> Callable[..., Tensor]:
    def formula(x: Tensor, codes: Tensor, scale: Any, zero: Any, groups: Any, bias: Any) -> Tensor:
        matrix = form._replace(codes=codes, scale=scale, zero=zero, groups=groups)
        with scoped(engine=engine):
            y = COMPOSITES["quantized_matmul"](x, *matrix)
        return y if bias is None else y + bias

    @jax.custom_jvp  # type: ignore[untyped-decorator]
    def call(x: Tensor, *rest: Tensor | None) -> Tensor:
        result = jax.ShapeDtypeStruct((len(x), form.outputs), jnp.float32)
        operands = [np.zeros(0, "float32") if t is None else t for t in rest]
        run = jax.ffi.ffi_call(_TARGET, result, vmap_method="sequential")
        return run(x.astype(jnp.float32), *operands, np.int32([len(x), *numbers, 0])).astype(x.dtype)

    call.defjvp(lambda primals, tangents: jax.jvp(formula, primals, tangents))
    return jax.jit(call, inline=True)  # type: ignore[no-any-return]


def quantized_matmul(x: Tensor, *matrix: Any) -> Any:
    """Compute the composite of this name, or give `NotImplemented`."""
    return _product(x, QuantizedMatrix(*matrix), None)


def matvec(x: Tensor, matrix: Tensor, transposed: bool, bias: Tensor | None) -> Any:
    """Compute the composite of this name, or give `NotImplemented`."""
    return _product(x, QuantizedMatrix(matrix, matrix.shape, transposed), bias)
