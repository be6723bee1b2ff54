"""`Variable`: state that follows the active backend."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from cornu import serialization, tree
from cornu.common import dtypes, errors, naming
from cornu.common.errors import BackendError, ShapeError
from cornu.common.registry import OPS
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import DTypeLike, Tensor, TensorLike
from cornu.core.call_stack import current_path
from cornu.core.conversion import is_array, to_host, to_tensor, usable_dtype
from cornu.core.interrupts import Uninterrupted
from cornu.core.locking import VariableLock
from cornu.core.storage import VariableStorage, is_captured
from cornu.engines import registry
from cornu.engines.base import Array, Engine

if "wide_variables" not in globals():
    # The variables that a switch of backend could narrow.
    wide_variables: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()


_NO_SCOPE = contextlib.nullcontext()
_USUAL = {"overwrite_with_gradient": False, "regularizer": None, "constraint": None}


class _Setting:
    """An attribute of a variable that compiled steps bake in. Reads go straight to `__dict__`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, variable: Variable, value: Any) -> None:
        vars(variable)[self._name] = value
        settings.revision += 1


class Variable(VariableStorage):
    """A tensor that can be assigned to, and that every backend can use.

    Weights, optimizer state and metrics' totals are variables. Ops and Python's operators take one
    like a tensor. So do `jnp.*`, `torch.*` and `tf.*` on their own backend; where native code needs
    the engine's own object, pass `value`.

    One engine owns the variable's storage. Reading it from another engine makes a copy, and a write
    moves it there, so no update is lost when you switch backends or use threads.

    To JAX a variable is a pytree node. What JAX hands back, as from `jax.grad`, are detached copies
    that refuse `assign`: write their values back to the original.

    Args:
        initializer: The first value, or an initializer (a callable or a name) that makes it.
        shape: Its shape. An initializer needs this.
        dtype: By default that of the value, or `floatx` with an initializer.
        trainable: Whether optimizers should update it.
        autocast: Whether a layer reads it in the layer's compute dtype under mixed precision.
        aggregation: How the values that replicas assign to it combine: "none", "mean", "sum" or
            "only_first_replica".
        synchronization: When they combine: "on_write" at each assignment, "auto" and "on_read" at
            the end of the step. With "none" they never do, and the first replica's value is kept.
        name: The last part of `path`.
        layout: How it is sharded over devices: a `TensorLayout`, or on JAX a `Sharding`. By default
            the active distribution decides.

    Example:
        >>> v = cornu.Variable([1.0, 2.0])
        >>> _ = v.assign_add([10.0, 10.0])
        >>> v.numpy()
        array([11., 12.], dtype=float32)
    """

    _tracked_as = "variable"
    overwrite_with_gradient: Any = _Setting()
    _is_undoable = True  # false for what starts afresh anyway after a failed step
    _carries_index_status = (
        False  # it only takes an index check's status out of traces, which a native one may drop
    )
    _follows_path = True  # a `LayoutMap` has a say in how it is spread over devices
    regularizer: Any = _Setting()
    constraint: Any = _Setting()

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
        vars(self).update(_USUAL)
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
        self._start(None, initializer)
        if dtype in dtypes.NARROW:
            wide_variables[id(self)] = self
        if not (local.defer_initialization and callable(initializer)):
            self._storage_on(local.engine.concrete)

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
        engine, storage, _ = self._storage
        if engine is not None:
            engine.set_trainable(storage, self._trainable)
        self._replicas.clear()
        settings.revision += 1

    @property
    def value(self) -> Tensor:
        """The active engine's tensor: on torch a `Parameter`, on TensorFlow a `tf.Variable`.

        Those two change with the variable, so asking for one moves the variable to that engine. If
        it later moves away, using the `Parameter` fetches it back, with its `.grad`; the
        `tf.Variable` raises until it is back. `ops.copy(variable)` takes a snapshot, and moves
        nothing.
        """
        scope = local.variable_scope
        return self._for_ops(self._handle() if scope is None else scope.handle(self))

    def _handle(self) -> Tensor:
        engine = local.engine
        if engine.has_handles and not (local.in_pipeline or engine.in_dataset()):
            return self._hand_out(engine)
        return self._escaping(self._stored())

    def _escaping(self, value: Tensor) -> Tensor:
        """Learn that a user gets `value`, which may be the storage, and be changed in place."""
        owner, storage, _ = self._storage
        if value is storage and owner is not None and owner.updates_in_place:
            self._hand_out(owner)
        return value

    def _as_tensor(self) -> Tensor:
        """Give the value for cornu's own ops to read."""
        scope = local.variable_scope
        if scope is not None:
            value = scope.read(self)
        else:
            engine, value, trainer = self._storage
            if (
                engine is not local.engine
                or trainer is not None
                or local.snapshot is not None
                or not engine.reads_storage
            ):
                value = self._stored()
        if self._split or local.autocast not in (None, self.dtype):
            return self._for_ops(value)
        return value

    def _gathered(self, value: Tensor, dtype: str | None = None) -> Tensor:
        if self._split and local.engine is self._dist_context.engine:  # type: ignore[union-attr]
            value = self._dist_context.for_ops(value, dtype)  # type: ignore[union-attr]
        return value

    def _for_ops(self, value: Tensor) -> Tensor:
        wanted = local.autocast
        if wanted is not None and self._autocasts and wanted != self.dtype:
            return local.engine.cast(self._gathered(value, wanted), wanted)
        return self._gathered(value)

    def _uncast(self) -> Tensor:
        return self._stored() if local.variable_scope is None else local.variable_scope.read(self)

    def _retype(self, dtype: str) -> None:
        """Become a variable of another float dtype. Only for one that nothing has used yet."""
        self.dtype = usable_dtype(errors.one_of("dtype", dtype, dtypes.FLOATS))
        self._start(None, serialization.resolve("initializers", "zeros"))
        if dtype in dtypes.NARROW:
            wide_variables[id(self)] = self

    def numpy(self) -> Array:
        """Give a copy of the value as a NumPy array."""
        if local.variable_scope is not None:
            return np.array(local.engine.to_numpy(local.variable_scope.read(self)))
        with VariableLock((self,)):
            return np.array(self._host())

    def assign(self, value: TensorLike) -> Tensor:
        """Replace the value. Inside `cornu.jit` and `value_and_grad` this works too.

        Args:
            value: A tensor, array or number of the variable's shape. It is cast to its dtype.

        Returns:
            The new value, as a tensor.

        Example:
            >>> step = cornu.Variable(0, trainable=False)
            >>> _ = step.assign(5)
            >>> int(step)
            5
        """
        if self._detached:
            raise BackendError(
                f"This is a copy of '{self.path}' that JAX made, so assigning to it would be "
                "lost. Return the new value and `assign` it to the original."
            )
        engine, scope = local.engine, local.variable_scope
        value = value._uncast() if isinstance(value, Variable) else value
        context = (
            self._dist_context
            if self._dist_context is not None and self._dist_context.engine is engine
            else None
        )
        # An array goes to the devices part by part.
        is_whole = context is not None and type(value) is np.ndarray
        value = to_host(value, self.dtype) if is_whole else to_tensor(value, self.dtype)
        self._check_shape(value.shape)
        if context is not None:
            if local.replica is not None and not local.is_updating:
                value = local.replica.value_to_assign(self, to_tensor(value, self.dtype))
            value = context.lay_out(value, self._split)
        elif self._layout is not None:
            value = engine.lay_out(value, self._layout)
        if scope is not None:
            scope.write(self, value)
        elif engine.tracing():  # nothing is written yet, and Dynamo knows no locks
            self._keep(engine, self._to_update(engine), value)
        elif self._is_held():
            self._write(engine, value)
        else:
            with VariableLock(writes={self}):
                self._write(engine, value)
        return value

    def _is_held(self) -> bool:
        return (access := local.access) is not None and self in access.writes

    def _write(self, engine: Engine, value: Tensor) -> None:
        # A first value spares the initializer its work, unless a failed step would go back to it.
        if self._storage[0] is None and (local.undo_log is None or not self._is_undoable):
            self._store_on(engine, engine.to_numpy(value))
        else:
            self._keep(engine, self._undoable_storage(engine), value)

    def _keep(self, engine: Engine, storage: Tensor, value: Tensor) -> None:
        if (stored := engine.assign(storage, value)) is not storage:
            self._storage = (engine, stored, self._storage[2])

    def _to_update(self, engine: Engine) -> Tensor:
        """Give the storage for a write that no `VariableScope` holds back."""
        if engine.tracing():
            may_move = (
                self._storage[0] is engine or registry.is_default(engine) or is_captured(engine)
            )
            if engine.trace_id() is not None or not may_move:
                refuse_traced_write(self)
            if is_captured(engine):  # it will write again unseen; Dynamo replays what follows
                self._hand_out(engine)
        return self._undoable_storage(engine)

    def _undoable_storage(self, engine: Engine) -> Tensor:
        """Give the storage to write to, once the step in progress can undo that."""
        if self._is_undoable and local.undo_log is not None:
            local.undo_log.note(self)
        return self._writable(engine)

    def assign_add(self, value: TensorLike) -> Tensor:
        """Add `value`, and give the sum as a tensor. Additions from several threads all count."""
        return self._combine("add", value)

    def assign_sub(self, value: TensorLike) -> Tensor:
        """Subtract `value`, and give the difference as a tensor."""
        return self._combine("subtract", value)

    def _combine(self, op: str, value: TensorLike) -> Tensor:
        engine = local.engine
        if local.variable_scope is not None or engine.concrete is not engine or engine.tracing():
            return self.assign(OPS[op](self._uncast(), value))
        with _NO_SCOPE if self._is_held() else VariableLock(writes={self}):
            return self.assign(OPS[op](self._in_own_dtype(self._storage_on(engine)), value))

    def _fingerprint(self) -> object:
        baked_in = self.regularizer, self.constraint, self.overwrite_with_gradient
        return self._trainable, self._dist_context, baked_in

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
        state = {name: x for name, x in vars(self).items() if name not in self._UNPICKLED}
        return Variable, (self.numpy(), None, self.dtype, self._trainable), state

    # What follows serves users' native code. cornu's own ops unwrap variables explicitly.

    def _native(self, engine: Engine, may_write: bool = False) -> Tensor:
        owner, storage, _ = self._storage
        if self._detached and owner is engine:
            return storage
        if local.engine is not engine:
            return engine.from_numpy(self._host())
        return self.value if may_write else self._as_tensor()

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
            lambda x: x._native(engine, may_write=True) if isinstance(x, Variable) else x,
            (args, kwargs or {}),
        )
        return func(*args, **kwargs)

    @classmethod
    def _around(cls, engine: Engine, storage: Tensor, name: str, trainable: bool) -> Self:
        """Make a variable of storage that exists already, such as a torch module's parameter."""
        with scoped(engine=engine, defer_initialization=True):
            variable = cls(
                "zeros", tuple(storage.shape), engine.dtype(storage), trainable, name=name
            )
        variable._start(engine, storage)
        variable._hand_out(engine)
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
        copy._start(engine, value)
        vars(copy).update(_USUAL)
        copy._detached, copy._autocasts = True, False
        return copy


def assign_all(variables: Sequence[Variable], values: Sequence[TensorLike], owner: str) -> None:
    """Assign to all of `variables`, or if any value does not fit, to none."""
    if len(values) != len(variables):
        raise ValueError(f"{owner} has {len(variables)} weights, but got {len(values)} values.")
    for variable, value in zip(variables, values, strict=True):
        variable._check_shape(np.shape(value) if not hasattr(value, "shape") else value.shape)
    with Uninterrupted(), VariableLock(writes=frozenset(variables)):
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def read_all(variables: Sequence[Variable]) -> list[Array]:
    """Copy variables into arrays, all from between the same two steps."""
    with VariableLock(variables):
        return [variable.numpy() for variable in variables]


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
