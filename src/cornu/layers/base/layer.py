"""`Layer`: building on first use, calling, and inferring shapes."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from cornu import ops, tree
from cornu.common.state import local, scoped
from cornu.common.types import Config, Nest, Tensor, hook
from cornu.core.call_stack import concretely, current_path, inside
from cornu.core.declared_dtypes import Declarations
from cornu.core.shape_inference import compute_output_spec
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.core.variable_scope import StatelessScope, paired
from cornu.dtype_policies import QuantizedDTypePolicy
from cornu.layers.base import native_modules
from cornu.layers.base.call_plan import CallPlan, mask_outputs, shapes_of
from cornu.layers.base.calling import build_and_check, finish_outputs, prepare_arguments, run_call
from cornu.layers.base.error_context import name_the_layer, naming_the_layer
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
                with inside(self), concretely():
                    self.path = current_path()
                    self._choose_policy()
                    build(self, *args, **kwargs)
                    self._finish_build()
            except Exception as error:  # the next try must not find this one's weights
                name_the_layer(error, self, self.name)
                self._pinned.intersection_update(pinned)
                self._prune()
                raise
            finally:
                vars(self)["_is_building"] = False
            vars(self).update(built=True, _build_shapes=by_name(build, args, kwargs))

    return wrapper


class Layer(LayerState):
    """A function with weights. Subclasses define `call`, and make their weights in `build`.

    Layers, variables and metrics in its attributes, also inside lists and dicts, belong to it.
    If `call` has a `training` or a `mask` parameter, those are handed down to it.

    Args:
        name: By default from the class.
        trainable: Whether training updates its weights.
        dtype: A dtype or a `DTypePolicy`; by default the global policy.
        autocast: Whether float inputs are cast to `compute_dtype`.
        activity_regularizer: A penalty on its outputs, averaged over the batch.
        input_shape: For the first layer of a `Sequential`: the shape of one sample.

    >>> class Scale(cornu.Layer):
    ...     def build(self, input_shape):
    ...         self.factor = self.add_weight(input_shape[-1:], "ones")
    ...
    ...     def call(self, x):
    ...         return ops.multiply(x, self.factor)
    >>> tuple(Scale()(np.ones((2, 3))).shape)
    (2, 3)
    """

    supports_masking = False  # true for a class that defines `compute_mask`
    input_spec: Any = None
    supports_jit = True  # if not, the steps of a model that holds it run without the compiler
    _convert_input_args = True  # if not, `call` gets its arguments as they are
    _plan: ClassVar[CallPlan]
    _is_users = False  # its `call` may hold an engine's own code
    _makes_masks = False
    # Under half precision, its outputs are cast instead of its inputs, which may be out of range.
    _rounds_last = False
    _takes_floats = False  # it would make floats of integers anyway
    _is_building = False
    _build_shapes: Config | None = None
    _engine_name = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._plan, cls._is_users = CallPlan(cls.call), not is_built_in(cls.call)
        cls._rounds_last = cls._rounds_last and not cls._is_users
        if "build" in vars(cls):
            cls.build = _building(cls.build)  # type: ignore[method-assign]
        if "__init__" in vars(cls) and is_built_in(cls):
            cls.__init__ = naming_the_layer(cls.__init__)  # type: ignore[method-assign]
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
        return super().rematerialized_call(layer_call, *args, **kwargs)  # for the argument's name

    def _penalise(self, outputs: Nest) -> None:
        for y in tree.flatten(outputs):
            if y is not None:
                samples = ops.shape(y)[0] if ops.ndim(y) else 1
                self.add_loss(ops.divide(self.activity_regularizer(y), samples))

    @hook
    def build(self, input_shape: Any) -> None:
        """Make the weights for inputs of this shape. The first call to the layer does this.

        A layer whose `call` takes several tensors may take `<argument>_shape` for each. Without a
        `build` of its own, a layer builds those inside it by running `call` on symbolic inputs.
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
        """Give the shapes that it was built for, which a loaded layer is built for again."""
        if not self._build_shapes:
            return None
        if len(self._build_shapes) == 1:
            return {"input_shape": next(iter(self._build_shapes.values()))}
        return {"shapes_dict": {k: v for k, v in self._build_shapes.items() if v is not None}}

    def build_from_config(self, config: Config) -> None:
        """Undo `get_build_config`."""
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
        """Give the outputs' masks. By default a layer that `supports_masking` passes its own on."""
        return previous_mask if self.supports_masking else None

    def compute_output_shape(self, *args: Any, **kwargs: Any) -> Nest:
        """Give the outputs' shapes for the inputs' shapes. By default `call` is run abstractly."""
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
        if not self.built:
            self._build_for(args, kwargs)
        outputs = self._record(args, kwargs, self.compute_output_spec(*args, **kwargs))
        # Masks are passed again when the graph runs; these are for users who ask for them.
        if self.supports_masking and symbols_in(inputs := self._plan.first(args, kwargs)):
            mask = self._plan.pass_masks(args, dict(kwargs))
            if mask is not None or self._makes_masks:
                mask_outputs(self, inputs, mask, outputs)
        return outputs

    def stateless_call(
        self,
        trainable_variables: Sequence[Tensor],
        non_trainable_variables: Sequence[Tensor],
        *args: Any,
        return_losses: bool = False,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Call the layer with these values for its variables, and change nothing.

        Returns:
            The outputs, the new non-trainable values and, with `return_losses`, its `losses`.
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
        """Yield `weights` as torch `Parameter`s, as for `torch.optim`."""
        return (parameter for _, parameter in self.named_parameters())

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the path and the torch `Parameter` of each of `weights`."""
        return native_modules.torch_parameters(self.weights)

    def zero_grad(self) -> None:
        """Drop the gradients that torch's `backward` has left on the weights."""
        for parameter in self.parameters():
            parameter.grad = None

    def as_module(self) -> Any:
        """Give a `torch.nn.Module` that calls this layer and shares its weights."""
        return native_modules.adapter("torch").LayerModule(self)

    def as_trackable(self) -> Any:
        """Give a `tf.Module` that calls this layer and shares its weights."""
        return native_modules.adapter("tensorflow").LayerTrackable(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


Layer._plan = CallPlan(Layer.call)
