"""`Variable`: state that follows the active backend."""

from __future__ import annotations

import math
import threading
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from cornu import dtypes, errors, naming, serialization, tree
from cornu.core.conversion import is_array, shapes_differ, to_host, to_tensor, usable_dtype
from cornu.core.frames import concretely, current_path
from cornu.core.interrupts import Uninterrupted
from cornu.engines import registry
from cornu.engines.base import Array, Engine
from cornu.engines.operators import OPS, Operators
from cornu.engines.team import Split, Team
from cornu.errors import BackendError, ShapeError
from cornu.state import local, scoped, settings
from cornu.types import DTypeLike, Tensor, TensorLike

if "wide_variables" not in globals():
    # The variables that a switch of backend could narrow.
    wide_variables: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
    _moving = threading.RLock()


class Variable(Operators):
    """A tensor that can be assigned to. It moves to the active backend when it is used.

    Args:
        initializer: The first value, or an initializer (a callable or a name) to make it.
        shape: Required with an initializer.
        dtype: By default that of the value, or `floatx` with an initializer.
        trainable: Whether optimizers should update it.
        autocast: Whether a layer reads it in the layer's compute dtype.
        aggregation: How replicas' updates combine: "none", "mean", "sum" or "only_first_replica".
        synchronization: When they combine: "auto", "none", "on_read" or "on_write".
        name: The last part of `path`.
        layout: How it is spread over devices: a `TensorLayout`, or on JAX a `Sharding`. By default
            the active distribution says.

    >>> v = Variable([1.0, 2.0])
    >>> _ = v.assign_add([10.0, 10.0])
    >>> v.numpy()
    array([11., 12.], dtype=float32)
    """

    _tracked_as = "variable"
    _detached = overwrite_with_gradient = False
    _is_journaled = True  # false for what starts afresh anyway after a failed step
    _layout: Any = None  # as given; or another variable, to be spread as that one is
    _team: Team | None = None  # the devices that its storage is on, if there are several
    _split: Split = ()  # empty if each of them has it whole
    _follows_path = True  # a `LayoutMap` has a say in that
    _mark = 0  # a checksum of its first value there, for processes to compare
    regularizer: Callable[[Tensor], Tensor] | None = None
    constraint: Callable[[Tensor], Tensor] | None = None

    def __init__(
        self,
        initializer: Any,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike = None,
        trainable: bool = True,
        autocast: bool = True,
        aggregation: str | None = "none",
        synchronization: str | None = "auto",
        name: str | None = None,
        *,
        layout: Any = None,
    ) -> None:
        self.name = naming.choose_name(name, "Variable")
        self.path = current_path(self.name)
        self.aggregation = errors.one_of(
            "aggregation", aggregation or "none", ("none", "mean", "sum", "only_first_replica")
        )
        self.synchronization = errors.one_of(
            "synchronization", synchronization or "none", ("auto", "none", "on_read", "on_write")
        )
        if layout is not None:
            is_ours = isinstance(layout, Variable) or hasattr(layout, "device_mesh")
            if not (is_ours or local.engine.concrete.takes_layout(layout)):
                raise BackendError(
                    f"The {local.engine.concrete.name} backend cannot lay variable '{self.path}' "
                    f"out as {layout!r}. Leave out `layout`, or use a `TensorLayout`."
                )
            self._layout = layout
        if local.frame and getattr(local.frame[0], "_tracked_as", "layer") != "layer":
            self._follows_path = False
        self._trainable = bool(trainable)
        self._husks: dict[Engine, Tensor] = {}
        if isinstance(initializer, str):
            initializer = serialization.resolve("initializers", initializer)
        if dtype is not None or callable(initializer):
            dtype = usable_dtype(dtypes.standardize_dtype(dtype))
        if callable(initializer):
            if shape is None or any(size is None for size in shape):
                raise ShapeError(f"Variable '{self.path}' needs a full shape, but got {shape}.")
            self._shape = tuple(errors.whole_number("shape", size, least=0) for size in shape)
        else:
            initializer = to_host(initializer, dtype)
            dtype = dtypes.from_numpy(initializer.dtype)
            self._shape = initializer.shape if shape is None else tuple(shape)
        if local.allowance is not None:
            local.allowance.spend(self._shape, dtype)
        self.dtype: str = dtype
        self._autocasts = autocast and dtype in dtypes.FLOATS
        # One attribute, so that no thread sees an engine with another engine's storage.
        self._home: tuple[Engine | None, Any] = (None, initializer)
        if dtype in dtypes.NARROW:
            wide_variables[id(self)] = self
        if not (local.defer_initialization and callable(initializer)):
            self._placed(local.engine.concrete)

    def __init_subclass__(cls) -> None:
        _register(cls)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes."""
        return self._shape

    @property
    def nbytes(self) -> int:
        """The memory that its value takes up."""
        return math.prod(self._shape) * dtypes.bits(self.dtype) // 8

    @property
    def trainable(self) -> bool:
        """Whether optimizers should update this variable."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        engine, storage = self._home
        if engine is not None:
            engine.set_trainable(storage, self._trainable)
        settings.revision += 1

    @property
    def value(self) -> Tensor:
        """The active engine's tensor: on torch a `Parameter`, on TensorFlow a `tf.Variable`.

        Those change with the variable, and an array may. `ops.copy(variable)` takes a snapshot.
        """
        overlay = local.overlay
        if overlay is not None:
            value = overlay.read(self)
        else:
            engine, value = self._home
            if engine is not local.engine:
                value = self._stored()
        if self._split and local.engine is self._team.engine:  # type: ignore[union-attr]
            value = self._team.for_ops(value)  # type: ignore[union-attr]
        wanted = local.autocast
        if wanted is not None and self._autocasts and wanted != self.dtype:
            return local.engine.cast(value, wanted)
        return value

    def _as_tensor(self) -> Tensor:
        return self.value

    def _uncast(self) -> Tensor:
        return self._stored() if local.overlay is None else local.overlay.read(self)

    def _stored(self) -> Tensor:
        """Give the variable's own value, whatever overlays are open."""
        engine = local.engine
        home, storage = self._home
        if home is engine:
            return storage
        if engine.concrete is not engine:
            return engine.stand_in(self)
        is_aside = local.in_pipeline or (not registry.is_default(engine) and engine.tracing())
        if home is not None and is_aside:
            # An input pipeline must not take the variable from the trainer.
            return engine.from_numpy(self._host())
        return self._placed(engine)

    def _placed(self, engine: Engine) -> Tensor:
        """Move the variable to `engine`, and give its storage there."""
        with _moving:
            home, storage = self._home
            if home is not engine:
                self._settle(engine, self._host())
                if home is not None and not self._detached:
                    with home.outside_trace():
                        # Another thread may be in the middle of an op on the old storage.
                        self._husks[home] = home.release(storage, empty=local.is_alone())
            return self._home[1]

    def _take(self, read: Callable[[], Array], read_into: Callable[[Array], None]) -> None:
        """Let go of the value, and only then read a new one, in either of two ways."""
        engine = local.engine
        with _moving:
            if (home := self._home[0]) is not None:
                self._husks[home] = home.release(self._home[1], empty=True)
            self._home = (None, serialization.resolve("initializers", "zeros"))
            # Memory that went back to a pool has to be used again, or it would count twice.
            if home is engine and (pooled := engine.from_pool(self._shape, self.dtype)):
                tensor, array = pooled
                read_into(array)
                self._settle(engine, array, lambda _: tensor)
            else:
                array = read().astype(dtypes.to_numpy(self.dtype), copy=False)
                self._settle(engine, array, engine.take_over)

    def _retype(self, dtype: str) -> None:
        """Become a variable of another float dtype. Only for one that nothing has used yet."""
        self.dtype = usable_dtype(errors.one_of("dtype", dtype, dtypes.FLOATS))
        self._home = (None, serialization.resolve("initializers", "zeros"))
        if dtype in dtypes.NARROW:
            wide_variables[id(self)] = self

    def _settle(
        self, engine: Engine, array: Array, convert: Callable[[Array], Tensor] | None = None
    ) -> None:
        if not engine.supports(self.dtype):
            raise self._too_wide_for(engine)
        team, split = self._place_on(engine)
        if team is not self._team:
            settings.revision += 1
        if team is not None:
            with engine.outside_trace(), team.storing():
                storage = engine.store(team.lay_out(array, split), self._trainable)
            self._mark = zlib.crc32(array.flat[:1024].tobytes())
            self._home, self._team, self._split = (engine, storage), team, split
            return
        self._team, self._split = None, ()
        with engine.outside_trace():
            value = engine.lay_out((convert or engine.from_numpy)(array), self._layout)
            self._home = (
                engine,
                engine.store(value, self._trainable, self._husks.pop(engine, None)),
            )

    def _place_on(self, engine: Engine) -> tuple[Team | None, Split]:
        """Say on which of an engine's devices it belongs, and how it is split over them."""
        layout = self._layout
        if isinstance(layout, Variable) and layout._home[0] is engine:
            return layout._team, layout._split
        if layout is not None and engine.takes_layout(layout):
            return None, ()
        if (chosen := settings.distribution) is not None:
            return chosen._place(self, engine)  # type: ignore[no-any-return]
        if self._team is not None and self._team.engine is engine:
            return self._team, self._split
        if hasattr(layout, "device_mesh"):
            return layout._place(self, engine)  # type: ignore[no-any-return]
        return engine.ambient_team(), ()

    def _join(self, team: Team) -> None:
        """Move to the devices that run a step, if it is not there."""
        if self._team is not team or self._home[0] is not team.engine:
            with _moving:
                array, self._team, self._split = self._host(), team, ()
                self._settle(team.engine, array)
                settings.revision += 1

    def _too_wide_for(self, engine: Engine) -> BackendError:
        return BackendError(
            f"Variable '{self.path}' is {self.dtype}, which {engine.name} would narrow. Call "
            "`config.set_x64_mode('explicit_x64')`, set JAX_ENABLE_X64=1 in the environment, or "
            "give the variable 32 bits."
        )

    def _host(self) -> Array:
        """Give the stored value as an array, perhaps in the storage's own memory."""
        home, storage = self._home
        if home is not None:
            with home.outside_trace():
                return home.to_numpy(storage)
        if callable(storage):
            with concretely(), scoped(portable_random=True):
                make = getattr(storage, "_for_variable", storage)
                storage = to_host(make(self._shape, dtype=self.dtype), self.dtype)
            self._home = (None, storage)
        self._check_shape(storage.shape)
        return storage  # type: ignore[no-any-return]

    def _check_shape(self, shape: Any) -> None:
        if shape != self._shape and shapes_differ(tuple(shape), self._shape):
            raise ShapeError(
                f"Variable '{self.path}' has shape {self._shape} and cannot take a value of "
                f"shape {tuple(shape)}."
            )

    def numpy(self) -> Array:
        """Give a copy of the value as a NumPy array."""
        if local.overlay is not None:
            return np.array(local.engine.to_numpy(local.overlay.read(self)))
        with _moving:
            return np.array(self._host())

    def assign(self, value: TensorLike) -> Tensor:
        """Replace the value with one of the same shape, and give it back as a tensor."""
        if self._detached:
            raise BackendError(
                f"This is a copy of '{self.path}' that JAX made, so assigning to it would be "
                "lost. Return the new value and `assign` it to the original."
            )
        engine, overlay = local.engine, local.overlay
        value = value._uncast() if isinstance(value, Variable) else value
        team = self._team if self._team is not None and self._team.engine is engine else None
        # An array goes to the devices part by part.
        is_whole = team is not None and type(value) is np.ndarray
        value = to_host(value, self.dtype) if is_whole else to_tensor(value, self.dtype)
        self._check_shape(value.shape)
        if team is not None:
            value = team.lay_out(value, self._split)
            if local.replica is not None and not local.is_updating:
                local.replica.written[self] = None
        elif self._layout is not None:
            value = engine.lay_out(value, self._layout)
        if overlay is not None:
            overlay.write(self, value)
            return value
        home, storage = self._home
        if engine.trace_id() is not None or not (home is engine or self._is_free_to_move(engine)):
            refuse_traced_write(self)
        if local.journal is not None and self._is_journaled:
            local.journal.note(self)
            home, storage = self._home
        if home is None and not engine.tracing():
            self._settle(engine, engine.to_numpy(value))
        else:
            storage = storage if home is engine else self._placed(engine)
            stored = engine.assign(storage, value)
            if stored is not storage:
                self._home = (engine, stored)
        return value

    def _is_free_to_move(self, engine: Engine) -> bool:
        return registry.is_default(engine) or not engine.tracing()

    def assign_add(self, value: TensorLike) -> Tensor:
        """Add to the value."""
        return self.assign(OPS["add"](self._uncast(), value))

    def assign_sub(self, value: TensorLike) -> Tensor:
        """Subtract from the value."""
        return self.assign(OPS["subtract"](self._uncast(), value))

    def _fingerprint(self) -> object:
        return self._trainable, self._team

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self._shape}, dtype={self.dtype}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __bool__(self) -> bool:
        raise TypeError(f"Variable '{self.path}' has no truth value. Test `is not None` instead.")

    def __reduce__(self) -> tuple[Any, ...]:
        skipped = ("_home", "_husks", "_layout", "_team", "_split", "_mark")
        state = {name: value for name, value in vars(self).items() if name not in skipped}
        return Variable, (self.numpy(), None, self.dtype, self._trainable), state

    # What follows serves users' native code. cornu's own ops unwrap variables explicitly.

    def _native(self, engine: Engine) -> Tensor:
        home, storage = self._home
        if self._detached and home is engine:
            return storage
        return self.value if local.engine is engine else engine.from_numpy(self._host())

    def __jax_array__(self) -> Tensor:
        return self._native(registry.load("jax"))

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        engine = registry.load("tensorflow")
        value = engine.copy(self._native(engine))
        return value if dtype is None else engine.cast(value, dtypes.standardize_dtype(dtype))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        engine = registry.load("torch")
        args, kwargs = tree.map_structure(
            lambda x: x._native(engine) if isinstance(x, Variable) else x, (args, kwargs or {})
        )
        return func(*args, **kwargs)

    @classmethod
    def _around(cls, engine: Engine, storage: Tensor, name: str, trainable: bool) -> Self:
        """Make a variable of storage that exists already, such as a torch module's parameter."""
        with scoped(engine=engine, defer_initialization=True):
            variable = cls(
                "zeros", tuple(storage.shape), engine.dtype(storage), trainable, name=name
            )
        variable._home = (engine, storage)
        return variable

    def _label(self) -> tuple[str, bool]:
        return self.path, self._trainable

    @classmethod
    def _detached_copy(cls, label: tuple[str, bool], engine: Engine, value: Any) -> Self:
        """Wrap what JAX hands back, which during its transforms may be any object at all."""
        copy = object.__new__(cls)
        copy.path, copy._trainable = label
        copy.name = copy.path.rpartition("/")[2]
        copy._shape = tuple(value.shape) if is_array(value) else ()
        copy.dtype = engine.dtype(value) if is_array(value) else ""
        copy._home, copy._husks = (engine, value), {}
        copy._detached, copy._autocasts = True, False
        return copy


def assign_all(variables: Sequence[Variable], values: Sequence[TensorLike], owner: str) -> None:
    """Assign to all of `variables`, or if any value does not fit, to none."""
    if len(values) != len(variables):
        raise ValueError(f"{owner} has {len(variables)} weights, but got {len(values)} values.")
    for variable, value in zip(variables, values, strict=True):
        variable._check_shape(np.shape(value) if not hasattr(value, "shape") else value.shape)
    with Uninterrupted():
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def refuse_traced_write(variable: Variable) -> NoReturn:
    """Raise the error for a write that a trace would swallow."""
    raise BackendError(
        f"Cannot write to '{variable.path}' inside a trace that cornu did not start: the update "
        "would be lost. Use `cornu.jit`, `cornu.value_and_grad` and `cornu.ops` control flow, or "
        "pass the state in and out with `stateless_call` or a `StatelessScope`."
    )


def _register(cls: type) -> None:
    key = f"{cls.__module__}.{cls.__qualname__}"
    registry.for_every_engine(key, lambda engine: engine.register_variable_class(cls))


_register(Variable)
