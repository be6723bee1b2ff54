"""Finds the nodes of an exported torch graph that are cornu's layers."""

from __future__ import annotations

from typing import Any

from cornu.importing import rules
from cornu.importing.blueprint import Blueprint


def as_layer(node: list[Any], blueprint: Blueprint, place: str, rank: int) -> list[Any] | None:
    """Give a node that calls a layer in place of this one, if its weights can be a layer's."""
    operator, args, _, outputs, kinds = node
    if (rule := rules.find(operator)) is None or not rules.is_built_in(rule):
        return None
    kind = operator.partition(".")[0].removeprefix("aten::")
    names = [x if x is None else x.get("value", "?") if isinstance(x, dict) else "?" for x in args]

    def name(at: int) -> str:
        """That of the module that owns the weight, which for a tied one need not be the caller."""
        owner, _, last = str(names[at]).rpartition(".")
        return (owner or place or kind) if last in ("weight", "running_mean") else str(names[at])

    call, inputs, options = "", args[:1], dict[str, Any]()
    if kind == "linear" and (layer := blueprint.tied_head(names[1])):
        call, inputs = "tied_head", [args[0], args[2]]
    elif kind in ("linear", "addmm"):
        is_linear = kind == "linear"
        if not is_linear and set(node[2].values()) != {1}:
            return None
        x, kernel, bias = (0, 1, 2) if is_linear else (1, 2, 0)
        call, inputs = "dense", [args[x]]
        layer = blueprint.dense(name(kernel), names[kernel], names[bias], is_linear)
    elif kind == "embedding" and not args[3]:
        call, inputs, options = "embedding", [args[1]], {"padding": args[2]}
        layer = blueprint.embedding(name(0), names[0])
    elif kind == "convolution" and not args[6]:
        strides, pads, dilation = (x * (rank - 2) if len(x) == 1 else x for x in args[3:6])
        call, options = "conv", {"pads": [[n, n] for n in pads]}
        layer = blueprint.conv(name(1), names[1], names[2], strides, dilation, args[8])
    elif kind == "layer_norm" and len(args[1]) == 1:
        call, layer = kind, blueprint.layer_norm(name(2), names[2], names[3], args[4])
    elif kind in ("_native_batch_norm_legit_no_training", "_native_batch_norm_legit_functional"):
        learns = kind.endswith("functional") and args[5]
        call, options = "batch_norm", {"training": learns, "unbiased": True}
        layer = blueprint.batch_norm(name(3), names[1:5], rank, 1 - args[-2], args[-1])
    else:
        return None
    return (
        [f"cornu::{call}", inputs, {"layer": layer, **options}, outputs[:1], kinds[:1]]
        if layer
        else None
    )
