"""All that cornu uses of TensorFlow beyond its public API: private names and patches.

Look here first when a new TensorFlow breaks something. `tests/engines/test_compat.py` checks each
entry. Those on hot paths are plain aliases, which cost no extra call.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.core import config as autograph
from tensorflow.python.eager import record
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework import config, op_callbacks
from tensorflow.python.framework.ops import EagerTensor
from tensorflow.python.ops import (
    control_flow_util,
    gen_array_ops,
    gen_math_ops,
    gen_nn_ops,
    gen_resource_variable_ops,
    resource_variable_ops,
)
from tensorflow.python.saved_model import save as saved_model
from tensorflow.python.trackable import data_structures
from tensorflow.python.util import _pywrap_util_port

from cornu import tree
from cornu.common.settings import settings
from cornu.common.types import Tensor

is_deterministic = config.is_op_determinism_enabled

# The generated wrappers of the kernels. `tf.raw_ops` has them too, but checks keywords first.
array_ops = gen_array_ops
math_ops = gen_math_ops
nn_ops = gen_nn_ops
variable_ops = gen_resource_variable_ops
REDUCTIONS = {
    "all": gen_math_ops._all,
    "any": gen_math_ops._any,
    "max": gen_math_ops._max,
    "mean": gen_math_ops.mean,
    "min": gen_math_ops._min,
    "prod": gen_math_ops.prod,
    "sum": gen_math_ops._sum,
}

# Eager tensors.
numpy_view = EagerTensor._numpy  # `numpy` would copy
num_elements = EagerTensor._num_elements
uses_onednn = _pywrap_util_port.IsMklEnabled
could_possibly_record = record.could_possibly_record  # whether a gradient tape is open

# Graphs.
call_flat = ConcreteFunction._call_flat  # skips binding and checking the signature
is_in_xla = control_flow_util.GraphOrParentsInXlaContext


@contextlib.contextmanager
def watching_ops(callback: Callable[..., None]) -> Iterator[None]:
    """Call `callback` for each op that is made in the block, with the op's type first."""
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def concrete_functions(fn: Any) -> list[Any]:
    """Give the traces that a `tf.function` has so far; none for any other function."""
    return list(getattr(fn, "_list_all_concrete_functions_for_serialization", list)())


def exclude_from_autograph() -> None:
    """Patch AutoGraph's rules, so that users' `tf.function`s do not rewrite cornu's code."""
    if not any(getattr(rule, "_prefix", None) == "cornu" for rule in autograph.CONVERSION_RULES):
        autograph.CONVERSION_RULES = (autograph.DoNotConvert("cornu"), *autograph.CONVERSION_RULES)


# Variables.

ResourceVariable = resource_variable_ops.ResourceVariable


def named_variable(value: Tensor, name: str) -> Tensor:
    """Make a `tf.Variable` whose resource has a name, and so can be destroyed and made again."""
    variable = ResourceVariable(value, trainable=False)  # `tf.function` has no say in it
    with tf.device(variable.device):
        handle, twin = (
            variable_ops.var_handle_op(value.dtype, value.shape, "", name) for _ in range(2)
        )
        variable_ops.assign_variable_op(handle, value)
    handle._handle_data = variable.handle._handle_data
    handle._deleter = resource_variable_ops.EagerResourceDeleter(twin, variable.device)
    variable._handle = handle
    return variable


def is_named(variable: Tensor) -> bool:
    """Tell whether `named_variable` made a variable."""
    return hasattr(variable.handle, "_deleter")


def set_trainable(storage: Tensor, trainable: bool) -> None:
    """Implement `Engine.set_trainable`. A `tf.Variable`'s property has no setter."""
    for copy in (storage, *getattr(storage, "values", ())):  # a strategy keeps several
        copy._trainable = (trainable or settings.tapes_frozen_weights) and storage.dtype.is_floating


def act_as_variable(cls: Any, get_storage: Callable[[Any], Tensor]) -> None:
    """Let `tape.gradient` take instances of `cls` as sources, for the `tf.Variable` of each."""
    cls._should_act_as_resource_variable = True
    cls.handle = property(lambda variable: get_storage(variable).handle, doc="Its resource.")


# Datasets.


def in_dataset() -> bool:
    """Implement `Engine.in_dataset`, by the names that `tf.data` gives to its graphs."""
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    while graph is not None and not getattr(graph, "name", "").startswith("Dataset_"):
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def batch_size(dataset: Any) -> int | None:
    """Give the size of the batches of a `tf.data.Dataset`; None if it is not batched."""
    while dataset is not None and type(dataset).__name__ != "_UnbatchDataset":
        if hasattr(dataset, "_batch_size"):
            return None if dataset._batch_size is None else int(dataset._batch_size)
        dataset = getattr(dataset, "_input_dataset", None)
    return None


def set_batch_size(dataset: Any, size: int | None) -> None:
    """Note, for `batch_size`, that a generator's dataset gives batches."""
    dataset._batch_size = size


# Tracking, for checkpoints and SavedModels.

Trackable = tf.__internal__.tracking.Trackable
AutoTrackable = tf.__internal__.tracking.AutoTrackable


def register_container_wrappers() -> None:
    """Teach `cornu.tree` the wrappers that a `tf.Module` puts around lists, dicts and tuples."""
    tree.register_stand_in(data_structures.ListWrapper, list)
    tree.register_stand_in(data_structures._DictWrapper, dict)
    tree.register_stand_in(data_structures._TupleWrapper, tuple)


def track_with(adapted: Callable[[Any], Any], exported: Callable[[Any, str], bool]) -> None:
    """Patch checkpoints, modules and `tf.saved_model.save` to track what `adapted` gives.

    It gives None for objects that are not cornu's. `exported` may write a SavedModel by itself.
    """
    checkpoint, kept = tf.train.Checkpoint, "_cornu_kept"
    start, assign = checkpoint.__init__, checkpoint.__setattr__
    children, lookup = AutoTrackable._trackable_children, AutoTrackable._lookup_dependency
    write = saved_model.save_and_return_nodes

    def swapped(holder: Any, value: Any) -> Any:
        if all(adapted(x) is None for x in tree.flatten(value)):
            return value
        vars(holder).setdefault(kept, collections.UserList()).append(value)  # stand-ins are weak
        return tree.map_structure(lambda x: x if (y := adapted(x)) is None else y, value)

    def held(module: Any) -> dict[str, Any]:
        leaves = () if isinstance(module, RebindingModule) else tree.flatten_with_path(vars(module))
        found = {"_".join(map(str, path)): adapted(x) for path, x in leaves}
        return {k: x for k, x in found.items() if x is not None and not k.startswith("_self_")}

    def save(
        obj: Any, folder: str, signatures: Any = None, options: Any = None, **more: Any
    ) -> Any:
        if signatures is options is None and exported(obj, folder):
            return None
        return write(obj if (y := adapted(obj)) is None else y, folder, signatures, options, **more)

    checkpoint.__init__ = lambda self, root=None, **more: start(self, swapped(self, root), **more)
    checkpoint.__setattr__ = lambda self, name, value: assign(self, name, swapped(self, value))
    AutoTrackable._trackable_children = lambda self, *a, **k: children(self, *a, **k) | held(self)
    AutoTrackable._lookup_dependency = lambda self, name, *more: (
        held(self).get(name) if (found := lookup(self, name, *more)) is None else found
    )
    saved_model.save_and_return_nodes = save


class RebindingModule(tf.Module):  # type: ignore[misc]
    """A module that calls `_bind` whenever TensorFlow looks for its variables."""

    def _bind(self) -> list[tf.Variable]:
        """Bring the variables up to date, and give them."""
        raise NotImplementedError

    def _flatten(self, *args: Any, **kwargs: Any) -> Any:
        self._bind()
        return super()._flatten(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        ours = {f"variable_{at}": variable for at, variable in enumerate(self._bind())}
        return {**super()._trackable_children(*args, **kwargs), **ours}

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        return self._trackable_children().get(name)
