"""Quantisation of a layer's kernel."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from cornu import dtype_policies, ops
from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import Config, Tensor
from cornu.core.call_stack import outside_traces
from cornu.core.variable import Variable
from cornu.dtype_policies import QuantizedDTypePolicy
from cornu.layers.base.lora import ComputedWeight, LoRAMixin
from cornu.quantizers.configs import (
    CalibratedConfig,
    QuantizationConfig,
    chosen_config,
    config_of,
    keras_default,
)
from cornu.quantizers.contraction import ContractionSpec
from cornu.quantizers.rounding import on_host, upcast
from cornu.quantizers.schemes import SCHEMES, Float8, Parts, Scheme
from cornu.quantizers.solvers import InputStatistics
from cornu.serialization.builtins import is_built_in

_STATISTICS = " ".join(f"{x}_scale {x}_amax_history" for x in Float8._ROUNDED)


class Quantizable(LoRAMixin):
    """A layer that offers `quantize` for the weights that `_contractions` names."""

    # For each mode that it has, the order of its weights in files.
    _weight_orders: ClassVar[dict[str | None, str]] = {
        None: "kernel bias",
        "int8": "kernel bias kernel_scale",
        "int4": "kernel bias kernel_scale kernel_zero g_idx",
        "float8": f"kernel bias {_STATISTICS}",
        "ternary": "kernel bias kernel_scale",
        "gptq": "bias quantized_kernel kernel_scale kernel_zero g_idx",
        "awq": "bias quantized_kernel kernel_scale kernel_zero awq_scales g_idx",
    }
    # For each quantised weight, its scheme and the names of its parts by role.
    _schemes: Mapping[str, tuple[Scheme, dict[str, str]]] = {}
    # If the user chose no config, the one that Keras would have. Then a file may choose another.
    _keras_config: QuantizationConfig | None = None
    reverse_embeddings: Any = ComputedWeight()

    def _contractions(self) -> dict[str, ContractionSpec]:
        raise NotImplementedError

    @property
    def variable_serialization_spec(self) -> dict[str | None, list[str]]:
        return {mode: names.split() for mode, names in self._weight_orders.items()}

    def _refusal(self, mode: str, type_check: bool = True) -> str | None:
        if mode not in self._weight_orders:
            return super()._refusal(mode)
        if type_check and self._is_users:
            return "has its own `call`. If that leaves the kernel alone, pass type_check=False"
        return None

    def quantize(
        self,
        mode: str | None = None,
        type_check: bool = True,
        config: QuantizationConfig | None = None,
    ) -> None:
        """Replace the kernel of this built layer by a form with fewer bits.

        The quantised kernel is frozen, except under "float8"; the bias and LoRA can still be
        trained. `kernel` then gives the integer codes. Scales stay in float32 under half precision.
        If quantising fails, the layer is left as it was.

        Args:
            mode: "int8" or "int4"; "float8" for `Dense` and `EinsumDense`; or "ternary" for `Dense`
                and `TernaryDense`, which has no other. "gptq" and "awq" need calibration data, and
                so `Model.quantize`.
            type_check: Whether to refuse a subclass that has its own `call`, since that might read
                the codes as floats.
            config: A config from `cornu.quantizers` with the mode's settings. It makes `mode`
                unnecessary. By default it is the layer's `quantization_config`; without that,
                "int8" rounds only the weights, and "int4" has groups of 32.

        Example:
            >>> layer = cornu.layers.Dense(4)
            >>> layer.build((None, 8))
            >>> layer.quantize("int8")
            >>> ops.dtype(layer.kernel)
            'int8'
        """
        if config is None and mode in (None, getattr(self.quantization_config, "mode", None)):
            config = self.quantization_config
        is_open, config = config is None, chosen_config(mode, config)
        self._require_form(config.mode, type_check)
        if isinstance(config, CalibratedConfig):
            raise ValueError(f"{config.mode!r} is calibrated on a model. Use `Model.quantize`.")
        self._quantize(config)
        if is_open:
            vars(self)["_keras_config"] = keras_default(config.mode)

    def _requantize(self, config: QuantizationConfig) -> None:
        """Go over to another config, by way of floats unless the codes stay as they are."""
        if config.dtype_policy_string() == self.quantization_config.dtype_policy_string():  # type: ignore[union-attr]
            schemes = {
                name: (self._scheme(scheme.contraction, config, self._dtype_policy), parts)
                for name, (scheme, parts) in self._schemes.items()
            }
            vars(self).update(_schemes=schemes, quantization_config=config)
            settings.revision += 1
            return
        kernels = {}
        with outside_traces():
            for name, (scheme, _) in self._schemes.items():
                kernels[name] = Variable(scheme.decode(self._values(name)), name=name)
                kernels[name].path = self._held(name).path
        for part in {part for _, parts in self._schemes.values() for part in parts.values()}:
            self._fixed_weights.discard(self._held(part))
            delattr(self, f"_{part}" if part in kernels else part)
        for name, kernel in kernels.items():
            setattr(self, f"_{name}", kernel)
        vars(self)["_schemes"] = {}
        self._quantize(config)

    def _quantize(
        self, config: QuantizationConfig, moments: InputStatistics | None = None, policy: Any = None
    ) -> None:
        """Replace the weights, or if that fails leave them. The rest of the layer stays."""
        if self._schemes or not self._kernel_parts():
            state = "is quantised already" if self._schemes else "has to be built to be quantised"
            raise ValueError(f"Layer '{self.name}' {state}.")
        if isinstance(config, CalibratedConfig):
            config = type(config).from_config(config.get_config())  # without its data
        source = self._dtype_policy._name
        policy = policy or dtype_policies.quantized(config.dtype_policy_string(), source)
        schemes, made = {}, dict[str, Variable]()
        with outside_traces():
            for name, contraction in self._contractions().items():
                scheme = self._scheme(contraction, config, policy)
                names = {
                    role: scheme.names.get(role, role).format(name) for role in scheme.layout()
                }
                made |= self._encoded(self._held(name), scheme, names, moments)
                schemes[name] = scheme, {"codes": name} | names
        for name, (scheme, _) in schemes.items():
            if name in vars(self):
                vars(self)[f"_{name}"] = vars(self).pop(name)
            if not scheme.trains:
                self._fixed_weights.discard(self._held(name))
                delattr(self, f"_{name}")
            # Loading makes no more than `build` does, so a kernel that was replaced goes too.
            self._pinned -= {
                id(v) for v in self._own_weights() if v.name == name and v is not self._held(name)
            }
        self._prune()
        for name, variable in made.items():
            setattr(self, f"_{name}" if name in schemes else name, variable)
        vars(self).update(_schemes=schemes, quantization_config=config)
        self._take_policy(policy)
        settings.revision += 1
        if not is_built_in(self.quantized_build) and self._calls_hook:
            self.quantized_build(self._kernel_shape(), config.mode)

    _calls_hook = True

    def quantized_build(
        self, input_shape: Any, mode: str, config: QuantizationConfig | None = None
    ) -> None:
        if not self._schemes:  # a subclass has called it by itself
            vars(self)["_calls_hook"] = False
            self._quantize(chosen_config(mode, config))

    @property
    def inputs_quantizer(self) -> Any:
        """What rounds the inputs of the quantised layer; None if they stay as they are."""
        return getattr(self.quantization_config, "activation_quantizer", None)

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        """The shape of the float kernel, also once that is quantised."""
        return self._kernel_shape()

    def _scheme(
        self, contraction: ContractionSpec, config: QuantizationConfig, policy: Any
    ) -> Scheme:
        scheme = SCHEMES[config.mode](contraction, config)
        if isinstance(scheme, Float8):
            scheme.history = getattr(policy, "amax_history_length", scheme.history)
        return scheme

    def _encoded(
        self,
        kernel: Variable,
        scheme: Scheme,
        names: dict[str, str],
        moments: InputStatistics | None,
    ) -> dict[str, Variable]:
        """Make the variables that stand for `kernel`. While a model is loaded they stay empty."""
        values: Parts = {}
        if scheme.trains or not (local.defer_initialization and kernel._storage[0] is None):
            array = kernel._host()
            with on_host():
                if not np.isfinite(array := upcast(array)).all():
                    raise ValueError(
                        f"'{kernel.path}' cannot be quantised: it has NaN or infinity."
                    )
                values = scheme.encode(array, moments)
        made, wide = {}, "float64" if kernel.dtype == "float64" else "float32"
        for role, (shape, dtype) in scheme.layout().items():
            with scoped(defer_initialization=True):
                dtype = wide if dtype == "float" else dtype
                part = Variable("zeros", shape, dtype, scheme.trains, False, name=names[role])
            part.path = f"{kernel.path.rpartition('/')[0] or self.name}/{part.name}"
            if scheme.trains:
                part.overwrite_with_gradient = True
            if values:
                part.assign(np.asarray(values[role], dtypes.to_numpy(dtype)))
            made[part.name] = part
        return made

    def _follow_policy(self, policy: QuantizedDTypePolicy) -> None:
        self._require_form(policy.quantization_mode, type_check=False)
        is_open = self.quantization_config is None
        config = self.quantization_config or config_of(policy)
        if policy.mode not in (config.mode, config.dtype_policy_string()):
            raise ValueError(
                f"Layer '{self.name}' has the policy {policy.name}, but a `quantization_config` "
                f"for {config.dtype_policy_string()}. Make them agree, or leave out the config."
            )
        self._quantize(config, policy=policy)
        if is_open:
            vars(self)["_keras_config"] = config

    def _has_codes(self) -> bool:
        return bool(self._schemes)

    def _parts(self, name: str) -> dict[str, Variable]:
        return {role: self._held(part) for role, part in self._schemes[name][1].items()}

    def _values(self, name: str) -> Parts:
        return {role: part._as_tensor() for role, part in self._parts(name).items()}

    def _quantized_product(self, x: Tensor, name: str = "kernel") -> Tensor:
        """Multiply by a quantised weight, and by what LoRA adds to it."""
        scheme = self._schemes[name][0]
        y, multiply = scheme.product(x, self._values(name)), scheme.contraction.multiply
        if not self.lora_enabled or name != self._lora_target:
            return y
        if scheme.contraction.ends_outputs:
            return y + self._apply_lora_factors(lambda a: multiply(x, ops.cast(a, ops.dtype(x))))
        return y + multiply(x, ops.cast(self._apply_lora_factors(lambda a: a), ops.dtype(x)))

    def _computed_weight(self, name: str) -> Tensor:
        if name not in self._schemes or (self.lora_enabled and name == self._lora_target):
            return super()._computed_weight(name)
        return self._schemes[name][0].codes(self._parts(name))

    def _kernel_parts(self) -> list[Variable]:
        if not self._schemes or self._schemes[self._lora_target][0].trains:
            return super()._kernel_parts()
        return list(self._parts(self._lora_target).values())

    def _kernel_shape(self) -> tuple[int, ...]:
        if not self._schemes:
            return super()._kernel_shape()
        return self._schemes[self._lora_target][0].contraction.shape

    def _frozen_kernel(self, read: Callable[[Variable], Tensor]) -> Tensor:
        if not self._schemes:
            return super()._frozen_kernel(read)
        parts = {role: read(part) for role, part in self._parts(self._lora_target).items()}
        return self._schemes[self._lora_target][0].decode(parts)

    def _merged_parts(self) -> Mapping[Variable, Tensor]:
        if not self._schemes:
            return super()._merged_parts()
        if not self._lora_parts()[2].numpy().any():  # rounding again could only add errors
            return {}
        parts, merged = self._parts(self._lora_target), upcast(self._merged(Variable._uncast))
        arrays = ops.convert_to_numpy(merged), {role: v.numpy() for role, v in parts.items()}
        with on_host():
            fitted = self._schemes[self._lora_target][0].refit(*arrays)
        return {parts[k]: np.asarray(x, dtypes.to_numpy(parts[k].dtype)) for k, x in fitted.items()}

    def _in_files_order(self, weights: list[Variable]) -> list[Variable]:
        if not self._schemes:
            return weights
        mode = self._schemes[self._lora_target][0].config.mode
        listed = map(self._held, self.variable_serialization_spec[mode])
        return list(dict.fromkeys([*(v for v in listed if v is not None), *weights]))

    def _own_weights(self) -> list[Variable]:
        # The order must not depend on whether LoRA came before quantising, as it cannot in loading.
        weights = self._in_files_order(super()._own_weights())
        return sorted(weights, key=self._fixed_weights.__contains__)

    def _stored_weights(self) -> list[Variable]:
        return self._in_files_order(super()._stored_weights())

    def get_config(self) -> Config:
        config = super().get_config()  # older versions of Keras do not know the argument
        return {k: v for k, v in config.items() if k != "quantization_config" or v is not None}


@contextlib.contextmanager
def all_or_nothing(layers: Sequence[Any]) -> Iterator[None]:
    """Quantising swaps variables and writes to none, so their owners' attributes undo it."""
    changed = ("_members", "_pinned", "_fixed_weights")
    before = [vars(x) | {name: copy.copy(vars(x)[name]) for name in changed} for x in layers]
    try:
        yield
    except BaseException:
        for layer, attributes in zip(layers, before, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)
        settings.revision += 1
        raise
