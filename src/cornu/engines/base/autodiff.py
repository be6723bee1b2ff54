"""Automatic differentiation. An engine that implements `value_and_grad` can train models.

A library without gradients of its own can borrow `cornu.ir.autodiff`, as the NumPy engine does.
An engine for inference only sets `differentiates = False`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar

from cornu.common.errors import BackendError
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.base.primitives import Primitives
from cornu.engines.base.tensors import Tensors

# A vector-Jacobian product: takes the inputs and the gradients of the outputs, and gives the
# gradients of the inputs, with None for any that has none.
Backward = Callable[[Tensors, Tensors], Tensors]


class Autodiff(Primitives):
    """Gradients, custom gradients and gradient checkpointing, on flat lists of tensors."""

    differentiates: ClassVar[bool] = True  # it implements `value_and_grad`
    differentiates_while: ClassVar[bool] = True  # gradients pass through its `while_loop`

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        """Call `fn`, and differentiate its first output with respect to its arguments.

        A complex gradient, here and in `with_gradient`, is the derivative by the real
        part plus i times that by the imaginary part.

        Args:
            fn: Takes a list like `primals`, and gives a list that starts with a scalar.
            primals: The point at which to differentiate.
            nested: Whether the results will be differentiated again.

        Returns:
            All outputs of `fn`, and a gradient for each primal: zeros for one that is unused.
        """
        raise self.cannot_train()

    def cannot_train(self) -> BackendError:
        """Build the error of an engine that has no gradients."""
        return BackendError(
            f"The {self.name} backend is for inference, and computes no gradients. To train, call "
            "cornu.set_backend('jax'), 'torch', 'tensorflow' or 'numpy'."
        )

    def with_gradient(self, ys: Tensors, xs: Tensors, backward: Backward) -> Tensors:
        """Attach a custom gradient: give the float tensors `ys`, made to depend on `xs`.

        In the backward pass, `backward` computes the gradients of `xs` from those of `ys`. The
        gradients also flow on to whatever `ys` were computed from.
        """
        return ys

    def has_custom_gradients(self) -> bool:
        """Tell whether it implements `with_gradient`."""
        return getattr(self.with_gradient, "__func__", None) is not Autodiff.with_gradient

    def wants_gradient(self, x: Tensor) -> bool:
        """Guess whether a gradient by `x` is going to be asked for.

        A wrong guess costs only time. But if it holds for one input of an op, it has to hold for
        all that get a gradient.
        """
        return local.gradient_depth > 0

    def remat(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors | None:
        """Call `fn` with gradient checkpointing: the backward pass recomputes its intermediates.

        Give None, without calling `fn`, to have cornu do this by way of `with_gradient`.
        """
        return fn(xs)

    def after(self, xs: Tensors, others: Tensors) -> Tensors:
        """Give `xs` behind a barrier: no compiler may use them before `others` are computed."""
        return xs

    def no_gradients(self) -> contextlib.AbstractContextManager[Any]:
        """Give a context manager in which nothing is recorded for a backward pass."""
        return contextlib.nullcontext()

    def is_taping(self) -> bool:
        """Tell whether a gradient tape is recording, which watches storage and not copies of it."""
        return False
