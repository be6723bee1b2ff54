"""Carries nested values, with masks and logits, through functions of flat lists of tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

from cornu import tree
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import is_array, to_tensor
from cornu.core.logits import set_logits, verified_logits
from cornu.core.masks import get_mask, set_mask
from cornu.core.variable import Variable
from cornu.engines.base import Axes, Recipe


class Slot(NamedTuple):
    """Stands for a tensor, and says which others follow it."""

    has_mask: bool = False
    logits: tuple[Axes | None, str] | None = None  # their axes and precision


_BARE = Slot()


class Layout(NamedTuple):
    """Everything about a nested value but its tensors."""

    spec: Any
    slots: tuple[Any, ...]  # per leaf: a `Slot`, a `Recipe`, or the leaf itself in a tuple

    def unpack(self, tensors: list[Tensor]) -> Nest:
        """Put tensors back where `pack` took them from."""
        remaining, leaves = iter(tensors), []
        for slot in self.slots:
            if type(slot) is Recipe:
                leaves.append(slot.build(slot.form, [next(remaining) for _ in range(slot.parts)]))
            elif type(slot) is Slot:
                leaves.append(x := next(remaining))
                if slot.has_mask:
                    set_mask(x, next(remaining))
                if slot.logits is not None:
                    leaves[-1] = set_logits(x, next(remaining), *slot.logits)
            else:
                leaves.append(slot[0])
        return self.spec.unflatten(leaves)


def pack(value: Nest, numbers: bool = False, logits: bool = False) -> tuple[list[Tensor], Layout]:
    """Take the tensors out of `value`. Variables are read.

    Args:
        value: Anything nested.
        numbers: Whether Python's numbers count as tensors.
        logits: Whether probabilities take their logits along.
    """
    engine = local.engine
    leaves, spec = tree.flatten_with_spec(value)
    tensors: list[Tensor] = []
    slots: list[Any] = []
    for leaf in leaves:
        if type(leaf) in engine.types:
            tensors.append(leaf)
        elif isinstance(leaf, Variable):
            tensors.append(engine.copy(leaf._as_tensor()))
        elif parts := engine.take_apart(leaf):
            tensors += parts[0]
            slots.append(parts[1])
            continue
        elif is_array(leaf) or _is_number(leaf, numbers):
            tensors.append(to_tensor(leaf))
        else:
            slots.append((leaf,))
            continue
        slot, more = attached_tensors(leaf, logits)
        slots.append(slot)
        tensors += more
    return tensors, Layout(spec, tuple(slots))


def attached_tensors(x: Tensor, logits: bool) -> tuple[Slot, list[Tensor]]:
    """Give the slot for `x`, and the tensors that follow it: its mask, and perhaps its logits."""
    mask, found = get_mask(x), verified_logits(x) if logits else None
    if mask is None and found is None:
        return _BARE, []
    masks = [] if mask is None else [to_tensor(mask)]
    if found is None:
        return Slot(True), masks
    return Slot(mask is not None, (found.axes, found.precision)), [*masks, found.scores]


def _is_number(leaf: Any, python_too: bool) -> bool:
    symbolic = not isinstance(leaf, (bool, int, float, complex))
    return type(leaf) in local.engine.scalars and (symbolic or python_too)
