"""For each quantisation mode: the arrays that represent a kernel, and the matmul with them.

Their shapes and meanings are those in Keras' files.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from cornu import ops
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base import Array
from cornu.engines.quantized_matrix import FEW_ROWS, QuantizedMatrix
from cornu.quantizers import float8, packing, rounding, solvers
from cornu.quantizers.configs import QuantizationConfig
from cornu.quantizers.contraction import ContractionSpec
from cornu.quantizers.matmul import dequantize, unpacked
from cornu.quantizers.rounding import AbsMaxQuantizer, straight_through, upcast
from cornu.quantizers.solvers import Grid, InputStatistics
from cornu.serialization.configurable import parameters

Parts = Mapping[str, Tensor]
Layout = dict[str, tuple[tuple[int, ...], str]]


class Scheme:
    """One kernel's quantised form. The layer owns its parts: integer codes, scales and so on."""

    # The names of the parts; "{}" is that of the kernel.
    names: ClassVar[dict[str, str]] = {
        "codes": "{}",
        "scale": "{}_scale",
        "zero": "{}_zero",
        "groups": "g_idx",
        "stretch": "awq_scales",
    }
    trains = False  # the float kernel stays, and the parts are statistics of training

    def __init__(self, contraction: ContractionSpec, config: QuantizationConfig) -> None:
        self.contraction = contraction
        self.config: Any = config

    def layout(self) -> Layout:
        """Return each part's shape and dtype."""
        raise NotImplementedError

    def encode(self, kernel: Array, statistics: InputStatistics | None) -> Parts:
        """Quantise a kernel into its parts. Runs on the host."""
        raise NotImplementedError

    def refit(self, kernel: Array, parts: Parts) -> Parts:
        """Return the parts for a kernel that is close to what `parts` stand for."""
        return self.encode(kernel, None)

    def codes(self, parts: Parts) -> Tensor:
        """Return the codes, unpacked and in the kernel's shape."""
        return parts["codes"]

    def decode(self, parts: Parts) -> Tensor:
        """Dequantise the parts into a float kernel."""
        raise NotImplementedError

    def rows(self, parts: Parts, indices: Tensor) -> Tensor:
        """Return those rows of `decode`."""
        raise NotImplementedError

    def product(self, x: Tensor, parts: Parts) -> Tensor:
        """Multiply inputs by the kernel."""
        if self.config.activation_quantizer is not None:
            codes, scale = self._rounded_inputs(x)
            x = straight_through(x, ops.cast(upcast(codes) / scale, ops.dtype(x)))
        if self.contraction.is_matrix and (matrix := self.matrix(parts)) is not None:
            return self.contraction.multiply_quantized(x, matrix)
        return self.contraction.multiply(x, ops.cast(self.decode(parts), ops.dtype(x)))

    def matrix(self, parts: Parts) -> QuantizedMatrix | None:
        """Give the parts as `quantized_matmul` takes them, if it does."""
        return None

    def _rounded_inputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        quantizer = self.config.activation_quantizer
        return _call(quantizer, ops.stop_gradient(x), axis=self.contraction.summed_inputs)


def _call(quantizer: Any, x: Tensor, **offered: Any) -> tuple[Tensor, Tensor]:
    names, takes_any = parameters(type(quantizer).__call__)
    codes, scale = quantizer(x, **{k: v for k, v in offered.items() if takes_any or k in names})
    return codes, upcast(scale)


def _check_bits(codes: Array, bits: int) -> Array:
    if not -(2 ** (bits - 1)) <= np.min(codes) <= np.max(codes) < 2 ** (bits - 1):
        raise ValueError(f"The `weight_quantizer` gave codes that need more than {bits} bits.")
    return np.asarray(codes, "int8")


def _packed_shape(shape: tuple[int, ...], axis: int, count: int) -> tuple[int, ...]:
    return tuple(-(-size // count) if at == axis else size for at, size in enumerate(shape))


class Int8(Scheme):
    """`codes / scale`, with a scale for each output."""

    def layout(self) -> Layout:
        return {
            "codes": (self.contraction.shape, "int8"),
            "scale": (self.contraction.scale_shape, "float"),
        }

    def encode(self, kernel: Array, statistics: InputStatistics | None) -> Parts:
        quantizer = self.config.weight_quantizer or AbsMaxQuantizer()
        codes, scale = _call(quantizer, kernel, axis=self.contraction.summed, to_numpy=True)
        return {"codes": _check_bits(codes, 8), "scale": self.contraction.stored_scale(scale)}

    def decode(self, parts: Parts) -> Tensor:
        return upcast(parts["codes"]) / self.contraction.kernel_scale(parts["scale"])

    def rows(self, parts: Parts, indices: Tensor) -> Tensor:
        codes, scale = (ops.take(parts[role], indices, axis=0) for role in ("codes", "scale"))
        return upcast(codes) / scale[..., None]

    def matrix(self, parts: Parts) -> QuantizedMatrix:
        flipped = self.contraction.is_flipped
        shape = self.contraction.shape if flipped else self.contraction.matrix
        codes, scale = ops.reshape(parts["codes"], shape), ops.reshape(parts["scale"], (-1,))
        return QuantizedMatrix(codes, shape, flipped, scale=scale)

    def product(self, x: Tensor, parts: Parts) -> Tensor:
        contraction, kernel, wide = self.contraction, parts["codes"], upcast(x)
        if contraction.is_matrix and self.config.activation_quantizer is None:
            return super().product(x, parts)
        scale = ops.reshape(parts["scale"], contraction.per_output)
        is_integer = False
        if self.config.activation_quantizer is not None:
            codes, own = self._rounded_inputs(wide)
            is_integer = ops.dtype(codes) == "int8"
            wide = straight_through(wide * own, ops.cast(codes, ops.dtype(wide)))
            scale = scale * (contraction.input_scale_for_outputs(own) if ops.ndim(own) else own)
        if contraction.is_matrix and not (is_integer and self._gains_from_integers(wide)):
            y = contraction.multiply_quantized(wide, self.matrix(parts)._replace(scale=None))
        else:
            y = contraction.multiply(
                wide, kernel if is_integer else ops.cast(kernel, ops.dtype(wide))
            )
        return ops.cast(y / scale, ops.dtype(x))

    def _gains_from_integers(self, x: Tensor) -> bool:
        """With few rows, only reading the kernel takes time. Gradients are floats in any case."""
        engine, leading = local.engine, x.shape[: -len(self.contraction.summed)]
        is_few = all(type(n) is int for n in leading) and math.prod(leading) <= FEW_ROWS
        if getattr(engine, "keeps_integer_products", False):
            return True
        if local.exporting or "integer_linear" not in engine.fused:
            return False
        return not (engine.wants_gradient(x) or (is_few and not engine.is_accelerated()))


class Int4(Scheme):
    """Two codes to a byte: `codes / scale` per output, or `(codes - zero) * scale` per group."""

    def layout(self) -> Layout:
        matrix, along, size = (
            self.contraction.matrix,
            self.contraction.group_axis,
            self.config.block_size,
        )
        layout = {"codes": (_packed_shape(matrix, self.contraction.pack_axis, 2), "int8")}
        if size in (None, -1):
            return layout | {"scale": ((matrix[1 - along],), "float")}
        groups = _packed_shape(matrix, along, size)
        layout |= {"scale": (groups, "float"), "zero": (groups, "int8")}
        return layout | {"groups": ((matrix[along],), "float32")}

    def encode(self, kernel: Array, statistics: InputStatistics | None) -> Parts:
        contraction, size = self.contraction, self.config.block_size
        matrix, along = kernel.reshape(contraction.matrix), contraction.group_axis
        if size in (None, -1):
            quantizer = self.config.weight_quantizer or AbsMaxQuantizer(value_range=(-8, 7))
            codes, scale = _call(quantizer, matrix, axis=along, to_numpy=True)
            parts = {"scale": np.broadcast_to(np.ravel(scale), matrix.shape[1 - along])}
        else:
            plain = rounding.abs_max_quantize_grouped_with_zero_point
            round_groups = solvers.least_squares_int4 if self.config._fits_scales else plain
            found = round_groups(matrix.swapaxes(0, along), size)
            codes, scale, zero = (part.swapaxes(0, along) for part in found)
            parts = {"scale": scale, "zero": zero, "groups": np.arange(matrix.shape[along]) // size}
        return parts | {"codes": packing.pack_int4(_check_bits(codes, 4), contraction.pack_axis)[0]}

    def _stored(self, parts: Parts) -> QuantizedMatrix:
        spec, zero = self.contraction, parts.get("zero")
        block = 0 if zero is None else self.config.block_size
        return QuantizedMatrix(
            parts["codes"],
            spec.matrix,
            bool(spec.group_axis),
            spec.pack_axis,
            parts["scale"],
            zero,
            block,
        )

    def matrix(self, parts: Parts) -> QuantizedMatrix | None:
        # An `EinsumDense` with its outputs first stores the same values in another shape.
        is_in_order = self.contraction.is_flipped == bool(self.contraction.group_axis)
        return self._stored(parts) if is_in_order else None

    def codes(self, parts: Parts) -> Tensor:
        return ops.reshape(unpacked(self._stored(parts)), self.contraction.shape)

    def decode(self, parts: Parts) -> Tensor:
        return ops.reshape(dequantize(self._stored(parts)), self.contraction.shape)

    def rows(self, parts: Parts, indices: Tensor) -> Tensor:
        taken = {k: ops.take(v, indices, axis=0) for k, v in parts.items() if k != "groups"}
        return dequantize(self._stored(taken))


class Ternary(Scheme):
    """Five signs to a byte, times one scale."""

    threshold: float | None = None

    def layout(self) -> Layout:
        return {
            "codes": (_packed_shape(self.contraction.shape, 1, 5), "uint8"),
            "scale": ((), "float"),
        }

    def encode(self, kernel: Array, statistics: InputStatistics | None) -> Parts:
        signs, scale = rounding.ternarize(kernel, self.threshold)
        return {"codes": packing.pack_ternary(signs, 1)[0], "scale": scale}

    def refit(self, kernel: Array, parts: Parts) -> Parts:
        signs, _ = rounding.ternarize(kernel, float(parts["scale"]) / 2)
        return {**parts, "codes": packing.pack_ternary(signs, 1)[0]}

    def codes(self, parts: Parts) -> Tensor:
        return packing.unpack_ternary(parts["codes"], self.contraction.shape[1], 1)

    def decode(self, parts: Parts) -> Tensor:
        return upcast(self.codes(parts)) * parts["scale"]


class Calibrated(Scheme):
    """GPTQ and AWQ: `(codes - zero) * scale / stretch`, unsigned, with a row for each input."""

    names: ClassVar[dict[str, str]] = Scheme.names | {"codes": "quantized_{}"}

    def layout(self) -> Layout:
        (rows, columns), config = self.contraction.by_input, self.config
        slices, size = self.contraction.slices, config.group_size
        groups = slices * (1 if size == -1 else -(-(rows // slices) // size))
        width = -(-columns // {2: 4, 4: 2}.get(config.weight_bits, 1))
        return {
            "codes": ((rows, width), "uint8"),
            "scale": ((groups, columns), "float"),
            "zero": ((groups, columns), "uint8"),
            **({"stretch": ((rows,), "float")} if config.mode == "awq" else {}),
            "groups": ((rows,), "float32"),
        }

    def _pack(self, codes: Array) -> Tensor:
        bits, codes = self.config.weight_bits, codes.astype("uint8")
        return packing.pack_bits(codes, bits, 1, "uint8")[0] if bits in (2, 4) else codes

    def _unpack(self, packed: Tensor) -> Tensor:
        bits, columns = self.config.weight_bits, self.contraction.by_input[1]
        return packing.unpack_bits(packed, bits, columns, 1, "uint8") if bits in (2, 4) else packed

    def encode(self, kernel: Array, statistics: InputStatistics | None) -> Parts:
        solve, found = solvers.awq if self.config.mode == "awq" else solvers.gptq, []
        for at, matrix in enumerate(
            np.split(self.contraction.to_rows(kernel), self.contraction.slices)
        ):
            rows = slice(at * len(matrix), (at + 1) * len(matrix))
            found.append(own := solve(matrix, statistics and statistics.of(rows), self.config))
            own["groups"] += at * len(own["scale"])
        parts = {role: np.concatenate([own[role] for own in found]) for role in found[0]}
        return parts | {"codes": self._pack(parts["codes"])}

    def refit(self, kernel: Array, parts: Parts) -> Parts:
        groups, top = parts["groups"].astype(int), 2**self.config.weight_bits - 1
        grid = Grid(parts["scale"][groups], parts["zero"][groups], top)
        matrix = self.contraction.to_rows(kernel) * np.reshape(parts.get("stretch", 1), (-1, 1))
        return {**parts, "codes": self._pack(grid.codes(matrix))}

    def codes(self, parts: Parts) -> Tensor:
        return self.contraction.from_rows(self._unpack(parts["codes"]))

    def decode(self, parts: Parts) -> Tensor:
        matrix = dequantize(self.matrix(parts))
        matrix = matrix / parts["stretch"][:, None] if "stretch" in parts else matrix
        return self.contraction.from_rows(matrix)

    def matrix(self, parts: Parts) -> QuantizedMatrix:
        is_paired = self.config.weight_bits == 4
        return QuantizedMatrix(
            parts["codes"] if is_paired else self._unpack(parts["codes"]),
            self.contraction.by_input,
            packed_axis=1 if is_paired else None,
            scale=parts["scale"],
            zero=parts["zero"],
            groups=parts["groups"],
        )

    def product(self, x: Tensor, parts: Parts) -> Tensor:
        contraction = self.contraction
        if not contraction.is_matrix:
            return super().product(x, parts)
        if "stretch" not in parts:
            return contraction.multiply_quantized(x, self.matrix(parts))
        stretch = ops.reshape(parts["stretch"], [contraction.shape[i] for i in contraction.summed])
        y = contraction.multiply_quantized(upcast(x) / stretch, self.matrix(parts))
        return ops.cast(y, ops.dtype(x))


class Float8(Scheme):
    """The float kernel, and for each tensor that is rounded a scale and its recent maxima."""

    _ROUNDED = ("inputs", "kernel", "outputs_grad")
    names: ClassVar[dict[str, str]] = {"codes": "{}"}
    trains = True
    history = 1024

    def layout(self) -> Layout:
        shapes = {"scale": (), "amax_history": (self.history,)}
        return {
            f"{x}_{k}": (shape, "float32") for x in self._ROUNDED for k, shape in shapes.items()
        }

    def encode(self, kernel: Array, statistics: InputStatistics | None) -> Parts:
        return {
            role: np.broadcast_to(not shape, shape) for role, (shape, _) in self.layout().items()
        }

    def refit(self, kernel: Array, parts: Parts) -> Parts:
        return {"codes": kernel}

    def decode(self, parts: Parts) -> Tensor:
        return parts["codes"]

    def product(self, x: Tensor, parts: Parts) -> Tensor:
        inputs, kernel, outputs = (
            (parts[f"{name}_scale"], parts[f"{name}_amax_history"]) for name in self._ROUNDED
        )
        weights = float8.quantize_forward(ops.cast(parts["codes"], ops.dtype(x)), *kernel)
        y = self.contraction.multiply(float8.quantize_forward(x, *inputs), weights)
        return float8.quantize_backward(y, *outputs)


SCHEMES: dict[str, type[Scheme]] = {
    "int8": Int8,
    "int4": Int4,
    "float8": Float8,
    "ternary": Ternary,
    "gptq": Calibrated,
    "awq": Calibrated,
}
