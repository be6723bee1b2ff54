"""Finds the arrays for each layer and optimizer, in a file with Keras 3's layout."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cornu import serialization
from cornu.common.state import scoped
from cornu.common.types import Config
from cornu.core.call_stack import outside_traces
from cornu.core.variable import Variable
from cornu.io.stored import Contents, Store, StoredArray
from cornu.layers import Layer
from cornu.optimizers import Optimizer
from cornu.weights import extras
from cornu.weights.paths import weight_keys
from cornu.weights.plan import LoadPlan, all_fit, fits, in_order

# Files of some versions of Keras hold the running totals of metrics, which start afresh anyway.
_NO_LAYER = re.compile(r"(^|/)_?(\w*optimizer\w*|\w*metrics\w*|loss_tracker)/")


def match_layers(plan: LoadPlan, objects: extras.Objects, contents: Contents) -> None:
    """Plan to load the layers' weights."""
    groups = contents.by_object()
    taken = {path for path, _ in objects}
    for path, layer in objects:
        if not isinstance(layer, Layer):
            continue
        taken.update(f"{path}{k}/" for k, v in vars(layer).items() if _is_metric(v))
        group = groups.get(path, {})
        if type(layer).load_own_variables not in extras.PLAIN_LOADERS:  # only it knows its arrays
            plan.steps.append((layer, functools.partial(layer.load_own_variables, Store(group))))
        elif plan.pair(layer, layer._stored_weights(), in_order(group)):
            _restart_lora(plan, layer)
    plan.unused += [p[:-1] or "/" for p in groups if p not in taken and not _NO_LAYER.search(p)]


def _is_metric(value: Any) -> bool:
    return getattr(type(value), "_tracked_as", None) == "metric"


def _restart_lora(plan: LoadPlan, layer: Layer) -> None:
    """The kernel holds the sum. If both factors were zero, neither would ever get a gradient."""
    for b in list(extras.lora_parts("", layer).values())[2:3]:
        plan.pairs[b] = StoredArray.of(np.zeros(b.shape, "float32"))


def match_variable_paths(plan: LoadPlan, model: Layer, contents: Contents) -> None:
    """Plan to load arrays whose keys are the ends of variables' paths, as in "dense.kernel"."""
    arrays = {key.replace(".", "/"): array for key, array in contents.arrays.items()}
    unused = dict.fromkeys(arrays)
    for layer in model._all_layers():
        variables, found = layer._stored_weights(), []
        for variable in variables:
            words = variable.path.replace(".", "/").split("/")
            ends = ("/".join(words[at:]) for at in range(len(words)))
            found.append(next((end for end in ends if end in arrays), ""))
        if plan.pair(layer, variables, [arrays.get(key) for key in found]):
            _restart_lora(plan, layer)
        unused = {key: None for key in unused if key not in found} if found else unused
    plan.unused += unused


def match_extras(
    plan: LoadPlan, objects: extras.Objects, contents: Contents, state: Config, is_new: bool
) -> None:
    """Plan to load random state and LoRA's factors, and into a new model its recurrent state."""
    for key, variable in extras.seed_states(objects).items():
        if key in state.get("seeds", ()):
            seed = StoredArray.of(np.array(state["seeds"][key], "int32"))
            plan.pairs.update({variable: seed} if fits(variable, seed) else {})
    for path, layer in objects:
        wanted = [extras.running_state(path, layer)] if is_new and isinstance(layer, Layer) else []
        if (parts := extras.lora_parts(path, layer)) and layer._lora_parts()[0] in plan.pairs:
            wanted += [parts] * (state.get("lora scales", {}).get(path) == layer._lora_parts()[3])
        for variables in wanted:
            arrays: Any = [contents.arrays.get(f"{extras.GROUP}/{key}") for key in variables]
            if all_fit(list(variables.values()), arrays):
                plan.pairs.update(zip(variables.values(), arrays, strict=True))


def match_optimizers(
    plan: LoadPlan, model: Layer, objects: extras.Objects, groups: Mapping[str, Any], state: Config
) -> None:
    """Plan to load the optimizers' state, or to say why not."""
    optimizers = {path: obj for path, obj in objects if isinstance(obj, Optimizer)}
    wrapped = {inner for outer in optimizers.values() for inner in outer._of_kind("optimizer")}
    by_key = {key: variable for variable, key in weight_keys(objects).items()}
    for path, optimizer in optimizers.items():
        group, kind = groups.get(path), state.get("optimizers", {}).get(path)
        if not group or optimizer in wrapped:  # the outer one's arrays include its state
            continue
        if kind not in (None, *(base.__name__ for base in type(optimizer).__mro__)):
            refuse_state(plan, optimizer, f"the file has that of a {kind}")
            continue
        arrays = in_order(group)
        if not optimizer.built and len(arrays) > len(optimizer.variables):
            if (keys := state.get("optimized", {}).get(path)) is not None:
                build(optimizer, [by_key.get(key) for key in keys])
            elif path == "optimizer/":
                build(optimizer, _trained(model, optimizer, arrays))
        _match_optimizer(plan, optimizer, group, arrays)
    if optimizers:
        known = tuple(optimizers)
        lost = [p for p in groups if "optimizer" in p and not p.startswith(known)]
        plan.remarks += [f"the model has no optimizer for the state in {p[:-1]}" for p in lost]


def build(optimizer: Optimizer, variables: list[Any]) -> None:
    """Make an optimizer's variables, with no values yet."""
    if variables and all(variable is not None for variable in variables):
        with outside_traces(), scoped(defer_initialization=True):
            optimizer.build(variables)


def _trained(model: Layer, optimizer: Optimizer, arrays: list[Any]) -> list[Variable]:
    """Keras does not say which weights its state is for. Some may have been frozen since."""
    fixed = {v for layer in model._all_layers() for v in layer._fixed_weights}
    thawed = [variable for variable in model.weights if variable not in fixed]
    if len(thawed) != len(model.trainable_variables):
        with contextlib.suppress(TypeError, ValueError):  # a user's may not be made from its config
            build(trial := serialization.rebuild(optimizer), thawed)
            if all_fit(trial.variables, arrays):
                return thawed
    return model.trainable_variables


def _match_optimizer(plan: LoadPlan, optimizer: Optimizer, group: Any, arrays: list[Any]) -> None:
    starts = optimizer._slot_initializers()
    early = [variable for variable in optimizer.variables if variable not in starts]
    older = early + sorted(starts, key=lambda variable: variable.shape != ())
    if type(optimizer).load_own_variables is not Optimizer.load_own_variables:
        plan.steps.append((optimizer, lambda: optimizer.load_own_variables(Store(group))))
    elif all_fit(optimizer.variables, arrays):
        plan.pairs.update(zip(optimizer.variables, arrays, strict=True))
    elif all_fit(older, arrays):  # earlier versions put Nadam's product ahead of its slots
        plan.pairs.update(zip(older, arrays, strict=True))
    elif (fitting := _without_rate(optimizer, arrays, optimizer.variables, older)) is not None:
        plan.pairs.update(zip(fitting, arrays, strict=False))
        add_implied(plan, optimizer, arrays[0])
    elif all_fit(early, arrays):  # the saved one had not run yet
        plan.steps.append(
            (optimizer, lambda: optimizer._restore_unbuilt_state([x.read() for x in arrays]))
        )
    else:
        why = (
            f"it has {len(optimizer.variables)} variables, and the file's {len(arrays)} do not fit"
        )
        refuse_state(plan, optimizer, why)


def _without_rate(optimizer: Any, arrays: list[Any], *orders: list[Variable]) -> Any:
    """Keras 2 stores no learning rate, and makes slots for SGD even without momentum."""
    rate, implied = vars(optimizer).get("_learning_rate"), optimizer._implied_by(0)
    is_idle = not optimizer._slot_initializers() and all(x.shape for x in arrays[1:])
    lists = ([v for v in order if v is not rate and v not in implied] for order in orders)
    return next((x for x in lists if all_fit(x, arrays[:1] if is_idle else arrays)), None)


def add_implied(plan: LoadPlan, optimizer: Optimizer, steps: StoredArray) -> None:
    """Plan to set what follows from the number of steps."""
    for variable, value in optimizer._implied_by(int(steps.read())).items():
        plan.pairs.setdefault(variable, StoredArray.of(np.array(value, "float32")))


def refuse_state(plan: LoadPlan, optimizer: Optimizer, why: str) -> None:
    """Plan to warn that an optimizer stays as it is."""
    plan.remarks.append(
        f"optimizer '{optimizer.name}' keeps its state: {why}. To resume training, give it the "
        "same class and settings, and `build` it for the same variables before loading"
    )
