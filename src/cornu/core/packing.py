"""Carries nested values, with their masks, through functions that take flat lists of tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

from cornu import tree
from cornu.core.conversion import is_array, to_tensor
from cornu.core.masks import get_mask, set_mask
from cornu.core.variable import Variable
from cornu.engines.base import Recipe
from cornu.state import local
from cornu.types import Nest, Tensor

PLAIN, MASKED = "plain", "masked"


class Layout(NamedTuple):
    """Everything about a nested value but its tensors."""

    spec: Any
    slots: tuple[Any, ...]  # per leaf: PLAIN, MASKED, a `Recipe`, or the leaf itself in a tuple

    def unpack(self, tensors: list[Tensor]) -> Nest:
        """Put tensors back where `pack` took them from."""
        remaining, leaves = iter(tensors), []
        for slot in self.slots:
            if type(slot) is Recipe:
                leaves.append(slot.build(slot.form, [next(remaining) for _ in range(slot.parts)]))
                continue
            leaves.append(slot[0] if type(slot) is tuple else next(remaining))
            if slot is MASKED:
                set_mask(leaves[-1], next(remaining))
        return self.spec.unflatten(leaves)


def pack(value: Nest, numbers: bool = False) -> tuple[list[Tensor], Layout]:
    """Take the tensors out of `value`. Variables are read; with `numbers`, Python's count too."""
    engine = local.engine
    leaves, spec = tree.flatten_with_spec(value)
    tensors: list[Tensor] = []
    slots: list[Any] = []
    for leaf in leaves:
        if type(leaf) in engine.types:
            tensors.append(leaf)
        elif isinstance(leaf, Variable):
            tensors.append(engine.copy(leaf.value))
        elif parts := engine.take_apart(leaf):
            tensors += parts[0]
            slots.append(parts[1])
            continue
        elif is_array(leaf) or _is_number(leaf, numbers):
            tensors.append(to_tensor(leaf))
        else:
            slots.append((leaf,))
            continue
        mask = get_mask(leaf)
        slots.append(PLAIN if mask is None else MASKED)
        if mask is not None:
            tensors.append(to_tensor(mask))
    return tensors, Layout(spec, tuple(slots))


def _is_number(leaf: Any, python_too: bool) -> bool:
    symbolic = not isinstance(leaf, (bool, int, float, complex))
    return type(leaf) in local.engine.scalars and (symbolic or python_too)
