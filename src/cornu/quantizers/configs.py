"""The settings of each mode of quantisation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cornu import dtype_policies
from cornu.common import errors
from cornu.common.types import Config
from cornu.dtype_policies import MODES, QuantizedDTypePolicy
from cornu.quantizers.rounding import AbsMaxQuantizer, Quantizer
from cornu.serialization import Configurable
from cornu.serialization.configurable import without_self


class QuantizationConfig(Configurable):
    """How to quantise: the base of the configs that `quantize` takes.

    Args:
        weight_quantizer: Rounds the weights, once.
        activation_quantizer: Rounds the inputs, at each call.
    """

    _mode = ""

    def __init__(
        self,
        weight_quantizer: Quantizer | None = None,
        activation_quantizer: Quantizer | None = None,
    ) -> None:
        for quantizer in (weight_quantizer, activation_quantizer):
            if not (quantizer is None or isinstance(quantizer, Quantizer)):
                raise ValueError(f"Expected a `Quantizer` or None, but got {quantizer!r}.")
        self.weight_quantizer, self.activation_quantizer = weight_quantizer, activation_quantizer

    @property
    def mode(self) -> str:
        """The name that `quantize` knows it by."""
        if not self._mode:
            raise NotImplementedError("Use the config of one mode, as Int8QuantizationConfig.")
        return self._mode

    def dtype_policy_string(self) -> str:
        """Give the mode as a dtype policy spells it, with the sizes that shape its weights."""
        return self.mode

    @staticmethod
    def weight_quantizer_or_default(config: QuantizationConfig | None, default: Any) -> Any:
        """Give the config's quantizer for weights, if there is one."""
        return getattr(config, "weight_quantizer", None) or default

    @staticmethod
    def activation_quantizer_or_default(config: QuantizationConfig | None, default: Any) -> Any:
        """Give the config's quantizer for inputs, even if that is None; else `default`."""
        return default if config is None else config.activation_quantizer

    def _check_weight_range(self, low: int, high: int) -> None:
        given = getattr(self.weight_quantizer, "value_range", (low, high))
        dtype = getattr(self.weight_quantizer, "output_dtype", "int8")
        if given[0] < low or given[1] > high or dtype != "int8":
            raise ValueError(
                f"The `weight_quantizer` for {self.mode} must give int8 from {low} to {high}, but "
                f"gives {dtype} in {tuple(given)}. Set its `value_range` and `output_dtype`."
            )


class Int8QuantizationConfig(QuantizationConfig):
    """Weights of eight bits, with a scale for each output.

    By default inputs are rounded to eight bits too. With `activation_quantizer=None` they are not.
    """

    _mode = "int8"

    def __init__(
        self, weight_quantizer: Quantizer | None = None, activation_quantizer: Any = "default"
    ) -> None:
        is_default = activation_quantizer == "default"
        super().__init__(
            weight_quantizer, AbsMaxQuantizer() if is_default else activation_quantizer
        )
        self._check_weight_range(-128, 127)


class Int4QuantizationConfig(QuantizationConfig):
    """Weights of four bits. By default inputs stay floats.

    Args:
        block_size: How many inputs' weights share a scale and a zero. With -1 or None each output
            has one scale, which is the only form that takes a `weight_quantizer`.
    """

    _mode = "int4"

    def __init__(
        self,
        weight_quantizer: Quantizer | None = None,
        activation_quantizer: Any = "default",
        block_size: int | None = 128,
    ) -> None:
        is_default = activation_quantizer == "default"
        super().__init__(weight_quantizer, None if is_default else activation_quantizer)
        self._check_weight_range(-8, 7)
        self.block_size = None if block_size is None else _group_size("block_size", block_size)
        if weight_quantizer is not None and (block_size or -1) > 0:
            raise ValueError("A `weight_quantizer` gives one scale per output. Set block_size=-1.")

    def dtype_policy_string(self) -> str:
        return f"int4/{self.block_size or -1}"


class Float8QuantizationConfig(QuantizationConfig):
    """Training with inputs, weights and gradients rounded to floats of eight bits."""

    _mode = "float8"

    def __init__(self) -> None:
        super().__init__()


class TernaryQuantizationConfig(QuantizationConfig):
    """Weights of -1, 0 and 1, five to a byte. Best for a trained `TernaryDense`."""

    _mode = "ternary"

    def __init__(self) -> None:
        super().__init__()


class CalibratedConfig(QuantizationConfig):
    """What the modes share that look at a layer's inputs."""

    dataset: Any
    tokenizer: Any
    quantization_layer_structure: Mapping[str, Any] | None
    weight_bits: int
    group_size: int
    num_samples: int
    calibration_batch_size: int
    sequence_length: int

    def _keep(self, arguments: Config) -> None:
        super().__init__()
        vars(self).update(without_self(arguments))
        errors.one_of("weight_bits", self.weight_bits, dtype_policies.BITS[self.mode])
        _group_size("group_size", self.group_size)
        for name in ("num_samples", "calibration_batch_size", "sequence_length"):
            errors.whole_number(name, arguments[name])

    def _option(self, name: str) -> Any:
        is_data = name in ("dataset", "tokenizer", "quantization_layer_structure")
        return None if is_data else super()._option(name)

    def dtype_policy_string(self) -> str:
        return f"{self.mode}/{self.weight_bits}/{self.group_size}"


class GPTQConfig(CalibratedConfig):
    """GPTQ: rounds one input's weights at a time, and has the rest make up for the error.

    Args:
        dataset: Texts or arrays of tokens, which are joined and cut into samples; or samples of
            floats, which are used as they are.
        tokenizer: Turns a text into tokens. None if there are no texts.
        weight_bits: 2, 3, 4 or 8. Three take up a whole byte.
        num_samples: The most samples to use.
        calibration_batch_size: How many of them run at once.
        per_channel: Whether each output has scales of its own.
        sequence_length: The number of tokens in a sample.
        hessian_damping: What is added to the Hessian's diagonal, as a share of its mean.
        group_size: How many inputs' weights share a scale and a zero; -1 for all.
        symmetric: Whether the zero is always the middle code.
        activation_order: Whether to start with the largest inputs.
        quantization_layer_structure: By default `Model.get_quantization_layer_structure`.
    """

    _mode = "gptq"
    per_channel: bool
    symmetric: bool
    activation_order: bool

    def __init__(
        self,
        dataset: Iterable[Any] | None,
        tokenizer: Callable[[str], Any] | None,
        *,
        weight_bits: int = 4,
        num_samples: int = 128,
        calibration_batch_size: int = 8,
        per_channel: bool = True,
        sequence_length: int = 512,
        hessian_damping: float = 0.01,
        group_size: int = 128,
        symmetric: bool = False,
        activation_order: bool = False,
        quantization_layer_structure: Mapping[str, Any] | None = None,
    ) -> None:
        self._keep(locals())
        self.hessian_damping = errors.fraction("hessian_damping", hessian_damping)


class AWQConfig(CalibratedConfig):
    """AWQ: stretches the weights of large inputs before rounding, so that those lose least.

    Args:
        weight_bits: Only 4.
        num_grid_points: How many strengths of stretching to try.
        apply_clip: Whether to also try cutting off each group's largest weights.

    For the other arguments, see `GPTQConfig`.
    """

    _mode = "awq"
    apply_clip: bool

    def __init__(
        self,
        dataset: Iterable[Any] | None,
        tokenizer: Callable[[str], Any] | None,
        *,
        weight_bits: int = 4,
        num_samples: int = 128,
        calibration_batch_size: int = 8,
        sequence_length: int = 512,
        group_size: int = 128,
        num_grid_points: int = 20,
        apply_clip: bool = True,
        quantization_layer_structure: Mapping[str, Any] | None = None,
    ) -> None:
        self._keep(locals())
        self.num_grid_points = errors.whole_number("num_grid_points", num_grid_points)


def _group_size(argument: str, size: int) -> int:
    return -1 if size == -1 else errors.whole_number(f"{argument}, unless -1,", size)


def config_of(policy: QuantizedDTypePolicy) -> QuantizationConfig:
    """Give the config that a policy's name implies."""
    mode, *sizes = policy.mode.split("/")
    if mode in dtype_policies.BITS:
        kind = GPTQConfig if mode == "gptq" else AWQConfig
        return kind(None, None, weight_bits=int(sizes[0]), group_size=int(sizes[1]))
    if mode == "int4":
        return Int4QuantizationConfig(block_size=int(sizes[0]) if sizes else -1)
    return chosen_config(mode, None)


def chosen_config(mode: str | None, config: QuantizationConfig | None) -> QuantizationConfig:
    """Give the config that the arguments of `quantize` mean."""
    if mode is not None and mode not in MODES:
        raise errors.unknown("mode", mode, MODES, "A config goes in `config`.")
    if config is not None:
        if not isinstance(config, QuantizationConfig):
            raise ValueError(f"`config` must be a QuantizationConfig, but is {config!r}.")
        if errors.one_of("config.mode", config.mode, MODES) != (mode or config.mode):
            raise ValueError(f"The mode is {mode!r}, but the config is for {config.mode!r}.")
        return config
    if mode is None:
        raise ValueError(f"Give `quantize` a `config`, or a `mode` from {list(MODES)}.")
    if mode in dtype_policies.BITS:
        raise ValueError(f"{mode!r} needs data. Pass config={mode.upper()}Config(dataset, ...).")
    return _DEFAULTS[mode]()


_DEFAULTS: dict[str, Callable[[], QuantizationConfig]] = {
    "int8": Int8QuantizationConfig,
    "int4": Int4QuantizationConfig,
    "float8": Float8QuantizationConfig,
    "ternary": TernaryQuantizationConfig,
}
