"""The registry: the names that files know ops by, and which kernel a call takes."""

import pathlib

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.registry import (
    COMPOSITES,
    OPS,
    Dispatch,
    KernelTable,
    record_dispatches,
    register,
)
from cornu.onnx import elementwise, manipulation, nn, rnn
from cornu.ops.nodes import operation_class
from cornu.saving import serialize_keras_object
from tests.helpers import floats

# A line for each op: its name, and the module and class that files have for it. Only ever add.
FROZEN = pathlib.Path(__file__).parents[1] / "ops" / "saved_names.txt"


def test_saved_names_do_not_change():
    found = []
    for name, op in sorted(OPS.items()):
        node = serialize_keras_object(operation_class(name)())
        assert serialize_keras_object(op)["module"] == node["module"]
        found.append(f"{name} {node['module']} {node['class_name']}")
    assert found == FROZEN.read_text().splitlines()


def test_the_table_of_ops_holds_only_public_ops():
    public = {getattr(module, name) for module in (ops, ops.image) for name in module.__all__}
    assert set(OPS.values()) <= public


def test_every_onnx_rule_for_a_composite_names_one():
    tables = manipulation.MOVES, manipulation.RULES, elementwise.RULES, nn.RULES, rnn.RULES
    keys = {key for table in tables for key in table if "." in key}
    assert layers.LSTM and layers.GRU  # which import their composites
    assert keys and keys <= {f"fused.{name}" for name in COMPOSITES}


def test_a_name_is_given_once():
    with pytest.raises(ValueError, match="'add' is registered already"):
        register(OPS, "add", lambda a, b: a)
    (kernels := KernelTable()).add("relu", abs)
    with pytest.raises(ValueError, match="'relu' has a kernel already"):
        kernels.add("relu", abs)


def test_a_kernel_needs_its_own_condition_and_its_tables():
    kernels = KernelTable(when=lambda n: n > 0)
    kernels.add("half", lambda n: n // 2, when=lambda n: n % 2 == 0)
    assert [kernels["half"](n) for n in (4, 3, -4)] == [2, NotImplemented, NotImplemented]


@pytest.mark.parametrize(("axis", "used_kernel"), [(-1, True), (1, False)])
def test_a_call_tells_whether_it_took_the_kernel(axis, used_kernel):
    cornu.set_backend("torch")
    layer = layers.LayerNormalization(axis=axis)
    with record_dispatches() as calls:
        layer(floats(2, 3, 4))
    assert Dispatch("layer_norm", used_kernel) in calls
    ops.relu(np.ones(1))
    assert "relu" not in dict(calls)
