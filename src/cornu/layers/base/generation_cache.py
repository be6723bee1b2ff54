"""What layers remember of earlier positions while `cornu.generate` feeds in new ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from cornu import ops
from cornu.common.state import local, scoped
from cornu.common.types import Config, Nest, Tensor
from cornu.core.call_stack import outside_traces
from cornu.core.variable import Variable
from cornu.ops.composites import write_positions
from cornu.ops.masks import intersect
from cornu.ops.nn.attention_masks import visible
from cornu.ops.sizes import along, positions


class GenerationCache:
    """Tells a layer's `cached_call` where its inputs lie in the text, and keeps its state.

    `cornu.generate` makes it. Each call brings the next few positions of each row of the batch.
    Rows may be at different places, and those with fewer new tokens end in padding.

    Args:
        capacity: The most positions that a row will have.

    Attributes:
        positions: Each input's place in its text, from 0, with the shape `(batch, length)`. It is
            0 for padding.
        mask: Of the same shape, and false for padding, which must not change the state.

    Example:
        >>> class RunningSum(cornu.Layer):
        ...     def call(self, x):
        ...         return ops.cumsum(x, axis=1)
        ...
        ...     def cached_call(self, cache, x):
        ...         total = cache.variable((x.shape[0], 1, x.shape[2]), x.dtype)
        ...         y = total + ops.cumsum(ops.where(cache.mask[..., None], x, 0), axis=1)
        ...         total.assign(y[:, -1:])
        ...         return y
        >>> model = cornu.Sequential([cornu.layers.Embedding(9, 9), RunningSum()])
        >>> len(cornu.generate(model, [1, 2], max_new_tokens=3))
        3
    """

    positions: Tensor
    mask: Tensor

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._variables: list[Variable] = []  # in the order in which a call asks for them
        self._asked = 0
        self._is_vouched_for = False  # what runs now knows about positions

    def variable(self, shape: Sequence[int], dtype: Any = "float32") -> Variable:
        """Give a piece of state, which starts as zeros and lasts from one call to the next.

        Ask for the same pieces in the same order in each call. A layer that the model uses twice
        gets separate ones.

        Args:
            shape: Its shape, with the batch axis. It must not depend on the inputs' length.
            dtype: Its dtype.
        """
        at, self._asked = self._asked, self._asked + 1
        if at == len(self._variables):
            with outside_traces():
                made = Variable("zeros", shape, dtype, trainable=False, autocast=False)
            self._variables.append(made)
        return self._variables[at]

    def history(self, x: Tensor, count: int) -> Tensor:
        """Give `x` with the positions that came before it in front: zeros, before the text began.

        Args:
            x: Of shape `(batch, length, ...)`.
            count: How many earlier positions to add.
        """
        batch, _, *features = x.shape
        earlier = self.variable((batch, count, *features), ops.dtype(x))
        joined = ops.concatenate([earlier, x], 1)
        last = ops.reshape(
            self._counts[:, None] + positions(count), (batch, count, *[1] * len(features))
        )
        earlier.assign(ops.take_along_axis(joined, last, 1))
        return joined

    @contextlib.contextmanager
    def _feeding(self, starts: Tensor, counts: Tensor, length: int) -> Iterator[None]:
        """Let a model run on `length` inputs a row, of which `counts` follow `starts` others."""
        offsets = positions(length)
        self._starts, self._counts, self._asked = starts, counts, 0
        self.mask = ops.less(offsets, counts[:, None])
        self.positions = ops.where(self.mask, starts[:, None] + offsets, 0)
        # Padding is stored in the last place, which nothing sees before it is written again.
        self._places = ops.where(self.mask, self.positions, self.capacity - 1)
        try:
            with scoped(cache=self):
                yield
        finally:  # they may belong to a trace
            del self._starts, self._counts, self._places, self.mask, self.positions

    @contextlib.contextmanager
    def _vouching(self) -> Iterator[None]:
        before, self._is_vouched_for = self._is_vouched_for, True
        try:
            yield
        finally:
            self._is_vouched_for = before

    def _reset(self) -> None:
        for variable in self._variables:
            variable.assign(ops.zeros(variable.shape, variable.dtype))

    def _call(self, layer: Any, args: tuple[Any, ...], kwargs: Config) -> Nest:
        """Run a layer by its `cached_call`, if that stands for its `call`."""
        if has_cached_call(layer):
            with self._vouching():
                if (y := layer.cached_call(self, *args, **kwargs)) is not NotImplemented:
                    return y
        return layer.call(*args, **kwargs)

    def _is_along_text(self, *xs: Tensor) -> bool:
        """Tell whether these tensors start with the axes of the model's inputs."""
        return all(tuple(x.shape[:2]) == tuple(self.mask.shape) for x in xs)

    def _keys_so_far(
        self, key: Tensor, value: Tensor, key_mask: Tensor | None, window: int | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Store keys and values. Give all of the cache's, and which of them each query sees."""
        key, value = self._stored(key), self._stored(value)
        if key_mask is not None:
            column = ops.broadcast_to(key_mask, self.mask.shape)[:, :, None, None]
            key_mask = ops.transpose(self._stored(ops.cast(column, "int32")), (0, 2, 3, 1)) > 0
        queries, keys = self.positions[:, None, :, None], along(positions(self.capacity), 3, 4)
        return key, value, intersect(key_mask, visible(None, True, window, queries, keys))

    def _stored(self, x: Tensor) -> Tensor:
        engine, (batch, _, heads, depth) = local.engine, x.shape
        # Heads come first, so that attention reads each in one piece.
        table = self.variable((batch, heads, self.capacity, depth), ops.dtype(x))
        whole = write_positions(table._as_tensor(), x, self._places)
        table.assign(whole)
        return engine.transpose(whole, (0, 2, 1, 3))


def has_cached_call(layer: Any) -> bool:
    """Tell whether a layer has a `cached_call`, whose `call` no subclass has replaced."""
    for owner in (layer, *type(layer).__mro__):
        if "cached_call" in vars(owner):
            return bool(vars(owner)["cached_call"].__qualname__ != "Layer.cached_call")
        if "call" in vars(owner) and (owner is layer or getattr(owner, "_is_users", True)):
            break
    return False
