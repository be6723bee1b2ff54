"""Where each version of Keras departs from cornu, so that its files compute what they did there.

The rules were found by running those versions; `tests/saving/departures` has the cases.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from cornu import tree
from cornu.common.types import Config, Nest
from cornu.layers.base.call_plan import CallPlan, masks_of
from cornu.serialization.builtins import is_built_in


class KerasRules:
    """The departures of one version. With no version, they are all off."""

    def __init__(self, keras_version: str | None = None) -> None:
        self.keras_version = keras_version
        version = tuple(map(int, re.findall(r"\d+", keras_version or "")[:2]))

        def used(since: tuple[int, ...] = (0,), before: tuple[int, ...] = (1000,)) -> bool:
            return since <= version < before

        dropping = {
            ("Identity", "Normalization", "Rescaling"): used(before=(3,)),
            ("_Merge", "Attention"): used((3,), (3, 4)),
            ("RMSNormalization",): used(),
            ("RNN", "Bidirectional", "TimeDistributed"): used((3, 16)),
        }
        # The classes whose outputs have no mask.
        self.dropped_by = {name for names, is_on in dropping.items() if is_on for name in names}

        # `call` gets no `mask` if it is passed several tensors, as with an `initial_state`.
        self.only_with_one_argument = used((3,))
        # Outputs get the first input's mask, and not one that was passed as `mask`.
        self.keeps_own_mask = used((3,), (3, 11))

        # A merged step counts only if it does in every input that has a mask.
        self.merges_intersect = used(before=(3,))
        # `Maximum`, `Minimum` and `Multiply` take in masked steps too.
        self.merges_ignore = used(before=(3, 4))

        # With `go_backwards`, the outputs are reversed and their mask is not.
        self.keeps_order = used()
        # Masked steps at the start give zeros, not the initial state.
        self.starts_with_zeros = used()
        # `TimeDistributed` does not pass on a mask that its layer makes.
        self.hides_inner_mask = used((3,))

        # `MultiHeadAttention` takes the masks off its inputs, and ignores a `query_mask` argument.
        self.attention_strips = used((3, 8))
        # `Attention` does not look at the mask of its keys.
        self.ignores_key_mask = used()
        # Where all is masked, these weigh all positions evenly in place of giving zeros.
        self.even_softmax = used(before=(3, 10))
        self.even_attention = used(before=(3, 16))
        self.even_fused_attention = used()

        # A graph notes `training` for each call, even a default, and the model's flag overrides it.
        self.overrides_training = used((3,), (3, 16))
        # At inference `RandomCrop` leaves images as they are.
        self.skips_crop = used((3, 8))
        # `MelSpectrogram` measures `top_db` from the peak of the whole batch.
        self.peak_of_batch = used()
        # Indices with three axes are counted along the second.
        self.counts_second_axis = used((3,))

    def strips_masks(self, layer: Any) -> bool:
        """Tell whether a layer takes the masks off its inputs."""
        return self.attention_strips and _is_among(layer, {"MultiHeadAttention"})


def _is_among(layer: Any, names: set[str]) -> bool:
    return any(is_built_in(cls) and cls.__name__ in names for cls in type(layer).__mro__)


class _KerasPlan(CallPlan):
    """Hands masks to `call` by the rules of a version of Keras."""

    def __init__(self, call: Callable[..., Any], rules: KerasRules) -> None:
        super().__init__(call)
        self._rules = rules

    def pass_masks(self, args: tuple[Any, ...], kwargs: Config) -> Nest:
        given = self.named(args, kwargs)
        mask = super().pass_masks(args, kwargs)
        if self._rules.only_with_one_argument and "mask" in kwargs and given.get("mask") is None:
            tensors = [x for key, x in given.items() if not key.endswith("mask") and _has_tensor(x)]
            if len(tensors) > 1:
                del kwargs["mask"]
        return masks_of(self.first(args, kwargs)) if self._rules.keeps_own_mask else mask


def _has_tensor(value: Nest) -> bool:
    return any(hasattr(leaf, "shape") for leaf in tree.flatten(value))


def follow_rules(layer: Any, rules: KerasRules) -> None:
    """Have one layer compute by these rules."""
    vars(layer).update(_keras_rules=rules, _plan=_KerasPlan(type(layer).call, rules))
    if _is_among(layer, rules.dropped_by) and is_built_in(type(layer).compute_mask):
        vars(layer).setdefault("supports_masking", False)
    # Whether a layer gets to a mask before attention has taken it off depends on their order.
    graph = vars(layer).get("_graph")
    if graph is not None and any(map(rules.strips_masks, layer._all_layers())):
        graph.plan_by_depth()
