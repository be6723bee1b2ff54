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
    """The base class of the configs that `Model.quantize` takes. Use one of its subclasses.

    Args:
        weight_quantizer: The `Quantizer` that is applied to the weights, once.
        activation_quantizer: The `Quantizer` that is applied to a layer's inputs at each call, or
            None to keep them floating-point.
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
        """The name of the quantisation mode, such as "int8"."""
        if not self._mode:
            raise NotImplementedError("Use the config of one mode, as Int8QuantizationConfig.")
        return self._mode

    def dtype_policy_string(self) -> str:
        """Return the mode as it appears in a dtype policy's name, such as "int4/128"."""
        return self.mode

    @staticmethod
    def weight_quantizer_or_default(config: QuantizationConfig | None, default: Any) -> Any:
        """Return the weight quantizer of `config`, or `default` if there is none."""
        return getattr(config, "weight_quantizer", None) or default

    @staticmethod
    def activation_quantizer_or_default(config: QuantizationConfig | None, default: Any) -> Any:
        """Return the activation quantizer of `config`, even None; or `default` without a config."""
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
    """Quantise weights to 8-bit integers, with one scale per output channel.

    The kernels shrink to a quarter of their float32 size. On a CPU, large layers also run faster
    for a few rows, as in generation.

    Args:
        weight_quantizer: A `Quantizer` that gives int8 values; by default an `AbsMaxQuantizer`.
        activation_quantizer: The `Quantizer` for the inputs, which by default are quantised to int8
            at each call. None gives weight-only quantisation, which language models tolerate much
            better.

    Example:
        >>> model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(4)])
        >>> config = cornu.quantizers.Int8QuantizationConfig(activation_quantizer=None)
        >>> report = model.quantize(config=config, verbose=False)
        >>> model.layers[0].dtype_policy.name
        'int8_from_float32'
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
    """Quantise weights to 4-bit integers, packed two to a byte.

    This saves memory but not time: the weights are unpacked at each call. `GPTQConfig` and
    `AWQConfig` lose less accuracy at the same number of bits, but need calibration data.

    Args:
        weight_quantizer: A `Quantizer` that gives int8 values from -8 to 7. It needs
            `block_size=-1`.
        activation_quantizer: A `Quantizer` for the inputs. By default they stay floating-point.
        block_size: The number of input features whose weights share a scale and a zero point.
            Smaller blocks are more accurate and larger to store. With -1 or None, each output
            channel has one scale.

    Example:
        >>> model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(4)])
        >>> config = cornu.quantizers.Int4QuantizationConfig(block_size=4)
        >>> report = model.quantize(config=config, verbose=False)
        >>> model.layers[0].dtype_policy.name
        'int4/4_from_float32'
    """

    _mode = "int4"
    _fits_scales = False  # to the least squared error, where Keras takes each group's whole range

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
    """Train with inputs, weights and gradients rounded to 8-bit floats.

    Inputs and weights use the E4M3 format and gradients E5M2, with scales that follow their recent
    maxima. The rounding is simulated in wider floats, so it saves neither time nor memory.

    Example:
        >>> model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(4)])
        >>> config = cornu.quantizers.Float8QuantizationConfig()
        >>> report = model.quantize(config=config, verbose=False)
        >>> model.layers[0].dtype_policy.name
        'float8_from_float32'
    """

    _mode = "float8"

    def __init__(self) -> None:
        super().__init__()


class TernaryQuantizationConfig(QuantizationConfig):
    """Quantise weights to -1, 0 and 1 times one scale, packed five to a byte.

    It applies to `Dense` and `TernaryDense`, and is meant for the latter, which is trained with
    such weights.

    Example:
        >>> model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(4)])
        >>> config = cornu.quantizers.TernaryQuantizationConfig()
        >>> report = model.quantize(config=config, verbose=False)
        >>> model.layers[0].dtype_policy.name
        'ternary_from_float32'
    """

    _mode = "ternary"

    def __init__(self) -> None:
        super().__init__()


class CalibratedConfig(QuantizationConfig):
    """The base of the modes that are calibrated on sample inputs: GPTQ and AWQ."""

    dataset: Any
    tokenizer: Any
    quantization_layer_structure: Mapping[str, Any] | None
    weight_bits: int
    group_size: int
    num_samples: int
    calibration_batch_size: int
    sequence_length: int

    def _store_arguments(self, arguments: Config) -> None:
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
    """Quantise weights after training with GPTQ (Frantar et al., 2022).

    GPTQ rounds the weights of one input feature at a time, and adjusts the remaining weights to
    make up for the error that this causes on calibration data. Inputs stay floating-point.

    Args:
        dataset: The calibration data. Texts or arrays of token ids are concatenated and cut into
            samples. Samples of floats are used as they are. A short dataset is not repeated.
        tokenizer: A function from a text to token ids, or None if there are no texts.
        weight_bits: The bits per weight: 2, 3, 4 or 8. A 3-bit weight is stored in a whole byte.
        num_samples: The most calibration samples to use.
        calibration_batch_size: How many of them run through the model at once.
        per_channel: Whether each output channel has its own scales.
        sequence_length: The number of tokens per sample.
        hessian_damping: The fraction of the mean of the Hessian's diagonal that is added to that
            diagonal, to keep its inverse stable.
        group_size: The number of input features whose weights share a scale and a zero point, or -1
            for all.
        symmetric: Whether the zero point is fixed at the middle of the integer range.
        activation_order: Whether to quantise the features with the largest activations first, which
            is often more accurate.
        quantization_layer_structure: A dict with the "sequential_blocks" to quantise, in order, and
            any "pre_block_layers" before them, such as an embedding. By default it comes from
            `Model.get_quantization_layer_structure`, which KerasHub's language models define.

    Example:
        >>> model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(4)])
        >>> samples = ops.convert_to_numpy(cornu.random.normal((16, 8)))
        >>> blocks = {"sequential_blocks": model.layers}
        >>> config = cornu.quantizers.GPTQConfig(samples, None, quantization_layer_structure=blocks)
        >>> model.quantize(config=config, verbose=False).num_quantized
        1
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
        self._store_arguments(locals())
        self.hessian_damping = errors.fraction("hessian_damping", hessian_damping)


class AWQConfig(CalibratedConfig):
    """Quantise weights after training with activation-aware quantisation (Lin et al., 2023).

    AWQ scales up the weights of input features with large activations before rounding, so that the
    weights that matter most lose the least precision. Inputs stay floating-point.

    Args:
        dataset: The calibration data. Texts or arrays of token ids are concatenated and cut into
            samples. Samples of floats are used as they are. A short dataset is not repeated.
        tokenizer: A function from a text to token ids, or None if there are no texts.
        weight_bits: The bits per weight. Only 4 is supported.
        num_samples: The most calibration samples to use.
        calibration_batch_size: How many of them run through the model at once.
        sequence_length: The number of tokens per sample.
        group_size: The number of input features whose weights share a scale and a zero point, or -1
            for all.
        num_grid_points: How many strengths of scaling the grid search tries.
        apply_clip: Whether to also search for a bound to clip each group's largest weights to.
        quantization_layer_structure: A dict with the "sequential_blocks" to quantise, in order, and
            any "pre_block_layers" before them, such as an embedding. By default it comes from
            `Model.get_quantization_layer_structure`, which KerasHub's language models define.

    Example:
        >>> model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(4)])
        >>> samples = ops.convert_to_numpy(cornu.random.normal((16, 8)))
        >>> blocks = {"sequential_blocks": model.layers}
        >>> config = cornu.quantizers.AWQConfig(samples, None, quantization_layer_structure=blocks)
        >>> model.quantize(config=config, verbose=False).num_quantized
        1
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
        self._store_arguments(locals())
        self.num_grid_points = errors.whole_number("num_grid_points", num_grid_points)


def _group_size(argument: str, size: int) -> int:
    return -1 if size == -1 else errors.whole_number(f"{argument}, unless -1,", size)


def config_of(policy: QuantizedDTypePolicy) -> QuantizationConfig:
    """Return the config that a policy's name implies."""
    mode, *sizes = policy.mode.split("/")
    if mode in dtype_policies.BITS:
        kind = GPTQConfig if mode == "gptq" else AWQConfig
        return kind(None, None, weight_bits=int(sizes[0]), group_size=int(sizes[1]))
    if mode == "int4":
        return Int4QuantizationConfig(block_size=int(sizes[0]) if sizes else -1)
    return keras_default(mode)


def chosen_config(mode: str | None, config: QuantizationConfig | None) -> QuantizationConfig:
    """Return the config that the arguments of `quantize` mean."""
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
    # With Keras' settings, a language model's perplexity rises by 40% and by 280%.
    if mode == "int8":
        return Int8QuantizationConfig(activation_quantizer=None)
    if mode == "int4":
        config = Int4QuantizationConfig(block_size=32)
        config._fits_scales = True
        return config
    return keras_default(mode)


def keras_default(mode: str) -> QuantizationConfig:
    """Return the config that Keras takes for a mode that needs no data."""
    return _DEFAULTS[mode]()


_DEFAULTS: dict[str, Callable[[], QuantizationConfig]] = {
    "int8": Int8QuantizationConfig,
    "int4": Int4QuantizationConfig,
    "float8": Float8QuantizationConfig,
    "ternary": TernaryQuantizationConfig,
}
