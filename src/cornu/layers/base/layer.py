"""`Layer`: building on first use, calling, and inferring shapes."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from cornu import ops, tree
from cornu.common.state import local, scoped
from cornu.common.types import Config, Nest, Tensor, hook
from cornu.core.call_stack import current_path, inside, outside_traces
from cornu.core.declared_dtypes import Declarations
from cornu.core.shape_inference import compute_output_spec
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.core.variable_scope import StatelessScope, paired
from cornu.dtype_policies import QuantizedDTypePolicy
from cornu.layers.base import native_modules
from cornu.layers.base.call_plan import CallPlan, mask_outputs, shapes_of
from cornu.layers.base.calling import build_and_check, finish_outputs, prepare_arguments, run_call
from cornu.layers.base.error_context import prefix_layer_name, with_layer_name_in_errors
from cornu.layers.base.input_dtypes import by_policy, in_declared_dtypes
from cornu.layers.base.input_spec import check_inputs
from cornu.layers.base.state import LayerState
from cornu.serialization.builtins import is_built_in
from cornu.serialization.configurable import by_name, parameters


def _building(build: Callable[..., None]) -> Callable[..., None]:
    """Wrap a `build` method so that it runs once, outside any trace, and is remembered."""

    @functools.wraps(build)
    def wrapper(self: Layer, *args: Any, **kwargs: Any) -> None:
        if self._is_building:  # a subclass calls `super().build`
            build(self, *args, **kwargs)
        elif not self.built or self._build_shapes is None:
            self._require_init()
            vars(self)["_is_building"], pinned = True, set(self._pinned)
            try:
                with inside(self), outside_traces():
                    self.path = current_path()
                    self._choose_policy()
                    build(self, *args, **kwargs)
                    self._finish_build()
            except Exception as error:  # the next try must not find this one's weights
                prefix_layer_name(error, self, self.name)
                self._pinned.intersection_update(pinned)
                self._prune()
                raise
            finally:
                vars(self)["_is_building"] = False
            vars(self).update(built=True, _build_shapes=by_name(build, args, kwargs))

    return wrapper


class Layer(LayerState):
    """The base class of all layers: a function of tensors, with weights that it owns.

    To write a layer, subclass this. Keep settings in `__init__`, make the weights in `build` with
    `add_weight`, and compute in `call` with `cornu.ops`, which run on every backend. Use it by
    calling the layer itself, as in `layer(x)`. The first call builds it for that input's shape.

    Layers, variables and metrics in its attributes belong to it, also inside lists and dicts. They
    are trained and saved with it. A `torch.nn.Module` in an attribute is wrapped as a layer.

    If `call` has a `training` parameter, it gets the flag that was passed to the outermost layer.
    If it has a `mask` parameter, it gets the padding mask of its first input, or None.

    Args:
        name: Its name in summaries, errors and variables' paths. By default it comes from the
            class.
        trainable: Whether training updates its weights. Set it to False to freeze the layer.
        dtype: A dtype such as "float32", or a policy such as "mixed_bfloat16". By default the
            global policy applies.
        autocast: Whether float inputs are cast to `compute_dtype` before `call` gets them.
        activity_regularizer: A penalty on its outputs, which is added to the loss. It is divided by
            the batch size.
        input_shape: For the first layer of a `Sequential`: the shape of one sample.
            `input_dim=n` is short for `(n,)`.

    Attributes:
        built: Whether it has made its weights.
        input_spec: An `InputSpec`, or several, that each call's inputs are checked against.
        supports_masking: Whether the mask of its input is also that of its output.
        supports_jit: If false, the steps of a model that holds it run without the engine's
            compiler, whatever `jit_compile` says.

    Example:
        >>> class Scale(cornu.Layer):
        ...     def build(self, input_shape):
        ...         self.factor = self.add_weight(input_shape[-1:], "ones", name="factor")
        ...
        ...     def call(self, x):
        ...         return ops.multiply(x, self.factor)
        >>> layer = Scale()
        >>> tuple(layer(np.ones((2, 3))).shape), layer.count_params()
        ((2, 3), 3)
    """

    supports_masking = False  # true for a class that defines `compute_mask`
    input_spec: Any = None
    supports_jit = True  # if not, the steps of a model that holds it run without the compiler
    _convert_input_args = True  # if not, `call` gets its arguments as they are
    _plan: ClassVar[CallPlan]
    _is_users = False  # its `call` may hold an engine's own code
    _makes_masks = False
    _has_quantized_call = False
    _keeps_sparse: Any = None  # `all` or `any` of the inputs being sparse makes the outputs so
    # Under half precision, its outputs are cast instead of its inputs, which may be out of range.
    _rounds_last = False
    _takes_floats = False  # it would make floats of integers anyway
    _is_building = False
    _build_shapes: Config | None = None
    _engine_name = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._plan, cls._is_users = CallPlan(cls.call), not is_built_in(cls.call)
        cls._has_quantized_call = not is_built_in(cls.quantized_call)
        cls._rounds_last = cls._rounds_last and not cls._is_users
        if "build" in vars(cls):
            cls.build = _building(cls.build)  # type: ignore[method-assign]
        if "__init__" in vars(cls) and is_built_in(cls):
            cls.__init__ = with_layer_name_in_errors(cls.__init__)  # type: ignore[method-assign]
        if "compute_mask" in vars(cls):
            cls.supports_masking = vars(cls).get("supports_masking", True)
            cls._makes_masks = vars(cls).get("_makes_masks", True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs, is_masked, instead = prepare_arguments(self, args, kwargs)
        if instead is not None:  # the call is symbolic, or belongs on another engine
            return instead()
        inputs = args[0] if args else self._plan.first(args, kwargs)
        build_and_check(self, inputs, args, kwargs)
        mask = self._plan.pass_masks(args, kwargs) if is_masked else None
        earlier_logits = local.pending_logits
        outputs = run_call(self, args, kwargs)
        return finish_outputs(self, inputs, mask, outputs, earlier_logits)

    def _declare_dtypes(self) -> Declarations:
        """Say what the arrays in its first argument are used as. `declarations` keeps this."""
        return Declarations(by_policy(self))

    _in_declared_dtypes = in_declared_dtypes

    def rematerialized_call(self, layer_call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Give a method in the form that the layer's `RematScope` asks for.

        Args:
            layer_call: A method of this layer, such as `call`.
            *args: The arguments that it will get. Some modes decide by their sizes.
            **kwargs: Its keyword arguments.

        Returns:
            `layer_call` with gradient checkpointing, or as it is if no scope covers the layer.
        """
        return super().rematerialized_call(layer_call, *args, **kwargs)  # for the argument's name

    @hook
    def cached_call(self, cache: Any, *args: Any, **kwargs: Any) -> Any:
        """Do what `call` does, for the newest positions of a text, under `cornu.generate`.

        Override this in a layer that mixes or counts positions in its own way. Other layers need
        none, and neither do those that leave that to built-in layers.

        Args:
            cache: A `GenerationCache`, which knows the positions and keeps the layer's state.
            *args: What `call` takes, but with only the new positions.
            **kwargs: Its keyword arguments.

        Returns:
            What `call` on the whole text would give at these positions, or `NotImplemented`.

        Example:
            >>> class Shift(cornu.Layer):
            ...     def call(self, x):
            ...         return ops.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1]
            ...
            ...     def cached_call(self, cache, x):
            ...         return cache.history(x, 1)[:, :-1]
            >>> model = cornu.Sequential([cornu.layers.Embedding(5, 5, "identity"), Shift()])
            >>> cornu.generate(model, [1, 2], max_new_tokens=4)
            [1, 2, 1, 2]
        """
        return NotImplemented

    def _penalise(self, outputs: Nest) -> None:
        for y in tree.flatten(outputs):
            if y is not None:
                samples = ops.shape(y)[0] if ops.ndim(y) else 1
                self.add_loss(ops.divide(self.activity_regularizer(y), samples))

    @hook
    def build(self, input_shape: Any) -> None:
        """Make the layer's weights. Override this; the first call to the layer runs it, once.

        A layer whose `call` takes several tensors may take `<argument>_shape` for each, as in
        `build(self, query_shape, value_shape)`. Without a `build` of its own, a layer builds the
        layers inside it by running `call` on symbolic inputs.

        Args:
            input_shape: The shape of the first argument of `call`, with the batch axis. Unknown
                sizes are None. A list or dict of inputs gives a list or dict of shapes.

        Example:
            >>> layer = cornu.layers.Dense(2)
            >>> layer.build((None, 3))
            >>> layer.kernel.shape
            (3, 2)
        """
        if not self._is_building:
            vars(self).update(built=True, _build_shapes={"input_shape": input_shape})
            self._build_sublayers(self._build_shapes or {})

    def _finish_build(self) -> None:
        """Do what has to follow `build`, also that of a subclass."""
        if isinstance(self._dtype_policy, QuantizedDTypePolicy) and not self._has_codes():
            self._follow_policy(self._dtype_policy)

    def _build_for(self, args: tuple[Any, ...], kwargs: Config) -> None:
        vars(self)["_remat"] = self._remat or local.remat
        build = type(self).build
        if build is not Layer.build:
            self.build(**self._plan.shapes_for(build, args, kwargs))
            return
        given = self._plan.named(args, kwargs).items()
        shapes = {f"{name}_shape": shapes_of(x) for name, x in given if not name.endswith("mask")}
        shapes = {name: shape for name, shape in shapes.items() if shape is not None}
        with inside(self):
            vars(self).update(built=True, path=current_path(), _build_shapes=shapes)
            vars(self).pop("_awaits_shapes", None)

    def _build_sublayers(self, shapes: Config) -> None:
        if not all(layer.built for layer in self._all_layers()):
            args, kwargs = self._symbols_for(shapes)
            compute_output_spec(self, *args, **kwargs)

    def _symbols_for(self, shapes: Config) -> tuple[tuple[Any, ...], Config]:
        symbols = {
            name.removesuffix("_shape"): tree.map_shape_structure(
                lambda shape: None if shape is None else KerasTensor(shape, self.compute_dtype),
                nested,
            )
            for name, nested in shapes.items()
        }
        return (tuple(symbols.values()), {}) if len(symbols) == 1 else ((), symbols)

    def get_build_config(self) -> Config | None:
        """Give the shapes that it was built for, or None. Files keep them, to build it again."""
        if not self._build_shapes:
            return None
        if len(self._build_shapes) == 1:
            return {"input_shape": next(iter(self._build_shapes.values()))}
        return {"shapes_dict": {k: v for k, v in self._build_shapes.items() if v is not None}}

    def build_from_config(self, config: Config) -> None:
        """Build a layer that is being loaded, so that its weights have somewhere to go.

        Override this and `get_build_config` if building needs more than shapes.

        Args:
            config: What `get_build_config` gave when the layer was saved.
        """
        shapes = config.get("shapes_dict") or {"input_shape": config.get("input_shape")}
        shapes = tree.map_shape_structure(lambda s: None if s is None else tuple(s), shapes)
        wanted, _ = parameters(type(self).build)
        if type(self).build is Layer.build:
            if all(shape is None for shape in shapes.values()):
                return
            vars(self).update(built=True, _build_shapes=shapes)
        elif len(wanted) > 1 and "input_shape" not in shapes:
            self.build(**{name: shapes.get(name) for name in wanted})
        else:
            self.build(*list(shapes.values())[: len(wanted)])
        try:
            self._build_sublayers(shapes)
        except Exception as error:  # the config has no dtypes, for one
            vars(self)["_build_failure"] = error  # reported if weights then have nowhere to go

    @hook
    def compute_mask(self, inputs: Nest, previous_mask: Nest) -> Nest:
        """Give the padding mask of the outputs. Override it if the layer makes or changes a mask.

        By default a layer that `supports_masking` passes its input's mask on.

        Args:
            inputs: The first argument of `call`.
            previous_mask: Its mask, which is false for padding; None if it has none.

        Returns:
            A boolean tensor or None for each output.

        Example:
            >>> layer = cornu.layers.Embedding(10, 4, mask_zero=True)
            >>> ops.convert_to_numpy(layer.compute_mask(np.array([[7, 3, 0]]), None)).tolist()
            [[True, True, False]]
        """
        return previous_mask if self.supports_masking else None

    def compute_output_shape(self, *args: Any, **kwargs: Any) -> Nest:
        """Give the outputs' shapes for the inputs' shapes, without computing or building anything.

        By default `call` runs on tensors without values, so few layers need to override this.

        Example:
            >>> cornu.layers.Conv2D(8, 3).compute_output_shape((None, 28, 28, 1))
            (None, 26, 26, 8)
        """
        names = [f"{name}_shape" for name in self._plan.positional]
        symbols, named = self._symbols_for(dict(zip(names, args, strict=False)) | kwargs)
        with scoped(defer_initialization=True):
            layer = self if self.built else copy.deepcopy(self)
            return shapes_of(compute_output_spec(layer, *symbols, **named))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        """Give symbolic outputs for symbolic inputs, building the layer if need be."""
        written = type(self).compute_output_shape
        if written is not Layer.compute_output_shape:
            if not self.built:
                self._build_for(args, kwargs)
            if all(layer.built for layer in self._all_layers()):
                if self.input_spec is not None:
                    check_inputs(self, self._plan.first(args, kwargs))
                shapes = self.compute_output_shape(
                    *self._plan.shapes_for(written, args, kwargs).values()
                )
                return tree.map_shape_structure(
                    lambda s: KerasTensor(s, self.compute_dtype), shapes
                )
        return compute_output_spec(self, *args, **kwargs)

    def symbolic_call(self, *args: Any, **kwargs: Any) -> Nest:
        """Give symbolic outputs that remember this call."""
        self._choose_policy()
        if not self.built or self._awaits_shapes:
            self._build_for(args, kwargs)
        given, (names, _) = dict(kwargs), parameters(type(self).compute_output_spec)
        if self._plan.masks.keys() & names:  # an override may want them
            self._plan.pass_masks(args, given)
        outputs = self._record(args, kwargs, self.compute_output_spec(*args, **given))
        self._mark_kinds(symbols_in((args, kwargs)), symbols_in(outputs))
        # Masks are passed again when the graph runs; these are for users who ask for them.
        if self.supports_masking and symbols_in(inputs := self._plan.first(args, kwargs)):
            mask = self._plan.pass_masks(args, dict(kwargs))
            if mask is not None or self._makes_masks:
                mask_outputs(self, inputs, mask, outputs)
        return outputs

    def _mark_kinds(self, inputs: list[KerasTensor], outputs: list[KerasTensor]) -> None:
        for y in outputs:
            y.sparse |= bool(self._keeps_sparse and self._keeps_sparse(x.sparse for x in inputs))
            y.ragged |= (
                self._has_no_weights and any(x.ragged for x in inputs) and None in y.shape[1:]
            )

    def stateless_call(
        self,
        trainable_variables: Sequence[Tensor],
        non_trainable_variables: Sequence[Tensor],
        *args: Any,
        return_losses: bool = False,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Call the layer as a pure function of its variables' values, as JAX's transforms need.

        The layer's own variables are neither read nor changed. It has to be built.

        Args:
            trainable_variables: A value for each of `self.trainable_variables`.
            non_trainable_variables: A value for each of `self.non_trainable_variables`.
            *args: The arguments of the call.
            return_losses: Whether to return the layer's `losses` too.
            **kwargs: The call's keyword arguments, such as `training`.

        Returns:
            The outputs, the new values of the non-trainable variables and, if asked for, the
            losses.

        Example:
            >>> layer = cornu.layers.Dense(1, use_bias=False)
            >>> layer.build((None, 2))
            >>> y, _ = layer.stateless_call([ops.ones((2, 1))], [], np.array([[3.0, 4.0]]))
            >>> float(y[0, 0])
            7.0
        """
        self._require_built()
        others = self.non_trainable_variables
        mapping = paired(self.trainable_variables, trainable_variables, "trainable_variables")
        with StatelessScope(
            mapping + paired(others, non_trainable_variables, "non_trainable_variables")
        ):
            results = self(*args, **kwargs), [variable._uncast() for variable in others]
            return (*results, self.losses) if return_losses else results

    def _adopt_other(self, value: Any) -> Any:
        if (wrapped := native_modules.as_layer(value)) is not None:
            return self._adopt(wrapped)
        return super()._adopt_other(value)

    def parameters(self) -> Iterator[Tensor]:
        """Yield the weights as torch `Parameter`s, for `torch.optim` and other torch code.

        This moves the weights to torch. The parameters keep working after a switch of backend:
        using one brings its weight back.
        """
        return (parameter for _, parameter in native_modules.torch_parameters(self.weights))

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the path and the torch `Parameter` of each of `weights`."""
        return native_modules.torch_parameters(self.weights)

    def zero_grad(self) -> None:
        """Drop the gradients that torch's `backward` has left on the weights."""
        for parameter in self.parameters():
            parameter.grad = None

    def as_module(self) -> Any:
        """Give a `torch.nn.Module` that calls this layer and shares its weights.

        Use it to put a cornu layer into a torch model, or to train it with a torch library. Before
        torch 2.13, `torch.compile` runs it uncompiled; `jit_compile=True` works on all versions.

        Example:
            >>> layer = cornu.layers.Dense(2)
            >>> layer.build((None, 3))
            >>> [tuple(p.shape) for p in layer.as_module().parameters()]
            [(3, 2), (2,)]
        """
        return native_modules.adapter("torch").LayerModule(self)

    def as_trackable(self) -> Any:
        """Give a `tf.Module` that calls this layer and shares its weights.

        Use it with `tf.train.Checkpoint` and `tf.saved_model`.
        """
        return native_modules.adapter("tensorflow").LayerTrackable(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


Layer._plan = CallPlan(Layer.call)
