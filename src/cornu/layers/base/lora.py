"""Low-rank adaptation: a frozen kernel plus the product of two small matrices that are trained."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.types import Config, Tensor
from cornu.core.call_stack import outside_traces
from cornu.core.variable import Variable
from cornu.initializers.base import InitializerLike
from cornu.layers.base.weighted import WeightedLayer


class ComputedWeight:
    """Computes an attribute such as `kernel`, once LoRA or quantisation has replaced it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, owner: type) -> Any:
        return self if layer is None else layer._computed_weight(self._name)


class LoRAMixin(WeightedLayer):
    """A layer that offers `enable_lora` for the weight in the attribute named `_lora_target`."""

    _lora_target = "kernel"
    kernel: Any = ComputedWeight()
    embeddings: Any = ComputedWeight()
    lora_rank: int | None = None
    lora_alpha: float | None = None

    def _store_arguments(self, arguments: Config) -> None:
        super()._store_arguments(arguments)
        if self.lora_rank is not None:
            self._check_lora(self.lora_rank)

    def _check_lora(self, rank: int) -> None:
        errors.whole_number("lora_rank", rank)
        if getattr(self, f"{self._lora_target}_constraint", None) is not None:
            raise ValueError(
                f"LoRA cannot keep to the `{self._lora_target}_constraint` of '{self.name}'. "
                "Use one or the other."
            )

    def _computed_weight(self, name: str) -> Tensor:
        if not self.lora_enabled or name != self._lora_target:
            raise AttributeError(f"Layer '{self.name}' has no `{name}`. Is it built?")
        return self._merged(lambda variable: variable._as_tensor())

    def _held(self, name: str) -> Any:
        """Give the variable of that name, whether or not it is wrapped; or None."""
        return vars(self).get(name, vars(self).get(f"_{name}"))

    def _kernel_parts(self) -> list[Variable]:
        """List the variables that hold the kernel, without LoRA's factors."""
        return [v for v in [self._held(self._lora_target)] if v is not None]

    def _kernel_shape(self) -> tuple[int, ...]:
        return self._kernel_parts()[0].shape

    def _frozen_kernel(self, read: Callable[[Variable], Tensor]) -> Tensor:
        return read(self._kernel_parts()[0])

    def _finish_build(self) -> None:
        super()._finish_build()
        if self.lora_rank and not self.lora_enabled:
            self.enable_lora(self.lora_rank, self.lora_alpha)

    def enable_lora(
        self,
        rank: int,
        lora_alpha: float | None = None,
        a_initializer: InitializerLike = "he_uniform",
        b_initializer: InitializerLike = "zeros",
    ) -> None:
        """Freeze the kernel, and train a low-rank update to it instead (LoRA; Hu et al., 2021).

        The layer then computes with `kernel + a @ b * lora_alpha / rank`. The factors `a` and `b`
        are small, so fine-tuning needs much less memory for gradients and optimizer state. The bias
        stays trainable. If the model has been trained already, compile it again with a new
        optimizer.

        The attribute `kernel` (or `embeddings`) gives the sum. Files hold the sum, so they also
        load into a layer without LoRA, and they hold the factors for a layer with the same LoRA. A
        layer with another LoRA takes the sum as its frozen kernel, and starts its update from zero.

        Args:
            rank: The inner size of the two factors, typically 4 to 64.
            lora_alpha: Scales the update. By default it equals `rank`, which gives a scale of 1.
            a_initializer: How the first values of `a` are drawn.
            b_initializer: How those of `b` are drawn. Zeros leave the outputs unchanged at first.

        Raises:
            ValueError: If the layer is not built, has LoRA already, or has a constraint on its
                kernel.

        Example:
            >>> layer = cornu.layers.Dense(64, use_bias=False)
            >>> layer.build((None, 32))
            >>> layer.enable_lora(rank=2)
            >>> [weight.shape for weight in layer.trainable_weights]
            [(32, 2), (2, 64)]
        """
        self._check_lora(rank)
        name = self._lora_target
        if self.lora_enabled or not self._kernel_parts():
            state = "has LoRA already" if self.lora_enabled else "has to be built before LoRA"
            raise ValueError(f"Layer '{self.name}' {state}.")
        base, (*rows, columns) = self._kernel_parts()[0], self._kernel_shape()
        shapes = (*rows, rank), (rank, columns)
        with outside_traces():
            for part, shape, start in zip(
                "ab", shapes, (a_initializer, b_initializer), strict=True
            ):
                weight = self._weight(f"lora_{name}_{part}", shape, name, initializer=start)
                weight.path = f"{base.path.rpartition('/')[0] or self.name}/{weight.name}"
                setattr(self, weight.name, weight)
        if name in vars(self):
            vars(self)[f"_{name}"] = vars(self).pop(name)
        base.trainable, self.lora_enabled = False, True
        self.lora_rank, self.lora_alpha = rank, rank if lora_alpha is None else lora_alpha

    def _lora_parts(self) -> tuple[Variable, Variable, Variable, float]:
        """Give the frozen kernel, the two factors, and what their product is multiplied by."""
        name, own = self._lora_target, vars(self)
        scale = own["lora_alpha"] / own["lora_rank"]
        return self._kernel_parts()[0], own[f"lora_{name}_a"], own[f"lora_{name}_b"], scale

    def _merged(self, read: Callable[[Variable], Tensor]) -> Tensor:
        _, a, b, scale = self._lora_parts()
        return self._frozen_kernel(read) + ops.matmul(read(a), read(b)) * scale

    def _apply_kernel(self, apply: Callable[[Variable], Tensor]) -> Tensor:
        """Give `apply(kernel)` for a map that is linear in it, without computing the sum."""
        if not self.lora_enabled:
            return apply(getattr(self, self._lora_target))
        return apply(self._kernel_parts()[0]) + self._apply_lora_factors(apply)

    def _apply_lora_factors(self, apply: Callable[[Variable], Tensor]) -> Tensor:
        _, a, b, scale = self._lora_parts()
        return ops.matmul(apply(a), b) * scale

    def _may_train(self, variable: Variable) -> bool:
        return super()._may_train(variable) and not (
            self.lora_enabled and variable is self._lora_parts()[0]
        )

    def _stored_weights(self) -> list[Variable]:
        factors = set(self._lora_parts()[1:3]) if self.lora_enabled else ()
        return [weight for weight in super()._stored_weights() if weight not in factors]

    def _merged_parts(self) -> Mapping[Variable, Tensor]:
        """Give what files hold in place of `_kernel_parts`."""
        return {self._kernel_parts()[0]: self._merged(Variable._uncast)}

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        merged = self._merged_parts() if self.lora_enabled else {}
        for position, weight in enumerate(self._stored_weights()):
            store[str(position)] = merged.get(weight, weight)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        super().load_own_variables(store)
        if self.lora_enabled:  # if `a` were zero too, neither would ever get a gradient
            b = self._lora_parts()[2]
            b.assign(np.zeros(b.shape))

    def get_config(self) -> Config:
        return {
            k: v
            for k, v in super().get_config().items()
            if self.lora_rank or not k.startswith("lora_")
        }
