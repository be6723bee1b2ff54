"""JAX functions and Flax modules as layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax

from cornu import tree
from cornu.common.types import Nest, Tensor
from cornu.core.switching import use_backend
from cornu.core.variable import Variable
from cornu.interop.base import require_engine
from cornu.layers.base.layer import Layer
from cornu.random import SeedGenerator


def _parameters(fn: Callable[..., Any], what: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(inspect.signature(fn).parameters)
    if "inputs" not in names or not set(names) <= set(known):
        raise ValueError(
            f"`{what}` has the parameters {list(names)}. It needs `inputs`, and may have only "
            f"these: {list(known)}."
        )
    return names


class JaxLayer(Layer):
    """Wrap a pure JAX function as a layer.

    Its parameters become the layer's weights, so it is trained and saved with the rest of a model.
    It runs only on the JAX backend, and raises a `BackendError` on any other.

    Args:
        call_fn: The forward pass. It takes `inputs` and any of `params`, `state`, `rng` and
            `training`, by those names. It returns the outputs, or `(outputs, new_state)` if it
            takes `state`. `rng` is None outside training.
        init_fn: Makes the weights when the layer is built. It takes `inputs` and any of `rng` and
            `training`. It returns `params`, or `(params, state)` if `call_fn` takes `state`.
        params: A pytree of trainable values to start from, instead of calling `init_fn`.
        state: A pytree of the non-trainable values that `call_fn` updates itself, such as batch
            statistics.
        seed: Makes the sequence of `rng` keys repeatable.
        native_serialization_platforms: The platforms that an exported SavedModel runs on, such as
            `("cpu", "cuda")`; by default this machine's.

    Example:
        >>> def scale(params, inputs):
        ...     return inputs * params["factor"]
        >>> with cornu.use_backend("jax"):
        ...     layer = cornu.layers.JaxLayer(scale, params={"factor": np.float32(3)})
        ...     layer(np.array([1.0, 2.0])).tolist()
        [3.0, 6.0]
    """

    _unsaved: ClassVar[tuple[str, ...]] = ("params", "state")

    def __init__(
        self,
        call_fn: Callable[..., Any],
        init_fn: Callable[..., Any] | None = None,
        params: Nest = None,
        state: Nest = None,
        seed: int | None = None,
        native_serialization_platforms: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._takes = _parameters(
            call_fn, "call_fn", ("params", "state", "rng", "inputs", "training")
        )
        has_values = params is not None or state is not None
        if init_fn is not None:
            _parameters(init_fn, "init_fn", ("rng", "inputs", "training"))
        elif not has_values and {"params", "state"} & set(self._takes):
            raise ValueError("`call_fn` takes weights, so give `init_fn`, `params` or `state`.")
        self.call_fn, self.init_fn, self.seed = call_fn, init_fn, seed
        self.native_serialization_platforms = native_serialization_platforms
        self.seed_generator = SeedGenerator(seed)
        self._make_weights(params, state)
        self._needs_init = not has_values and init_fn is not None

    def _make_weights(self, params: Nest, state: Nest) -> None:
        def weights(values: Nest, trainable: bool) -> tuple[list[Variable], Any]:
            named, structure = jax.tree_util.tree_flatten_with_path(values)
            names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in named]
            return [
                self.add_weight(
                    jax.numpy.shape(x),
                    _constant_initializer(x),
                    _dtype(x, self),
                    trainable,
                    name=name or None,
                )
                for name, (_, x) in zip(names, named, strict=True)
            ], structure

        self._params, self._params_structure = weights(params, True)
        self._state, self._state_structure = weights(state, False)

    @property
    def params(self) -> Nest:
        """The trainable weights, structured as `call_fn` takes them."""
        return self._params_structure.unflatten(self._params)

    @property
    def state(self) -> Nest:
        """The other weights, structured as `call_fn` takes them."""
        return self._state_structure.unflatten(self._state)

    def _key(self) -> Tensor:
        return self.seed_generator.next().astype("uint32")

    def build(self, input_shape: Nest) -> None:
        if self._needs_init and self.init_fn is not None:
            with use_backend("jax"):  # the weights can then be loaded and saved on any backend
                inputs = tree.map_shape_structure(
                    lambda shape: jax.numpy.ones([size or 1 for size in shape]), input_shape
                )
                arguments = {"rng": self._key(), "inputs": inputs, "training": True}
                made = self.init_fn(
                    **{n: arguments[n] for n in inspect.signature(self.init_fn).parameters}
                )
            self._make_weights(*(made if "state" in self._takes else (made, None)))

    def call(self, inputs: Nest, training: bool | None = False) -> Nest:
        require_engine(self, "jax")
        arguments = {
            "params": self._params_structure.unflatten([v._as_tensor() for v in self._params]),
            "state": self._state_structure.unflatten([v._as_tensor() for v in self._state]),
            "rng": self._key() if training and "rng" in self._takes else None,
            "inputs": inputs,
            "training": bool(training),
        }
        outputs = self.call_fn(**{name: arguments[name] for name in self._takes})
        if "state" in self._takes:
            outputs, state = outputs
            new = self._state_structure.flatten_up_to(state)
            for variable, was, value in zip(
                self._state, jax.tree.leaves(arguments["state"]), new, strict=True
            ):
                if value is not was:
                    variable.assign(value)
        return outputs


def _constant_initializer(value: Any) -> Callable[..., Any]:
    return lambda shape, dtype=None: value


def _dtype(value: Any, layer: Layer) -> Any:
    dtype = jax.numpy.result_type(value)
    return layer.variable_dtype if jax.numpy.issubdtype(dtype, jax.numpy.floating) else dtype


class FlaxLayer(JaxLayer):
    """Wrap a `flax.linen.Module` as a layer.

    The module's "params" become trainable weights, and its other collections, such as
    "batch_stats", non-trainable ones. In training it gets a random key named "dropout". The layer
    runs only on the JAX backend.

    Args:
        module: The module. To be saved in a `.keras` file, it needs `get_config` and `from_config`.
        method: The method to call, or its name; by default `__call__`. It takes the inputs, and may
            take `training`.
        variables: The result of `module.init`, or pretrained values in that form. By default the
            module is initialised when the layer is built.

    Example:
        >>> import flax.linen as nn
        >>> with cornu.use_backend("jax"):
        ...     cornu.layers.FlaxLayer(nn.Dense(4))(np.ones((2, 3))).shape
        (2, 4)
    """

    _options = (*JaxLayer._options, "seed")
    _unsaved = ("variables",)

    def __init__(
        self,
        module: Any,
        method: Callable[..., Any] | str | None = None,
        variables: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        target = (
            getattr(module, method or "__call__")
            if isinstance(method, (str, type(None)))
            else method
        )
        flags = ["training"] if "training" in inspect.signature(target).parameters else []
        unbound = getattr(target, "__func__", target)

        def split(collections: Mapping[str, Any]) -> tuple[Nest, Nest]:
            params = {k: v for k, v in collections.items() if k == "params"}
            return params, {k: v for k, v in collections.items() if k != "params"}

        def initialize(rng: Tensor, inputs: Nest, training: bool) -> tuple[Nest, Nest]:
            keys = dict(zip(("params", "dropout"), jax.random.split(rng), strict=True))
            return split(
                module.init(keys, inputs, method=unbound, **dict.fromkeys(flags, training))
            )

        def apply(params: Nest, state: Nest, rng: Tensor, inputs: Nest, training: bool) -> Any:
            options = {"method": unbound, "mutable": list(state), **dict.fromkeys(flags, training)}
            keys = {} if rng is None else {"dropout": rng}
            outputs, new = module.apply({**params, **state}, inputs, rngs=keys, **options)
            return outputs, dict(new)

        super().__init__(apply, initialize, *(split(variables) if variables else ()), **kwargs)
        self.module = module
        is_own = getattr(type(module), unbound.__name__, None) is unbound
        self.method = unbound.__name__ if method is not None and is_own else method
