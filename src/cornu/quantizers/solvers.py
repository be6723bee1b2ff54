"""GPTQ (Frantar et al., 2022) and AWQ (Lin et al., 2023), for a matrix with a row per input."""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from cornu.engines.base import Array
from cornu.quantizers.configs import AWQConfig, GPTQConfig

_BLOCK = 32  # rows whose errors reach the later rows in one matrix product
_SHARES = np.linspace(1, 0.55, 10, dtype="float32")  # of a group's range, for AWQ to keep


class InputStatistics:
    """Running sums over a layer's calibration inputs."""

    def __init__(self, features: int) -> None:
        self.count = 0
        self.products, self.sizes = np.zeros((features, features)), np.zeros(features)

    def add(self, samples: Array) -> None:
        """Accumulate a matrix with a row for each sample."""
        self.count += len(samples)
        self.products += samples.T @ samples
        self.sizes += np.abs(samples).sum(0)

    def of(self, features: slice) -> InputStatistics:
        """Return the statistics of some features."""
        part = copy.copy(self)
        part.products, part.sizes = self.products[features, features], self.sizes[features]
        return part


class Grid(NamedTuple):
    """The floats `(code - zero) * scale`, for codes from 0 to `top`."""

    scale: Array
    zero: Array
    top: int

    @classmethod
    def spanning(cls, low: Array, high: Array, bits: int, symmetric: bool = False) -> Grid:
        """Fit one to a range, widened to hold zero."""
        low, high, top = np.minimum(low, 0), np.maximum(high, 0), 2**bits - 1
        span = 2 * np.maximum(high, -low) if symmetric else high - low
        scale = np.maximum(span / top, 1e-12)
        zero = np.full_like(scale, 2 ** (bits - 1)) if symmetric else np.rint(-low / scale)
        return cls(scale, zero, top)

    def codes(self, weights: Array) -> Array:
        """Return the nearest codes, as floats."""
        return np.clip(np.rint(weights / self.scale) + self.zero, 0, self.top)  # type: ignore[no-any-return]

    def values(self, codes: Array) -> Array:
        """Return the floats that codes stand for."""
        return (codes - self.zero) * self.scale  # type: ignore[no-any-return]


def _groups(rows: int, size: int) -> list[slice]:
    size = rows if size == -1 else size
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def _assemble(codes: Array, grids: list[Grid], groups: list[slice]) -> dict[str, Array]:
    return {
        "codes": codes,
        "scale": np.stack([np.broadcast_to(grid.scale, codes.shape[1]) for grid in grids]),
        "zero": np.stack([np.broadcast_to(grid.zero, codes.shape[1]) for grid in grids]),
        "groups": np.repeat(np.arange(len(groups)), [g.stop - g.start for g in groups]),
    }


def _inverse_hessian_cholesky(hessian: Array, damping: float) -> Array:
    """Return the upper Cholesky factor of the inverse Hessian."""
    from scipy import linalg  # slow to import

    diagonal = np.diag(hessian)
    hessian = hessian + np.diag(np.where(diagonal > 0, 0, 1) + damping * diagonal.mean())
    try:  # factoring it backwards and inverting that is the same, at a third of the work
        backwards = linalg.cholesky(hessian[::-1, ::-1], lower=True)[::-1, ::-1]
    except linalg.LinAlgError as error:
        raise ValueError("GPTQ needs more samples or a higher `hessian_damping`.") from error
    return linalg.lapack.dtrtri(backwards)[0].astype("float32")  # type: ignore[no-any-return]


def gptq(
    weights: Array, statistics: InputStatistics | None, config: GPTQConfig
) -> dict[str, Array]:
    """Return codes, scale, zero point and each row's group. Without `statistics`, just round."""
    rows = np.arange(len(weights))
    if statistics is not None and config.activation_order:
        rows = np.argsort(-np.diag(statistics.products), kind="stable")
    spread = None
    if statistics is not None:
        spread = _inverse_hessian_cholesky(
            statistics.products[np.ix_(rows, rows)], config.hessian_damping
        )
    weights, codes, grids = weights[rows], np.empty_like(weights), []
    axis, groups = 0 if config.per_channel else None, _groups(len(rows), config.group_size)
    for group in groups:
        bounds = weights[group].min(axis), weights[group].max(axis)
        grids.append(grid := Grid.spanning(*bounds, config.weight_bits, config.symmetric))
        if spread is None:
            codes[group] = grid.codes(weights[group])
            continue
        for start in range(group.start, group.stop, _BLOCK):
            stop = min(start + _BLOCK, group.stop)
            faults = np.empty_like(weights[start:stop])
            for done, row in enumerate(range(start, stop)):
                wanted = weights[row] - spread[start:row, row] @ faults[:done]
                codes[row] = grid.codes(wanted)
                faults[done] = (wanted - grid.values(codes[row])) / spread[row, row]
            weights[stop:] -= spread[start:stop, stop:].T @ faults
    found, back = _assemble(codes, grids, groups), np.argsort(rows)
    return found | {"codes": codes[back], "groups": found["groups"][back]}


def awq(weights: Array, statistics: InputStatistics | None, config: AWQConfig) -> dict[str, Array]:
    """Like `gptq`, and also give the "stretch" that each row was multiplied by."""
    groups, bits = _groups(len(weights), config.group_size), config.weight_bits

    def grid_of(block: Array, share: Array | float = 1) -> Grid:
        return Grid.spanning(block.min(0) * share, block.max(0) * share, bits)

    def fault(block: Array, share: float = 1) -> Array:
        grid = grid_of(block, share)
        return grid.values(grid.codes(block)) - block

    stretch, shares = np.ones((len(weights), 1), "float32"), [1] * len(groups)
    if statistics is not None:
        hessian = (statistics.products / statistics.count).astype("float32")
        sizes = np.maximum(statistics.sizes / max(statistics.sizes.max(), 1e-30), 1e-4)[:, None]

        def loss(stretch: Array) -> float:
            faults = np.concatenate([fault(weights[g] * stretch[g]) for g in groups]) / stretch
            return float(np.vdot(hessian @ faults, faults))

        powers = np.arange(config.num_grid_points) / config.num_grid_points
        tried = [(sizes**p / np.sqrt(sizes.min() ** p)).astype("float32") for p in powers]
        stretch = min(tried, key=loss)
        for at, g in enumerate(groups if config.apply_clip else ()):
            faults = (fault(weights[g] * stretch[g], share) / stretch[g] for share in _SHARES)
            shares[at] = _SHARES[np.argmin([(hessian[g, g] @ f * f).sum(0) for f in faults], 0)]
    weights = weights * stretch
    grids = [grid_of(weights[g], share) for g, share in zip(groups, shares, strict=True)]
    codes = np.concatenate([grid.codes(weights[g]) for g, grid in zip(groups, grids, strict=True)])
    return _assemble(codes, grids, groups) | {"stretch": stretch[:, 0]}


def least_squares_int4(matrix: Array, size: int) -> tuple[Array, Array, Array]:
    """Give codes, scales and zero points for groups of rows, from the best of a few ranges."""
    rows, columns = matrix.shape
    size = min(size, rows)
    x = np.pad(matrix, [(0, -rows % size), (0, 0)]).reshape(-1, size, columns)
    codes, scale, zero = map(np.stack, zip(*map(_best_range, x), strict=True))
    return codes.reshape(-1, columns)[:rows].astype("int8"), scale, zero.astype("int8")


def _best_range(group: Array) -> tuple[Array, Array, Array]:
    low, high = np.minimum(group.min(0), 0), np.maximum(group.max(0), 0)
    shares = np.linspace(1.1, 0.8, 7, dtype=group.dtype)[:, None, None]
    scale = np.maximum((high - low) * shares / 15, 1e-7)
    zero = np.clip(np.rint(-0.5 - (high + low) / 2 / scale), -8, 7)
    steps = np.clip(np.rint(group / scale) + zero, -8, 7) - zero
    products, squares = (np.sum(steps * y, 1, keepdims=True) for y in (group, steps))
    scale = np.where(products > 0, products / np.maximum(squares, 1), scale)
    best = np.argmax(products * scale, 0)[None]  # what the fit takes off the squared error
    codes, scale, zero = (np.take_along_axis(y, best, 0)[0] for y in (steps + zero, scale, zero))
    return codes, scale[0], zero[0]
