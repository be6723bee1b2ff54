"""The part of `Layer` that holds things: weights, sublayers, losses and its dtype policy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, ClassVar, Self, TypedDict, Unpack

from cornu import constraints, dtype_policies, initializers, ops, regularizers, tree
from cornu.common import dtypes, errors
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Config, DTypeLike, Tensor, TensorLike
from cornu.constraints import ConstraintLike
from cornu.core.call_stack import current_path, inside
from cornu.core.conversion import to_tensor
from cornu.core.operation import Operation
from cornu.core.tracking import Tracking
from cornu.core.variable import Variable, assign_all, read_all
from cornu.core.variable_scope import require_reachable
from cornu.data.data_spec import DataSpec
from cornu.dtype_policies import DTypePolicy, DTypePolicyMap, QuantizedDTypePolicy
from cornu.engines.base import Array
from cornu.initializers.base import InitializerLike
from cornu.layers.base.keras_rules import KerasRules, follow_rules
from cornu.metrics import Metric
from cornu.quantizers.configs import QuantizationConfig, chosen_config
from cornu.regularizers import RegularizerLike
from cornu.serialization import serialize
from cornu.serialization.builtins import is_built_in
from cornu.serialization.configurable import parameters
from cornu.serialization.custom import CustomObjectScope
from cornu.serialization.pickling import for_pickle


class CommonOptions(TypedDict, total=False):
    """`LayerOptions`, for layers that name `activity_regularizer` among their parameters."""

    name: str | None
    trainable: bool
    dtype: Any
    autocast: bool
    input_shape: Sequence[int | None]


class LayerOptions(CommonOptions, total=False):
    """The keyword arguments that every layer takes. See `Layer`."""

    activity_regularizer: RegularizerLike


# `input_dim` is Keras 2's short form of `input_shape`. `Embedding` has a parameter of that name.
KEYWORDS = (*LayerOptions.__annotations__, "input_dim")


class LayerState(Tracking, Operation):
    """Keeps a layer's weights and sublayers. `Layer` adds building and calling."""

    _tracked_as = "layer"
    _options: ClassVar[tuple[str, ...]] = ("name", "trainable", "dtype")
    losses_in_use: ClassVar[bool] = False  # until a layer adds a loss, no call has to clear any
    preprocessing_in_use: ClassVar[bool] = False  # likewise, no call has to look for raw data
    _prepares_data = False  # it may be called from an input pipeline
    _takes_raw = False  # it gets arrays as they are, also of text
    _keras_rules = KerasRules()  # in a layer from Keras, those of the version that wrote it
    _awaits_policy = False  # it has a `DTypePolicyMap`, but no path to look up yet
    _has_no_weights = False  # so it starts out built
    _awaits_shapes = False  # it started out built, and has not been called yet
    built = lora_enabled = False
    quantization_config: QuantizationConfig | None = None
    path: str | None = None

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        if kwargs:
            errors.refuse_unknown(type(self).__name__, kwargs, KEYWORDS)
        super().__init__(kwargs.get("name"))
        # Files list the weights that were trainable when made first, whatever is frozen later.
        vars(self).update(_losses=[], _cache={}, _fixed_weights=set())
        self._trainable = bool(kwargs.get("trainable", True))
        for early in self._of_kind("variable"):
            self._changed(early)
        self._take_policy(kwargs.get("dtype"))
        self.autocast = kwargs.get("autocast", True)
        self.activity_regularizer = regularizers.get(kwargs.get("activity_regularizer"))
        width: Any = dict(kwargs).get("input_dim")
        self._declared_shape = kwargs.get("input_shape") if width is None else (width,)
        # A subclass that has a `build` may have weights after all.
        if self._has_no_weights and is_built_in(type(self).build):  # type: ignore[attr-defined]
            vars(self).update(built=True, _awaits_shapes=True)

    _losses: list[Tensor]
    _cache: dict[str, tuple[int, Any]]
    _fixed_weights: set[Variable]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("autocast", "supports_jit"):  # they decide how a step is fed and compiled
            settings.revision += 1

    def _require_init(self) -> None:
        if "_cache" not in vars(self):
            raise RuntimeError(
                f"{type(self).__name__}.__init__ must call `super().__init__()` before the layer "
                "is used, or makes weights."
            ) from None

    def _follow_keras(self, version: str | None) -> None:
        """Have it and the layers that it makes compute as that version of Keras, if any."""
        if version is not None:
            # A plain `Sequential` or graph is handed its layers, and each keeps its own rules.
            is_graph = getattr(self, "_stores_layers_first", False)
            is_alone, rules = is_graph and is_built_in(type(self).__init__), KerasRules(version)
            for layer in [self] if is_alone else self._all_layers():
                follow_rules(layer, rules)
            settings.revision += 1

    def _require_built(self) -> None:
        if not self.built:
            raise ValueError(
                f"'{self.name}' ({type(self).__name__}) has no weights yet. Call it on data, or "
                "`build` it."
            )

    def __getstate__(self) -> dict[str, Any]:
        state = {name: for_pickle(value) for name, value in super().__getstate__().items()}
        del state["_inbound_nodes"]  # see `Operation`
        return state | {"_losses": []}  # they belong to a call, and its gradients

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("_inbound_nodes", [])

    def get_config(self) -> Config:
        """Give the constructor's arguments as a dict of JSON's types, which `from_config` undoes.

        A layer of your own gets this for free, from the arguments that it was made with.

        Example:
            >>> cornu.layers.Dense(4, activation="relu").get_config()["units"]
            4
        """
        config = super().get_config()
        # Any built-in layer takes one as a keyword.
        is_unsaved = "activity_regularizer" not in config and is_built_in(type(self).__init__)
        if is_unsaved and self.activity_regularizer is not None:
            config["activity_regularizer"] = serialize(self.activity_regularizer)
        return config

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        """Make a layer with the same settings as another, and with new weights.

        Args:
            config: What `get_config` gave.
            custom_objects: Your own classes and functions that the config names, by name.

        Example:
            >>> config = cornu.layers.Dense(4).get_config()
            >>> cornu.layers.Dense.from_config(config).units
            4
        """
        # Keras writes this even when it is off, also for layers that do not take it.
        if not config.get(key := "quantization_config") and key not in parameters(cls.__init__)[0]:
            config = {name: value for name, value in config.items() if name != key}
        with CustomObjectScope(custom_objects):
            return super().from_config(config)

    def _changed(self, arrival: Any) -> None:
        # A graph model makes its layers before it calls `super().__init__`.
        if isinstance(arrival, Variable) and "_cache" in vars(self):
            if not arrival.trainable:
                self._fixed_weights.add(arrival)
            elif not self._trainable:
                arrival.trainable = False
        super()._changed(arrival)

    def _option(self, name: str) -> Any:
        return self._given_policy if name == "dtype" else super()._option(name)

    def _fingerprint(self) -> object:
        return self._revision, self._trainable, self._dtype_policy.name

    def _gather(self, name: str, find: Callable[[], Any]) -> list[Any]:
        """Give a list, without repeats, that changes only when some layer's contents do."""
        revision, found = self._cache.get(name, (-1, None))
        if revision != settings.revision:
            found = list(dict.fromkeys(find()))
            self._cache[name] = (settings.revision, found)
        if local.watched is not None and name != "layers":
            layers = self._all_layers()
            local.watched.update(
                {id(x): x for x in (*layers, *(v for y in layers for v in y._own_weights()))}
            )
        return list(found)

    def _all_layers(self) -> list[Any]:
        """List this layer and all below it, each before its own sublayers."""
        return self._gather("layers", self._walk)

    def _walk(self) -> Iterator[LayerState]:
        seen, pending = set(), [self]
        while pending:
            if (layer := pending.pop()) not in seen:
                seen.add(layer)
                yield layer
                pending += layer._of_kind("layer")[::-1]

    def _data_spec(self) -> DataSpec:
        """Say in which forms this layer takes its data."""
        inner = [x._data_spec() for x in self._all_layers()[1:] if x._takes_raw]
        return DataSpec(self._takes_raw or bool(inner), is_table=any(x.is_table for x in inner))

    def _needs_python(self) -> bool:
        """Tell whether this layer has no form in ops, and so cannot be exported."""
        return self._takes_raw

    def _own_weights(self) -> list[Variable]:
        return sorted(self._of_kind("variable"), key=self._fixed_weights.__contains__)

    def _stored_weights(self) -> list[Variable]:
        """List the weights that files have an array for."""
        return self._own_weights()

    def _own_seeds(self) -> list[Variable]:
        return [generator.state for generator in self._of_kind("seed")]

    def _own_state(self) -> list[Variable]:
        """List this layer's variables that are not weights."""
        return self._own_seeds()

    @property
    def weights(self) -> list[Variable]:
        """The weights of this layer and of those inside it."""
        return self._gather(
            "weights", lambda: [v for x in self._all_layers() for v in x._own_weights()]
        )

    @property
    def variables(self) -> list[Variable]:
        """`weights`, and random and recurrent state. Metrics have `metrics_variables`."""
        return self._gather(
            "variables",
            lambda: [v for x in self._all_layers() for v in (*x._own_weights(), *x._own_state())],
        )

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that training updates."""
        return [v for v in self.weights if v._trainable] if self._trainable else []

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The weights that training leaves alone, or that the layer updates itself."""
        return [v for v in self.weights if not (v._trainable and self._trainable)]

    @property
    def trainable_variables(self) -> list[Variable]:
        """The same as `trainable_weights`."""
        return self.trainable_weights

    @property
    def non_trainable_variables(self) -> list[Variable]:
        """`non_trainable_weights`, and random and recurrent state."""
        return [v for v in self.variables if not (v._trainable and self._trainable)]

    @property
    def metrics(self) -> list[Metric]:
        """The metrics held by this layer and by those inside it."""
        return self._gather(
            "metrics", lambda: [m for x in self._all_layers() for m in x._of_kind("metric")]
        )

    @property
    def metrics_variables(self) -> list[Variable]:
        """The variables of `metrics`."""
        return [variable for metric in self.metrics for variable in metric.variables]

    @property
    def trainable(self) -> bool:
        """Whether training updates this layer. Setting it reaches all the layers inside.

        Set it to False to freeze a layer, as for fine-tuning. A compiled model follows at its next
        step. But an optimizer that has already run refuses weights that it has never seen: after
        unfreezing those, compile with a new one.
        """
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._all_layers():
            layer._trainable = bool(value)
            for variable in layer._of_kind("variable"):
                if layer._may_train(variable):
                    variable.trainable = value
        settings.revision += 1

    def _may_train(self, variable: Variable) -> bool:
        return variable not in self._fixed_weights

    def add_weight(
        self,
        shape: Sequence[int] | None = None,
        initializer: InitializerLike | None = None,
        dtype: DTypeLike = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: RegularizerLike = None,
        constraint: ConstraintLike = None,
        layout: Any = None,
        name: str | None = None,
        *,
        aggregation: str = "none",
        overwrite_with_gradient: bool = False,
    ) -> Variable:
        """Make a weight that belongs to this layer. Call it in `build` or `__init__`.

        Args:
            shape: Its shape. By default it is a scalar.
            initializer: An initializer or its name, which gives the first value. By default it is
                "glorot_uniform" for floats, and "zeros" otherwise.
            dtype: By default the layer's `variable_dtype`.
            trainable: Whether optimizers update it. If not, the layer may `assign` to it in `call`.
            autocast: Whether `call` reads it in the layer's `compute_dtype` under mixed precision.
            regularizer: A penalty on its value, which is added to `losses`.
            constraint: A function that the optimizer applies to it after each update.
            layout: How it is sharded over devices. By default the active distribution decides.
            name: The last part of its `path`.
            aggregation: How the values that replicas assign to it combine: "none", "mean", "sum" or
                "only_first_replica".
            overwrite_with_gradient: Whether an optimizer replaces it by its gradient. A custom
                gradient can use that to carry statistics out of the backward pass.

        Example:
            >>> layer = cornu.Layer()
            >>> bias = layer.add_weight((3,), "zeros", name="bias")
            >>> [weight.shape for weight in layer.trainable_weights]
            [(3,)]
        """
        self._require_init()
        dtype = dtypes.standardize_dtype(dtype or self.variable_dtype)
        if initializer is None:
            initializer = "glorot_uniform" if dtype in dtypes.FLOATS else "zeros"
        make, sizes = initializers.get(initializer), () if shape is None else shape
        with inside(self):
            variable = Variable(
                make, sizes, dtype, trainable, autocast, aggregation, name=name, layout=layout
            )
        variable.overwrite_with_gradient = overwrite_with_gradient
        variable.regularizer = regularizers.get(regularizer)
        variable.constraint = constraints.get(constraint)
        self._pin(variable)
        return variable

    add_variable = add_weight

    def get_weights(self) -> list[Array]:
        """Copy the values of `weights` into NumPy arrays, in their order.

        While another thread trains the layer, all arrays come from between the same two steps.

        Example:
            >>> layer = cornu.layers.Dense(2)
            >>> layer.build((None, 3))
            >>> [array.shape for array in layer.get_weights()]
            [(3, 2), (2,)]
        """
        return read_all(self.weights)

    def set_weights(self, weights: Sequence[TensorLike]) -> None:
        """Give all weights new values. If any value does not fit, no weight changes.

        Args:
            weights: An array or tensor for each of `self.weights`, as `get_weights` gives them.

        Example:
            >>> layer = cornu.layers.Dense(1)
            >>> layer.build((None, 2))
            >>> layer.set_weights([np.array([[2.0], [3.0]]), np.array([1.0])])
            >>> float(layer(np.ones((1, 2)))[0, 0])
            6.0
        """
        assign_all(self.weights, weights, f"Layer '{self.name}'")

    def count_params(self) -> int:
        """Count the numbers in `weights`, trainable or not. The layer has to be built."""
        self._require_built()
        return sum(math.prod(variable.shape) for variable in self.weights)

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Put this layer's own weights, without those of its sublayers, into a file being saved.

        Override this and `load_own_variables` to save other arrays.

        Args:
            store: A dict to fill with arrays. By default the keys are "0", "1" and so on.
        """
        for position, variable in enumerate(self._stored_weights()):
            store[str(position)] = variable

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Set this layer's own weights from a file being loaded.

        Args:
            store: A dict of the arrays that `save_own_variables` put there.
        """
        values = [store[str(position)] for position in range(len(store))]
        assign_all(self._stored_weights(), values, f"Layer '{self.name}'")

    def add_loss(self, loss: TensorLike) -> None:
        """Add a term to the loss that training minimises. Call this inside `call`.

        The terms are listed in `losses` until the model's next call.

        Args:
            loss: A scalar tensor, or a list of them.

        Example:
            >>> class Sparse(cornu.Layer):
            ...     def call(self, x):
            ...         self.add_loss(0.5 * ops.sum(ops.abs(x)))
            ...         return x
            >>> layer = Sparse()
            >>> _ = layer(np.array([[1.0, -3.0]]))
            >>> [float(loss) for loss in layer.losses]
            [2.0]
        """
        LayerState.losses_in_use = True
        for term in map(ops.convert_to_tensor, tree.flatten(loss)):
            if local.variable_scope is not None:
                local.variable_scope.note_loss(self, term)
            if not (local.variable_scope and local.variable_scope.traps_losses):
                self._losses.append(term)

    def add_metric(self, *args: Any, **kwargs: Any) -> None:
        """Refuse this method of Keras 2, as Keras 3 does."""
        raise NotImplementedError(
            "`add_metric` is gone. Keep a `metrics.Mean` in an attribute of the layer, and call "
            "its `update_state` in `call`."
        )

    def _added_losses(self) -> list[Tensor]:
        added = [y for x in self._all_layers() for y in x._losses] if self.losses_in_use else []
        return require_reachable(added)

    def _clear_losses(self) -> None:
        # Reading the cache would have `torch.compile` start again whenever any layer changes.
        for layer in self._walk() if local.engine.tracing() else self._all_layers():
            layer._losses.clear()

    @property
    def losses(self) -> list[Tensor]:
        """What the last call added with `add_loss`, and the penalties on trainable weights."""
        penalised = [v for v in self.trainable_weights if v.regularizer is not None]
        return [
            *self._added_losses(),
            *(v.regularizer(v._gathered(v._uncast())) for v in penalised),
        ]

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
        """Replace this layer's kernel by a form with fewer bits. The layer has to be built.

        `Model.quantize` does this for a whole model, and describes the modes.

        Args:
            mode: "int8", "int4", "float8" or "ternary", with its default settings.
            type_check: Whether to refuse a subclass with its own `call`, which could read integer
                codes where it expects floats.
            config: A config from `cornu.quantizers`, in place of `mode`.

        Raises:
            NotImplementedError: If the layer has no form in that mode.
        """
        self._require_form(chosen_config(mode, config).mode, type_check)

    def quantized_build(
        self, input_shape: Any, mode: str, config: QuantizationConfig | None = None
    ) -> None:
        """Make the weights that stand for the kernel in a mode. `quantize` calls an override.

        Args:
            input_shape: The shape of the kernel.
            mode: Such as "int8".
            config: The settings of that mode, if the user has chosen any.
        """
        if not self._has_codes():
            LayerState.quantize(self, mode, False, config)

    def quantized_call(self, *args: Any, **kwargs: Any) -> Any:
        """Do what `call` does. An override takes its place while the layer is quantised."""
        if not self._plan.takes_training:  # type: ignore[attr-defined]
            kwargs.pop("training", None)
        return self.call(*args, **kwargs)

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
