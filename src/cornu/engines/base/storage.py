"""The storage of variables: the native object that holds a variable's value.

It is a `Parameter` on torch, a `tf.Variable` on TensorFlow, and a plain array on JAX. A variable
has storage on one engine at a time. Other engines and threads read replicas, which are copies,
and a write from another engine moves the variable there. `cornu.core.storage` has those rules.

The defaults suit a library whose tensors are immutable.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar

from cornu.common.types import Tensor
from cornu.engines.base.primitives import Primitives
from cornu.engines.base.tensors import Array, Tensors

# Moves a variable back to the engine and gives its storage, or None if the variable is gone.
Fetch = Callable[[], Tensor | None]


class Storage(Primitives):
    """Making, writing and releasing the storage of variables."""

    has_handles: ClassVar[bool] = False  # storage is an object that native optimizers keep
    updates_rows: ClassVar[bool] = False  # it implements `update_rows`
    reads_storage: ClassVar[bool] = True  # ops may take it without `read`, even after `release`

    def store(self, value: Tensor, trainable: bool, released: Any = None) -> Tensor:
        """Make storage that owns `value`. Its dtype may be a wider one, which `assign` casts to.

        Args:
            value: A tensor that nobody else will change.
            trainable: Whether the library's own autodiff should watch it.
            released: What `release` returned, if the variable has been on this engine before.
        """
        return value

    def assign(self, storage: Tensor, value: Tensor) -> Tensor:
        """Copy `value` into a variable, and give its storage: the same object or a new one."""
        return self.copy(value)

    def read(self, storage: Tensor) -> Tensor:
        """Give a variable's present value, as a tensor that stays valid after `release`."""
        return storage

    def replicate(self, array: Array, trainable: bool, fetch: Fetch) -> Tensor:
        """Make a replica of a variable's value, for reading only. For `fetch`, see `release`."""
        return self.from_numpy(array)

    def release(self, storage: Tensor, fetch: Fetch, owner: object) -> Any:
        """Free the storage of a variable that has moved to another engine or other devices.

        Native code that still holds the storage must either work, by calling `fetch`, or fail. It
        must never see the outdated value.

        Args:
            storage: It is outdated from now on.
            fetch: Brings the variable back, and gives its storage; None if it is gone.
            owner: The variable, if its storage was handed to native code.

        Returns:
            What `store` needs in order to use the same object again.
        """
        return None

    def watch(
        self, tensors: Tensors, before_use: Callable[[], None]
    ) -> contextlib.AbstractContextManager[Any] | None:
        """Give a context manager that calls `before_use` once, before any of `tensors` is used.

        That includes native code in this thread. Give None if a use could go unnoticed.
        """
        return None

    def set_trainable(self, storage: Tensor, trainable: bool) -> None:
        """Tell the library's own autodiff whether to watch a variable."""

    def register_variable_class(self, cls: type) -> None:
        """Let the library's own functions take instances of `cls`. May be called repeatedly."""

    def stand_in(self, variable: Any) -> Tensor:
        """Give a tensor that represents a variable, on an engine that wraps the `concrete` one."""
        return self.full(variable.shape, 0, variable.dtype)

    def update_rows(self, table: Tensor, ids: Tensor, rows: Tensor, in_place: bool) -> Tensor:
        """Give a matrix with new `rows` at `ids`, whose repeats have equal rows.

        Only for an engine with `updates_rows`. With `in_place`, `table` is a variable's storage.
        """
        raise NotImplementedError

    def multiply_in_place(self, storage: Tensors, factor: Tensor) -> bool:
        """Multiply variables by a scalar with no copy, or return False to have ops do it."""
        return False

    def adam_in_place(
        self,
        storage: list[Tensors],
        grads: Tensors,
        learning_rate: Tensor,
        iterations: Tensor,
        *numbers: float,
    ) -> bool:
        """Apply one Adam update with a fused kernel, or return False to have ops compute it.

        Args:
            storage: Three lists of storage: the weights, and their first and second moments.
            grads: The weights' gradients.
            learning_rate: A scalar tensor.
            iterations: The number of earlier updates.
            *numbers: `beta_1`, `beta_2` and `epsilon`.
        """
        return False

    def adam_in_trace(
        self,
        state: Tensors,
        grads: Tensors,
        learning_rate: Tensor,
        iterations: Tensor,
        *numbers: float,
    ) -> Tensors | None:
        """Like `adam_in_place` for a step that is being compiled: give the new values, or None.

        `state` has all the weights, then their first moments, and then their second ones.
        """
        return None
