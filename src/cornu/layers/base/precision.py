"""The dtypes that a layer computes in, and whether its weights are quantised."""

from __future__ import annotations

from typing import Any

from cornu import dtype_policies
from cornu.common import dtypes
from cornu.common.state import settings
from cornu.common.types import Tensor, TensorLike
from cornu.core.call_stack import current_path, inside
from cornu.core.conversion import to_tensor
from cornu.core.operation import Operation
from cornu.core.tracking import Tracking
from cornu.dtype_policies import DTypePolicy, DTypePolicyMap, QuantizedDTypePolicy
from cornu.quantizers.configs import QuantizationConfig, chosen_config
from cornu.serialization.builtins import is_built_in


class Precision(Tracking, Operation):
    """Keeps a layer's dtype policy. Only a `Quantizable` can act on one that is quantised."""

    built = False
    path: str | None = None
    _awaits_policy = False  # it has a `DTypePolicyMap`, but no path to look up yet

    @property
    def dtype_policy(self) -> DTypePolicy:
        """The dtypes that it computes in and makes weights in; or its map, to hand down."""
        return self._given_policy

    @dtype_policy.setter
    def dtype_policy(self, value: Any) -> None:
        policy = chosen = dtype_policies.get(value)
        if isinstance(policy, DTypePolicyMap) and self.path is not None:
            chosen = policy[self.path]
        if self._has_codes():
            if getattr(chosen, "mode", None) != getattr(self._dtype_policy, "mode", None):
                raise ValueError(
                    f"Layer '{self.name}' is {self._dtype_policy.name}, and its float weights are "
                    f"gone. It can only take another policy of that mode, not {chosen.name}."
                )
        elif isinstance(chosen, QuantizedDTypePolicy) and self.built:
            self._follow_policy(chosen)
        self._take_policy(policy)
        if self.path is not None:
            self._choose_policy()
        settings.revision += 1

    def _take_policy(self, value: Any) -> None:
        self._dtype_policy = self._given_policy = dtype_policies.get(value)
        self._awaits_policy = isinstance(self._given_policy, DTypePolicyMap)

    def _choose_policy(self) -> None:
        if self._awaits_policy and isinstance(self._given_policy, DTypePolicyMap):
            with inside(self):
                self._dtype_policy = self._given_policy[self.path or current_path()]
            self._awaits_policy = False

    @property
    def quantization_mode(self) -> str | None:
        """How its weights are quantised; None if they are not."""
        return self._dtype_policy.quantization_mode

    @property
    def variable_serialization_spec(self) -> dict[str | None, list[str]] | None:
        """For each mode that it can be quantised in, the names of its weights in files' order."""
        return None

    def quantize(
        self,
        mode: str | None = None,
        type_check: bool = True,
        config: QuantizationConfig | None = None,
    ) -> None:
        """Replace this layer's kernel by a form with fewer bits. See `Model.quantize`.

        Args:
            type_check: Whether to refuse a subclass with its own `call`, which could read codes
                where it expects floats.

        Raises:
            NotImplementedError: If the layer has no form in that mode.
        """
        self._require_form(chosen_config(mode, config).mode, type_check)

    def _refusal(self, mode: str, type_check: bool = True) -> str | None:
        return f"has no {mode} form. Leave it in floats"

    def _require_form(self, mode: str, type_check: bool) -> None:
        if why := self._refusal(mode, type_check):
            raise NotImplementedError(f"Layer '{self.name}' ({type(self).__name__}) {why}.")

    def _has_codes(self) -> bool:
        return False

    def _follow_policy(self, policy: QuantizedDTypePolicy) -> None:
        """Quantise as a policy says. Users' layers, and those without weights, may hand it on."""
        if is_built_in(type(self)) and self._of_kind("variable"):
            self._require_form(policy.quantization_mode, type_check=False)

    @property
    def compute_dtype(self) -> str:
        """What float inputs and weights are cast to."""
        return self._dtype_policy.compute_dtype

    @property
    def _wide_dtype(self) -> str:
        """`compute_dtype`, or float32 in place of half precision."""
        dtype = self._dtype_policy.compute_dtype
        return "float32" if dtype in dtypes.HALVES else dtype

    @property
    def _statistics_dtype(self) -> str:
        """What means and variances are stored in. A variance soon leaves float16's range."""
        return "float32" if self.variable_dtype == "float16" else self.variable_dtype

    def _widened(self, inputs: TensorLike) -> Tensor:
        """Give inputs as floats of `_wide_dtype`."""
        return to_tensor(inputs, self._wide_dtype)

    @property
    def variable_dtype(self) -> str:
        """What new weights are stored in."""
        return self._dtype_policy.variable_dtype

    dtype, input_dtype = variable_dtype, compute_dtype
