"""`rearrange`: reshaping and transposing by a pattern."""

from __future__ import annotations

import functools
import itertools
import math
import re
from typing import Any

from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.ops.dispatch import op

_NAME = r"\.\.\.|\w+"
Groups = tuple[tuple[str, ...], ...]


@functools.lru_cache(maxsize=256)
def _parse(pattern: str, rank: int) -> tuple[Groups, Groups]:
    """Return the names that make up each axis of the input and of the output."""
    sides = pattern.split("->")
    if len(sides) != 2 or any(re.sub(rf"\([\w\s.]*\)|{_NAME}|\s", "", side) for side in sides):
        raise ValueError(f"Cannot read the pattern {pattern!r}. Write it like 'b (h w) -> b w h'.")
    terms = [re.findall(rf"\([^)]*\)|{_NAME}", side) for side in sides]
    hidden = [f"...{i}" for i in range(rank - len(terms[0]) + 1)] if "..." in terms[0] else ["..."]

    def names(term: str) -> list[str]:
        found = re.findall(_NAME, term)
        return [n for name in found if name != "1" for n in (hidden if name == "..." else [name])]

    before, after = (
        tuple(
            g for t in side for g in ([(n,) for n in hidden] if t == "..." else [tuple(names(t))])
        )
        for side in terms
    )
    given, wanted = (sorted(itertools.chain(*groups)) for groups in (before, after))
    if given != wanted or len(set(given)) != len(given) or "..." in given:
        raise ValueError(f"Both sides of {pattern!r} must name the same axes, each once.")
    if len(before) != rank:
        raise ShapeError(f"The pattern {pattern!r} does not describe a tensor with {rank} axes.")
    return before, after


@op
def rearrange(tensor: TensorLike, pattern: str, **axes_lengths: Any) -> Tensor:
    """Reshape and transpose a tensor by naming its axes, in the notation of einops.

    Args:
        tensor: The tensor to rearrange.
        pattern: The axes before and after, as in "b h w c -> b (h w) c". Parentheses group several
            names into one axis, "..." stands for any other axes, and "1" or "()" for an axis of
            size 1. Both sides must have the same names.
        **axes_lengths: Sizes by name. To split an axis, give all but one of the sizes in its group.

    Example:
        >>> tuple(ops.rearrange(ops.zeros((8, 10, 64)), "b t (h d) -> b h t d", h=4).shape)
        (8, 4, 10, 16)
    """
    engine, lengths = local.engine, dict(axes_lengths)
    before, after = _parse(pattern, len(tensor.shape))
    names = list(itertools.chain(*before))
    if unknown := lengths.keys() - names:
        raise ValueError(f"The pattern {pattern!r} has no axis named {', '.join(sorted(unknown))}.")
    for group, size in zip(before, engine.shape(tensor), strict=True):
        missing = [name for name in group if name not in lengths]
        if len(missing) > 1:
            raise ValueError(f"Give the sizes of all but one of {missing}, as keywords.")
        known = math.prod(lengths[name] for name in group if name in lengths)
        if (
            isinstance(size, int)
            and isinstance(known, int)
            and (size % known if missing else size != known)
        ):
            raise ShapeError(
                f"An axis of size {size} cannot be split into {group} with {axes_lengths}."
            )
        lengths.update(dict.fromkeys(missing, size if len(group) == 1 else size // known))
    split = engine.reshape(tensor, [lengths[name] for name in names])
    moved = engine.transpose(split, tuple(names.index(name) for name in itertools.chain(*after)))
    return engine.reshape(moved, [math.prod(lengths[name] for name in group) for group in after])
