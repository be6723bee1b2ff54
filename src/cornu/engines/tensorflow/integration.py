"""What TensorFlow has to be told so that cornu's objects work in users' TensorFlow code."""

from __future__ import annotations

from typing import Any

from tensorflow.python.autograph.core import config as autograph
from tensorflow.python.trackable import data_structures

from cornu import tree
from cornu.engines.base import Engine


def install() -> None:
    """Keep AutoGraph out of cornu, and teach `cornu.tree` TensorFlow's container wrappers."""
    if not any(getattr(rule, "_prefix", None) == "cornu" for rule in autograph.CONVERSION_RULES):
        autograph.CONVERSION_RULES = (autograph.DoNotConvert("cornu"), *autograph.CONVERSION_RULES)
    tree.register_stand_in(data_structures.ListWrapper, list)
    tree.register_stand_in(data_structures._DictWrapper, dict)
    tree.register_stand_in(data_structures._TupleWrapper, tuple)


def teach_tapes(cls: Any, engine: Engine) -> None:
    """Let `tape.gradient` take variables of `cls` as sources."""
    cls._should_act_as_resource_variable = True
    cls.handle = property(lambda variable: variable._hand_out(engine).handle, doc="Its resource.")
